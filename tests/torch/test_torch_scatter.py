"""The torch-scatter drop-in: values, positions and gradients for every way of indexing."""

import math

import pytest

pytest.importorskip("torch")

import torch

import coopkit
import coopkit.torch as ct

from .test_torch_reference import (
    INF,
    NAN,
    REDUCTIONS,
    integers,
    leaf,
    needs_cuda,
    normal,
    on_both_devices,
    reference,
    reference_positions,
    same,
    same_with_gradients,
)

SIZE = 5  # indices stay below 4, so the last group is always empty

# The shape of src, dim, and the shape of the index.
LAYOUTS = {
    "vector": ((9,), -1, (9,)),
    "rows": ((9, 3), 0, (9,)),
    "last axis": ((3, 9), -1, (9,)),
    "middle axis": ((2, 9, 3), 1, (9,)),
    "column index": ((9, 3), 0, (9, 1)),
    "index per item": ((9, 3), 0, (9, 3)),
    "index per batch": ((2, 9, 3), 1, (2, 9)),
    "index per last axis": ((2, 9, 3), -2, (1, 9, 3)),
    "index constant along dim": ((2, 3, 4), 2, (2, 3)),
    "one index for all": ((4, 2), 0, (1,)),
}


def case(layout, device):
    shape, dim, index_shape = LAYOUTS[layout]
    return leaf(normal(*shape, device=device)), integers(SIZE - 1, *index_shape, device=device), dim


@on_both_devices
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatter(device, layout, reduce):
    src, index, dim = case(layout, device)
    result = ct.scatter(src, index, dim, dim_size=SIZE, reduce=reduce)
    assert result.is_contiguous() and result.device == src.device
    same_with_gradients(result, reference(src, index, dim, SIZE, reduce), src)
    same(ct.scatter(src.detach(), index, dim, dim_size=SIZE, reduce=reduce), result)


@on_both_devices
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reduce", ["min", "max"])
def test_positions_are_the_first_of_ties(device, layout, reduce):
    src, index, dim = case(layout, device)
    src = leaf(src.round())
    values, positions = getattr(ct, f"scatter_{reduce}")(src, index, dim, dim_size=SIZE)
    same(positions, reference_positions(src, index, dim, SIZE, reduce))
    same_with_gradients(values, reference(src, index, dim, SIZE, reduce), src)


@on_both_devices
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_a_plan_stands_for_its_index(device, reduce):
    src, index, dim = case("middle axis", device)
    result = ct.scatter(src, coopkit.ScatterPlan(index, SIZE), dim, reduce=reduce)
    same_with_gradients(result, reference(src, index, dim, SIZE, reduce), src)


@on_both_devices
def test_wrappers_defaults_and_inferred_size(device):
    src, index, _ = case("last axis", device)
    size = int(index.max()) + 1
    for name, reduce in (("add", "sum"), ("sum", "sum"), ("mean", "mean"), ("mul", "mul")):
        same(getattr(ct, f"scatter_{name}")(src, index), reference(src, index, -1, size, reduce))
    same(ct.scatter(src, index, reduce="add"), reference(src, index, -1, size, "sum"))
    same(ct.scatter(src, index, dim_size=index.max() + 1), reference(src, index, -1, size, "sum"))


@on_both_devices
def test_strided_and_narrow_inputs(device):
    src, index = normal(3, 18, device=device).T[::2], integers(4, 18, device=device)[::2]
    expected = reference(src, index, 0, SIZE, "sum")
    for form in (index, index.int(), index.to(torch.uint8), index.unsqueeze(1).expand(9, 3)):
        same(ct.scatter(src, form, 0, dim_size=SIZE), expected)


@on_both_devices
def test_the_module_equals_index_add(device):
    module = ct.ScatterAdd(768)
    for edges, width in ((16384, 64), (16001, 72)):
        features = leaf(normal(edges, width, device=device, dtype=torch.float32))
        targets = integers(768, edges, device=device).int()
        expected = torch.zeros(768, width, device=device).index_add_(0, targets, features)
        same_with_gradients(module(targets, features), expected, features, atol=1e-4, rtol=1e-4)
    same(module(coopkit.ScatterPlan(targets, 768), features), expected, atol=1e-4, rtol=1e-4)
    assert repr(module) == "ScatterAdd(num_nodes=768)"


@on_both_devices
@pytest.mark.parametrize("layout", ["rows", "last axis", "index per batch"])
@pytest.mark.parametrize("reduce", [*REDUCTIONS, "logsumexp"])
def test_out_is_combined_into(device, layout, reduce):
    src, index, dim = case(layout, device)
    alone, counts = reference(src, index, dim, SIZE, reduce), reference(torch.ones_like(src), index, dim, SIZE, "sum")
    start = leaf(normal(*alone.shape, device=device, seed=5))
    held = start.cpu()
    if reduce == "mean":
        expected = alone + held / counts.clamp(min=1)
    else:
        combine = {"sum": torch.add, "mul": torch.mul, "min": torch.minimum, "max": torch.maximum}
        expected = torch.where(counts > 0, combine.get(reduce, torch.logaddexp)(held, alone), held)
    out = start.clone()
    result = getattr(ct, f"scatter_{reduce}")(src, index, dim, out)
    assert (result[0] if reduce in ("min", "max") else result) is out
    same_with_gradients(out, expected, src, start)


@on_both_devices
def test_an_extreme_that_out_held_has_no_position(device):
    src, index = torch.tensor([1.0, 5.0, 3.0], device=device).double(), torch.tensor([0, 1, 2], device=device)
    values, positions = ct.scatter_max(src, index, out=src.new_tensor([2, 2, 3, -9]))
    assert (values.tolist(), positions.tolist()) == ([2, 5, 3, -9], [3, 1, 3, 3])


@on_both_devices
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_nothing_to_do(device, reduce):
    for shape, index_shape, size in (((0, 3), (0,), 2), ((0, 3), (0, 3), 2), ((0,), (0,), None), ((3, 0), (3,), 2)):
        src, index = leaf(normal(*shape, device=device)), integers(2, *index_shape, device=device)
        result = ct.scatter(src, index, 0, dim_size=size, reduce=reduce)
        same(result, torch.full((size or 0, *shape[1:]), float(reduce == "mul"), dtype=torch.float64))
        assert torch.autograd.grad(result.sum(), src)[0].shape == shape


@on_both_devices
def test_integers(device):
    src, index = torch.tensor([-7, 2, 2**60 + 1, 3], device=device), torch.tensor([0, 0, 2, 2], device=device)
    assert ct.scatter_mean(src, index).tolist() == [-3, 0, 2**59 + 2]
    assert ct.segment_mean_coo(src, index).tolist() == [-2, 0, 2**59 + 2]
    assert ct.segment_mean_csr(src, torch.tensor([0, 2, 2, 4], device=device)).tolist() == [-2, 0, 2**59 + 2]
    assert ct.scatter_max(src, index)[0].tolist() == [2, 0, 2**60 + 1]
    same(ct.scatter_std(src[:2], index[:2]), torch.tensor([9 / math.sqrt(2)]))


@on_both_devices
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_neither_stalls_nor_overflows(device, dtype):
    ones, index = torch.ones(6144, dtype=dtype, device=device), torch.zeros(6144, dtype=torch.int64, device=device)
    same(ct.scatter_sum(ones, index), torch.tensor([6144], dtype=dtype))
    same(ct.scatter_mean(ones * 64, index), torch.tensor([64], dtype=dtype))
    same(ct.scatter_max(ones, index)[0], torch.tensor([1], dtype=dtype))
    same(ct.scatter_softmax(ones, index), ones / 6144)


@on_both_devices
@pytest.mark.parametrize("reduce", ["sum", "mul"])
def test_complex_gradients(device, reduce):
    src, index = leaf(normal(9, device=device, dtype=torch.complex128)), integers(4, 9, device=device)
    same_with_gradients(ct.scatter(src, index, 0, None, SIZE, reduce), reference(src, index, 0, SIZE, reduce), src)


@on_both_devices
@pytest.mark.parametrize(("reduce", "far"), [("min", INF), ("max", -INF)])
def test_infinities_stay_and_nan_propagates(device, reduce, far):
    src = torch.tensor([far, far, NAN, 1, 2, 1, NAN, 2, 1, 2, NAN], dtype=torch.float64, device=device)
    index = torch.tensor([0, 0, 2, 2, 2, 3, 3, 3, 4, 4, 4], device=device)
    values, positions = getattr(ct, f"scatter_{reduce}")(src, index)
    same(values, src.new_tensor([far, 0, NAN, NAN, NAN]))
    assert positions.tolist() == [0, 11, 2, 6, 10]


@on_both_devices
@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([0, 6, 7], [42, 0, 0]),
        ([6, 0, 7], [0, 42, 0]),
        ([6, 7, 0], [0, 0, 42]),
        ([0, 6, 0], [0, 0, 0]),
        ([0], [1]),
        ([INF, 2], [2, INF]),
        ([1e-200, 1e-200], [1e-200, 1e-200]),  # the product underflows
    ],
)
def test_the_gradient_of_a_product_is_the_product_of_the_others(device, items, expected):
    src = leaf(torch.tensor([3, *items, 5], dtype=torch.float64, device=device))
    ct.scatter(src, torch.tensor([1, *[0] * len(items), 1], device=device), reduce="mul").sum().backward()
    assert src.grad.tolist() == [5, *expected, 3]


@on_both_devices
@pytest.mark.parametrize(
    ("items", "value", "expected"),
    [
        ([-INF, -INF, 5], 5, [0, 0, 1]),
        ([5, -INF, -INF], 5, [1, 0, 0]),
        ([-INF, -INF], -INF, [0, 0]),
        ([1000, -INF, 1000], 1000 + math.log(2), [0.5, 0, 0.5]),
        ([-1000, -1000], -1000 + math.log(2), [0.5, 0.5]),
    ],
)
def test_logsumexp_through_minus_infinity_and_large_values(device, items, value, expected):
    src = leaf(torch.tensor(items, dtype=torch.float64, device=device))
    result = ct.scatter_logsumexp(src, torch.zeros(len(items), dtype=torch.int64, device=device), dim_size=2)
    result.sum().backward()
    same(result, src.new_tensor([value, 0]))
    same(src.grad, src.new_tensor(expected))


@on_both_devices
@pytest.mark.parametrize("layout", ["vector", "middle axis", "index per item"])
@pytest.mark.parametrize("reduce", ["logsumexp", "std"])
def test_logsumexp_and_std(device, layout, reduce):
    src, index, dim = case(layout, device)
    result = getattr(ct, f"scatter_{reduce}")(src, index, dim, dim_size=SIZE)
    same_with_gradients(result, reference(src, index, dim, SIZE, reduce), src, atol=1e-5, rtol=1e-5)


@on_both_devices
def test_std_without_correction_and_with_out(device):
    src, index = torch.tensor([1.0, 5.0, 3.0], device=device).double(), torch.tensor([0, 0, 1], device=device)
    same(ct.scatter_std(src, index, unbiased=False), src.new_tensor([2, 0]), atol=1e-5, rtol=0)
    same(ct.scatter_std(src, index, out=src.new_tensor([1, 4])), src.new_tensor([3, 2]), atol=1e-5, rtol=0)


@on_both_devices
@pytest.mark.parametrize("form", ["index", "plan", "index per item"])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(device, form, name):
    src, index = normal(3, 8, device=device) + 900, torch.tensor([2, 0, 2, 0, 0, 2, 0, 2], device=device)
    src[1, 3] = -INF
    src = leaf(src)
    expected = torch.zeros_like(src)
    for group in (0, 2):
        expected[:, index == group] = getattr(torch, name)(src[:, index == group], dim=1)
    forms = {"index": index, "plan": coopkit.ScatterPlan(index, 4), "index per item": index.repeat(3, 1)}
    same_with_gradients(getattr(ct, f"scatter_{name}")(src, forms[form]), expected, src)


X, INDEX = torch.zeros(3, 2), torch.tensor([0, 1, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ct.scatter(X.numpy(), INDEX, 0), TypeError, "src must be a torch tensor"),
        (lambda: ct.scatter_mean(X.bool(), INDEX, 0), TypeError, "mean of torch.bool"),
        (lambda: ct.scatter(X, [0, 1, 1], 0), TypeError, "index must be a torch tensor"),
        (lambda: ct.scatter(X, INDEX.float(), 0), TypeError, "index must hold integers"),
        (lambda: ct.scatter(X, INDEX.to("meta"), 0), TypeError, "src is on cpu but index is on meta"),
        (lambda: ct.scatter(X, INDEX), ValueError, "length 3, but there are 2 items along dim 1"),
        (lambda: ct.scatter(X, INDEX.view(1, 3), 0), ValueError, r"\(1, 3\), which does not broadcast"),
        (lambda: ct.scatter(X, INDEX.view(3, 1, 1), 0), ValueError, "does not broadcast"),
        (lambda: ct.scatter(X, INDEX, 2), IndexError, "dim 2 is out of range"),
        (lambda: ct.scatter(X, INDEX, 0, reduce="amax"), ValueError, "reduce must be one of.*'amax'"),
        (lambda: ct.scatter(X, INDEX, 0, dim_size=-1), ValueError, "dim_size must not be negative"),
        (lambda: ct.scatter(X, INDEX, 0, dim_size=2.0), TypeError, "dim_size must be an integer"),
        (lambda: ct.scatter(X, INDEX, 0, X.double()), TypeError, "out has dtype torch.float64"),
        (lambda: ct.scatter(X, INDEX, 0, torch.zeros(2, 5)), ValueError, r"out has shape \(2, 5\)"),
        (lambda: ct.scatter(X, INDEX, 0, torch.zeros(2)), ValueError, r"out has shape \(2,\)"),
        (lambda: ct.scatter(X, coopkit.ScatterPlan(INDEX, 2), 0, dim_size=3), ValueError, "the plan has size 2"),
        (lambda: ct.scatter(X, coopkit.ScatterPlan(INDEX, 2), 1), ValueError, "the plan has 3 edges"),
        (lambda: ct.scatter(X, coopkit.ScatterPlan(INDEX.numpy(), 2), 0), TypeError, "the index of the plan"),
        (lambda: ct.scatter_max(X.cfloat(), INDEX, 0), TypeError, "complex"),
        (lambda: ct.scatter_softmax(X.long(), INDEX, 0), ValueError, "floating-point"),
        (lambda: ct.ScatterAdd(-1), ValueError, "num_nodes must not be negative"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("bad", [-1, 2, 2**40])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_a_bad_index_on_the_host_raises_at_once(reduce, bad):
    src, out = normal(3, 2), torch.ones(2, 2, dtype=torch.float64)
    with pytest.raises(IndexError, match=rf"index\[1\] = {bad} is out of range for size 2"):
        ct.scatter(src, torch.tensor([0, bad, 1]), 0, out, reduce=reduce)
    with pytest.raises(IndexError, match=rf"index\[3\] = {bad} is out of range for size 2"):
        ct.scatter(src, torch.tensor([[0, 1], [1, bad], [0, 0]]), 0, out, reduce=reduce)
    assert out.eq(1).all()


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda)])
def test_host_and_device_are_never_mixed(device):
    with pytest.raises(TypeError, match="src is on cuda:0 but index is on cpu"):
        ct.scatter(X.to(device), INDEX, 0)
