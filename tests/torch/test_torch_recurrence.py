"""`linear_recurrence` against a loop."""

import pytest

pytest.importorskip("torch")

import torch

from coopkit.torch import linear_recurrence

from .test_torch_reference import leaf, normal, on_both_devices, same, same_with_gradients


def looped(a, b, h0, dim):
    h, steps = 0 if h0 is None else h0, []
    for slope, offset in zip(*(each.unbind(dim) for each in torch.broadcast_tensors(a, b))):
        h = slope * h + offset
        steps.append(h)
    return torch.stack(steps, dim)


@on_both_devices
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "h0_shape", "dim"),
    [
        ((7,), (7,), None, -1),
        ((1,), (1,), (), 0),
        ((2, 300, 3), (2, 300, 3), (2, 3), 1),
        ((4, 9), (4, 9), (4,), -1),
        ((3,), (2, 9, 3), (3,), -2),
        ((9, 2), (9, 1), None, 0),
        ((), (5,), (), 0),
    ],
)
def test_values_and_gradients(device, a_shape, b_shape, h0_shape, dim):
    a, b = leaf(normal(*a_shape, device=device).tanh()), leaf(normal(*b_shape, device=device, seed=1))
    h0 = None if h0_shape is None else leaf(normal(*h0_shape, device=device, seed=2))
    inputs = [each for each in (a, b, h0) if each is not None]
    same_with_gradients(linear_recurrence(a, b, h0, dim), looped(a, b, h0, dim), *inputs)


@on_both_devices
def test_complex_states(device):
    a, b = (leaf(normal(6, 2, device=device, dtype=torch.complex128, seed=seed)) for seed in (0, 1))
    h0 = leaf(normal(2, device=device))
    same_with_gradients(linear_recurrence(a, b, h0, 0), looped(a, b, h0, 0), a, b, h0)


@on_both_devices
def test_bfloat16_is_computed_in_float32(device):
    ones = torch.ones(1000, 2, dtype=torch.bfloat16, device=device)
    same(linear_recurrence(ones, ones, ones[0], 0)[:, 0], torch.arange(2, 1002).bfloat16(), atol=0, rtol=0)


@on_both_devices
def test_zero_slopes_reset_and_huge_ones_leave_zero_alone(device):
    a = leaf(torch.tensor([1e200, 1e200, 1e200, 0, 2], dtype=torch.float64, device=device))
    b = leaf(a.new_tensor([0, 0, 1, 3, 1]))
    same_with_gradients(linear_recurrence(a, b)[3:], looped(a, b, None, 0)[3:], a, b)


@on_both_devices
def test_a_reset_survives_slopes_that_overflow_after_it(device):
    a, b = torch.full((5000,), 1e200, dtype=torch.float64, device=device), normal(5000, device=device) * 0
    a[::100], b[99::100] = 0, 1
    same(linear_recurrence(a, b, a.new_tensor(3)), b)


@on_both_devices
def test_no_steps(device):
    a, h0 = leaf(normal(2, 0, device=device)), leaf(normal(2, device=device))
    result = linear_recurrence(a, a, h0)
    result.sum().backward()
    assert (result.shape, h0.grad.tolist()) == ((2, 0), [0, 0])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((normal(3), normal(4)), ValueError, "do not broadcast"),
        (
            (normal(2, 3), normal(2, 3), normal(3)),
            ValueError,
            r"h0 has shape \(3,\), which does not broadcast to \(2,\)",
        ),
        ((normal(3), normal(3), None, 1), IndexError, "dim 1 is out of range"),
        ((0.5, normal(3)), TypeError, "a must be a torch tensor"),
        ((normal(3), normal(3).to("meta")), TypeError, "b is on meta"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        linear_recurrence(*arguments)
