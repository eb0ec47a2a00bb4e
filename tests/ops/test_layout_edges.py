"""Masks and partial offsets at their extremes, which random draws seldom reach."""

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
