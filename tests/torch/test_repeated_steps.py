"""A call with a gradient skips what an earlier one found out, and must notice everything that differs."""

from unittest import mock

import pytest

pytest.importorskip("torch")

import torch

import coopkit
import rings
from coopkit._torch import eager

from ..support.calls import Power
from .plain import Keys, added, operands
from .test_torch_reference import leaf, normal, on_both_devices, same, same_with_gradients

TURNS = 3  # the first tensor of a process has no signature


def only_repeats():
    return mock.patch.object(eager, "recorded", side_effect=AssertionError("the call was read in full"))


def warm(call):
    for _ in range(TURNS):
        call()


@on_both_devices
def test_sizes_and_numbers_may_differ(device):
    def step(rows, groups, alpha):
        x, index = leaf(normal(rows, 2, device=device)), torch.arange(rows, device=device) % groups
        ours = coopkit.scatter_reduce(coopkit.scale(x, alpha, rings.PlusTimes()), index, groups, rings.PlusTimes())
        same_with_gradients(ours, x.new_zeros(groups, 2).index_add(0, index, alpha * x), x)

    warm(lambda: step(6, 3, 2.0))
    with only_repeats():
        step(9, 4, -0.5)
        step(5, 2, 7.0)


def test_an_edited_ring_and_an_unequal_one_are_told_from_a_copy():
    x, first, other = operands("cpu")[0], Power(), Power()
    warm(lambda: coopkit.reduce(x, first))
    with only_repeats():
        same_with_gradients(coopkit.reduce(x, Power()), (x**2).sum(), x)
    other.power = 3
    same_with_gradients(coopkit.reduce(x, other), (x**3).sum(), x)
    other.power = 4
    same_with_gradients(coopkit.reduce(x, other), (x**4).sum(), x)
    same_with_gradients(coopkit.reduce(x, first), (x**2).sum(), x)


def test_which_tensors_need_a_gradient_may_differ():
    x, w = operands("cpu")
    plan, gather = coopkit.ScatterPlan((keys := Keys("cpu")).index, 3), keys.gather
    for rows, weights in [(x, w.detach()), (x.detach(), w), (x, w)] * TURNS:
        for source in (gather, coopkit.ScatterPlan(gather, 6)):
            wanted = [each for each in (rows, weights) if each.requires_grad]
            ours = plan.reduce(rows, gather=source, weights=weights)
            same_with_gradients(ours, added(rows[gather] * weights[:, None], keys.index), *wanted)


def test_narrow_and_wide_windows_take_turns():
    x = leaf(normal(300))
    for window in [2, 200] * TURNS:
        theirs = torch.nn.functional.pad(x, (window - 1, 0), value=-torch.inf).unfold(0, window, 1).amax(1)
        same_with_gradients(coopkit.rolling(x, window, rings.Max), theirs, x)


def test_modes_and_streams_are_still_heeded():
    x = operands("cpu")[0]
    warm(lambda: coopkit.reduce(x))
    with torch.no_grad():
        assert not coopkit.reduce(x).requires_grad
    with pytest.raises(ValueError, match="requires a gradient"):
        coopkit.reduce(x, stream=1)
    same(torch.jit.trace(lambda rows: coopkit.reduce(rows), x)(2 * x), 2 * x.sum())
