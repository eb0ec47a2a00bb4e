"""Every operation on a few small, awkward inputs: what `compute-sanitizer` runs, with `-m sanitize`.

Each array is an allocation of its own and of its exact size, so that one item too far is a fault it can see.
"""

import contextlib
import importlib.util

import numpy as np
import pytest

import coopkit

from ..support.backends import EMULATOR, GPU
from ..support.cases import CHAIN, SUM, check, check_misaligned, draw_number, each_case, plan_reduce, run
from ..support.groupings import mixed_lengths, offsets_of, skewed_index
from ..support.oracle import assert_same

each_row = pytest.mark.parametrize("row", [(), (3,), (72,)], ids=["flat", "F3", "F72"])


@pytest.fixture(params=[EMULATOR, pytest.param(GPU, marks=[pytest.mark.gpu, pytest.mark.sanitize])], ids=repr)
def backend(request):
    with contextlib.ExitStack() as stack:
        if request.param is GPU and importlib.util.find_spec("cupy"):
            import cupy

            stack.enter_context(cupy.cuda.using_allocator(None))  # no pool
        yield request.param


def count_for(row):
    return 9001 // max(row, default=1)


@each_case(SUM, CHAIN)
@pytest.mark.parametrize("operation", [coopkit.reduce, coopkit.scan])
def test_flat(backend, operation, case, rng):
    for length in (1, 33, 40_001):
        check(backend, operation, case, case.draw(rng, (length,)))
    check_misaligned(backend, operation, case, case.draw(rng, (20_002,)))


@pytest.mark.parametrize("operation", [coopkit.reduce, coopkit.scan])
@pytest.mark.parametrize(("shape", "axis"), [((301, 7), 1), ((2, 9001), 1), ((5001, 3), 0), ((3, 41, 100), 1)], ids=str)
def test_axis(backend, operation, shape, axis, rng):
    check(backend, operation, SUM, SUM.draw(rng, shape), axis=axis)


def test_scan_backwards(backend, rng):
    check(backend, coopkit.scan, CHAIN, CHAIN.draw(rng, (20_001,)), exclusive=True, reverse=True)


def test_scale_and_packing(backend, rng):
    x = SUM.draw(rng, (9001,))
    check(backend, coopkit.scale, SUM, x, draw_number(SUM, rng))
    check_misaligned(backend, coopkit.scale, SUM, x, draw_number(SUM, rng))
    assert_same(backend.back(coopkit.scale(backend.to(x)[::-3], 2)), 2 * x[::-3])


@each_row
@pytest.mark.parametrize("operation", [coopkit.segmented_reduce, coopkit.segmented_scan])
def test_segments(backend, operation, row, rng):
    offsets = offsets_of(mixed_lengths(rng, count_for(row)))
    x = SUM.draw(rng, (offsets[-1], *row))
    check(backend, operation, SUM, x, offsets)
    check_misaligned(backend, operation, SUM, x, offsets)


@each_row
@each_case(SUM, CHAIN)
def test_scatter(backend, case, row, rng):
    for size in (37, 1500):
        index = skewed_index(rng, count_for(row), size)
        check(backend, coopkit.scatter_reduce, case, case.draw(rng, (len(index), *row)), index, size)


@each_row
def test_plan_and_spmv(backend, row, rng):
    offsets = offsets_of(mixed_lengths(rng, count_for(row)), np.int32)
    x, sources, weights = SUM.draw(rng, (57, *row)), rng.integers(0, 57, offsets[-1]), SUM.draw(rng, (offsets[-1],))
    check(backend, plan_reduce, SUM, x, skewed_index(rng, offsets[-1], 90), 90, gather=sources, weights=weights)
    check(backend, coopkit.spmv, SUM, (offsets, sources.astype(np.int32), weights), x)


def _unchecked(backend, error, operation, *arguments, **options):
    run(backend, operation, *arguments, check=False, **options)
    with pytest.raises(error):
        coopkit.synchronize()


@each_row
def test_bad_indices(backend, row, rng):
    good = rng.integers(0, 50, 500)
    bad = np.where(np.arange(500) % 100 == 7, rng.choice([-1, 50, 2**31, -(2**40)], 500), good)
    for case in (SUM, CHAIN):
        _unchecked(backend, IndexError, coopkit.scatter_reduce, case.draw(rng, (500, *row)), bad, 50, case.ring)
    x, weights = SUM.draw(rng, (50, *row)), SUM.draw(rng, (500,))
    _unchecked(backend, IndexError, plan_reduce, x, good, 50, None, gather=bad, weights=weights)


@each_row
@pytest.mark.parametrize("operation", [coopkit.segmented_reduce, coopkit.segmented_scan])
def test_bad_offsets(backend, operation, row, rng):
    count = count_for(row)
    for offsets in ([0, 10**6, count], [0, -5, count], [7, count + 9], rng.integers(-count, 2 * count, 3000)):
        _unchecked(backend, ValueError, operation, SUM.draw(rng, (count, *row)), np.int64(offsets))
