"""Seeded draws of views, masks, axes and starting values, each against the oracle on plain copies."""

import itertools
from collections import namedtuple

import numpy as np
import pytest

import coopkit
import rings
from coopkit._cuda import tuning

from ..support import cases, oracle
from ..support.cases import ARG_MAX, CHAIN, INT_SUM, SUM, each_field
from ..support.oracle import assert_same, fields

RINGS = [SUM, CHAIN, ARG_MAX, cases.sum_of("float16"), INT_SUM]
WITHOUT_LIFT = [SUM, CHAIN, INT_SUM]
# Lengths on both sides of the sizes at which a kernel or a strategy changes.
LENGTHS = [1, 2, 3, 4, 8, 9, 17, 32, 65, 100, 259, 1024]


def draws(count):
    """The first few also run under compute-sanitizer."""
    return pytest.mark.parametrize(
        "seed", [pytest.param(k, marks=[pytest.mark.sanitize] * (k < 3)) for k in range(count)]
    )


def generator(backend, seed, name):
    return np.random.default_rng([seed, sum(f"{name}{backend}".encode())])


def draw_shape(rng, backend, fewest_axes=1):
    while True:
        shape = tuple(rng.choice(LENGTHS, rng.integers(fewest_axes, 4)).tolist())
        if 16 <= np.prod(shape) <= cases.sized(backend, 30_000, 300_000):
            return shape


class Layout:
    """A way to hold arrays of one shape inside larger ones: transposed, with gaps, reversed, or as they are."""

    def __init__(self, rng, shape):
        self._order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
        has_gaps, self._slices, self._outer = rng.random() < 0.6, [], []
        for length in np.array(shape, int)[self._order].tolist():
            step, margin = (rng.choice([1, 1, 1, 2, -1]), rng.choice([0, 1, 4])) if has_gaps else (1, 0)
            span = length * abs(step)
            self._outer.append(span + 2 * margin)
            self._slices.append(
                slice(margin, margin + span, step) if step > 0 else slice(-1 - margin, -1 - margin - span, -1)
            )

    def _view(self, outer):
        return outer[(*self._slices, ...)].transpose(tuple(np.argsort(self._order).tolist()))

    def _framed(self, array):
        outer = np.full(self._outer, 77, array.dtype)
        self._view(outer)[...] = array
        return outer

    def put(self, backend, value):
        self._whole = each_field(lambda field: backend.to(self._framed(np.asarray(field))), value)
        return each_field(self._view, self._whole)

    def contents(self, backend):
        whole = backend.back(self._whole)
        inside = each_field(self._view, whole)
        assert_same(whole, each_field(self._framed, inside), context="written outside the view")
        return inside


def placed(backend, rng, value):
    if not isinstance(fields(value)[0], np.ndarray):
        return value
    if isinstance(value, tuple) and (rng.random() < 0.3 or len({each.shape for each in value}) > 1):
        return tuple(placed(backend, rng, each) for each in value)
    return Layout(rng, fields(value)[0].shape).put(backend, value)


def thinned(rng, shape):
    """A shape that broadcasts to `shape`."""
    return tuple(length if rng.random() < 0.7 else 1 for length in shape)[rng.integers(0, 2) :] or (1,)


def draw_items(rng, case, shape):
    x = case.draw(rng, shape)
    if case.name.endswith("float16"):  # mostly zeros, so that sums stay exact
        x = x * (rng.random(shape) < 200 / x.size)
    if isinstance(x, tuple) and rng.random() < 0.4:
        return case.draw(rng, thinned(rng, shape))[0], x[1]
    return x


def draw_initial(rng, case, shape):
    if case not in WITHOUT_LIFT or rng.random() < 0.4:
        return {}
    return {
        "initial": case.draw(rng, thinned(rng, shape)) if shape and rng.random() < 0.7 else cases.draw_number(case, rng)
    }


def draw_mask(rng, shape):
    return {"where": rng.random(shape) < 0.7} if rng.random() < 0.5 else {}


def verify(backend, rng, operation, case, arguments, options, expected):
    """Runs on views, twice over so that the second call is a replay."""
    moved = [placed(backend, rng, each) for each in arguments]
    named = {name: placed(backend, rng, value) for name, value in options.items()}
    context = f"{case.name} {cases._context(arguments, options)}"
    layout = Layout(rng, fields(expected)[0].shape) if fields(expected)[0].shape and rng.random() < 0.6 else None
    for _ in range(2):
        out = layout and layout.put(backend, each_field(lambda field: np.full_like(field, 99), expected))
        result = operation(*moved, case.ring, out=out, **named)
        assert_same(layout.contents(backend) if layout else backend.back(result), expected, case.tolerance, context)


@draws(24)
def test_reduce(backend, seed):
    rng, case = generator(backend, seed, "reduce"), RINGS[seed % len(RINGS)]
    shape = draw_shape(rng, backend)
    axes = tuple(rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)].tolist())
    kept = tuple(length for k, length in enumerate(shape) if k not in axes)
    x, options = draw_items(rng, case, shape), {"axis": axes, **draw_initial(rng, case, kept)}
    options |= draw_mask(rng, thinned(rng, shape))
    expected = oracle.reduce(x, case.model, **options)
    if keepdims := bool(rng.integers(2)):
        expected = each_field(lambda field: np.expand_dims(field, axes), expected)
    verify(backend, rng, coopkit.reduce, case, [x], options | {"keepdims": keepdims}, expected)


@draws(24)
def test_scan(backend, seed):
    rng, case = generator(backend, seed, "scan"), RINGS[seed % len(RINGS)]
    shape = draw_shape(rng, backend, fewest_axes=2)
    axis, x = int(rng.integers(len(shape))), draw_items(rng, case, shape)
    options = {"axis": axis, "exclusive": rng.random() < 0.5, "reverse": rng.random() < 0.5}
    options |= draw_initial(rng, case, shape[:axis] + shape[axis + 1 :]) | draw_mask(rng, thinned(rng, shape))
    verify(backend, rng, coopkit.scan, case, [x], options, oracle.scan(x, case.model, **options))


@draws(12)
def test_scale(backend, seed):
    rng, case = generator(backend, seed, "scale"), WITHOUT_LIFT[seed % 3]
    x, alpha = case.draw(rng, draw_shape(rng, backend, fewest_axes=2)), cases.draw_number(case, rng)
    verify(backend, rng, coopkit.scale, case, [x, alpha], {}, oracle.scale(x, alpha, case.model))


def draw_rows(rng, backend):
    row = [(), (), (3,), (8,), (5, 4), (70,)][rng.integers(6)]
    return int(rng.integers(50, cases.sized(backend, 12_000, 100_000) // max(4, np.prod(row, dtype=int)))), *row


@draws(16)
@pytest.mark.parametrize("operation", [coopkit.segmented_reduce, coopkit.segmented_scan])
def test_segments(backend, operation, seed):
    rng, case = generator(backend, seed, operation.__name__), RINGS[seed % 3]
    shape, partial = draw_rows(rng, backend), rng.random() < 0.5
    offsets = np.sort(rng.integers(0, shape[0] + 1, rng.choice([2, 5, shape[0] // 3])))
    offsets = offsets if partial else np.r_[0, offsets, shape[0]]
    x, options = draw_items(rng, case, shape), {"partial": partial, **draw_mask(rng, shape[:1])}
    options |= draw_initial(rng, case, (len(offsets) - 1, *shape[1:]))
    if operation is coopkit.segmented_scan:
        options |= {"exclusive": rng.random() < 0.5, "reverse": rng.random() < 0.5}
    verify(
        backend, rng, operation, case, [x, offsets], options, cases.expected_of(operation, case, x, offsets, **options)
    )


@draws(12)
def test_scatter(backend, seed):
    rng, case = generator(backend, seed, "scatter"), RINGS[seed % 3]
    shape, size = draw_rows(rng, backend), int(rng.choice([1, 7, 2000]))
    x, index, options = case.draw(rng, shape), rng.integers(0, size, shape[0]), draw_mask(rng, shape[:1])
    if options:  # the index of a masked row is not looked at
        index[~options["where"]] = rng.choice([-1, size, 2**40], (~options["where"]).sum())
    expected = oracle.scatter_reduce(x, index, size, case.model, **options)
    verify(backend, rng, coopkit.scatter_reduce, case, [x, index, size], options, expected)


@draws(10)
def test_plans(backend, seed):
    rng, case = generator(backend, seed, "plans"), WITHOUT_LIFT[seed % 2]
    edges, *row = draw_rows(rng, backend)
    x, index, gather = case.draw(rng, (40, *row)), rng.integers(0, 30, edges), rng.integers(0, 40, edges)
    options = {"gather": gather, "weights": case.draw(rng, (edges, *row[: rng.integers(3)])), **draw_mask(rng, edges)}
    expected = oracle.scatter_reduce(x, index, 30, case.model, **options)
    if "where" in options:
        gather[~options["where"]] = 10**9
    verify(backend, rng, cases.plan_reduce, case, [x, index, 30], options, expected)


@pytest.mark.parametrize("shape", [(2, 5000), (5000, 2), (300, 70), (70, 300), (20, 40)], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.sanitize
def test_a_transposed_matrix(backend, shape, axis, rng):
    x = SUM.draw(rng, shape[::-1])
    there = backend.to(x).T
    assert_same(
        backend.back(coopkit.scan(there, axis=axis, reverse=True)), oracle.scan(x.T, SUM.model, axis, reverse=True)
    )
    assert_same(backend.back(coopkit.scale(there, 3)), 3 * x.T)
    assert_same(backend.back(coopkit.reduce(there, axis=axis)), x.T.sum(axis))
    assert coopkit.scan(there, axis=axis, out=there) is there
    assert_same(backend.back(there), x.T.cumsum(axis))


@pytest.mark.parametrize("shape", [(37, 9, 5), (6, 41, 3, 2)], ids=str)
def test_scale_with_short_axes_in_every_order(backend, shape, rng):
    x = SUM.draw(rng, shape)
    there = backend.to(x)
    for order in itertools.permutations(range(len(shape))):
        assert_same(backend.back(coopkit.scale(there.transpose(order), 3)), 3 * x.transpose(order))


def test_a_field_may_be_a_number(backend):
    b = backend.to(np.float32([1, 1, 1]))
    for slope in (0.5, 2, 0.5):
        slopes, states = backend.back(coopkit.scan((slope, b), rings.Affine()))
        assert_same(
            (slopes, states),
            (np.float32(slope) ** np.float32([1, 2, 3]), np.float32([1, slope + 1, slope**2 + slope + 1])),
        )
    counts = backend.to(np.int8([3, 4]))
    assert_same(backend.back(coopkit.reduce((0.5, counts), rings.Affine())), (np.float64(0.25), np.float64(5.5)))
    assert_same(backend.back(coopkit.reduce((counts, 0.25), cases.MixedFields)), (np.int8(7), np.float64(0.5)))
    assert_same(backend.back(coopkit.reduce((2, b), cases.MixedFields)), (np.int8(6), np.float64(3)))


def test_a_tuple_of_numbers_is_one_array_and_a_named_tuple_is_fields():
    assert coopkit.reduce((1, 2, 3.5)) == 6.5
    assert coopkit.reduce(namedtuple("Step", "a b")(np.int64([2, 3]), np.int64([1, 1])), rings.Affine) == (6, 4)


def test_axes_combine_in_the_arrays_order_and_no_axes_combine_nothing(backend, rng):
    x = CHAIN.draw(rng, (3, 4, 5))
    for axis in ((2, 0), (0, -1), ()):
        expected = oracle.reduce(x, CHAIN.model, (0, 2)) if axis else x
        assert_same(cases.run(backend, coopkit.reduce, x, CHAIN.ring, axis=axis), expected)


def test_out_may_lie_between_the_columns_of_its_input(backend):
    both = backend.to(np.int32([[1, 0], [2, 0], [3, 0]]))
    for _ in range(3):
        coopkit.scan(both[:, 0], out=both[:, 1])
    assert backend.back(both).tolist() == [[1, 1], [2, 3], [3, 6]]


def test_a_view_is_not_copied():
    huge = np.broadcast_to(np.float32([1, 2]), (2**40, 2))
    assert coopkit.ScatterPlan([0, 1, 1], 2).reduce(huge[: 2**31 - 1], gather=[0, 2**30, 5]).tolist() == [
        [1, 2],
        [2, 4],
    ]


def _windows(array):
    """Rows that overlap."""
    return np.lib.stride_tricks.as_strided(array, (3, 4), (array.itemsize,) * 2)


X = np.ones((3, 4), np.float32)
REFUSED = {
    "fields": (
        lambda out: coopkit.scan((X, X[:2]), rings.Affine, axis=0, out=(out, out.copy())),
        r"x do not broadcast: \[\(3, 4\), \(2, 4",
    ),
    "repeated axis": (lambda out: coopkit.reduce(X, axis=(1, -1), out=out[:, 0]), r"axis \(1, -1\) names axis 1 twice"),
    "out on itself": (lambda out: coopkit.scale(X, 2, out=_windows(out)), "out overlaps itself"),
    "out turned on x": (lambda out: coopkit.scale(out[:, :3], 2, out=out[:, :3].T), "out overlaps x"),
    "out reversed on x": (lambda out: coopkit.scan(out, axis=0, out=out[::-1]), "out overlaps x"),
    "out on a broadcast field": (
        lambda out: coopkit.scan((out[0], X), rings.Affine, axis=0, out=(out, out.copy())),
        "out overlaps x",
    ),
    "out on initial": (lambda out: coopkit.scan(X, axis=0, initial=out[0], out=out), "out overlaps initial"),
    "wide where": (
        lambda out: coopkit.scan(X[0], where=X > 0, out=out[0]),
        r"where has shape \(3, 4\), which does not",
    ),
    "where by item": (
        lambda out: coopkit.scatter_add(X, [0, 1, 2], 3, where=X > 0, out=out),
        "one entry for each of the 3 rows",
    ),
    "where of numbers": (lambda out: coopkit.scan(X, axis=0, where=X, out=out), "where must hold bools, not float32"),
    "initial and accumulate": (
        lambda out: coopkit.segmented_reduce(X, [0, 1, 2, 3], initial=1, accumulate=True, out=out),
        "no initial",
    ),
    "initial by row": (
        lambda out: coopkit.segmented_scan(X, [0, 3], initial=X, out=out),
        r"does not broadcast to \(1, 4\)",
    ),
    "number too large": (
        lambda out: coopkit.reduce((300, np.int8([1])), rings.Affine),
        r"x\[0\] = 300 does not fit int8",
    ),
}


@pytest.mark.parametrize(("call", "message"), REFUSED.values(), ids=REFUSED)
def test_bad_input_is_named_and_out_is_untouched(call, message):
    out = np.full((3, 4), 7, np.float32)
    with pytest.raises((TypeError, ValueError), match=message):
        call(out)
    assert (out == 7).all()


@pytest.mark.parametrize("operation", [coopkit.segmented_reduce, coopkit.segmented_scan])
@pytest.mark.parametrize("row", [(), (4,)], ids=str)
def test_partial_offsets_are_still_checked(backend, operation, row):
    x = backend.to(np.ones((9, *row), np.float32))
    for offsets, message in (([-1, 4], r"\[0\] = -1"), ([2, 10], r"\[1\] = 10"), ([2, 6, 5, 7], r"\[2\] = 5")):
        with pytest.raises(ValueError, match=f"offsets{message}, but offsets must never decrease, and lie from 0 to"):
            operation(x, backend.to(np.array(offsets)), partial=True)
    with pytest.raises(ValueError, match="must start at 0"):
        operation(x, backend.to(np.array([2, 9])))


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("has_out", [False, True])
def test_the_index_of_a_kept_row_is_still_checked(backend, deterministic, has_out):
    x, index, where, out = backend.to(
        (np.ones(3, np.float32), np.array([7, 0, 9]), np.array([0, 1, 1], bool), np.zeros(2, np.float32))
    )
    with pytest.raises(IndexError, match=r"index\[2\] = 9"):
        coopkit.scatter_add(x, index, 2, where=where, deterministic=deterministic, out=out if has_out else None)


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("shape", [(1001, 7), (203, 12)], ids=str)
@pytest.mark.sanitize
def test_a_transposed_scatter(backend, shape, is_cached, monkeypatch, rng):
    monkeypatch.setattr(tuning, "CACHED_ATOMICS_ITEMS", 0 if is_cached else 2**31)
    x, index = SUM.draw(rng, shape[::-1]), rng.integers(0, 30, shape[0])
    result = coopkit.scatter_add(backend.to(x).T, backend.to(index), 30)
    assert_same(backend.back(result), oracle.scatter_reduce(x.T, index, 30, SUM.model))


@pytest.mark.parametrize("shape", [(3, 301), (200, 301), (200, 21), (5, 2051)], ids=str)
def test_rows_that_are_not_aligned(backend, shape, rng):
    x = SUM.draw(rng, shape)
    cases.check(backend, coopkit.reduce, SUM, x, axis=1)
    cases.check(backend, coopkit.scan, SUM, x, axis=1, reverse=True)
