"""What each operation means, one item after another in plain Python and NumPy. Nothing here imports coopkit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Model:
    """A ring for the oracle. Its functions take and give tuples of fields, each a number or a row of them."""

    dtypes: tuple
    zero: tuple
    add: Callable | np.ufunc  # a ufunc combines each field on its own
    mul: Callable | None = None
    lift: Callable | None = None
    finish: Callable | None = None


def fields(value):
    return value if isinstance(value, tuple) else (value,)


def _states(model, x, positions):
    x = fields(x)
    if model.lift:
        x = model.lift(*x, positions.reshape(-1, *[1] * (x[0].ndim - 1)))
    return [np.broadcast_to(each, np.shape(x[0])).astype(dtype) for each, dtype in zip(x, model.dtypes, strict=True)]


def _start(model, shape, initial=None):
    values = model.zero if initial is None else fields(initial)
    return [np.broadcast_to(np.asarray(each, dtype), shape).copy() for each, dtype in zip(values, model.dtypes)]


def _running(model, start, states):
    """`start`, then the total after each row."""
    if isinstance(model.add, np.ufunc):
        rows = [np.concatenate([[first], rest]) for first, rest in zip(start, states)]
        return [model.add.accumulate(each, dtype=each.dtype) for each in rows]
    totals = [tuple(each[()] for each in start)]
    for state in zip(*states):
        totals.append(model.add(totals[-1], state))
    return [np.array(column, dtype) for column, dtype in zip(zip(*totals), model.dtypes)]


def _scanned(model, start, states, exclusive, reverse):
    step = -1 if reverse else 1
    totals = _running(model, start, [each[::step] for each in states])
    return [(each[:-1] if exclusive else each[1:])[::step] for each in totals]


def _finished(model, state):
    result = tuple(map(np.asarray, model.finish(*state) if model.finish else state))
    return result if len(result) > 1 else result[0]


def _first(array, axis):
    """With the axes `axis`, or all, as one first axis."""
    axes = sorted(range(array.ndim) if axis is None else [each % array.ndim for each in np.atleast_1d(axis)])
    moved = np.moveaxis(array, axes, range(len(axes)))
    return moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])


def _masked(model, states, where):
    """`where` covers the leading axes."""
    if where is None:
        return states
    where = where.reshape(where.shape + (1,) * (states[0].ndim - where.ndim))
    return [np.where(where, each, np.asarray(zero, each.dtype)) for each, zero in zip(states, model.zero)]


def _along(x, model, axis, where=None):
    x = np.broadcast_arrays(*fields(x))
    moved = tuple(_first(each, axis) for each in x)
    mask = None if where is None else _first(np.broadcast_to(where, x[0].shape), axis)
    return _masked(model, _states(model, moved, np.arange(len(moved[0]))), mask)


def _occupied(offsets):
    offsets = np.asarray(offsets).astype(np.int64)
    return [(group, slice(offsets[group], offsets[group + 1])) for group in np.flatnonzero(np.diff(offsets))]


def _reduce_groups(model, states, offsets, into):
    totals = _start(model, (len(offsets) - 1, *states[0].shape[1:]), into)
    for group, rows in _occupied(offsets):
        running = _running(model, [each[group] for each in totals], [each[rows] for each in states])
        for total, each in zip(totals, running):
            total[group] = each[-1]
    return _finished(model, totals)


def _multiplied(model, weights, x):
    """`mul` sees the fields of a ring without `lift`, and the data's own types otherwise."""
    weights, x = ([np.asarray(each) for each in fields(value)] for value in (weights, x))
    if not model.lift:
        weights, x = ([each.astype(dtype) for each, dtype in zip(value, model.dtypes)] for value in (weights, x))
    return tuple(model.mul([each.reshape(each.shape + (1,) * (x[0].ndim - each.ndim)) for each in weights], x))


def _take(x, rows):
    return tuple(each[rows] for each in fields(x))


def _ieee(function):
    def quietly(*arguments, **options):
        with np.errstate(all="ignore"):
            return function(*arguments, **options)

    return quietly


@_ieee
def reduce(x, model, axis=None, initial=None, where=None):
    states = _along(x, model, axis, where)
    return _finished(model, [each[-1] for each in _running(model, _start(model, states[0].shape[1:], initial), states)])


@_ieee
def scan(x, model, axis=0, initial=None, exclusive=False, reverse=False, where=None):
    states = _along(x, model, axis, where)
    totals = _scanned(model, _start(model, states[0].shape[1:], initial), states, exclusive, reverse)
    return _finished(model, [np.moveaxis(each, 0, axis) for each in totals])


@_ieee
def scale(x, alpha, model):
    return _finished(model, _multiplied(model, alpha, x))


@_ieee
def segmented_reduce(x, offsets, model, into=None, initial=None, where=None, partial=False):
    return _reduce_groups(model, _masked(model, _along(x, model, 0), where), offsets, initial if into is None else into)


@_ieee
def segmented_scan(x, offsets, model, exclusive=False, reverse=False, initial=None, where=None, partial=False):
    states = _masked(model, _along(x, model, 0), where)
    starts, results = _start(model, (len(offsets) - 1, *states[0].shape[1:]), initial), _start(model, states[0].shape)
    for group, rows in _occupied(offsets):
        scanned = _scanned(model, [each[group] for each in starts], _take(tuple(states), rows), exclusive, reverse)
        for result, totals in zip(results, scanned):
            result[rows] = totals
    return _finished(model, results)


@_ieee
def rolling(x, window, model, axis=0, offsets=None, where=None, partial=False, by=None):
    """Each window has a loop of its own, from its first item on. All the loops take their steps together."""
    by_row = offsets is not None and np.ndim(where) == 1
    states = _masked(model, _along(x, model, axis), where) if by_row else _along(x, model, axis, where)
    ages = np.arange(len(states[0])) if offsets is None else np.full(len(states[0]), -1)
    for _, rows in _occupied(() if offsets is None else offsets):
        ages[rows] = np.arange(rows.stop - rows.start)
    if by is not None:
        times = by.astype(object)  # in which no difference overflows
        ages = np.int64([(times[i - age : i + 1] > times[i] - window).sum() - 1 for i, age in enumerate(ages)])
        window = len(ages)
    totals = _start(model, states[0].shape)
    for back in reversed(range(min(window, ages.max(initial=-1) + 1))):
        rows = np.flatnonzero(ages >= back)
        pair = _take(tuple(totals), rows), _take(tuple(states), rows - back)
        for total, each in zip(totals, map(model.add, *pair) if isinstance(model.add, np.ufunc) else model.add(*pair)):
            total[rows] = each
    return _finished(model, [np.moveaxis(each, 0, axis) for each in totals])


@_ieee
def scatter_reduce(x, index, size, model, gather=None, weights=None, into=None, where=None):
    x = x if gather is None else _take(x, gather)
    x = x if weights is None else _multiplied(model, weights, x)
    kept = np.arange(len(index)) if where is None else np.flatnonzero(where)
    order = kept[np.argsort(index[kept], kind="stable")]
    offsets = np.concatenate([[0], np.cumsum(np.bincount(index[kept].astype(np.int64), minlength=size))])
    return _reduce_groups(model, _states(model, _take(x, order), order), offsets, into)


@_ieee
def plan_scan(x, index, size, model, exclusive=False, reverse=False, where=None):
    """A row whose index is out of range is in no group."""
    states = _masked(model, _along(x, model, 0), where)
    results, start = _start(model, states[0].shape), _start(model, states[0].shape[1:])
    for group in np.unique(index[(index >= 0) & (index < size)]):
        rows = np.flatnonzero(index == group)
        for result, totals in zip(results, _scanned(model, start, _take(tuple(states), rows), exclusive, reverse)):
            result[rows] = totals
    return _finished(model, results)


@_ieee
def spmv(matrix, x, model, pattern=False, into=None):
    offsets, columns, values = matrix
    x = _take(x, columns) if pattern else _multiplied(model, values, _take(x, columns))
    return _reduce_groups(model, _states(model, x, columns), offsets, into)


@_ieee
def matmul(a, b, model, into=None):
    a, b = fields(a), fields(b)
    lost = (-2,) * (a[0].ndim == 1) + (-1,) * (b[0].ndim == 1)  # the axes that a vector lacks
    a = [np.atleast_2d(each)[..., None] for each in a]
    b = [(each if each.ndim > 1 else each[:, None])[..., None, :, :] for each in b]
    factors = [np.moveaxis(each, -2, 0) for each in np.broadcast_arrays(*a, *b)]
    factors = [each.squeeze(lost) for each in factors]
    products = _multiplied(model, tuple(factors[: len(a)]), tuple(factors[len(a) :]))
    states = _states(model, products, np.arange(len(products[0])))
    return _finished(model, [each[-1] for each in _running(model, _start(model, states[0].shape[1:], into), states)])


@_ieee
def chain(start, transitions, model, emissions=None, where=None, reverse=False):
    start, transitions, emissions = fields(start), fields(transitions), () if emissions is None else fields(emissions)
    where = np.asarray(True if where is None else where)[..., None]
    shape = np.broadcast_shapes(
        start[0][..., None, :].shape, transitions[0].shape[:-1], where.shape, *[each.shape for each in emissions]
    )
    vector = [np.broadcast_to(each, (*shape[:-2], shape[-1])).astype(dt) for each, dt in zip(start, model.dtypes)]
    results = [np.empty(shape, dtype) for dtype in model.dtypes]
    for t in range(shape[-2] * bool(shape[-1]))[:: -1 if reverse else 1]:
        matrices = tuple(np.broadcast_to(each, (*shape, shape[-1]))[..., t, :, :] for each in transitions)
        terms = [np.moveaxis(each, -2, 0) for each in _multiplied(model, tuple(vector), matrices)]
        totals = tuple(each[-1] for each in _running(model, _start(model, terms[0].shape[1:]), terms))
        if emissions:
            totals = _multiplied(model, totals, tuple(np.broadcast_to(each, shape)[..., t, :] for each in emissions))
        vector = [np.where(np.broadcast_to(where, shape)[..., t, :], *each) for each in zip(totals, vector)]
        for result, own in zip(results, vector):
            result[..., t, :] = own
    return _finished(model, results)


def assert_same(got, expected, tolerance=0, context=""):
    """The same fields, dtypes, shapes and values. NaN equals NaN."""
    assert isinstance(got, tuple) == isinstance(expected, tuple), context
    for field, wanted in zip(fields(got), fields(expected), strict=True):
        field, wanted = np.asarray(field), np.asarray(wanted)
        assert (field.dtype, field.shape) == (wanted.dtype, wanted.shape), context
        if field.dtype.name == "bfloat16":
            field, wanted = field.astype(np.float32), wanted.astype(np.float32)
        if tolerance and field.dtype.kind in "fc":
            np.testing.assert_allclose(field, wanted, rtol=tolerance, atol=tolerance, err_msg=context)
        elif not np.array_equal(field, wanted):  # much quicker than the call that explains the difference
            np.testing.assert_array_equal(field, wanted, err_msg=context)
