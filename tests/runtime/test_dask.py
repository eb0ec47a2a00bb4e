"""Calls on Dask arrays, against the same calls on whole ones; also on a cluster of processes on this machine."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
import rings

from ..support import cases
from ..support.cases import each_case, each_field
from ..support.notebooks import outputs_of
from ..support.oracle import assert_same

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

ROWS = (7, 0, 1, *[3] * 6, 5)  # ragged, one of them empty, and more than one merge takes
SHAPE = sum(ROWS), 4, 5
some_rings = each_case(cases.INT_SUM, cases.CHAIN, cases.ARG_MAX, cases.WELFORD, cases.LOG_SUM_EXP)


def chunked(value):
    """Arrays are cut in different ways, and some not at all."""
    if isinstance(value, tuple):
        return (chunked(value[0]), *value[1:2], *[da.from_array(each, 4) for each in value[2:]])
    if not isinstance(value, np.ndarray):
        return value
    return da.from_array(value, (ROWS, 3, 2)[: value.ndim] if len(value) == SHAPE[0] else 3)


def check(function, *arguments, tolerance=0, **options):
    lazy = function(*map(chunked, arguments), **{name: chunked(each) for name, each in options.items()})
    expected = function(*arguments, **options)
    assert type(lazy) is (type(expected) if isinstance(expected, tuple) else da.Array)
    assert each_field(lambda x: (x.shape, x.dtype), lazy) == each_field(lambda x: (x.shape, x.dtype), expected)
    assert_same(dask.compute(lazy)[0], expected, tolerance)


@some_rings
@pytest.mark.parametrize("axis", [None, 0, -1, (2, 0)])
def test_reduce(case, rng, axis):
    x, where = case.draw(rng, SHAPE), rng.random((SHAPE[0], 1, 5)) < 0.7
    check(coopkit.reduce, x, case.ring, axis=axis, where=where, keepdims=axis == 0, tolerance=case.tolerance)


@some_rings
@pytest.mark.parametrize("axis, exclusive, reverse", [(0, False, False), (0, True, True), (2, False, True)])
def test_scan(case, rng, axis, exclusive, reverse):
    options = {"axis": axis, "exclusive": exclusive, "reverse": reverse, "where": rng.random(SHAPE) < 0.9}
    check(coopkit.scan, case.draw(rng, SHAPE), case.ring, tolerance=case.tolerance, **options)


@some_rings
def test_scatter(case, rng):
    index, where = rng.integers(0, 6, SHAPE[0]), rng.random(SHAPE[0]) < 0.8
    check(coopkit.scatter_reduce, case.draw(rng, SHAPE), index, 7, case.ring, where=where, tolerance=case.tolerance)


@some_rings
@pytest.mark.parametrize("window, axis", [(1, 0), (6, 0), (100, 0), (2, 1)])
def test_rolling(case, rng, window, axis):
    where = rng.random(SHAPE[1:]) < 0.9
    check(coopkit.rolling, case.draw(rng, SHAPE), window, case.ring, axis=axis, where=where, tolerance=case.tolerance)


@pytest.mark.parametrize("function", [coopkit.reduce, coopkit.scan])
def test_initial_and_fields_that_broadcast(function, rng):
    x, ring = (0.5, rng.random(SHAPE)), rings.Affine()
    for initial in ((1, 2.0), (1, [1, 2, 3, 4, 5]), (rng.random((4, 1)), 1)):
        lazy = function((0.5, chunked(x[1])), ring, axis=0, initial=tuple(map(chunked, initial)))
        assert_same(dask.compute(lazy)[0], function(x, ring, axis=0, initial=initial), 1e-12)
    check(function, (x[1], rng.random(5)), ring, axis=0, tolerance=1e-12)
    check(function, x[1][:0], axis=0, initial=3)


def test_small_arrays_are_never_cut(rng):
    x, ring = rng.integers(0, 9, (SHAPE[0], 3, 3), np.uint32), rings.Matrix(rings.PlusTimes(np.uint32), 3)
    check(coopkit.scan, x, ring, reverse=True, initial=x[0])
    check(coopkit.reduce, x, ring)
    check(coopkit.rolling, x, 3, ring)
    check(coopkit.scatter_reduce, rng.random(SHAPE[0]), rng.integers(0, 2, SHAPE[0]), 2, rings.TopK(3))


def test_a_read_out_with_positions(rng):
    class Ramp:
        dt, zero = np.float64, 0
        lift, add = staticmethod(lambda x, position: x * position), staticmethod(lambda a, b: a + b)
        finish = staticmethod(lambda total, x: total - x)

    check(coopkit.scan, rng.random(SHAPE[0]), Ramp, reverse=True, tolerance=1e-12)


def test_a_graph_keeps_the_ring_as_it_was():
    ring, x = rings.Welford(), da.arange(9.0, chunks=4)
    before = coopkit.reduce(x, ring)[2]
    ring.ddof = 1
    assert dask.compute(before, coopkit.reduce(x, ring)[2]) == pytest.approx((np.arange(9).var(), 7.5))


@pytest.mark.parametrize(
    "call",
    [coopkit.reduce, coopkit.scan, lambda x: coopkit.rolling(x, 3), lambda x: coopkit.scatter_add(x, x, 2)],
    ids=["reduce", "scan", "rolling", "scatter"],
)
def test_a_graph_grows_in_step_with_its_chunks(call):
    small, large = (len(call(da.ones(count << 25, dtype=np.int8, chunks=1 << 25)).dask) for count in (100, 1000))
    assert 9 * small < large < 11 * small


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x: coopkit.reduce(x[x > 0]), ValueError, "compute_chunk_sizes"),
        (lambda x: coopkit.scale(x, 2), TypeError, "scale takes no Dask arrays"),
        (lambda x: coopkit.scan(x, out=np.ones(4)), TypeError, "neither out nor stream"),
        (lambda x: coopkit.scan(x, return_final=True), TypeError, "return_final"),
        (lambda x: coopkit.rolling(x, 2, offsets=[0, 4]), TypeError, "no offsets"),
        (lambda x: coopkit.rolling(x, 0), ValueError, "window must be at least 1"),
        (lambda x: coopkit.reduce(x, axis=1), ValueError, "axis 1 is out of range"),
        (lambda x: coopkit.scatter_add(x, [0, 1], 2), ValueError, "index has length 2"),
    ],
)
def test_bad_calls_are_refused_as_the_graph_is_built(call, error, message):
    with pytest.raises(error, match=message):
        call(da.ones(4, chunks=2))


@pytest.mark.gpu
def test_chunks_of_cupy(rng):
    cupy, x = pytest.importorskip("cupy"), rng.random(SHAPE[0], np.float32)
    on_gpu, ring = chunked(x).map_blocks(cupy.asarray), rings.ArgMax()
    calls = [coopkit.reduce, coopkit.scan, lambda x, ring: coopkit.rolling(x, 4, ring)]
    for call in [*calls, lambda x, ring: coopkit.scatter_reduce(x, np.arange(SHAPE[0]) % 3, 3, ring)]:
        assert_same(tuple(each.get() for each in dask.compute(*call(on_gpu, ring))), call(x, ring))


def test_on_a_cluster_whose_worker_dies(rng, tmp_path):
    def dying_once(chunk, block_id):
        if block_id == (5,) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return chunk

    # Like a ring in a notebook, it travels by value. It is sensitive to the order of the chunks.
    latest = SimpleNamespace(dt=np.float32, zero=1, add=lambda a, b: a if b == 1 else b)
    x = rng.integers(0, 3, 1000).astype(np.float32)
    lazy = da.from_array(x, 100).map_blocks(dying_once, meta=x[:0])
    with distributed.Client(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        found = dask.compute(coopkit.scan(lazy, latest), coopkit.reduce(lazy, latest))
        with pytest.raises(IndexError, match="= 9 is out of range"):
            coopkit.scatter_add(da.ones(10, chunks=5), da.arange(10, chunks=5), 9).compute()
    assert (tmp_path / "died").exists()
    assert_same(found, (coopkit.scan(x, latest), coopkit.reduce(x, latest)))


NOTEBOOK = [
    """
import dask.array as da, distributed, numpy as np, coopkit

MODULUS = 1000

def wrapped(number):
    return number % MODULUS

class Digits:
    dt, zero = (np.int64, np.int64), (0, 1)

    def lift(digit):
        return digit, 10

    def add(a, b):
        return wrapped(a[0] * b[1] + b[0]), wrapped(a[1] * b[1])
""",
    """
with distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
    print(coopkit.scan(da.arange(1, 7, chunks=2), Digits)[0].compute().tolist())
""",
]


def test_a_ring_of_a_notebook_reaches_the_workers(tmp_path, monkeypatch):
    def notebook(nbformat):
        return nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, NOTEBOOK)))

    printed = "".join(each.get("text", "") for each in outputs_of(notebook, tmp_path, monkeypatch))
    assert "[1, 12, 123, 234, 345, 456]" in printed


def test_ten_times_the_memory_of_the_workers(tmp_path):
    limit, count = 500 * 10**6, 2 * 10 * 500 * 10**6 // 8
    options = {"memory_limit": limit, "local_directory": tmp_path, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(n_workers=2, threads_per_worker=1, **options):
        positions = coopkit.scan(da.ones(count, dtype=np.int64, chunks=2_000_000))
        found = coopkit.reduce(coopkit.rolling(positions, 2), rings.Max).compute()
    assert found == 2 * count - 1
