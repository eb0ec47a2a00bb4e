"""`segment_csr`, `segment_coo` and their gathers."""

import pytest

pytest.importorskip("torch")

import torch

import coopkit.torch as ct

from .test_torch_reference import (
    leaf,
    normal,
    on_both_devices,
    reference,
    reference_positions,
    same,
    same_with_gradients,
)

# The shape of src, indptr, and the same segments as an index, with -1 for an item in none.
CASES = {
    "vector": ((6,), [0, 2, 2, 6], [0, 0, 2, 2, 2, 2]),
    "rows": ((6, 3), [0, 2, 2, 6], [0, 0, 2, 2, 2, 2]),
    "part of src": ((6, 3), [1, 3, 3, 5], [-1, 0, 0, 2, 2, -1]),
    "shared by a batch": ((2, 6, 3), [[0, 1, 4, 6]], [[0, 1, 1, 1, 2, 2]]),
    "one per batch": ((2, 6), [[0, 2, 2, 6], [1, 2, 5, 5]], [[0, 0, 2, 2, 2, 2], [-1, 0, 1, 1, 1, -1]]),
}


def case(name, device):
    shape, indptr, index = CASES[name]
    indptr, index = torch.tensor(indptr, device=device), torch.tensor(index, device=device)
    return leaf(normal(*shape, device=device)), indptr, index, indptr.dim() - 1


@on_both_devices
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("form", ["csr", "coo"])
def test_segments(device, name, reduce, form):
    src, indptr, index, dim = case(name, device)
    if form == "coo":
        index = index.clamp(min=0).cummax(-1).values
    keys, size = (indptr, {}) if form == "csr" else (index, {"dim_size": 3})
    expected = reference(src, index, dim, 3, reduce)
    result = getattr(ct, f"segment_{form}")(src, keys, reduce=reduce, **size)
    assert result.is_contiguous()
    same_with_gradients(result, expected, src)
    wrapped = getattr(ct, f"segment_{reduce}_{form}")(src, keys, **size)
    if reduce in ("min", "max"):
        wrapped, positions = wrapped
        same(positions, reference_positions(src, index, dim, 3, reduce))
    same(wrapped, expected)


@on_both_devices
def test_csr_overwrites_out_and_coo_combines(device):
    src, indptr, index, _ = case("rows", device)
    expected, out = reference(src, index, 0, 3, "sum"), torch.full((3, 3), 9.0, dtype=src.dtype, device=device)
    assert ct.segment_add_csr(src, indptr.int(), out) is out
    same(out, expected)
    assert ct.segment_add_coo(src, index, out) is out
    same(out, 2 * expected)


@on_both_devices
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize(("shape", "lines"), [((0,), ()), ((0, 0, 0, 16), ()), ((4, 2), ()), ((3, 0, 2), (3,))])
def test_an_indptr_without_entries_has_no_segments(device, reduce, shape, lines):
    src, indptr = leaf(normal(*shape, device=device)), torch.zeros((*lines, 0), dtype=torch.int64, device=device)
    result = ct.segment_csr(src, indptr, reduce=reduce)
    assert result.shape == (*lines, 0, *shape[len(lines) + 1 :])
    assert ct.gather_csr(result, indptr).shape == result.shape
    same(torch.autograd.grad(result.sum(), src)[0], torch.zeros_like(src))


@on_both_devices
def test_no_segments_or_no_items(device):
    src = normal(4, 2, device=device)
    assert ct.segment_csr(src, torch.tensor([2], device=device)).shape == (0, 2)
    values, positions = ct.segment_max_csr(src[:0], torch.tensor([0, 0], device=device))
    assert (values.tolist(), positions.tolist()) == ([[0, 0]], [[0, 0]])


@on_both_devices
@pytest.mark.parametrize("name", CASES)
def test_gathers(device, name):
    items, indptr, index, dim = case(name, device)
    src = leaf(items.narrow(dim, 0, 3))
    wide = index[(..., *[None] * (items.dim() - index.dim()))].expand(items.shape)

    def taken():
        return src.gather(dim, wide.clamp(min=0))

    same_with_gradients(ct.gather_coo(src, index.clamp(min=0)), taken(), src)
    covered = torch.where(wide < 0, 0, taken()).narrow(dim, 0, int(indptr.max()))
    same_with_gradients(ct.gather_csr(src, indptr), covered, src)
    same(ct.gather_csr(src, indptr, out=items.detach().clone()), torch.where(wide < 0, items, taken()))


@on_both_devices
def test_gathering_a_few_rows_of_many(device):
    src, index = leaf(normal(20, 3, device=device)), torch.tensor([4, 4, 19], device=device)
    same_with_gradients(ct.gather_coo(src, index), src[index], src)


@pytest.mark.parametrize(
    ("indptr", "message"),
    [
        ([0, 900, 3], r"indptr\[1\] = 900"),
        ([0, 2, 1], r"indptr\[2\] = 1"),
        ([-1, 2, 3], r"indptr\[0\] = -1"),
        ([[0, 1], [0, 1], [1, 4]], r"indptr\[2, 1\] = 4"),
        ([[0, 1], [0, 1]], "does not broadcast"),
        ([[[0, 1]]], "from 1 to 2 dimensions"),
    ],
)
def test_bad_indptr_is_named(indptr, message):
    with pytest.raises(ValueError, match=message):
        ct.segment_csr(normal(3, 3), torch.tensor(indptr, dtype=torch.int64))


def test_bad_gathers_are_named():
    with pytest.raises(IndexError, match=r"index\[1\] = 3 is out of range"):
        ct.gather_coo(normal(3), torch.tensor([0, 3]))
    with pytest.raises(ValueError, match="indptr has 3 entries"):
        ct.gather_csr(normal(3), torch.tensor([0, 1, 2]))
    with pytest.raises(ValueError, match="reduce must be one of"):
        ct.segment_csr(normal(3), torch.tensor([0, 3]), reduce="mul")
