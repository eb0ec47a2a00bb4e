"""Where the CPU loops change their way of working: run lengths, index widths, and helpers that come and go."""

import threading
import time

import numpy as np
import pytest

import coopkit
import rings

from ..support.oracle import assert_same

LENGTHS = [0, 1, 3, 4, 5, 31, 32, 33, 63, 64, 65, 255, 256, 257, 511, 513, 2049, 4095, 4096, 4097, 32769, 70_001]


@pytest.mark.parametrize("tail", [(), (3,)], ids=["one column", "rows"])
@pytest.mark.parametrize(("ring", "ufunc"), [(None, np.add), (rings.Max, np.maximum)], ids=["sum", "max"])
def test_segments_of_every_length_class(ring, ufunc, tail, rng):
    lengths = rng.permutation(LENGTHS * 3)
    offsets = np.concatenate([[0], lengths.cumsum()])
    x = rng.integers(-100, 100, (offsets[-1], *tail)).astype(np.float32)
    gather = rng.permutation(len(x))

    def expected(items):
        zero = np.float32(0 if ring is None else -np.inf)
        return np.stack([ufunc.reduce(each, initial=zero) for each in np.split(items, offsets[1:-1])])

    assert_same(coopkit.segmented_reduce(x, offsets, ring), expected(x))
    assert_same(
        coopkit.spmv((offsets, gather, np.ones(len(x), np.float32)), x, ring, pattern=True), expected(x[gather])
    )


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_carries_positions_between_spans(reverse, rng):
    weighted = type("Weighted", (), {"dt": np.int64, "zero": 0, "add": np.add, "lift": lambda x, at: x * at})
    x, step = rng.integers(0, 100, (2, 300_001)), -1 if reverse else 1
    expected = (x * np.arange(x.shape[1]))[:, ::step].cumsum(axis=1)[:, ::step]
    assert_same(coopkit.scan(x, weighted, axis=1, reverse=reverse), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_a_negative_index_is_refused_even_if_its_bits_would_fit(dtype):
    index = np.zeros(200_000, dtype)
    index[150_000] = -1
    with pytest.raises(IndexError, match="150000"):
        coopkit.scatter_add(np.ones(len(index)), index, 70_000)


def test_an_unsigned_index_may_use_its_top_bit():
    assert coopkit.scatter_add(np.ones(2), np.uint8([255, 255]), 256)[255] == 2


def test_every_task_runs_once_while_helpers_come_and_go(use_threads, rng):
    """In place, a task that runs twice or never leaves its items at another power of 3."""
    use_threads(5)
    before, x = set(threading.enumerate()), np.ones(700_001, np.uint32)
    for turn, pause in enumerate(rng.uniform(0, 4e-4, 300), 1):
        time.sleep(pause)
        coopkit.scale(x, 3, out=x)
        assert x.min() == x.max() == pow(3, turn, 2**32)
    assert 2 <= len(set(threading.enumerate()) - before) <= 4, "the pool did not grow to the size that was asked for"


@pytest.mark.parametrize("tail", [(), (4,), (9,)])
@pytest.mark.parametrize("period", [2, 3, 32, 64, 233])
def test_no_pattern_in_an_index_hides_a_group_from_the_subtotals(period, tail):
    """The table has so many rows that there is only one, so each group's items all go to one running total."""
    count = 2**21
    tenths, index = np.broadcast_to(np.float32(0.1), (count, *tail)), np.arange(count, dtype=np.int32) % period
    totals = coopkit.scatter_add(tenths, index, 2**20)[:period].reshape(period, -1)
    expected = np.bincount(index)[:, None] * float(np.float32(0.1))
    np.testing.assert_allclose(totals, np.broadcast_to(expected, totals.shape), rtol=2e-5)


@pytest.mark.parametrize("tail", [(), (4,), (9,)])
def test_the_bits_of_a_scatter_do_not_depend_on_the_threads(use_threads, tail, rng):
    x, index = rng.random((300_001, *tail), np.float32), (100_000 ** rng.random(300_001)).astype(np.int32)
    results = []
    for threads in (1, 8):
        use_threads(threads)
        results.append(coopkit.scatter_add(x, index, 200_000).tobytes())
    assert results[0] == results[1]


def test_a_scan_of_positive_floats_never_falls(rng):
    x = rng.random(60_003, np.float32) ** 20
    inclusive, exclusive = coopkit.scan(x), coopkit.scan(x, exclusive=True)
    assert (np.diff(inclusive) >= 0).all() and (inclusive[:-1] == exclusive[1:]).all()


def test_helpers_end_with_their_pool(use_threads):
    use_threads(3)
    before = set(threading.enumerate())
    coopkit.reduce(np.ones(300_000))
    helpers = set(threading.enumerate()) - before
    use_threads(1)
    for each in helpers:
        each.join(60)
    assert len(helpers) == 2 and not any(each.is_alive() for each in helpers)
