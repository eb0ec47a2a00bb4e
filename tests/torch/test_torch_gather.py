"""`gather`, and the fused forms of softmax, means and products."""

import pytest

pytest.importorskip("torch")

import torch

import coopkit
import coopkit.torch as ct
from coopkit import ScatterPlan

from .test_torch_reference import (
    INF,
    NAN,
    gradients,
    integers,
    leaf,
    normal,
    on_both_devices,
    reference,
    same,
    same_with_gradients,
)


@on_both_devices
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_gather_is_index_select(device, dim):
    src = leaf(normal(5, 6, 7, device=device))
    index = integers(src.shape[dim] - 1, 11, device=device)
    expected = src.index_select(dim, index)
    for each in (index, index.int(), index.to(torch.uint8), ScatterPlan(index, src.shape[dim])):
        same_with_gradients(ct.gather(src, each, dim), src.index_select(dim, index), src)
    same(ct.gather(src.detach().transpose(0, 2).contiguous().transpose(0, 2), index, dim), expected)
    for each in (index[0], index[:0], index[::2]):
        same_with_gradients(ct.gather(src, each, dim), src.index_select(dim, each), src)


@on_both_devices
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.complex64], ids=str)
def test_gather_keeps_any_dtype(device, dtype):
    src, index = integers(3, 5, 2, device=device).to(dtype), integers(5, 9, device=device)
    same(ct.gather(src, index), src[index])


@on_both_devices
@pytest.mark.parametrize("bad", [-1, 3])
def test_gather_reports_a_bad_index(device, bad):
    with pytest.raises(IndexError, match=rf"index\[1\] = {bad} is out of range for size 3"):
        ct.gather(normal(3, 2, device=device), torch.tensor([0, bad], device=device))
        coopkit.synchronize()


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (torch.zeros(2, 2).long(), ValueError, "index must have one dimension"),
        (torch.zeros(2), TypeError, "index must hold integers"),
        ([0, 1], TypeError, "index must be a torch tensor"),
        (ScatterPlan(torch.tensor([0, 1]), 2), ValueError, "plan passed as index has size 2, but src has 3"),
    ],
)
def test_gather_names_a_bad_argument(index, error, message):
    with pytest.raises(error, match=message):
        ct.gather(normal(3, 2), index)


@on_both_devices
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("ours", "theirs"), [(ct.scatter_softmax, torch.softmax), (ct.scatter_log_softmax, torch.log_softmax)]
)
def test_a_long_group_of_large_numbers(device, dtype, ours, theirs):
    src, index = leaf((normal(5000, 8, device=device) + 500).to(dtype)), integers(1, 5000, device=device)
    exact, tolerance = leaf(src.double()), 1e-4 if dtype is torch.float32 else 0.03
    result, expected = ours(src, ScatterPlan(index, 2), 0), theirs(exact, 0)
    assert result.dtype == dtype
    same(result.double(), expected, rtol=tolerance, atol=0)
    (actual,), (wanted,) = gradients(result, src), gradients(expected, exact)
    same(actual.double(), wanted, rtol=tolerance, atol=tolerance * wanted.abs().max().item() / 10)


@on_both_devices
def test_special_values_stay_in_their_groups(device):
    src = torch.tensor([0, -INF, -INF, -INF, INF, 1, NAN, 1, 1, NAN], device=device)
    index = torch.arange(10, device=device) // 2
    same(ct.scatter_softmax(src, index), src.new_tensor([1, 0, NAN, NAN, NAN, 0, *[NAN] * 4]))
    same(ct.scatter_log_softmax(src, index), src.new_tensor([0, -INF, -INF, -INF, NAN, -INF, *[NAN] * 4]))
    same(ct.scatter_logsumexp(src, index, dim_size=6), src.new_tensor([0, -INF, INF, NAN, NAN, 0]))


def test_softmax_saves_only_its_result():
    src, saved = leaf(normal(40, 3)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        result = ct.scatter_softmax(src, integers(4, 40), 0)
    assert [each.data_ptr() for each in saved if each.is_floating_point()] == [result.data_ptr()]


@on_both_devices
def test_a_mean_of_float16_whose_sum_overflows(device):
    src, index = leaf(torch.full((4, 2), 40_000.0, device=device).half()), integers(1, 4, device=device)
    result = ct.scatter_mean(src, index, 0)
    same(result, src[:1])
    same(torch.autograd.grad(result.sum(), src)[0], torch.full_like(src, 0.25))


@on_both_devices
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_the_gradient_of_a_product_with_zeros(device, dtype):
    src, index = normal(12, 2, device=device, dtype=dtype), integers(3, 12, device=device)
    src[:3, 0] = 0
    src, grad = leaf(src), leaf(normal(4, 2, device=device, dtype=dtype, seed=1))
    found = []
    for result in (ct.scatter_mul(src, ScatterPlan(index, 4), 0), reference(src, index, 0, 4, "mul").to(device)):
        (plain,) = torch.autograd.grad(result, src, grad, retain_graph=True)
        (recorded,) = torch.autograd.grad(result, src, grad, create_graph=True)
        found.append((plain, recorded, *gradients(recorded, grad)))
    for actual, expected in zip(*found):
        same(actual, expected)


@on_both_devices
def test_an_index_that_is_grouped_on_the_way(device, monkeypatch):
    function, src, found = ct.scatter_mean, leaf(normal(40, 3, device=device)), []
    for sorts in (False, True):
        monkeypatch.setattr("coopkit.torch._reductions.sum_would_sort", lambda rows, sorts=sorts: sorts)
        found.append([function(src, integers(5, *shape, device=device), 0, dim_size=6) for shape in ((40,), (40, 3))])
    for plain, grouped in zip(*found):
        same_with_gradients(grouped, plain, src)


@on_both_devices
@pytest.mark.parametrize("reduce", ["min", "max"])
@pytest.mark.parametrize("grouping", ["index", "plan", "offsets"])
def test_an_extreme_has_two_derivatives_without_its_items(device, reduce, grouping):
    x, index = leaf(normal(12, 3, device=device)), integers(3, 12, device=device).sort().values
    plan, src = ScatterPlan(index, 4), x * 1
    if grouping == "offsets":
        result = ct.segment_csr(src, plan.offsets, reduce=reduce)
    else:
        result = ct.scatter(src, plan if grouping == "plan" else index, 0, dim_size=4, reduce=reduce)
    src.detach().fill_(NAN)
    found = []
    for each in (result, reference(x, index, 0, 4, reduce).to(device)):
        (first,) = torch.autograd.grad(each.pow(3).sum(), x, create_graph=True)
        found.append((first, *gradients(first, x)))
    for actual, expected in zip(*found):
        same(actual, expected)
