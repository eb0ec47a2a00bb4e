"""Narrow dtypes, truth values and autocast."""

import random

import pytest

pytest.importorskip("torch")

import torch

import coopkit.torch as ct

from .test_torch_integration import CALLS, Keys, operands
from .test_torch_reference import gradients, leaf, on_both_devices, same

HALVES = [torch.float16, torch.bfloat16]
INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


@on_both_devices
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_the_mean_of_integers_is_exact_over_their_whole_range(device, dtype):
    draw, limits = random.Random(5), torch.iinfo(dtype)
    groups = [[100] * 4, [limits.max] * 300, [limits.min] * 3, [limits.min, limits.max], []]
    groups += [[draw.randint(limits.min, limits.max) for _ in range(count)] for count in range(1, 40)]
    src = torch.tensor([item for group in groups for item in group], dtype=dtype, device=device)
    index = torch.tensor([k for k, group in enumerate(groups) for _ in group], device=device)
    indptr = torch.tensor([0, *map(len, groups)], device=device).cumsum(0)
    parts = [(sum(group), len(group) or 1) for group in groups]
    floors = [total // count for total, count in parts]
    assert ct.scatter_mean(src, index).tolist() == floors
    assert ct.segment_mean_csr(src, indptr).tolist() == [s // n if s > 0 else -(-s // n) for s, n in parts]
    assert ct.scatter(src, index, reduce="mean", gather=torch.arange(len(src), device=device)).tolist() == floors
    held = torch.tensor([100], dtype=dtype, device=device)
    assert ct.scatter_mean(src[:4], index[:4], out=held).tolist() == [125]


@on_both_devices
def test_a_weighted_mean_of_bytes(device):
    src, index = torch.full((4,), 50, dtype=torch.uint8, device=device), torch.zeros(4, device=device).long()
    assert ct.scatter(src, index, reduce="mean", weights=src // 25).tolist() == [100]


@on_both_devices
def test_float16_is_not_rounded_before_it_meets_out(device):
    src, index = torch.full((2,), 40_000.0, device=device).half(), torch.zeros(2, device=device).long()
    assert ct.scatter_sum(src, index, out=-src[:1]).tolist() == [40_000]
    assert ct.scatter_mul(src, index, out=0 * src[:1]).tolist() == [0]


@on_both_devices
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_gradients_of_a_shared_source_do_not_stall(device, reduce):
    src, edges = leaf(torch.ones(1, 1024, dtype=torch.bfloat16, device=device)), torch.arange(1024, device=device)
    weights = leaf(src[0])
    ct.scatter(src, edges, 0, reduce=reduce, gather=0 * edges, weights=weights).sum().backward()
    assert src.grad.eq(1024).all() and weights.grad.eq(1024).all()


@on_both_devices
def test_truth_values(device):
    src = torch.tensor([True, True, True, False, False], device=device)
    index, indptr = torch.tensor([0, 0, 1, 1, 2], device=device), torch.tensor([0, 2, 4, 5, 5], device=device)
    some, every = src.new_tensor([1, 1, 0, 0]), src.new_tensor([1, 0, 0, 0])
    same(src.new_zeros(4).scatter_add_(0, index, src), some)
    for reduce, expected in (("sum", some), ("max", some), ("min", every)):
        same(ct.scatter(src, index, 0, dim_size=4, reduce=reduce), expected)
        same(ct.segment_csr(src, indptr, reduce=reduce), expected)
    same(ct.scatter_mul(src, index, dim_size=4), src.new_tensor([1, 0, 0, 1]))
    same(ct.scatter_sum(src, index, out=~some), some | ~some)
    same(ct.scatter_max(src, index, out=~some)[0], some | ~some)
    same(ct.scatter(src, index, weights=src.flip(0)), src.new_tensor([0, 1, 0]))
    assert ct.scatter_min(src, index)[1].tolist() == [0, 3, 4]
    same(ct.gather_coo(every, index), every[index])
    same(ct.gather_csr(every, indptr), every[index])
    same(ct.scatter_std(src, index), ct.scatter_std(src.float(), index))


@on_both_devices
def test_truth_values_as_masks(device):
    keep, ones = torch.tensor([True, True, False, True], device=device), leaf(torch.ones(4, device=device))
    total = ct.scatter(ones, torch.zeros(4, device=device).long(), weights=keep)
    assert total.tolist() == [3] and torch.autograd.grad(total, ones)[0].tolist() == [1, 1, 0, 1]
    assert ct.linear_recurrence(keep, ones).tolist() == [1, 2, 1, 2]
    assert ct.linear_recurrence(keep, keep.new_tensor([1, 0, 0, 0])).tolist() == [True, True, False, False]


@on_both_devices
@pytest.mark.parametrize("name", [*CALLS, "gather_coo"])
def test_autocast_changes_neither_pass(device, name):
    call, keys = CALLS.get(name, lambda x, w, k: ct.gather_coo(x * w[0], k.index)), Keys(device)
    x, w = (leaf(each.half()) for each in operands(device))

    def both_passes():
        result = call(x, w, keys)
        return result, *gradients(result, x, w)

    expected = both_passes()
    for dtype in HALVES:
        with torch.autocast(device, dtype):
            torch.testing.assert_close(both_passes(), expected)
