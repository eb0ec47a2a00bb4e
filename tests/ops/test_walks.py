"""Scans and reductions by threads that walk their own lines, which is how a GPU takes a large state."""

import itertools

import numpy as np
import pytest

import coopkit
import rings
from coopkit._cuda import tuning

from ..support.compiles import only_replays

PRODUCTS = rings.Matrix(rings.PlusTimes(np.int32), 4)
ONE = np.eye(4, dtype=np.int32)


@pytest.fixture(autouse=True, params=["walked", "shared"])
def strategy(request, monkeypatch):
    """The usual kernels meet the same small arrays. A few thousand items take three levels of joins."""
    monkeypatch.setattr(tuning, "MOST_SHARED_WORDS", 0)
    monkeypatch.setattr(tuning, "MOST_SHARED_WORDS_APART", 0)
    monkeypatch.setattr(tuning, "WALKED_STATE_WORDS", 12 if request.param == "walked" else 99)
    monkeypatch.setattr(tuning, "ENOUGH_WARPS", 1)
    monkeypatch.setattr(tuning, "JOIN_PARTS", tuning.JOIN_PARTS._replace(threads=32))
    monkeypatch.setattr(tuning, "WALK", tuning.WALK._replace(waves=64))
    monkeypatch.setattr(tuning, "SHORTEST_WALK", 2)


def matrices(rng, *shape):
    """Invertible, so that a product never forgets an item as it wraps."""
    upper, lower = (np.triu(rng.integers(-3, 4, (*shape, 4, 4), np.int32), 1) + ONE for _ in range(2))
    return upper @ lower.swapaxes(-1, -2)


def scanned(x, start=ONE, exclusive=False, reverse=False):
    totals = list(
        itertools.accumulate(x[:: -1 if reverse else 1], np.matmul, initial=np.broadcast_to(start, x.shape[1:]))
    )
    return np.reshape(totals[:-1] if exclusive else totals[1:], x.shape)[:: -1 if reverse else 1]


def apart(x):
    return tuple(x[..., row, column].copy() for row in range(4) for column in range(4))


@pytest.mark.sanitize
@pytest.mark.parametrize(("shape", "axis"), [((4403,), 0), ((5, 77), 1), ((3, 328), 1), ((2, 45, 3), 1), ((70, 1), 1)])
@pytest.mark.parametrize("is_stacked", [True, False])
def test_dense_lines(device_backend, rng, shape, axis, is_stacked):
    to, form = device_backend.to, (lambda x: x) if is_stacked else apart
    x, mask, start = matrices(rng, *shape), rng.random(shape) < 0.9, matrices(rng, *np.delete(shape, axis))
    kept = np.moveaxis(np.where(mask[..., None, None], x, ONE), axis, 0)
    options = {"axis": axis, "where": to(mask), "initial": to(form(start))}
    for flag in (False, True):
        found = coopkit.scan(to(form(x)), PRODUCTS, exclusive=flag, reverse=flag, **options)
        np.testing.assert_array_equal(
            device_backend.back(found), form(np.moveaxis(scanned(kept, start, flag, flag), 0, axis))
        )
    total = coopkit.reduce(to(form(x)), PRODUCTS, **options)
    np.testing.assert_array_equal(device_backend.back(total), form(scanned(kept, start)[-1]))


@pytest.mark.sanitize
@pytest.mark.parametrize("reverse", [False, True])
def test_segments(device_backend, rng, reverse):
    offsets = np.int32([3, 3, 4, 9, 9, 9, 200, 201, 290])
    x, start, expected = matrices(rng, 301, 2), matrices(rng, 8, 2), np.tile(ONE, (301, 2, 1, 1))
    for own, (first, stop) in zip(start, itertools.pairwise(offsets)):
        expected[first:stop] = scanned(x[first:stop], own, reverse=reverse)
    x, offsets, start = device_backend.to((x, offsets, start))
    found = coopkit.segmented_scan(x, offsets, PRODUCTS, initial=start, reverse=reverse, partial=True)
    np.testing.assert_array_equal(device_backend.back(found), expected)


def test_other_lengths_are_replayed_and_no_items_give_zero(device_backend, rng):
    for length in (100, 102, 104, 106):
        x = device_backend.to(host := matrices(rng, length))
        np.testing.assert_array_equal(device_backend.back(coopkit.reduce(x, PRODUCTS)), scanned(host)[-1])
    with only_replays():
        coopkit.reduce(x, PRODUCTS)
    np.testing.assert_array_equal(device_backend.back(coopkit.reduce(x[:0], PRODUCTS)), ONE)


@pytest.mark.sanitize
def test_bytes_by_a_ring_that_can_fail(device_backend, rng):
    class Digits:
        dt, zero = (np.uint32, np.uint32), (0, 1)

        def lift(byte):
            if byte > 9:
                raise ValueError("no digit")
            return byte, 10

        def add(a, b):
            return a[0] * b[1] + b[0], a[1] * b[1]

        def finish(total):
            return total[0]

    digits = rng.integers(0, 10, (3, 1001)).astype(np.uint8)
    expected = [list(itertools.accumulate(row.tolist(), lambda a, b: (10 * a + b) % 2**32)) for row in digits]
    assert device_backend.back(coopkit.scan(device_backend.to(digits), Digits, axis=1)).tolist() == expected
    digits[1, 500] = 10
    with pytest.raises(ValueError, match="lift"):
        coopkit.scan(device_backend.to(digits), Digits, axis=1)
