"""A `lift` or `mul` that loops must get only the user's items: no padding, and no row that is left out."""

import numpy as np
import pytest

import coopkit

from ..support.oracle import assert_same

ROWS = 77
OFFSETS = np.int32([0, 30, ROWS])
INDEX = (np.arange(ROWS) >= 30).astype(np.int32)


def without_threes(x):
    """This never returns for 0, which is what kernels pad with. A compiler would turn a count of twos into no loop."""
    while x % 3 == 0:
        x //= 3
    return x


class LoopingLift:
    dt, zero = np.int32, 0
    lift = staticmethod(lambda x: without_threes(x))
    add = staticmethod(lambda a, b: a + b)


class LoopingMul:
    dt, zero = np.int32, 0
    add = staticmethod(lambda a, b: a + b)
    mul = staticmethod(lambda a, b: without_threes(a) * without_threes(b))


@pytest.fixture(autouse=True)
def scratch_of_zeros(monkeypatch):
    """Memory that was never written then passes for a valid index, as it can on a card."""
    monkeypatch.setattr("tests.support.emulator.device._POISON", 0)


def draw(rng, *shape):
    """Items, and what is left of them without their threes."""
    rests = rng.choice(np.int32([1, 2, 4, 5]), shape)
    return rests * 3 ** rng.integers(0, 4, shape, np.int32), rests


def by_group(values):
    return np.add.reduceat(values, OFFSETS[:-1], dtype=np.int32)


def running(values):
    return values.cumsum(0, dtype=np.int32)


@pytest.mark.parametrize("row", [(), (3,), (6,)], ids=str)
@pytest.mark.parametrize("is_masked", [False, True])
def test_lift(backend, rng, row, is_masked):
    (x, rests), kept = draw(rng, ROWS, *row), (np.arange(ROWS) % 3 > 0) | (not is_masked)
    spread = kept.reshape(-1, *[1] * len(row))
    x, rests, (index, offsets) = backend.to(x * spread), rests * spread, backend.to((INDEX, OFFSETS))
    mask, dense_mask = backend.to((kept, spread)) if is_masked else (None, None)
    for result, expected in (
        (coopkit.scan(x, LoopingLift, axis=0, where=dense_mask), running(rests)),
        (coopkit.reduce(x, LoopingLift, axis=0, where=dense_mask, keepdims=True), running(rests)[-1:]),
        (coopkit.segmented_reduce(x, offsets, LoopingLift, where=mask), by_group(rests)),
        (coopkit.scatter_reduce(x, index, 2, LoopingLift, where=mask), by_group(rests)),
    ):
        assert_same(backend.back(result), expected)


@pytest.mark.parametrize("row", [(), (3,)], ids=str)
def test_lift_within_groups_and_windows(backend, rng, row):
    items, rests = draw(rng, ROWS, *row)
    for by in (None, backend.to(np.arange(ROWS) + 9)):
        assert_same(backend.back(coopkit.rolling(backend.to(items), ROWS, LoopingLift, axis=0, by=by)), running(rests))
    keys = INDEX.astype(np.float32)
    keys[::3], items[::3], rests[::3] = np.nan, 0, 0
    plan, x = coopkit.ScatterPlan.from_keys(backend.to(keys)), backend.to(items)
    assert_same(backend.back(plan.reduce(x, LoopingLift)), by_group(rests))
    expected = np.concatenate([running(rests[:30]), running(rests[30:])])
    expected[::3] = 0
    assert_same(backend.back(plan.scan(x, LoopingLift)), expected)


@pytest.mark.parametrize("row", [(), (3,), (70,)], ids=str)
def test_mul(backend, rng, row):
    (x, x_rests), (a, a_rests) = draw(rng, ROWS, *row), draw(rng, 21, ROWS)
    offsets, columns, weights = backend.to((OFFSETS, np.arange(ROWS, dtype=np.int32), a[0]))
    for result, expected in (
        (coopkit.scale(backend.to(x), 6, LoopingMul), 2 * x_rests),
        (coopkit.scale(backend.to(x).T, 6, LoopingMul), 2 * x_rests.T),
        (coopkit.spmv((offsets, columns, weights), backend.to(x), LoopingMul), by_group((a_rests[0] * x_rests.T).T)),
        (coopkit.matmul(backend.to(a), backend.to(x), LoopingMul), a_rests @ x_rests),
    ):
        assert_same(backend.back(result), expected)
