"""Sizes at which 32-bit arithmetic and float32 sums fail. No test here needs more than 10 GB."""

import itertools

import numpy as np
import pytest

import coopkit
import rings

from ..support.gpu_libraries import Torch

pytestmark = pytest.mark.gpu
each_length = pytest.mark.parametrize("length", [2**31 + 5, 2**32 + 3])
COUNT = rings.PlusTimes(np.int64)


@pytest.fixture
def torch():
    module = Torch().module
    yield module
    module.cuda.empty_cache()


def ones(torch, *shape):
    return torch.ones(shape, dtype=torch.uint8, device="cuda")


def counts_up(torch, x, first):
    """Whether `x` is `first, first + 1, ...` modulo 256."""
    block = ((torch.arange(2**26, dtype=torch.int32, device="cuda") + first) % 256).to(torch.uint8)
    return all(torch.equal(piece, block[: len(piece)]) for piece in x.split(len(block)))


def test_float32_sums_stay_accurate_at_2_to_the_28(torch):
    x = torch.rand(2**28, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    running = torch.stack([piece.sum(dtype=torch.float64) for piece in x.split(2**22)]).cumsum(0).cpu().numpy()
    total, offsets = running[-1], torch.tensor([0, 2**28], device="cuda")
    np.testing.assert_allclose(coopkit.reduce(x).item(), total, rtol=2e-6)
    np.testing.assert_allclose(coopkit.scan(x)[2**22 - 1 :: 2**22].cpu().numpy(), running, rtol=1e-5)
    np.testing.assert_allclose(coopkit.segmented_reduce(x, offsets).item(), total, rtol=1e-5)
    columns = coopkit.reduce(x.reshape(-1, 4), axis=0).cpu().numpy()
    np.testing.assert_allclose(columns.sum(dtype=float), total, rtol=1e-5)
    count, mean, variance = (each.item() for each in coopkit.reduce(x, rings.Welford()))
    assert count == 2**28
    np.testing.assert_allclose(mean, total / count, rtol=1e-5)
    np.testing.assert_allclose(variance, 1 / 12, rtol=1e-3)


@pytest.mark.huge
@each_length
def test_flat_operations(torch, length):
    x = ones(torch, length)
    assert coopkit.reduce(x, COUNT).item() == length
    coopkit.scan(x, out=x)
    assert x[-1].item() == length % 256
    assert counts_up(torch, x, 1)
    x.fill_(1)
    x[length - 2] = 2
    coopkit.scale(x, 3, out=x)
    assert [each.item() for each in coopkit.reduce(x, rings.ArgMax())] == [6, length - 2]
    assert coopkit.reduce(x[1:], COUNT).item() == 3 * length


@pytest.mark.huge
def test_axes_whose_product_is_past_32_bits(torch):
    rows, columns = 2**16 + 1, 2**16
    x = ones(torch, rows, columns)
    x[-1] = 2
    assert coopkit.reduce(x, COUNT, axis=1).tolist() == [columns] * (rows - 1) + [2 * columns]
    assert coopkit.reduce(x, COUNT, axis=0).tolist() == [rows + 1] * columns
    coopkit.scan(x, axis=0, out=x)
    assert counts_up(torch, x[:-1, -1], 1)
    assert x[-1].tolist() == [2] * columns


@pytest.mark.huge
def test_offsets_past_32_bits(torch):
    bounds = [0, 7, 2**31 + 1, 2**31 + 1, 2**32 + 2, 2**32 + 1000]
    x, offsets = ones(torch, bounds[-1]), torch.tensor(bounds, device="cuda")
    assert coopkit.segmented_reduce(x, offsets, COUNT).tolist() == np.diff(bounds).tolist()
    coopkit.segmented_scan(x, offsets, out=x)
    assert all(counts_up(torch, x[start:stop], 1) for start, stop in itertools.pairwise(bounds) if stop > start)


@pytest.mark.huge
def test_an_int32_index_whose_rows_lie_past_2_to_the_31(torch):
    size, width = 2**21 + 9, 1024
    groups = [size - 1, 3, 2**21, size - 1]
    index = torch.tensor(groups, dtype=torch.int32, device="cuda")
    x = torch.tensor([1.0, 2, 4, 8], device="cuda")[:, None] * torch.arange(1, width + 1, device="cuda")
    expected = torch.stack([x[0] + x[3], x[1], x[2]])
    out = torch.empty((size, width), device="cuda")
    for deterministic in (False, True):
        out.fill_(-1)
        coopkit.scatter_add(x, index, size, deterministic=deterministic, out=out)
        assert torch.equal(out[groups[:3]], expected)
        assert out.sum(dim=1).count_nonzero().item() == 3
    plan = coopkit.ScatterPlan(torch.arange(3, device="cuda"), 3)
    assert torch.equal(plan.reduce(out, gather=index[:3]), expected)


@pytest.mark.huge
def test_a_narrow_scatter_of_more_than_2_to_the_31_items(torch):
    edges = 2**28 + 5
    x, index = ones(torch, edges, 8), ones(torch, edges)
    x[-1], index[-2:] = 3, 2
    totals = coopkit.scatter_reduce(x, index, 3, rings.PlusTimes(np.int32))
    assert totals.tolist() == [[0] * 8, [edges - 2] * 8, [4] * 8]
