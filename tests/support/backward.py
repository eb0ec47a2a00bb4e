"""Checks one backward pass against the tape of the sequential loop."""

import copy
import functools
import inspect
from collections import namedtuple

import numpy as np

import coopkit
from coopkit._arrays import view
from coopkit._op.backward import backward_of
from coopkit._op.keeping import keeping_of, needs_of
from coopkit._op.record import Op, flattened, setting_of
from coopkit._ring.captured import capture, runtime_values
from coopkit._run.operation import operations
from coopkit._run.perform import run

from .groupings import plan_parts
from .tape import cotangents_of, pull_back, taped

Operands = namedtuple("Operands", "x state where offsets index order gather weights by", defaults=[None] * 8)
Gradients = namedtuple("Gradients", "x state weights runtime", defaults=[()] * 4)
_FIELD_FOR = {"initial": "state", "alpha": "state", "columns": "gather"}


class Final(tuple):
    """A line's last state, whose arrays come after a scan's results."""


def _call(name, operands, options):
    """An option that is left out has its default."""
    operation = operations[name]
    fields = [_FIELD_FOR.get(each, each) for each in operation.operands]
    given = tuple(
        options.get(each, None if each in ("axis", "width", "sum_over") else False) for each in operation.options
    )
    given = (given[0], 0, *given[2:]) if name == "segmented_scan" else given
    return operation, fields, tuple(map(operands._asdict().get, fields)), given


def backward(name, ring, operands, results, cotangents, gradients, keeps=False, **options):
    """The library's, into `gradients`. If it `keeps`, a forward pass first stores what would be worked out again."""
    (operation, fields, operands, options), parts = _call(name, operands, options), ()
    targets = [gradients._asdict().get(each, ()) for each in (*fields, "runtime")]
    wanted = tuple(tuple(each is not None for each in own) for own in targets)
    out = tuple(each for own in targets for each in own if each is not None)
    if keeps and (parts := needs(operation, ring, operands, options, type(out[0])).parts):
        results = run(keeping_of(operation, parts), ring, operands, options)[-len(parts) :]
    if out:
        run(backward_of(operation, wanted, parts), ring, (*operands, results, cotangents), options, out)


def needs(operation, ring, operands, options, array_type=np.ndarray):
    """Of a backward pass in which every array of floats gets its gradient."""
    values = () if ring is None else runtime_values(ring)
    layout, arrays = flattened(operation, operands, values, array_type, lambda value, *_: value)
    op = Op(operation, layout, options, True, ring and capture(ring, setting_of(operation, operands, values)))
    arrays = [view(each, "x") for each in arrays]
    return needs_of(op, arrays, [each.dtype.kind == "f" for each in arrays])


def _fields(value):
    return () if value is None else value if isinstance(value, tuple) else (value,)


def _packed(fields):
    return tuple(fields) if len(fields) > 1 else fields[0] if fields else None


def _is_learnt(value):
    return isinstance(value, np.ndarray) and value.dtype.kind not in "biu"


def _lines(operation, shape, options):
    """The shape of an array with an entry for each line; and each line's place in that, and its items' places."""
    if operation in ("reduce", "scan", "scale"):
        axis = options.get("axis", () if operation == "scale" else tuple(range(len(shape))))
        along = sorted(each % len(shape) for each in _fields(axis))
        by_line = tuple(1 if k in along else length for k, length in enumerate(shape))
        lines = {place: [] for place in np.ndindex(by_line)}
        for item in np.ndindex(shape):
            lines[tuple(0 if k in along else each for k, each in enumerate(item))].append(item)
        return by_line, along, lines
    if "index" in options:
        rows = [np.flatnonzero(options["index"] == group) for group in range(options["size"])]
    else:
        rows = list(map(range, options["offsets"][:-1], options["offsets"][1:]))
    by_line = (len(rows), *shape[1:])
    return by_line, [], {place: [(row, *place[1:]) for row in rows[place[0]]] for place in np.ndindex(by_line)}


def _loop(operation, ring, x, state, weights, options):
    """Yields the place of each result, and its fields."""
    gather, is_scan = options.get("gather"), operation.endswith("scan")
    x = [each if gather is None else each[gather % max(len(each), 1)] for each in np.broadcast_arrays(*x)]
    shape = x[0].shape
    by_line, along, lines = _lines(operation, shape, options)
    where = np.asarray(options.get("where", True))
    is_dense = operation in ("reduce", "scan")
    where = np.broadcast_to(where if is_dense else where.reshape(where.shape + (1,) * (len(shape) - 1)), shape)
    weights = [np.broadcast_to(each.reshape(each.shape + (1,) * (len(shape) - each.ndim)), shape) for each in weights]
    kept = tuple(length for k, length in enumerate(by_line) if k not in along)
    state = [np.broadcast_to(each, by_line if np.ndim(each) == len(shape) else kept).reshape(by_line) for each in state]
    lift, finish = getattr(ring, "lift", lambda x: x), getattr(ring, "finish", lambda total: total)
    takes_position = len(inspect.signature(lift).parameters) == 2
    unseen = set(np.ndindex(shape)) if is_scan else set()
    summed = [each % len(shape) for each in _fields(options.get("sum_over"))]

    def shown_at(place, total):
        """Several results of a scan may have one place, and are summed there."""
        item = [_packed([each[place] for each in x])] * (len(inspect.signature(finish).parameters) == 2)
        return tuple(each for k, each in enumerate(place) if k not in summed), finish(total, *item)

    for line, items in lines.items():
        total = _packed([each[line] for each in state])
        if operation == "scale":
            yield items[0], ring.mul(total, _packed([each[items[0]] for each in x]))
            continue
        for number, place in list(enumerate(items))[:: -1 if options.get("reverse") else 1]:
            before, item = total, _packed([each[place] for each in x])
            if where[place]:
                item = ring.mul(_packed([each[place] for each in weights]), item) if weights else item
                position = number if is_dense else gather[place[0]] if operation == "spmv" else place[0]
                item = lift(item, position) if takes_position else lift(item)
                total = item if total is None else ring.add(total, item)
            if is_scan:
                shown = before if options.get("exclusive") else total
                unseen.remove(place)
                yield shown_at(place, ring.zero if shown is None else shown)
        if options.get("has_finals"):
            yield (
                tuple(each for k, each in enumerate(line) if k not in along),
                Final(_fields(ring.zero if total is None else total)),
            )
        if not is_scan:
            place = line if options.get("keepdims") else tuple(each for k, each in enumerate(line) if k not in along)
            yield place, finish(ring.zero if total is None else total)
    for place in unseen:
        yield shown_at(place, ring.zero)


def _windows(ring, x, state, weights, options):
    """Likewise for `rolling`, each of whose results is a reduction of its own."""
    x, axis = np.broadcast_arrays(*x), options.get("axis", 0)
    shape, offsets = x[0].shape, options.get("offsets", [0, x[0].shape[axis]])
    where = np.asarray(options.get("where", True))
    where = np.broadcast_to(where.T, shape[::-1]).T if "index" in options else np.broadcast_to(where, shape)
    lift, finish = getattr(ring, "lift", lambda x: x), getattr(ring, "finish", lambda total: total)
    rows, times, span = np.arange(shape[axis]), options.get("by"), options.get("span") or options["window"]
    groups = options.get("index", np.where(rows < offsets[-1], np.searchsorted(offsets, rows, "right") - 1, -1))
    for place in np.ndindex(shape):
        row, total = place[axis], None
        own_rows = rows[(groups == groups[row]) & (groups >= 0) & (rows <= row)]
        for other in own_rows[-span:] if times is None else own_rows[times[own_rows] > times[row] - span]:
            if where[own := (*place[:axis], other, *place[axis + 1 :])]:
                item = lift(
                    _packed([each[own] for each in x]), *[other] * (len(inspect.signature(lift).parameters) == 2)
                )
                total = item if total is None else ring.add(total, item)
        yield place, finish(ring.zero if total is None else total)


def _forward(operation, ring, operands, options):
    x, state, where, offsets, index, order, gather, weights, by = operands
    if operation == "scale":
        return coopkit.scale(x, state, ring)
    if operation == "rolling":
        return coopkit.rolling(x, ring=ring, offsets=offsets, where=where, **options)
    if operation == "rolling by time":
        others = {name: each for name, each in options.items() if name != "span"}
        return coopkit.rolling(x, options["span"], ring, by=by[0], offsets=offsets, where=where, **others)
    if operation == "plan_rolling":
        plan = coopkit.ScatterPlan._from_parts(index, order, offsets)
        return plan.rolling(x, options["span"], ring, by=by and by[0], where=where)
    if operation == "spmv":
        return coopkit.spmv((offsets, gather, weights), x, ring, pattern=weights is None)
    if operation == "plan_reduce":
        plan = coopkit.ScatterPlan._from_parts(index, order, offsets)
        return plan.reduce(x, ring, gather=gather, weights=weights, where=where)
    if operation == "plan_scan":
        return coopkit.ScatterPlan._from_parts(index, order, offsets).scan(x, ring, where=where, **options)
    if operation == "scatter_reduce":
        return coopkit.scatter_reduce(x, index, options["size"], ring, where=where)
    arguments = (x, ring) if offsets is None else (x, offsets, ring)
    if options.get("has_finals"):
        others = {name: each for name, each in options.items() if name != "has_finals"}
        found = getattr(coopkit, operation)(*arguments, initial=state, where=where, return_final=True, **others)
        return *_fields(found[0]), *_fields(found[1])
    return getattr(coopkit, operation)(*arguments, initial=state, where=where, **options)


def check(
    backend,
    operation,
    ring,
    x,
    state=None,
    weights=None,
    unused=(),
    tolerance=None,
    layout=None,
    keeps=False,
    checks_results=False,
    **options,
):
    """Every float array gets its gradient. The results whose numbers are in `unused` have no cotangent."""
    rng, names = np.random.default_rng(5), getattr(ring, "runtime", ())

    def upload(value):
        if not isinstance(value, np.ndarray):
            return value
        return layout(backend, value) if layout and value.ndim > 1 else backend.to(value)

    groups = [_fields(x), _fields(state), _fields(weights), [getattr(ring, name) for name in names]]
    given, on_device, on_tape = [list(map(upload, group)) for group in groups], copy.copy(ring), copy.copy(ring)
    leaves = [[taped(each) if _is_learnt(each) else np.asarray(each) for each in group] for group in groups]
    for name, value, leaf in zip(names, given[3], leaves[3]):
        setattr(on_device, name, value)
        setattr(on_tape, name, leaf[()])
    arrays = {name: upload(options.get(name)) for name in ("where", "offsets", "index", "gather")}
    arrays["by"] = (upload(options["by"]),) if "by" in options else None
    if operation.startswith("plan"):
        arrays |= zip(("order", "offsets"), map(upload, plan_parts(options["index"], options["size"])))
    operands = Operands(_packed(given[0]), _packed(given[1]), weights=_packed(given[2]), **arrays)
    plain = {
        name: value
        for name, value in options.items()
        if name not in arrays and not (name == "size" and operation in ("plan_scan", "plan_rolling"))
    }

    results = _fields(_forward(operation, on_device, operands, plain))
    cotangents = [
        np.asarray(rng.integers(-4, 5, each.shape) / 4, each.dtype) if _is_learnt(each) and k not in unused else None
        for k, each in enumerate(backend.back(results))
    ]
    loop, pairs = _windows if "rolling" in operation else functools.partial(_loop, operation), []
    expected = [np.zeros(each.shape) for each in results]
    for place, fields in loop(on_tape, *leaves[:3], options):
        for k, field in enumerate(_fields(fields), len(results) - len(fields) if type(fields) is Final else 0):
            expected[k][place] += getattr(field, "value", field)
            pairs += [] if cotangents[k] is None else [(field, cotangents[k][place])]
    for found, right in zip(backend.back(results), expected) if checks_results else ():
        np.testing.assert_allclose(
            found, right, tolerance or 1e-4, (tolerance or 1e-4) * np.abs(right[np.isfinite(right)]).max(initial=1)
        )
    pull_back(pairs)
    kept = (
        results[: len(results) - len(_fields(ring.zero)) * bool(options.get("has_finals"))]
        if operation.endswith("scan")
        else ()
    )
    results, cotangents = kept, tuple(map(upload, cotangents))
    for keeping in (False, keeps):  # the second is replayed if it is alike
        out = [
            tuple(upload(np.full_like(each, np.nan)) if _is_learnt(each) else None for each in group)
            for group in groups
        ]
        backward(operation, on_device, operands, results, cotangents, Gradients(*out), keeping, **plain)
        for name, gradients, group in zip(Gradients._fields, out, leaves):
            for k, (gradient, leaf) in enumerate(zip(gradients, group)):
                if gradient is not None:
                    found, expected = backend.back(gradient), cotangents_of(leaf)
                    error = tolerance or {2: 2e-2, 4: 1e-4, 8: 1e-10}[found.dtype.itemsize]
                    size = np.abs(expected).max(initial=1)
                    np.testing.assert_allclose(
                        found.astype(float), expected, error, error * size, equal_nan=False, err_msg=f"{name}[{k}]"
                    )
