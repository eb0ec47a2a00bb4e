"""`ScatterPlan.from_keys` and a plan's public parts, against a plain sort and against pandas."""

import copy
import gc
import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coopkit
import rings
from coopkit import ScatterPlan
from coopkit._arrays import view
from coopkit._cuda import tuning
from coopkit._cuda.runtime.gpu import open_gpu
from coopkit._operands import hashed_keys

from ..support import cases, gpu_libraries, oracle
from ..support.backends import CPU, NUMBA_GPU
from ..support.cases import CHAIN, sized
from ..support.catalogue import planned_keys
from ..support.oracle import assert_same, fields


@pytest.fixture(params=["hashed", "sorted"])
def way(request, monkeypatch):
    """Small inputs are hashed as large ones would be, unless they have too many keys."""
    monkeypatch.setattr(hashed_keys, "FEWEST_HASHED_ROWS", 4 if request.param == "hashed" else 2**40)
    monkeypatch.setattr(tuning, "RANKED_PAIRS", 300)  # so that both sorts are taken
    monkeypatch.setattr(tuning, "DEALT_ROWS", 1000)  # from which on a GPU leaves the rows unsorted


def is_missing(column):
    return np.isnat(column) if column.dtype.kind in "mM" else column != column


def expected_parts(keys, dropna):
    """From Python's own sort of tuples."""
    columns = [list(zip(is_missing(each).tolist(), sortable(each))) for each in fields(keys)]
    rows = list(zip(*columns))
    kept = [k for k, row in enumerate(rows) if not (dropna and any(missing for missing, _ in row))]
    order = sorted(kept, key=rows.__getitem__)
    starts = [k for k, row in enumerate(order) if not k or rows[row] != rows[order[k - 1]]]
    index = np.full(len(rows), -1, np.int32)
    index[order] = np.searchsorted(starts, range(len(order)), side="right") - 1
    firsts = np.int32(order)[starts]
    return cases.each_field(lambda each: each[firsts], keys), index, np.int32(order), np.int32([*starts, len(order)])


def sortable(column):
    plain = column.view(np.int64) if column.dtype.kind in "mM" else column
    plain = plain.astype(np.float32) if plain.dtype.name == "bfloat16" else plain
    return np.where(is_missing(column), plain.dtype.type(0), plain).tolist()


def as_numbers(keys):
    return cases.each_field(lambda each: each.view(np.int64) if each.dtype.kind in "mM" else each, keys)


def check(backend, keys, dropna=True):
    plan, (distinct_keys, *parts) = ScatterPlan.from_keys(backend.to(keys), dropna=dropna), expected_parts(keys, dropna)
    found = backend.back(plan.keys)
    assert [each.dtype for each in fields(found)] == [each.dtype for each in fields(keys)]
    assert_same(as_numbers(found), as_numbers(distinct_keys))
    assert_same(backend.back((plan.index, plan.order, plan.offsets)), tuple(parts))
    assert plan.size == len(parts[-1]) - 1
    return plan


def drawn(rng, values, rows):
    return values[rng.integers(0, len(values), rows)]


@pytest.mark.sanitize
def test_sparse_integers(backend, way, rng):
    rows = sized(backend, 14_001, 70_001)
    values = np.append(cases.numbers("int64")(rng, (rows,)), [-(2**63), -1, 0, 2**63 - 1])
    for count in (1, 300, rows):
        check(backend, drawn(rng, values[-count:], rows))


def test_a_permutation_too_large_for_the_cache(device_backend, monkeypatch, rng):
    monkeypatch.setattr(tuning, "CACHED_RESULT_BYTES", 0)
    check(device_backend, rng.integers(0, 9000, 10_000))


def test_keys_that_differ_in_few_bits(backend, way, rng):
    small = rng.integers(0, 200, 2000)
    for keys in (small, np.sort(small), small << 32, small << 55, small - 100, small << 40 | small, np.r_[1:2000, 0]):
        check(backend, keys)


@pytest.mark.parametrize("name", ["bool", "int8", "uint16", "int32", "uint64"])
def test_other_integers(backend, way, name, rng):
    check(backend, drawn(rng, cases.numbers(name)(rng, (50,)), 1000))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("dropna", [True, False])
def test_floats(backend, way, name, dropna, rng):
    values = np.array([-np.inf, -2.5, -0.0, 0.0, 1e-7, 3, np.inf, np.nan, -np.nan]).astype(cases.dtype_named(name))
    keys = backend.back(check(backend, drawn(rng, values, 500), dropna).keys)
    assert np.signbit(keys.astype(float)).tolist() == [True, True, *[False] * (len(keys) - 2)]


@pytest.mark.parametrize("unit", ["datetime64[ns]", "timedelta64[D]"])
@pytest.mark.parametrize("dropna", [True, False])
def test_dates(backend, way, unit, dropna, rng):
    keys = drawn(rng, np.int64([-(2**63), 1 - 2**63, -5, 0, 10**18, 2**63 - 1]).view(unit), 500)
    check(NUMBA_GPU if backend.name == "gpu" else backend, keys, dropna)


@pytest.mark.sanitize
@pytest.mark.parametrize("dropna", [True, False])
def test_several_columns(backend, way, dropna, rng):
    values = np.int8([-1, 1]), np.float32([0.5, np.nan, -3]), np.int64([-(2**62), 7, 2**40]), np.array([True, False])
    check(backend, tuple(drawn(rng, each, 1500) for each in values), dropna)


def test_keys_with_one_fingerprint_stay_apart(backend, monkeypatch, rng):
    monkeypatch.setattr(hashed_keys, "FEWEST_HASHED_ROWS", 4)
    # The first word is mixed before the second comes in, so the second can undo any difference.
    firsts = np.uint64([1, 2])
    mixed = firsts ^ np.uint64(hashed_keys._SALT)
    for multiplier in hashed_keys._MULTIPLIERS:
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(multiplier)
    which = rng.integers(0, 2, 100)
    assert check(backend, (firsts[which], (mixed ^ np.uint64(5))[which])).size == 2
    assert check(backend, np.uint64([hashed_keys._SALT, 3])[which]).size == 2  # its fingerprint marks an empty slot


@pytest.mark.sanitize
@pytest.mark.parametrize("groups", [7, 600])
def test_a_reduction_gives_the_same_bits_before_and_after_the_rows_are_sorted(backend, way, groups, rng, monkeypatch):
    monkeypatch.setattr(tuning, "TABLE_ROWS", 0)
    monkeypatch.setattr(tuning, "TABLE_GROUPS", 100)
    keys, x = drawn(rng, rng.random(groups), 9000), rng.random(9000, np.float32)
    plan, on_device = ScatterPlan.from_keys(backend.to(keys)), backend.to(x)
    first = backend.back(plan.reduce(on_device))
    np.testing.assert_allclose(first, np.bincount(backend.back(plan.index), x), 1e-5)
    assert_same(backend.back(plan.counts), np.unique(keys, return_counts=True)[1])
    assert_same(backend.back(plan.reduce(on_device)), first)


def test_no_rows_and_no_groups(backend, way):
    for keys in (np.zeros(0, np.int64), np.full(9, np.nan), np.int64([7])):
        plan, x = check(backend, keys), backend.to(np.ones(len(keys), np.float32))
        assert backend.back(plan.reduce(x)).tolist() == [1] * plan.size
        assert backend.back(plan.scan(x)).tolist() == [plan.size] * len(keys)


def test_strided_keys(backend, way, rng):
    table = rng.integers(0, 5, (300, 2))
    plan = ScatterPlan.from_keys((backend.to(table)[::-1, 1], backend.to(table)[::-1, 0]))
    assert_same(backend.back(plan.index), expected_parts((table[::-1, 1], table[::-1, 0]), True)[1])


@pytest.mark.sanitize
@pytest.mark.parametrize("row", [(), (5,)], ids=str)
def test_dropped_rows_reach_no_result(backend, way, row, rng):
    keys, x = drawn(rng, np.append(rng.random(30), [np.nan] * 15), 3000), CHAIN.draw(rng, (3000, *row))
    plan, index = check(backend, keys), expected_parts(keys, True)[1]
    kept = tuple(each[index >= 0] for each in x)
    expected = oracle.scatter_reduce(kept, index[index >= 0], plan.size, CHAIN.model)
    assert_same(backend.back(plan.reduce(backend.to(x), CHAIN.ring)), expected)
    assert_same(
        backend.back(
            coopkit.segmented_reduce(
                backend.to(tuple(each[backend.back(plan.order)] for each in x)), plan.offsets, CHAIN.ring
            )
        ),
        expected,
    )
    assert_same(backend.back(plan.scan(backend.to(x), CHAIN.ring)), oracle.plan_scan(x, index, plan.size, CHAIN.model))
    assert_same(backend.back(plan.counts), np.bincount(index[index >= 0]))
    where = rng.random(3000) < 0.5
    expected = oracle.scatter_reduce(x, index, plan.size, CHAIN.model, where=where & (index >= 0))
    assert_same(backend.back(plan.reduce(backend.to(x), CHAIN.ring, where=backend.to(where))), expected)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(-2, 2), st.floats(width=32) | st.just(1.0)), max_size=60), *[st.booleans()] * 2)
def test_any_small_table(rows, dropna, is_hashed):
    keys = np.int64([row[0] for row in rows]), np.float32([row[1] for row in rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hashed_keys, "FEWEST_HASHED_ROWS", 4 if is_hashed else 99)
        patch.setattr(hashed_keys, "ROWS_PER_SLOT", 1)
        coopkit._run.perform.recordings.clear()
        check(CPU, keys, dropna)


@pytest.mark.parametrize("dropna", [True, False])
def test_as_pandas(dropna, rng):
    pandas, rows = pytest.importorskip("pandas"), 200_000
    days = np.append(np.arange("2026-01-01", "2026-03-01", dtype="datetime64[D]"), np.datetime64("NaT", "D"))
    keys = {"user": drawn(rng, rng.integers(0, 2**62, 40), rows), "day": drawn(rng, days.astype("M8[s]"), rows)}
    table = pandas.DataFrame({**keys, "size": drawn(rng, np.float64([1, np.nan, -2]), rows), "x": rng.random(rows)})
    plan, groups = (
        ScatterPlan.from_keys(table[["user", "day", "size"]], dropna=dropna),
        table.groupby(["user", "day", "size"], dropna=dropna),
    )
    expected = groups.x.agg(["sum", "max", "count", "mean", "var"]).reset_index()
    found = *plan.keys, *plan.reduce(table.x, rings.Zip(None, rings.Max, rings.Welford(ddof=1)))
    pandas.testing.assert_frame_equal(pandas.DataFrame(dict(zip(expected, found))), expected)
    np.testing.assert_array_equal(plan.index, groups.ngroup().fillna(-1))
    np.testing.assert_allclose(plan.scan(table.x), groups.x.cumsum().fillna(0))


def test_the_parts_of_a_plan_of_an_index_outlast_that(backend):
    plan = ScatterPlan(index := backend.to(np.int16([2, 0, 2])), 4)
    backend.erase(index)
    parts = backend.back((plan.index, plan.order, plan.offsets))
    assert ([each.tolist() for each in parts], plan.keys) == ([[2, 0, 2], [1, 0, 2], [0, 1, 1, 3, 3]], None)
    assert backend.back(plan.scan(backend.to(np.int32([1, 10, 100])))).tolist() == [1, 10, 101]


@pytest.mark.parametrize("part", ["keys", "index", "order", "offsets"])
def test_no_write_reaches_a_plan(backend, part):
    plan = ScatterPlan.from_keys(backend.to(np.int64([9, 5, 9])))
    before = backend.back(getattr(plan, part))
    with pytest.raises(AttributeError):
        setattr(plan, part, None)
    if backend is CPU:
        with pytest.raises(ValueError, match="read-only"):
            backend.erase(getattr(plan, part))
    else:
        backend.erase(getattr(plan, part))
    assert_same(backend.back(getattr(plan, part)), before)


def test_copies_and_pickles():
    plan = ScatterPlan.from_keys((np.float32([2, np.nan, 1, 2]), np.arange(4).astype("M8[D]")))
    for twin in (copy.deepcopy(plan), pickle.loads(pickle.dumps(plan))):
        assert (twin.keys[0].tolist(), twin.keys[1].dtype, twin.order.tolist()) == ([1, 2, 2], "M8[D]", [2, 0, 3])
        assert twin.scan([1, 2, 3, 4]).tolist() == [1, 0, 3, 4]


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ((np.arange(3), np.arange(4)), ValueError, r"keys\[1\] has length 4, but keys\[0\] has length 3"),
        ("user", TypeError, "not one string"),
        (np.ones((2, 2)), ValueError, "one dimension.* in a tuple"),
        ([np.arange(2)] * 2, TypeError, "go in a tuple"),
        (np.complex64([1]), TypeError, "complex64, which has no order"),
        ([-1, 2**63], ValueError, "integers that no one dtype can"),
        ([object()], TypeError, "values that Arrow cannot read as one type"),
        (None, TypeError, "keys must be an array"),
        ((), ValueError, "from 1 to 16 columns, not 0"),
        ((np.arange(2),) * 17, ValueError, "from 1 to 16 columns, not 17"),
        (np.broadcast_to(np.int8(1), 2**31 - 2), ValueError, "the limit is 2147483645"),
    ],
)
def test_bad_keys(keys, error, message):
    with pytest.raises(error, match=message):
        ScatterPlan.from_keys(keys)


def test_columns_on_two_devices(device_backend):
    with pytest.raises(TypeError, match=r"keys\[0\] is on GPU \d+ but keys\[1\] is on the host"):
        ScatterPlan.from_keys((device_backend.to(np.arange(3)), np.arange(3)))


def test_it_waits_for_the_size_and_for_its_end(device_backend, way):
    keys = device_backend.to(np.arange(5000.0) % 7)
    ScatterPlan.from_keys(keys).reduce(keys)
    device = open_gpu(view(keys, "keys").device).device
    spies = {name: mock.Mock(wraps=getattr(device, name)) for name in ("wait", "read_after")}
    with mock.patch.multiple(device, **spies):
        assert ScatterPlan.from_keys(keys).reduce(keys, check=False).shape == (7,)
    assert [each.call_count for each in spies.values()] == [1, 1]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(2**16, 2**31 - 3), st.floats(0, 1), st.booleans())
def test_grouping_takes_at_most_40_bytes_a_row(rows, share, sorts_all):
    most = rows if sorts_all else hashed_keys.slots_for(rows) - 1
    assert planned_keys(rows, max(1, int(share * most)), sorts_all).peak_bytes <= 40 * rows


@pytest.mark.gpu
def test_a_stream_and_a_captured_graph(way):
    library = gpu_libraries.Torch()
    torch, keys, stream = library.module, library.to(np.zeros(50_000, np.float32)), library.new_stream()
    with library.using(stream):
        library.fill_late(keys, 2)
    plan = ScatterPlan.from_keys(keys, stream=stream)
    stream.synchronize()
    assert plan.keys.tolist() == [2]
    ScatterPlan.from_keys(keys).scan(keys)
    gc.collect()  # destroying an earlier test's graph would spoil the capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(RuntimeError, match="no CUDA graph can capture it"):
            ScatterPlan.from_keys(keys)
        totals = plan.scan(keys)
    assert plan.counts.tolist() == [50_000]
    graph.replay()
    assert totals[-1] == 100_000
