"""Windows by time and within a plan's groups, against a loop for each window and against pandas."""

import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coopkit
import rings
from coopkit import rolling

from ..gradients.own_rings import Decayed, Largest, Pair, SoftMean, Sum
from ..support import backward, cases, oracle
from ..support.backends import CPU
from ..support.cases import ARG_MAX, CHAIN, check, each_case, run
from ..support.groupings import mixed_lengths, offsets_of
from ..support.oracle import assert_same
from .test_layouts import VIEWS
from .test_plan_scan import Positive

HOUR = np.timedelta64(1, "h")


def ticks(rng, count, dtype=np.int64):
    """With repeated times, gaps and bursts."""
    pace = np.repeat(rng.choice([0, 0.1, 3, 3, 400], count // 90 + 1), 90)[:count]
    return (np.cumsum(rng.poisson(pace)) - 1000).astype(dtype)


@pytest.mark.sanitize
def test_windows_of_any_width(backend, rng):
    x, by = CHAIN.draw(rng, (4000,)), ticks(rng, 4000)
    for window in (1, 2.5, 17, 1000, 2**70):
        assert_same(run(backend, rolling, x, window, CHAIN.ring, by=by), oracle.rolling(x, window, CHAIN.model, by=by))
    check(backend, rolling, CHAIN, x, 30, by=by)


@pytest.mark.parametrize("window", [0.1, 0.3, 1, 1e-30, np.inf])
def test_floats_compare_as_in_numpy(backend, window, rng):
    """On this grid, rounding decides the edge of most windows."""
    x, by = CHAIN.draw(rng, (900,)), np.cumsum(rng.integers(0, 3, 900)) * 0.1
    expected = oracle.rolling(x, max(window, 1e-9), CHAIN.model, by=by)  # equal times always share a window
    assert_same(run(backend, rolling, x, window, CHAIN.ring, by=by), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_times_at_the_ends_of_their_dtype(backend, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, by = np.int64([1, 2, 4, 8]), np.array([low, low + 1, high - 1, high], dtype)
    for window, expected in [(2, [1, 3, 4, 12]), (high - low, [1, 3, 7, 14]), (high - low - 1, [1, 3, 6, 12])]:
        assert run(backend, rolling, x, window, by=by).tolist() == expected


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(-40, 40), max_size=200), max_size=5), st.integers(1, 50), st.booleans())
def test_any_times_and_segments(segments, window, as_floats):
    by = np.array([each for own in segments for each in sorted(own)], float if as_floats else int)
    x, offsets = CHAIN.draw(np.random.default_rng(window), by.shape), offsets_of(list(map(len, segments)))
    found = rolling(x, window, CHAIN.ring, by=by, offsets=offsets)
    assert_same(found, oracle.rolling(x, window, CHAIN.model, offsets=offsets, by=by))


@pytest.mark.sanitize
@pytest.mark.parametrize(("shape", "axis"), [((5, 700), 1), ((700, 40), 0), ((3, 300, 5), -2)], ids=str)
def test_axes(backend, shape, axis, rng):
    check(backend, rolling, CHAIN, CHAIN.draw(rng, shape), 40, axis=axis, by=ticks(rng, shape[axis], np.float32))


@pytest.mark.sanitize
@pytest.mark.parametrize("view", ["transposed", "reversed both ways", "three axes"])
@pytest.mark.parametrize("axis", [0, 1])
def test_views(backend, view, axis, rng):
    x = CHAIN.draw(rng, (60, 37))
    here, there = (tuple(map(VIEWS[view], each)) for each in (x, backend.to(x)))
    by = np.cumsum(rng.integers(0, 3, here[0].shape[axis]))
    found = rolling(there, 4, CHAIN.ring, by=backend.to(by), axis=axis)
    assert_same(backend.back(found), oracle.rolling(here, 4, CHAIN.model, axis=axis, by=by))


@pytest.mark.sanitize
def test_times_start_afresh_in_each_segment(backend, rng):
    offsets = offsets_of(lengths := mixed_lengths(rng, 5000))
    by = np.concatenate([ticks(rng, each) for each in lengths])
    check(backend, rolling, CHAIN, CHAIN.draw(rng, by.shape), 50, offsets=offsets, by=by)


def test_partial_segments_of_a_later_axis_with_a_mask(backend, rng):
    x, offsets, by = ARG_MAX.draw(rng, (3, 700)), np.int64([5, 5, 90, 650]), ticks(rng, 700, float)
    by[:5] = by[650:] = np.nan
    for where in (rng.random(700) < 0.7, rng.random((3, 700)) < 0.7):
        check(backend, rolling, ARG_MAX, x, 40, axis=1, offsets=offsets, where=where, partial=True, by=by)


@each_case(cases.WELFORD, cases.MATRIX4, cases.BOOLEAN, cases.sum_of("float16"), cases.sum_of("complex128"))
def test_other_rings(backend, case, rng):
    check(backend, rolling, case, case.draw(rng, (2000,)), 20, by=ticks(rng, 2000))


@pytest.mark.sanitize
@pytest.mark.parametrize("row", [(), (5,)], ids=str)
@pytest.mark.parametrize(("window", "has_times"), [(3, False), (5000, False), (60, True)])
def test_within_groups(backend, window, has_times, row, rng):
    keys, x, where = rng.integers(-1, 4, 2000), CHAIN.draw(rng, (2000, *row)), rng.random(2000) < 0.8
    by = ticks(rng, 2000) * (keys >= 0) - 9999 * keys if has_times else None
    plan = coopkit.ScatterPlan.from_keys(backend.to(np.where(keys < 0, np.nan, keys)))
    found, order = (
        run(backend, plan.rolling, x, window, CHAIN.ring, by=by, where=where),
        np.argsort(keys, kind="stable"),
    )
    options = {
        "offsets": np.cumsum(np.bincount(keys + 1)),
        "where": where[order],
        "by": by[order] if has_times else None,
    }
    in_order = oracle.rolling(oracle._take(x, order), window, CHAIN.model, **options)
    assert_same(oracle._take(found, order), in_order)


@pytest.mark.parametrize("by", [None, np.int32([0, 0, 1, 1, 2])])
def test_within_groups_a_position_is_a_row(backend, by):
    plan = coopkit.ScatterPlan(backend.to(np.int32([1, 0, 1, 0, 1])), 2)
    assert run(backend, plan.rolling, np.float32([9, 1, 5, 7, 2]), 2, rings.ArgMax, by=by)[1].tolist() == [
        0,
        1,
        0,
        3,
        2,
    ]


def test_as_pandas(rng):
    pandas = pytest.importorskip("pandas")
    x, keys = np.where(rng.random(50_000) < 0.01, np.nan, rng.normal(size=50_000)), rng.choice(list("abc"), 50_000)
    by = pandas.to_datetime(ticks(rng, 50_000) * 10, unit="s", utc=True).tz_convert("Europe/Paris")
    table, ring = pandas.DataFrame({"x": x, "key": keys, "t": by}), rings.Zip(None, rings.Min, rings.Welford(ddof=1))
    plan, window, options = coopkit.ScatterPlan.from_keys(table.key), pandas.Timedelta("1h"), {"where": ~np.isnan(x)}
    groups, rows = table.groupby("key"), np.argsort(keys, kind="stable")
    for found, windows, order in [
        (rolling(table.x, window, ring, by=table.t, **options), table.rolling(window, on="t").x, slice(None)),
        (plan.rolling(table.x, window, ring, by=table.t, **options), groups.rolling(window, on="t").x, rows),
        (plan.rolling(table.x, 9, ring, **options), groups.rolling(9, min_periods=1).x, rows),
    ]:
        expected = np.array([windows.sum(), windows.min(), windows.count(), windows.mean(), windows.var()])
        has_two = expected[2] > 1
        np.testing.assert_allclose(np.array(found)[:, order][:, has_two], expected[:, has_two], 1e-7, 1e-8)


def _columns():
    pandas, polars, arrow = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
    days = np.array(["1969-12-30", "1969-12-31", "1970-01-01", "1970-01-04"], "M8[D]")
    return days, days - days[0], days.tolist(), pandas.DatetimeIndex(days), polars.Series(days), arrow.array(days)


@pytest.mark.parametrize("window", [48 * HOUR, np.timedelta64(1441, "m"), datetime.timedelta(days=1, microseconds=1)])
def test_any_column_of_dates_and_any_duration(window):
    for by in _columns():
        assert rolling([1, 2, 4, 8], window, by=by).tolist() == [1, 3, 6, 8]


def test_months():
    assert rolling([1, 2, 4], np.timedelta64(1, "Y"), by=np.array([0, 11, 12], "M8[M]")).tolist() == [1, 3, 6]


DATES = np.array([0, 1, 2, 3], "M8[s]")


@pytest.mark.parametrize(
    ("window", "by", "error", "message"),
    [
        (2, np.int64([0, 5, 4, 3]), ValueError, r"by\[2\] is earlier than the time before it"),
        (2, np.float32([0, np.nan, 4, 3]), ValueError, r"by\[1\] is missing"),
        (2, np.float32([0, 1, 2, np.inf]), ValueError, r"by\[3\] is missing or infinite"),
        (0, np.arange(4), ValueError, "window must be positive, but is 0"),
        (np.nan, np.arange(4.0), ValueError, "window must be positive, but is nan"),
        ("1h", np.arange(4), TypeError, "window must be a number or a duration"),
        (HOUR, np.arange(4), TypeError, "by holds no dates"),
        (HOUR, None, TypeError, "pass them as by"),
        (2, np.arange(3), ValueError, "one entry for each of the 4 places"),
        (2, np.ones((4, 1)), ValueError, r"by (must have one dimension|has shape \(4, 1\))"),
        (2, np.ones(4, bool), TypeError, "real numbers or dates, not bool"),
    ],
)
def test_bad_arguments_leave_out_alone(backend, window, by, error, message):
    x, out = (backend.to(np.ones(4, np.float32)) for _ in range(2))
    for call in (rolling, coopkit.ScatterPlan(backend.to(np.zeros(4, np.int32)), 1).rolling):
        with pytest.raises(error, match=message):
            call(x, window, by=backend.to(by), out=out)
        assert (backend.back(out) == 1).all()


@pytest.mark.parametrize(
    ("window", "by", "error", "message"),
    [
        (HOUR, np.array(["NaT", 1, 2, 3], "M8[s]"), ValueError, r"by\[0\] is missing"),
        (2, [0, None, 2, 3], ValueError, r"by\[1\] is missing"),
        (2, DATES, TypeError, "window must be a duration"),
        (-HOUR, DATES, ValueError, "window must be positive"),
        (np.timedelta64(1, "M"), DATES, TypeError, "has no one length"),
        (HOUR, DATES.astype(str), TypeError, "parse it first"),
    ],
)
def test_bad_dates(window, by, error, message):
    with pytest.raises(error, match=message):
        rolling(np.ones(4), window, by=by)


def test_a_time_out_of_order_in_a_group_is_named_by_its_row(backend):
    plan = coopkit.ScatterPlan(backend.to(np.int32([1, 0, 0, 1])), 2)
    with pytest.raises(ValueError, match=r"by\[2\] is earlier"):
        run(backend, plan.rolling, np.ones(4), 2, by=np.int32([0, 7, 6, 1]))


def test_a_failure_counts_only_in_a_window(backend):
    x, by = np.int32([0, 1, 2, 3]), np.arange(4)
    assert run(backend, rolling, x, 2, Positive, by=by, where=x > 0).tolist() == [0, 1, 3, 5]
    with pytest.raises(ValueError, match="not positive"):
        run(backend, rolling, x, 2, Positive, by=by)


def test_empty_arrays(backend):
    for shape in ((0, 3), (3, 0)):
        assert run(backend, rolling, np.ones(shape), 2, axis=0, by=np.arange(shape[0])).shape == shape


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("ring", "shape", "options"),
    [
        (Sum, (300,), {}),
        (Pair, (2, 100, 2), {"axis": 1}),
        (Largest, (200,), {"offsets": np.int64([0, 0, 3, 8, 10, 101, 200])}),
        (SoftMean, (2, 190), {"axis": 1, "where": np.arange(380).reshape(2, 190) % 23 > 9}),
        (Decayed, (120, 2), {"offsets": np.int32([11, 50, 50, 110]), "partial": True}),
    ],
)
def test_gradient(backend, rng, ring, shape, options):
    by = np.cumsum(rng.choice([0, 0, 1, 2, 12], shape[options.get("axis", 0)]))
    backward.check(backend, "rolling by time", ring(), ring().items(rng, shape), span=9, by=by, **options)


@pytest.mark.sanitize
@pytest.mark.parametrize(("ring", "row", "span"), [(Sum, (), 3), (Pair, (2,), 7), (Decayed, (), 40), (Largest, (), 5)])
@pytest.mark.parametrize("has_times", [False, True])
def test_gradient_within_groups(backend, rng, ring, row, span, has_times):
    options = {"index": rng.integers(-1, 3, 150, np.int32), "size": 4, "where": rng.random(150) < 0.9}
    options |= {"by": np.cumsum(rng.integers(0, 3, 150))} if has_times else {}
    backward.check(backend, "plan_rolling", ring(), ring().items(rng, (150, *row)), span=span, **options)


def test_gradient_of_broadcast_fields_within_groups(rng):
    (slopes, offsets), index = Pair().items(rng, (40, 3)), rng.integers(0, 3, 40, np.int32)
    for own in (slopes[:, :1], slopes[:1]):
        backward.check(CPU, "plan_rolling", Pair(), (own, offsets), span=6, index=index, size=3)
