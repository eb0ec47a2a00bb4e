"""`scatter_reduce` and `scatter_add` against the oracle."""

from unittest import mock

import numpy as np
import pytest

import rings
from coopkit import scatter_add, scatter_reduce
from coopkit._cuda import tuning
from coopkit._cuda.backend import CudaBackend
from coopkit._cuda.ops import atomics

from ..support import cases
from ..support.cases import CHAIN, SUM, check, check_misaligned, each_case, run, sized
from ..support.groupings import indices, skewed_index
from ..support.oracle import assert_same

# On a GPU the first may use atomics, and the others must group the items.
FORMS = {"sum": (SUM, {}), "sum-deterministic": (SUM, {"deterministic": True}), "Chain": (CHAIN, {})}
each_form = pytest.mark.parametrize(("case", "options"), FORMS.values(), ids=FORMS)


@each_form
def test_every_count_and_skew(backend, case, options, rng):
    for items, size in ((0, 2), (1, 1), (5, 9), (33, 2), (1000, 1), (1025, 700), (8193, 37), (30_011, 3000)):
        for index in indices(rng, items, size):
            check(backend, scatter_reduce, case, case.draw(rng, (items,)), index, size, **options)


@each_form
def test_every_row_width(backend, case, options, rng):
    for row in [*zip([1, 2, 3, 4, 8, 64, 72, 130, 1030]), (2, 4), (0,)]:
        items = min(3001, 50_000 // max(1, row[0]))
        for index in (rng.integers(0, 41, items), skewed_index(rng, items, 41)):
            check(backend, scatter_reduce, case, case.draw(rng, (items, *row)), index, 41, **options)


@pytest.mark.parametrize("size", [1023, 1024, 1025, 70_000, 2**20, 2**20 + 1])
def test_order_is_kept_however_many_bits_the_size_has(backend, size, rng):
    # Keys that differ in a single bit, low or high, must not be confused.
    keys = np.unique([size - 1, *[(size - 1) & ~(1 << k) for k in range(21)], 0, *rng.integers(0, size, 500)])
    check(backend, scatter_reduce, CHAIN, CHAIN.draw(rng, (20_011,)), rng.choice(keys, 20_011), size)


@each_case(SUM, cases.sum_of("int32"), cases.MIN_PLUS, cases.BITSET, cases.LOG_SUM_EXP)
def test_many_skewed_items_in_narrow_rows(backend, case, rng):
    items = sized(backend, 300_007, 3_000_017)
    for row, size in (((), 16), ((), 20_000), ((4,), 1000)):
        count = items // max(row, default=1)
        index = skewed_index(rng, count, size, np.int32)
        check(backend, scatter_reduce, case, case.draw(rng, (count, *row)), index, size)


@pytest.mark.parametrize("items", [1001, 140_003])
def test_atomics_go_on_past_what_one_launch_can_number(device_backend, monkeypatch, items, rng):
    monkeypatch.setattr(atomics, "_MOST_ITEMS_PER_LAUNCH", items)
    monkeypatch.setattr(CudaBackend, "group", None)
    for row in ((4,), (3,), (3,), (3,)):  # a replay would read the first call's arrays
        x, index = SUM.draw(rng, (items, *row)), skewed_index(rng, items, 90)
        check(device_backend, scatter_reduce, SUM, x, index, 90)
    index[[items - 9, items - 1]] = 90
    with pytest.raises(IndexError, match=rf"index\[{items - 9}\] = 90"):
        run(device_backend, scatter_add, x, index, 90)


def test_many_items_in_wide_rows(backend, rng):
    items = sized(backend, 6001, 100_003)
    for size in (7, items // 4):
        for index in indices(rng, items, size)[::2]:
            check(backend, scatter_reduce, SUM, SUM.draw(rng, (items, 64)), index, size)


def test_hundreds_of_tiles_keep_their_order(backend, rng):
    items = sized(backend, 150_001, 1_200_007)
    check(backend, scatter_reduce, CHAIN, CHAIN.draw(rng, (items,)), skewed_index(rng, items, 5000), 5000)


@each_case(
    *map(cases.sum_of, ["bool", "int8", "int32", "uint64", "float16", "bfloat16", "float64", "complex64"]),
    *[cases.MIN_PLUS, cases.MAX, cases.BITSET, cases.XOR_AND, cases.BOOLEAN, cases.LOG_SUM_EXP],
    *[cases.ARG_MIN, cases.WELFORD, cases.MIXED],
)
def test_other_dtypes_and_rings(backend, case, rng):
    for items, row in ((9001, ()), (700, (8,))):
        index = skewed_index(rng, items, 300, np.int32)
        check(backend, scatter_reduce, case, case.draw(rng, (items, *row)), index, 300)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint64])
def test_narrow_and_unsigned_indices(backend, dtype, rng):
    index = rng.integers(0, min(np.iinfo(dtype).max, 299), 2000, endpoint=True).astype(dtype)
    for deterministic in (False, True):
        check(backend, scatter_reduce, SUM, SUM.draw(rng, (2000,)), index, 300, deterministic=deterministic)


@each_form
def test_misaligned(backend, case, options, rng):
    for items, row in ((9001, ()), (1001, (2,)), (1001, (4,)), (300, (64,))):
        for shifts in ((1, 0), (0, 1)):
            x, index = case.draw(rng, (items, *row)), skewed_index(rng, items, 90)
            check_misaligned(backend, scatter_reduce, case, x, index, 90, shifts=shifts, **options)


@each_form
def test_accumulate_combines_on_the_left(backend, case, options, rng):
    for items, row in ((0, ()), (500, ()), (sized(backend, 40_000, 300_000), ()), (900, (64,))):
        x, index, into = case.draw(rng, (items, *row)), skewed_index(rng, items, 90), case.draw(rng, (90, *row))
        check(backend, scatter_reduce, case, x, index, 90, into=into, **options)


def test_scatter_add_takes_the_same_keywords(backend):
    x, index = np.float32([1, 2, 4]), np.array([2, 0, 2])
    assert_same(run(backend, scatter_add, x, index, 3), np.float32([2, 0, 5]))
    options = {"deterministic": True, "accumulate": True, "check": False, "out": np.float32([10, 20, 30])}
    assert_same(run(backend, scatter_add, x, index, 3, **options), np.float32([12, 20, 35]))


def test_the_fill_value_never_wins(backend):
    x, index = np.float32([-7, -2, -5]), np.int32([0, 2, 0])
    for out in (None, np.full(3, 99, np.float32)):
        assert_same(run(backend, scatter_reduce, x, index, 3, rings.Max(), out=out), np.float32([-5, -np.inf, -2]))


def test_nothing_to_do(backend):
    x, index = np.float32([]), np.int32([])
    assert_same(run(backend, scatter_reduce, x, index, 2, rings.Min), np.float32([np.inf, np.inf]))
    assert_same(run(backend, scatter_add, x, index, 0), x)
    no_columns = np.zeros((3, 0), np.float32)
    assert_same(run(backend, scatter_add, no_columns, np.int32([0, 1, 1]), 2), no_columns[:2])


@pytest.mark.parametrize(("name", "ones"), [("float16", 6000), ("bfloat16", 6016)])
def test_half_precision_does_not_stall(backend, name, ones):
    dtype = cases.dtype_named(name)
    for row in ((), (8,)):
        result = run(backend, scatter_add, np.ones((ones, *row), dtype), np.zeros(ones, np.int32), 1)
        assert_same(result, np.full((1, *row), ones, dtype))


@pytest.mark.parametrize("columns", [1, 3, 8, 12, 40])
@pytest.mark.sanitize
def test_runs_of_one_index_are_merged_within_a_warp(device_backend, columns, monkeypatch, rng):
    monkeypatch.setattr(tuning, "CACHED_ATOMICS_ITEMS", 0)
    index = np.repeat(rng.integers(0, 9, 120), rng.choice([1, 2, 7, 50], 120))
    x, where = SUM.draw(rng, (len(index), columns)), rng.random(len(index)) < 0.97
    check(device_backend, scatter_reduce, SUM, x, index, 9)
    check(device_backend, scatter_reduce, SUM, x, index, 9, where=where)


@pytest.mark.parametrize(("size", "is_cached"), [(10, True), (3000, False)])
def test_many_rows_for_a_tiny_result_go_through_the_cache(device_backend, size, is_cached, rng):
    index = np.sort(rng.integers(0, size, tuning.CROWDED_LINE_ROWS))
    with mock.patch.object(atomics, "scatter", wraps=atomics.scatter) as spy:
        check(device_backend, scatter_reduce, SUM, SUM.draw(rng, index.shape), index, size)
    assert spy.call_args.args[-1] == is_cached


NARROW = {
    "int8 sum": (rings.PlusTimes(), np.int8, np.add),
    "int16 minimum": (rings.Min(), np.int16, np.minimum),
    "uint8 maximum": (rings.Max(), np.uint8, np.maximum),
    "float16 maximum": (rings.Max(), np.float16, np.maximum),
    "bool xor": (rings.XorAnd(), np.bool_, np.logical_xor),
}


@pytest.mark.parametrize(("ring", "dtype", "add"), NARROW.values(), ids=NARROW)
@pytest.mark.parametrize("is_cached", [False, True])
def test_narrow_totals_take_atomics_too(device_backend, ring, dtype, add, is_cached, monkeypatch, rng):
    monkeypatch.setattr(tuning, "CACHED_ATOMICS_ITEMS", 0 if is_cached else 2**31)
    monkeypatch.setattr(CudaBackend, "group", None)
    index = np.sort(rng.integers(0, 40, 500))
    x, before = (
        rng.integers(-99, 99, (rows, 3)).clip(*(0, 1) if dtype is np.bool_ else (-99, 99)).astype(dtype)
        for rows in (500, 43)
    )
    expected = before.copy()
    add.at(expected, index, x)
    assert_same(run(device_backend, scatter_reduce, x, index, 43, ring, out=before, accumulate=True), expected)


def test_a_large_result_is_right_with_and_without_skew(device_backend, monkeypatch, rng):
    """A sample of the index decides whether blocks gather their repeats in shared memory."""
    monkeypatch.setattr(tuning, "CACHED_ATOMICS_ITEMS", 0)
    for index in (rng.permutation(20_000)[:9000], skewed_index(rng, 9000, 20_000)):
        check(device_backend, scatter_reduce, SUM, SUM.draw(rng, (9000,)), index, 20_000)
