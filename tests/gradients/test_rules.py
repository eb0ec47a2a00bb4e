"""The backward pass of every operation, on every back end, against the tape of the sequential loop."""

import ml_dtypes
import numpy as np
import pytest

import coopkit
from coopkit._cuda import tuning
from coopkit._gradients import tree

from ..support.backends import CPU
from ..support.backward import Gradients, Operands, backward, check
from .own_rings import Decayed, Extremes, Largest, Pair, Paths, Routes, SoftMean, Sum, Tracks, Turns

pytestmark = pytest.mark.sanitize


def cases(*rows):
    names = ["-".join(getattr(each, "__name__", None) or str(each).replace(" ", "") for each in row) for row in rows]
    return [pytest.param(*row, id=name) for row, name in zip(rows, names)]


def extras(ring, rng, words, shape, by_line):
    """The options that some words stand for."""
    options = {word: True for word in words.split() if word in ("exclusive", "reverse", "keepdims", "partial")}
    if "initial" in words:
        options["state"] = ring.states(rng, by_line[-1:] if "shared" in words else by_line)
    if "where" in words:
        options["where"] = rng.random(shape) < 0.6
    return options


def ragged(rng, rows, is_partial=False):
    """Empty segments, short ones and one of half the rows."""
    cuts = np.sort(rng.integers(3 * is_partial, rows // 2, 24).repeat(rng.integers(1, 3, 24)))
    return np.concatenate([cuts, [rows - 5] * 2] if is_partial else [[0, 0], cuts, [rows] * 2])


@pytest.mark.parametrize(
    ("ring", "shape", "axis", "words"),
    cases(
        (Sum, (9000,), 0, "initial"),
        (Largest, (5000,), 0, ""),
        (Largest, (7, 33), 1, "where reverse"),
        (Largest, (40, 8), 0, "exclusive"),
        (Pair, (9001,), 0, "reverse initial"),
        (Pair, (5, 1204), 1, "initial"),
        (Pair, (31, 13), 1, "initial shared reverse"),
        (Pair, (2, 700, 8), 1, "initial"),
        (Pair, (300, 7), 0, "initial reverse"),
        (Pair, (3, 5, 6), 1, "exclusive initial"),
        (Pair, (4, 1), 1, "initial"),
        (Pair, (4, 0), 1, "initial"),
        (Turns, (2, 1500), 1, ""),
        (Paths, (3, 900), 1, ""),
        (SoftMean, (6, 50), 1, "where exclusive"),
        (Decayed, (90, 3), 0, "where initial"),
        (Tracks, (2, 150), 1, ""),
        (Tracks, (40, 3), 0, "where reverse initial"),
        (Tracks, (3, 21), 1, "where exclusive"),
        (Routes, (2, 70), 1, "initial"),
    ),
)
def test_scan(backend, rng, ring, shape, axis, words):
    options = extras(ring := ring(), rng, words, shape, shape[:axis] + shape[axis + 1 :])
    check(backend, "scan", ring, ring.items(rng, shape), axis=axis, **options)


@pytest.mark.parametrize(
    ("ring", "shape", "words"),
    cases((Tracks, (150, 2), ""), (Tracks, (61,), "where reverse initial"), (Routes, (70,), "exclusive initial")),
)
def test_scans_that_are_walked(device_backend, rng, monkeypatch, ring, shape, words):
    monkeypatch.setattr(tuning, "MOST_SHARED_WORDS", 0)
    monkeypatch.setattr(tuning, "MOST_SHARED_WORDS_APART", 0)
    ring, offsets = ring(), ragged(rng, shape[0], is_partial=True)
    check(device_backend, "scan", ring, ring.items(rng, shape), axis=0, **extras(ring, rng, words, shape, shape[1:]))
    options = extras(ring, rng, f"{words} partial", shape[:1], (len(offsets) - 1, *shape[1:]))
    check(device_backend, "segmented_scan", ring, ring.items(rng, shape), offsets=offsets, **options)


@pytest.mark.parametrize(("shape", "axis"), [((3, 712), 1), ((2, 300, 36), 1)])
@pytest.mark.parametrize("words", ["", "reverse initial"])
def test_scans_that_carry_their_totals(device_backend, rng, monkeypatch, shape, axis, words):
    monkeypatch.setattr(tuning, "ENOUGH_WARPS", 1)
    monkeypatch.setattr(tuning, "ENOUGH_BLOCKS", 1)
    monkeypatch.setattr(tuning, "ENOUGH_HEAVY_BLOCKS", 1)
    options = extras(Pair(), rng, words, shape, shape[:axis] + shape[axis + 1 :])
    check(device_backend, "scan", Pair(), Pair().items(rng, shape), axis=axis, **options)


def test_a_line_that_spans_the_tasks_of_the_cpu(rng):
    check(CPU, "scan", Pair(), Pair().items(rng, (140_000,)), Pair().states(rng, ()), tolerance=1e-3)


@pytest.mark.parametrize("x", [(0.9, (6, 20)), ((6, 1), (6, 20)), ((20,), (6, 1))], ids=str)
def test_a_broadcast_field_gets_the_sum(backend, rng, x):
    x = tuple(each if isinstance(each, float) else rng.random(each, np.float32) for each in x)
    check(backend, "scan", Pair(), x, (1, np.array(0.5, np.float32)), unused=[0], axis=1)


def test_transposed_arrays(backend, rng):
    def transposed(backend, array):
        return backend.to(array.T).T

    check(backend, "scan", Pair(), Pair().items(rng, (70, 90)), layout=transposed, axis=1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sixteen_bits(backend, rng, dtype):
    ring = Pair()
    ring.dt = (np.dtype(dtype).name,) * 2
    check(backend, "scan", ring, tuple(each.astype(dtype) for each in ring.items(rng, (4, 64))), axis=1)


@pytest.mark.parametrize(
    ("ring", "shape", "axis", "words"),
    cases(
        (Sum, (30, 40), 1, "initial where"),
        (Sum, (30, 40), 0, "keepdims"),
        (Largest, (4, 9, 5), (0, 2), ""),
        (Largest, (50, 6), 0, "where"),
        (Pair, (3, 4, 5), (0, 1, 2), "initial"),
        (Pair, (0, 3), 0, "initial"),
        (Paths, (2, 7), 1, "initial keepdims"),
        (Pair, (2, 1100), 1, "initial where"),
        (Pair, (1100, 8), 0, "initial shared"),
        (Pair, (3, 70, 2), 1, ""),
        (Pair, (3, 4), (), "initial"),
        (Turns, (33, 3, 9), (0, 2), ""),
        (Largest, (3, 700), 1, "initial"),
        (Extremes, (5, 300), 1, "where"),
        (Decayed, (2, 1300), 1, "initial where"),
        (SoftMean, (5, 4, 3), (0, 2), "where initial"),
        (Decayed, (8, 60), 1, ""),
    ),
)
def test_reduce(backend, rng, ring, shape, axis, words):
    by_line = tuple(np.delete(shape, axis))
    options = extras(ring := ring(), rng, words, shape, by_line)
    check(backend, "reduce", ring, ring.items(rng, shape), axis=axis, **options)


@pytest.mark.parametrize("ring", [Turns, Extremes])
@pytest.mark.parametrize("axis", [0, 1, (0, 2)], ids=str)
def test_a_reduction_sums_the_gradients_of_its_broadcast_fields(backend, rng, monkeypatch, ring, axis):
    monkeypatch.setattr(tree, "_ITEMS_PER_LANE", 200 // backend_lanes(backend))  # so that lines come in batches
    shapes = [(7, 1, 3), (1, 40, 1), (7, 40, 1), (40, 3)]
    x = tuple(rng.uniform(0.4, 0.6, shape).astype(np.float32) for shape in shapes[: ring.fields])
    check(backend, "reduce", ring(), x, axis=axis)


def backend_lanes(backend):
    return 1 if backend is CPU else 32


@pytest.mark.parametrize("ring", [Sum, Pair])
def test_scale(backend, rng, ring):
    check(backend, "scale", ring(), ring().items(rng, (9, 12)), ring().states(rng, ()))


@pytest.mark.parametrize(
    ("operation", "ring", "shape", "words"),
    cases(
        ("scan", Pair, (9000,), ""),
        ("scan", Pair, (5000,), "reverse initial"),
        ("scan", Pair, (900, 4), "initial"),
        ("scan", Largest, (400, 3), "partial where reverse"),
        ("scan", Turns, (2500,), "exclusive"),
        ("scan", SoftMean, (300,), "partial initial"),
        ("reduce", Sum, (700,), "initial partial"),
        ("reduce", Largest, (700,), ""),
        ("reduce", Pair, (600, 4), "initial shared where"),
        ("reduce", SoftMean, (200, 2), ""),
        ("reduce", Decayed, (300,), "partial"),
        ("reduce", Decayed, (5000,), "partial initial"),
        ("reduce", Turns, (2200, 8), "where"),
        ("reduce", Extremes, (400, 3), "partial initial"),
    ),
)
def test_segments(backend, rng, operation, ring, shape, words):
    offsets = ragged(rng, shape[0], "partial" in words)
    options = extras(ring := ring(), rng, words, shape[:1], (len(offsets) - 1, *shape[1:]))
    check(backend, f"segmented_{operation}", ring, ring.items(rng, shape), offsets=offsets, **options)


@pytest.mark.parametrize(
    ("ring", "shape", "words"),
    cases(
        (Sum, (500, 8), "where"),
        (Largest, (500,), "where"),
        (Pair, (400, 4), ""),
        (Pair, (1, 4), ""),
        (Pair, (0, 4), ""),
        (SoftMean, (300, 3), "where"),
    ),
)
def test_scatter(backend, rng, ring, shape, words):
    index, options = rng.integers(0, 40, shape[0]), extras(ring := ring(), rng, words, shape[:1], ())
    if "where" in options:
        index[~options["where"]] = 1000  # which is not checked
    check(backend, "scatter_reduce", ring, ring.items(rng, shape), index=index, size=44, **options)


@pytest.mark.parametrize(
    ("ring", "row", "weights", "words"),
    cases(
        (Sum, (2, 8), (2,), "gather"),
        (Sum, (), (), "where"),
        (Largest, (3,), (), "gather where"),
        (Pair, (4,), (4,), "gather"),
        (SoftMean, (3,), None, "gather"),
        (Decayed, (), (), ""),
    ),
)
def test_plans(backend, rng, ring, row, weights, words):
    ring, edges = ring(), 300
    options = extras(ring, rng, words, (edges,), ())
    if "gather" in words:
        options["gather"] = rng.integers(0, 25, edges)
    if weights is not None:
        options["weights"] = tuple(rng.random((edges, *weights), np.float32) for _ in range(ring.fields))
    x = ring.items(rng, (27 if "gather" in words else edges, *row))
    check(backend, "plan_reduce", ring, x, index=rng.integers(0, 40, edges), size=41, **options)


@pytest.mark.parametrize(("ring", "row"), cases((Sum, ()), (Sum, (8,)), (Largest, ()), (SoftMean, (2,))))
def test_spmv(backend, rng, ring, row):
    matrix = {"offsets": ragged(rng, 400), "gather": rng.integers(0, 30, 400), "weights": rng.random(400, np.float32)}
    check(backend, "spmv", ring(), ring().items(rng, (31, *row)), **matrix)


def gradient_of(backend, operation, ring, x, cotangent, **operands):
    x, cotangent = backend.to((x, cotangent))
    out = backend.to(np.full(x.shape, 7, np.float32))
    operands = Operands(x, **{name: backend.to(each) for name, each in operands.items()})
    backward(operation, ring, operands, (), (cotangent,), Gradients((out,)))
    return backend.back(out).tolist()


class Product:
    dt, zero = np.float32, 1

    def add(a, b):
        return a * b


@pytest.mark.parametrize("ring", [Largest, Extremes, SoftMean])
@pytest.mark.parametrize(("window", "words"), [(1, ""), (9, "where"), (32, "offsets"), (33, "")])
def test_narrow_windows_and_the_first_wide_one(backend, rng, ring, window, words):
    options = extras(ring(), rng, words, (70, 3), ()) | ({"offsets": ragged(rng, 70)} if "offsets" in words else {})
    check(backend, "rolling", ring(), ring().items(rng, (70, 3)), window=window, axis=0, keeps=True, **options)


@pytest.mark.parametrize("length", [2052, 2101])
def test_long_rows_beside_a_field_for_each_row(backend, rng, length):
    x = Extremes().items(rng, (2, length))
    check(backend, "reduce", Extremes(), (x[0], x[1][:, :1], x[2]), axis=1, keeps=True)


def test_no_nan_leaves_its_segment_or_a_masked_item(backend):
    x, offsets = np.float32([2, 3, np.nan, np.inf, 4, np.nan, 5]), np.array([0, 2, 4, 7])
    where = np.arange(7) != 5
    found = gradient_of(backend, "segmented_scan", Product, x, np.ones(7, np.float32), offsets=offsets, where=where)
    assert found[:2] + found[4:] == [4, 2, 7, 0, 4]


def test_jacobians_that_overflow_do_no_harm_where_nothing_flows(backend):
    x, cotangent = np.full(3000, 1e30, np.float32), np.zeros(3000, np.float32)
    x[:2], cotangent[1] = (0, 3), 1
    assert gradient_of(backend, "scan", Product, x, cotangent) == [3] + [0] * 2999


def test_no_nan_passes_a_matrix_of_zeros(backend, rng):
    x = tuple(each.copy() for each in Turns().items(rng, (600,)))
    cotangents, out = tuple(np.ones(600, np.float32) for _ in x), backend.to(x)
    for field, cotangent in zip(x, cotangents):
        field[300], cotangent[400] = 0, np.nan
    backward("scan", Turns(), Operands(backend.to(x)), (), backend.to(cotangents), Gradients(out))
    found = np.array(backend.back(out))
    assert np.isfinite(found[:, :300]).all() and np.isnan(found[:, 300]).all()


def test_complex_states_are_refused():
    x = np.ones(3, np.complex64)
    with pytest.raises(coopkit.RingError, match="complex"):
        backward("scan", None, Operands(x), (), (x,), Gradients((x.copy(),)))
