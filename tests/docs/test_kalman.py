"""examples/kalman.py, against the filter that takes one step after another."""

import importlib

import pytest

from ..support.processes import ROOT

torch = pytest.importorskip("torch")


@pytest.fixture
def kalman(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    torch.manual_seed(0)
    return importlib.import_module("kalman")


def step_by_step(kalman, readings, drift, noise):
    mean, covariance, steps = torch.zeros(2), torch.zeros(2, 2), []
    for reading in readings:
        mean, covariance = kalman.MOTION @ mean, kalman.MOTION @ covariance @ kalman.MOTION.T + drift * torch.eye(2)
        gain = covariance[:, 0] / (covariance[0, 0] + noise)
        mean, covariance = mean + gain * (reading - mean[0]), covariance - torch.outer(gain, covariance[0])
        steps.append((mean, covariance))
    return tuple(map(torch.stack, zip(*steps)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_its_states_and_their_gradients(kalman, device):
    readings, levels = kalman.simulate(1, 150, 0.05, 0.5)[0], torch.tensor([0.1, 0.4], requires_grad=True)
    found = tuple(each.cpu() for each in kalman.filtered(readings.to(device), *levels.to(device)))
    expected = step_by_step(kalman, readings, *levels)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    gradients = [torch.autograd.grad(mean.sin().sum() + spread.sum(), levels) for mean, spread in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-2)


def test_it_learns_the_levels_of_noise(kalman):
    assert kalman.learn(kalman.simulate(64, 200, 0.05, 0.5)) == pytest.approx([0.05, 0.5], rel=0.2)
