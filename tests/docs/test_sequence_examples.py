"""The examples of a Mamba layer, a CRF and an audio filter, against plain loops and other libraries."""

import itertools
import math

import pytest
import scipy.signal

from .test_training_examples import OFFSETS, assert_same_with_gradients, device, example, torch  # noqa: F401

# ruff: noqa: F811


def mamba_loop(layer, x):
    functional, outputs, state = torch.nn.functional, [], 0
    raw, gates = layer.expand(x).chunk(2, 1)
    for t, gate in enumerate(gates):
        u = functional.silu(sum(tap * raw[t - lag] for lag, tap in enumerate(layer.taps[: t + 1])))
        rank, B, C = layer.select(u).split(layer.sizes)
        step = functional.softplus(layer.to_step(rank))
        state = torch.exp(-step[:, None] * layer.log_rates.exp()) * state + torch.outer(step * u, B)
        outputs.append(layer.contract((state @ C + layer.skip * u) * functional.silu(gate)))
    return outputs


def test_mamba_on_packed_sequences_matches_a_loop(example, device):
    layer, x = example("mamba").Mamba(6, 5).to(device), torch.randn(100, 6, device=device, requires_grad=True)
    expected = [row for first, stop in itertools.pairwise(OFFSETS) for row in mamba_loop(layer, x[first:stop])]
    found = layer(x, torch.tensor(OFFSETS, device=device))
    assert_same_with_gradients(found, torch.stack(expected), [x, *layer.parameters()])


def test_mamba_matches_that_of_transformers(example):
    mamba = pytest.importorskip("transformers.models.mamba.modeling_mamba")
    layer, x = example("mamba").Mamba(32), torch.randn(3, 20, 32, requires_grad=True)
    theirs = mamba.MambaMixer(mamba.MambaConfig(hidden_size=32, use_conv_bias=False), 0)
    names = {"in_proj": "expand", "out_proj": "contract", "x_proj": "select", "dt_proj": "to_step"}
    for name, own in names.items():
        setattr(theirs, name, getattr(layer, own))
    theirs.A_log, theirs.D, theirs.conv1d.weight.data = layer.log_rates, layer.skip, layer.taps.flip(0).T[:, None]
    found = layer(x.flatten(0, 1), torch.arange(4) * 20).view_as(x)
    assert_same_with_gradients(found, theirs(x), [x, layer.log_rates, layer.select.weight])


@pytest.mark.parametrize("lengths", [[5, 3, 1], [1, 1, 1]])
def test_the_crf_matches_a_list_of_all_paths(example, device, lengths):
    crf, steps = example("crf").CRF(3).to(device), max(lengths)
    for each in crf.parameters():
        torch.nn.init.normal_(each)
    crf.transitions.data[0, 2] = -math.inf
    emissions, tags = (
        torch.randn(3, steps, 3, device=device, requires_grad=True),
        torch.ones(3, steps).long().to(device),
    )
    mask = (torch.arange(steps) < torch.tensor(lengths)[:, None]).to(device)
    likelihoods, marginals, decoded = [], crf.marginals(emissions, mask), crf.decode(emissions, mask)
    for k, length in enumerate(lengths):
        paths = torch.tensor(list(itertools.product(range(3), repeat=length)), device=device)
        scores = crf.first[paths[:, 0]] + emissions[k, range(length), paths].sum(1)
        scores = (scores + crf.transitions[paths[:, :-1], paths[:, 1:]].sum(1)).log_softmax(0)
        likelihoods.append(scores[(paths == 1).all(1)][0])
        expected = torch.einsum("p,ptk->tk", scores.exp(), torch.eye(3, device=device)[paths])
        torch.testing.assert_close(marginals[k], torch.nn.functional.pad(expected, (0, 0, 0, steps - length)))
        assert decoded[k, :length].equal(paths[scores.argmax()])
    found = crf.log_likelihood(emissions, tags, mask)
    assert_same_with_gradients(found, torch.stack(likelihoods), [emissions, *crf.parameters()])


def test_the_filter_matches_scipy(example, device):
    biquad, x = example("audio_filter").biquad, torch.randn(3, 20_011, dtype=torch.float64, device=device)
    b, a = scipy.signal.butter(2, 0.002)
    own = x.new_tensor(b).requires_grad_(), x.new_tensor(a[1:]).requires_grad_()
    expected = x.new_tensor(scipy.signal.lfilter(b, a, x.cpu().numpy()))
    torch.testing.assert_close(biquad(x, *own), expected, rtol=1e-7, atol=1e-9)
    assert torch.autograd.gradcheck(biquad, (x[:2, :20].clone().requires_grad_(), *own), nondet_tol=0)
