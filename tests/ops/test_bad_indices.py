"""Indices, offsets and column numbers out of range: an error that names the first, and no stray access."""

import functools
import re

import numpy as np
import pytest

import coopkit
from coopkit import scatter_add, scatter_reduce, segmented_reduce, segmented_scan, spmv

from ..support import oracle
from ..support.backends import CPU
from ..support.cases import CHAIN, SUM, Window, each_field, plan_reduce, run
from ..support.groupings import offsets_of
from ..support.oracle import assert_same

SIZE = 50
OUT_OF_RANGE = [-1, SIZE, 2**31, 2**32 + 1, -(2**32) + 1, 2**63 - 1, -(2**63)]


def naming(name, position, value):
    return re.escape(f"{name}[{position}] = {value}")


def assert_still_works(backend):
    coopkit.synchronize()
    assert run(backend, scatter_add, np.float32([1, 2]), np.int64([1, 1]), 2).tolist() == [0, 3]


def calls_with_numbers(kind, case, rng, numbers, row):
    """The name that the error uses, the operation, its arguments and its options."""
    count = len(numbers)
    items, table = case.draw(rng, (count, *row)), case.draw(rng, (SIZE, *row))
    offsets = offsets_of(np.bincount(np.arange(count) % SIZE, minlength=SIZE))
    return {
        "scatter": ("index", scatter_reduce, (items, numbers, SIZE, case.ring), {}),
        "plan": ("index", plan_reduce, (items, numbers, SIZE, case.ring), {}),
        "gather": ("gather", plan_reduce, (table, np.arange(count) % SIZE, SIZE, case.ring), {"gather": numbers}),
        "spmv": ("columns", spmv, ((offsets, numbers, case.draw(rng, (count,))), table, case.ring), {}),
    }[kind]


@pytest.mark.parametrize(
    ("kind", "case"), [("scatter", SUM), ("scatter", CHAIN), ("plan", SUM), ("gather", SUM), ("spmv", SUM)], ids=str
)
@pytest.mark.parametrize("row", [(), (8,)], ids=["flat", "F8"])
def test_the_first_number_out_of_range_is_named(backend, kind, case, row, rng):
    places = [(1, 0), (100, 0), (100, 99), (100, 33), (9001, 4096), (9001, 9000), (9001, 17)]
    for (count, position), value in zip(places, OUT_OF_RANGE):
        numbers = rng.integers(0, SIZE, count)
        numbers[position + 1 :: 7] = -5
        numbers[position] = value
        name, operation, arguments, options = calls_with_numbers(kind, case, rng, numbers, row)
        before = case.draw(rng, (SIZE, *row))
        out = Window(backend, before, 64)
        for extra in ({}, {"out": out.view}, {"out": out.view, "accumulate": True}):
            with pytest.raises(IndexError, match=naming(name, position, value)):
                run(backend, functools.partial(operation, **extra), *arguments, **options)
        assert_same(out.contents(), before, context="out was written before the error")
    assert_still_works(backend)


@pytest.mark.parametrize(("dtype", "value"), [(np.int8, -128), (np.int32, -1), (np.uint64, 2**64 - 1)])
def test_other_index_types(backend, dtype, value):
    with pytest.raises(IndexError, match=naming("index", 1, value)):
        run(backend, scatter_add, np.float32([1, 2]), np.array([0, value], dtype), 300)


def test_indices_are_checked_even_when_there_is_nothing_to_write(backend):
    for x, size in ((np.float32([1]), 0), (np.zeros((1, 0), np.float32), 2)):
        with pytest.raises(IndexError, match=naming("index", 0, size)):
            run(backend, scatter_add, x, np.int64([size]), size)
    with pytest.raises(IndexError, match=naming("columns", 0, 0)):
        run(backend, spmv, (np.int64([0, 1]), np.int64([0]), np.float32([1])), np.float32([]))


def _with(offsets, position, value):
    offsets[position] = value
    return offsets


# The item count, the offsets, and the position of the first fault.
BAD_OFFSETS = [
    (3, [0, 900, 3], 1),
    (3, [0, -1, 3], 1),
    (3, [0, 2, 1, 3], 2),
    (3, [1, 3], 0),
    (3, [-1, 3], 0),
    (3, [0, 2], 1),
    (3, [0, 4], 1),
    (3, [0], 0),
    (0, [0, 5], 1),
    (0, [0, 5, 0], 1),
    (3, [0, 2**32 + 1, 3], 1),
    (3, [0, 2**63 - 1, -(2**63), 3], 1),
    (20_000, _with(np.arange(0, 20_001, 2), 4096, 0), 4096),
    (20_000, _with(np.arange(0, 20_001, 2), 7000, 2**40), 7000),
    (20_000, np.arange(20_000, -1, -4), 0),
]


def with_offsets(operation, x, offsets, **options):
    if operation is not spmv:
        return operation(x, offsets, **options)
    return spmv((offsets, options.pop("columns"), None), x, pattern=True, **options)


@pytest.mark.parametrize("operation", [segmented_reduce, segmented_scan, spmv])
@pytest.mark.parametrize("row", [(), (8,)], ids=["flat", "F8"])
def test_the_first_bad_offset_is_named(backend, operation, row, rng):
    for count, offsets, position in BAD_OFFSETS:
        x, offsets_there = backend.to((SUM.draw(rng, (count, *row)), np.int64(offsets)))
        options = {"columns": backend.to(np.arange(count))} if operation is spmv else {}
        before = SUM.draw(rng, (count if operation is segmented_scan else len(offsets) - 1, *row))
        out = Window(backend, before, 64)
        for extra in ({}, {"out": out.view}):
            with pytest.raises(ValueError, match=naming("offsets", position, offsets[position])):
                with_offsets(operation, x, offsets_there, **options, **extra)
        assert_same(out.contents(), before, context="out was written before the error")
    assert_still_works(backend)


@pytest.mark.parametrize("row", [(), (8,)], ids=["flat", "F8"])
def test_scrambled_offsets_give_the_same_error_on_both_back_ends(device_backend, row, rng):
    x = SUM.draw(rng, (9000, *row))
    for segments in (3, 300, 20_000):
        for faults in (1, 5, segments):
            offsets = np.r_[0, np.sort(rng.integers(0, len(x), segments - 1)), len(x)].astype(np.int32)
            offsets[rng.integers(1, segments, faults)] = rng.integers(-100, len(x) + 100, faults)
            offsets[rng.integers(1, segments)] = -1
            with pytest.raises(ValueError, match="offsets") as on_host:
                segmented_reduce(x, offsets)
            with pytest.raises(ValueError, match=re.escape(str(on_host.value))):
                run(device_backend, segmented_reduce, x, offsets)


def test_one_fault_anywhere_in_a_long_array(backend):
    count = 140_000
    x = backend.to(np.ones(count, np.float32))
    for position in (0, 65_535, 65_536, count - 1):
        for value in (-1, SIZE):
            with pytest.raises(IndexError, match=naming("index", position, value)):
                scatter_add(x, backend.to(_with(np.zeros(count, np.int32), position, value)), SIZE)
    for position, value in ((0, 1), (65_536, 65_534), (65_535, 2**40), (count, count - 1), (count, count + 1)):
        with pytest.raises(ValueError, match=naming("offsets", position, value)):
            segmented_reduce(x, backend.to(_with(np.arange(count + 1), position, value)))


def test_the_host_raises_at_once_even_without_check():
    with pytest.raises(IndexError, match=naming("index", 1, 7)):
        run(CPU, scatter_add, np.float32([1, 2]), np.int64([0, 7]), 2, check=False)


@pytest.mark.parametrize("case", [SUM, CHAIN], ids=str)
@pytest.mark.parametrize("row", [(), (8,)], ids=["flat", "F8"])
def test_without_check_bad_items_are_skipped_and_reported_later(device_backend, case, row, rng):
    x, index = case.draw(rng, (5000, *row)), rng.integers(0, SIZE, 5000)
    index[100:4000:600] = OUT_OF_RANGE
    is_good = (index >= 0) & (index < SIZE)
    out = Window(device_backend, case.draw(rng, (SIZE, *row)), 64)
    scatter_reduce(*device_backend.to((x, index)), SIZE, case.ring, check=False, out=out.view)
    with pytest.raises(IndexError, match=naming("index", 100, -1)):
        coopkit.synchronize()
    good = each_field(lambda field: field[is_good], x)
    assert_same(out.contents(), oracle.scatter_reduce(good, index[is_good], SIZE, case.model))
    assert_still_works(device_backend)


def test_without_check_bad_columns_are_skipped(device_backend):
    matrix = np.int64([0, 2, 3]), np.int64([0, 2**40, -1]), np.float32([2, 3, 5])
    result = run(device_backend, spmv, matrix, np.float32([10, 20]), check=False)
    with pytest.raises(IndexError, match=naming("columns", 1, 2**40)):
        coopkit.synchronize()
    assert result.tolist() == [20, 0]


def test_without_check_the_next_checked_call_reports(device_backend):
    x, bad, good = np.float32([1, 2]), np.int64([0, 7]), np.int64([0, 1])
    assert run(device_backend, scatter_add, x, bad, 2, check=False).tolist() == [1, 0]
    with pytest.raises(IndexError, match=naming("index", 1, 7)):
        run(device_backend, scatter_add, x, good, 2)
    assert_still_works(device_backend)


@pytest.mark.parametrize("operation", [segmented_reduce, segmented_scan, spmv])
@pytest.mark.parametrize("row", [(), (8,)], ids=["flat", "F8"])
def test_without_check_bad_offsets_stay_in_bounds(device_backend, operation, row, rng):
    for count, offsets, position in BAD_OFFSETS:
        x, offsets_there = device_backend.to((SUM.draw(rng, (count, *row)), np.int64(offsets)))
        options = {"columns": device_backend.to(np.arange(count))} if operation is spmv else {}
        shape = (count if operation is segmented_scan else len(offsets) - 1, *row)
        out = Window(device_backend, SUM.draw(rng, shape), 64)
        with_offsets(operation, x, offsets_there, check=False, out=out.view, **options)
        with pytest.raises(ValueError, match=naming("offsets", position, offsets[position])):
            coopkit.synchronize()
        assert out.contents().shape == shape  # which also looks at the memory on both sides
    assert_still_works(device_backend)
