"""Masks and partial offsets at their extremes, which random draws seldom reach."""

from collections import namedtuple

import numpy as np
import pytest

import coopkit

from ..support.oracle import assert_same


def scanned(x, offsets, initial, reverse):
    totals, order = np.zeros_like(x), -1 if reverse else 1
    for start, stop, seed in zip(offsets, offsets[1:], initial):
        totals[start:stop] = seed + x[start:stop][::order].cumsum(0)[::order]
    return totals


@pytest.mark.parametrize("offsets", [[0], [4], [0, 0, 0], [4, 4, 4], [200, 200], [0, 200], [199, 200], [130, 131, 190]])
def test_partial_offsets_that_are_equal_or_at_the_ends(backend, offsets):
    x, initial = np.arange(1, 201), 1000 * np.arange(1, len(offsets))
    own_x, own_offsets, own_initial = backend.to((x, np.uint8(offsets), initial))
    totals = coopkit.segmented_reduce(own_x, own_offsets, initial=own_initial, partial=True)
    assert_same(backend.back(totals), initial + np.diff(np.r_[0, x.cumsum()][offsets]))
    running = coopkit.segmented_scan(own_x, own_offsets, initial=own_initial, partial=True, reverse=True)
    assert_same(backend.back(running), scanned(x, offsets, initial, reverse=True))


@pytest.mark.parametrize("reverse", [False, True])
def test_whole_spans_of_a_scan_may_lie_outside_the_offsets(rng, use_threads, reverse):
    use_threads(3)
    x, offsets, initial = rng.integers(1, 9, 700_001), [150_000, 150_000, 420_001, 500_003], np.array([10, 20, 30])
    expected = scanned(x, offsets, initial, reverse)
    coopkit.segmented_scan(x, np.array(offsets), initial=initial, partial=True, reverse=reverse, out=x)
    assert_same(x, expected)


def test_where_may_be_one_bool(backend):
    x = backend.to(np.int64([5, 6, 9]))
    for where, total in [(True, 21), (False, 1)] * 2:  # a replay must not keep the other's value
        assert backend.back(coopkit.reduce(x, initial=1, where=where)) == total


def test_masked_rows_need_no_group_to_go_to(backend):
    x, index = backend.to((np.int64([5, 6, 9]), np.int8([-1, 0, 99])))
    assert backend.back(coopkit.scatter_add(x, index, 0, where=False)).shape == (0,)
    assert backend.back(coopkit.scatter_add(x, index, 2, where=False)).tolist() == [0, 0]


@pytest.mark.parametrize("index", [np.uint8([200]), np.uint16([65_000]), np.uint32([68_999])], ids=lambda a: a.dtype)
def test_an_unsigned_index_may_use_its_top_bit(backend, index):
    x, own_index, groups, offsets = backend.to((np.arange(69_000), index, np.int32([0]), np.int32([0, 1])))
    assert backend.back(coopkit.ScatterPlan(groups, 1).reduce(x, gather=own_index)) == index
    assert backend.back(coopkit.spmv((offsets, own_index, None), x, pattern=True)) == index
    assert backend.back(coopkit.scatter_add(x[7:8], own_index, 69_000)).nonzero()[0] == index


def test_a_tuple_is_one_array_to_a_ring_that_takes_one():
    assert coopkit.reduce(namedtuple("Rows", "a b")([1, 2], np.array([3, 4])), axis=0).tolist() == [4, 6]
    torch = pytest.importorskip("torch")
    assert coopkit.reduce((1, torch.tensor(2))) == 3
    assert coopkit.reduce(np.eye(2), axis=0, initial=[torch.tensor(1), 2]).tolist() == [2, 3]


def test_only_the_axes_that_are_kept_count_towards_the_limit():
    x = np.broadcast_to(np.int8(1), (0, 2**16, 2**16))
    assert coopkit.reduce(x, axis=(0, 1, 2)) == 0
    with pytest.raises(ValueError, match="the axes after axis 0"):
        coopkit.reduce(x, axis=0)
