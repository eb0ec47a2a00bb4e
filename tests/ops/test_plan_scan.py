"""`plan.scan` and its gradient, against the sequential loop and pandas.

PYTEST_DONT_REWRITE, since the asserts in rings must stay as users write them.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rings
from coopkit import ScatterPlan, scatter_reduce
from coopkit._cpu.ops import scan_groups as on_cpu
from coopkit._cuda import tuning

from ..gradients.own_rings import Largest, Pair, SoftMean
from ..support import backward, cases, oracle
from ..support.backends import CPU
from ..support.cases import ARG_MIN, CHAIN, check, check_misaligned, plan_scan, sized
from ..support.groupings import indices, plan_parts, skewed_index
from ..support.oracle import assert_same

DIRECTIONS = [{"exclusive": exclusive, "reverse": reverse} for exclusive in (False, True) for reverse in (False, True)]


@pytest.fixture(params=["tables", "buckets", "order"])
def way(request, backend, monkeypatch):
    """Small inputs take the way that large ones would, with few groups, with many, or with wide rows.

    The CPU has no buckets, and then takes all the rows as one span.
    """
    if request.param == "tables":
        monkeypatch.setattr(tuning, "TABLE_ROWS", 0)
        monkeypatch.setattr(on_cpu, "_ITEMS_PER_SPAN", 64)
    elif request.param == "buckets":
        monkeypatch.setattr(tuning, "DEALT_ROWS", 0)
    else:
        monkeypatch.setattr(on_cpu, "_MOST_COLUMNS", 0)


def with_dropped(rng, index):
    return np.where(rng.random(len(index)) < 0.2, -1, index).astype(index.dtype)


def plan_of(backend, index, size):
    return ScatterPlan._from_parts(*backend.to((index, *plan_parts(index, size))))


def test_rows_keep_their_order(backend, way, rng):
    rows = sized(backend, 9001, 70_001)
    for options in sized(backend, DIRECTIONS[::3], DIRECTIONS) if backend.is_device else DIRECTIONS:
        for index in indices(rng, rows, 50):
            check(backend, plan_scan, CHAIN, CHAIN.draw(rng, (rows,)), index, 50, **options)


@pytest.mark.sanitize
def test_positions_a_mask_and_dropped_rows(backend, way, rng):
    x, where = ARG_MIN.draw(rng, (700,)), rng.random(700) < 0.7
    for size in (60, 700, 1, 0)[: sized(backend, 1, 4)]:
        index = with_dropped(rng, skewed_index(rng, 700, max(size, 1), np.int32)) - (size == 0) * np.int32(1)
        found = plan_of(backend, np.maximum(index, -1), size).scan(backend.to(x), ARG_MIN.ring, where=backend.to(where))
        assert_same(backend.back(found), oracle.plan_scan(x, index, size, ARG_MIN.model, where=where))


@pytest.mark.parametrize("row", [(3,), (2, 32)], ids=str)
def test_rows_of_any_shape_and_place(backend, rng, monkeypatch, row):
    monkeypatch.setattr(tuning, "TABLE_ROWS", 0)
    case, index = cases.sum_of("float16"), skewed_index(rng, 600, 20, np.int16)
    x = case.draw(rng, (600, *row))
    check_misaligned(backend, plan_scan, case, x, index, 20, reverse=True)
    own = backend.to(x.T).T
    assert ScatterPlan(backend.to(index), 20).scan(own, reverse=True, out=own) is own
    assert_same(backend.back(own.T).T, oracle.plan_scan(x, index, 20, case.model, reverse=True))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.integers(-1, 5), max_size=30), st.sampled_from(DIRECTIONS), st.integers(6, 40))
def test_any_small_plan(keys, options, size):
    index, x = np.array(keys, np.int64), CHAIN.draw(np.random.default_rng(size), (len(keys),))
    found = plan_of(CPU, index, size).scan(x, CHAIN.ring, **options)
    assert_same(found, oracle.plan_scan(x, index, size, CHAIN.model, **options))


def test_as_pandas(rng):
    pandas = pytest.importorskip("pandas")
    index, x = skewed_index(rng, 300_000, 500), rng.normal(size=300_000)
    groups = pandas.Series(x).groupby(index)
    total, highest, count, _, variance = ScatterPlan(index, 500).scan(
        x, rings.Zip(None, rings.Max, rings.Welford(ddof=1))
    )
    expected = (
        groups.cumsum(),
        groups.cummax(),
        groups.cumcount() + 1,
        groups.expanding().var().droplevel(0).sort_index(),
    )
    np.testing.assert_allclose((total, highest, count, variance), expected, 1e-9, 1e-9)


def test_a_long_float_sum_keeps_its_digits(backend):
    rows = sized(backend, 1000, 1 << 24)
    x, index = backend.to((np.full(rows, 0.1, np.float32), np.arange(rows, dtype=np.int32) % 2))
    np.testing.assert_allclose(backend.back(ScatterPlan(index, 2).scan(x))[-2:], rows / 20, 1e-4)


class Positive:
    dt, zero = np.int32, 0

    def lift(self, x):
        assert x > 0, "not positive"
        return x

    def add(self, a, b):
        return a + b


def test_a_failure_counts_only_in_a_group(backend, way):
    plan = plan_of(backend, np.int32([0, -1, 1, 0]), 2)
    assert backend.back(plan.scan(backend.to(np.int32([1, 0, 2, 3])), Positive)).tolist() == [1, 0, 2, 4]
    with pytest.raises(ValueError, match="not positive"):
        plan.scan(backend.to(np.int32([1, 1, 0, 3])), Positive)


def test_empty_and_bad_arguments(backend):
    x, plan = backend.to(np.ones((3, 0), np.float32)), ScatterPlan(backend.to(np.int32([0, 1, 0])), 2)
    assert backend.back(plan.scan(x)).shape == (3, 0)
    with pytest.raises(ValueError, match="x has length 4, but index has length 3"):
        plan.scan(backend.to(np.ones(4)))
    with pytest.raises(ValueError, match="where"):
        plan.scan(x, where=backend.to(np.ones(2, bool)))


def test_gradient(backend, way, rng):
    index = with_dropped(rng, skewed_index(rng, 900, 30))
    backward.check(backend, "plan_scan", Pair(), Pair().items(rng, (900,)), index=index, size=30)


@pytest.mark.parametrize(
    ("ring", "options"),
    [(Largest, {"reverse": True}), (SoftMean, {"exclusive": True, "where": np.arange(200) % 3 > 0})],
)
def test_gradients_at_ties_and_of_runtime_values(backend, rng, ring, options):
    index = with_dropped(rng, rng.integers(0, 30, 200))
    backward.check(backend, "plan_scan", ring(), ring().items(rng, (200, 2)), index=index, size=30, **options)


def test_gradient_of_a_reduction_with_dropped_rows(backend, rng):
    index = with_dropped(rng, rng.integers(0, 30, 200))
    backward.check(backend, "plan_reduce", Pair(), Pair().items(rng, (200,)), index=index, size=30)


@pytest.mark.sanitize
@pytest.mark.parametrize("row", [(), (1,)], ids=str)
def test_a_scatter_keeps_the_same_tables(device_backend, way, rng, row):
    index, where = skewed_index(rng, 9001, 50), rng.random(9001) < 0.7
    x, into = CHAIN.draw(rng, (9001, *row)), CHAIN.draw(rng, (50, *row))
    check(device_backend, scatter_reduce, CHAIN, x, index, 50, into=into)
    check(
        device_backend,
        scatter_reduce,
        ARG_MIN,
        ARG_MIN.draw(rng, (9001, *row)),
        np.where(where, index, 99),
        50,
        where=where,
    )
    index[5000] = 50
    with pytest.raises(IndexError, match=r"index\[5000\] = 50"):
        cases.run(device_backend, scatter_reduce, x, index, 50, CHAIN.ring)
    with pytest.raises(ValueError, match="not positive"):
        cases.run(device_backend, scatter_reduce, np.int32([1, 0, 3]), np.int32([0, 1, 0]), 2, Positive)
