"""The backward pass of every operation, on any library's arrays. A framework's autograd calls this."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._dtypes import BY_NAME, as_dtype
from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._gradients.reductions import of_reduction
from .._gradients.scans import of_scan
from .._gradients.windows import of_windows
from .._operands.backend import Backend
from .._operands.faults import Check, Fault
from .._operands.views import INT32_LIMIT, Shape, View, Views
from .._ring import BoundRing, RingError
from .arguments import broadcast, checked_axes, mask_for, mask_for_rows
from .description import Description, Role
from .perform import operation
from .segments import count_rows
from .windows import checked_windows, offsets_checks

_SCANS = ("scan", "segmented_scan", "plan_scan")
Layout = tuple[tuple[str, str, Shape], ...]  # the name, the dtype and the shape of each gradient


class Operands(NamedTuple):
    """Each as the forward call got it."""

    x: Any
    state: Any = None  # `initial`, or `alpha`
    where: Any = None
    offsets: Any = None  # of segments, of a plan, or of a matrix's rows
    index: Any = None  # of a scatter or a plan
    order: Any = None  # of a plan
    gather: Any = None  # or a matrix's columns
    weights: Any = None  # or a matrix's values


class Gradients(NamedTuple):
    """For each field None, or an array like the operand's, which is overwritten. A broadcast operand gets the sum."""

    x: tuple[Any, ...] = ()
    state: tuple[Any, ...] = ()
    weights: tuple[Any, ...] = ()
    runtime: tuple[Any, ...] = ()  # in the order of the ring's `runtime`


def backward(
    operation: str,
    ring: Any,
    operands: Operands,
    results: tuple[Any, ...],
    cotangents: tuple[Any, ...],
    out: Gradients,
    *,
    axis: Any = None,
    keepdims: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    partial: bool = False,
    size: int | None = None,
    window: int | None = None,
    deterministic: bool = True,
) -> None:
    """Writes `out`, given an array or None for each result's cotangent. It never waits, and its bits always repeat.

    `operation` is the function's name, `plan_reduce` or `plan_scan`, and the options are its own. `results` are those
    of a scan, which may spare working its totals out again. A scan that kept its finals has their cotangents last.
    """
    names = ("x", "before" if operation != "scale" else "weight", "weight", "runtime")
    named = [(name, k, each) for name, fields in zip(names, out) for k, each in enumerate(fields) if each is not None]
    if not named:
        return
    layout = tuple([(f"{name}{k}", _name_of(each.dtype), tuple(each.shape)) for name, k, each in named])
    arrays = tuple([each for *_, each in named])
    if operation == "scale":
        _of_scale(ring, (operands.x, operands.state, cotangents), (layout,), arrays, None, False)
    elif operation == "rolling":
        given = operands.x, operands.offsets, operands.where, tuple(cotangents)
        _of_windows(ring, given, (layout, window, axis, partial), arrays, None, False)
    else:
        options = operation, layout, axis, keepdims, exclusive, reverse, partial, size
        _of_lines(ring, (*operands, tuple(results), tuple(cotangents)), options, arrays, None, False)


@functools.cache
def _name_of(dtype: Any) -> str:
    return as_dtype(dtype).name


def _with_rank(view: View, rank: int, trailing: int = 0) -> View:
    """With axes of length 1 around its own."""
    shape = (*[1] * (rank - trailing - len(view.shape)), *view.shape, *[1] * trailing)
    first = rank - trailing - len(view.shape)
    return view.repeated(tuple([k for k in range(rank) if not first <= k < rank - trailing]), shape)


def _described(ring: BoundRing, layout: Layout, plan: Any) -> Description:
    if any(dtype.kind == "c" for dtype in (*ring.inputs, *ring.field_dtypes, *ring.outputs)):
        raise RingError(f"ring {ring.name} has complex values, which have no gradient here; use two real fields")
    for name, dtype, _ in layout:
        if BY_NAME[dtype].kind != "f":
            raise TypeError(f"{name} has dtype {dtype}, and only floats have a gradient")
    return Description([(shape, BY_NAME[dtype]) for _, dtype, shape in layout], plan)


@operation({"x": Role.ITEMS, "alpha": Role.STATE, "the cotangents": Role.ARRAYS}, scales=True, differentiates=True)
def _of_scale(ring: BoundRing, x: Views, alpha: Views, cotangents: Any, layout: Layout) -> Description:
    shape = x[0].shape
    forward = Forward(ring, Lines(shape, ()), x, broadcast(alpha, "alpha", shape), combines=False)
    _require_shape(cotangents, shape)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        targets = {name: _with_rank(each, len(shape)) for (name, *_), each in zip(layout, out)}
        of_reduction(backend, forward, cotangents, targets)

    return _described(ring, layout, plan)


@operation(
    {"x": Role.ITEMS, "offsets": Role.OPTIONAL_INDEX, "where": Role.MASK, "the cotangents": Role.ARRAYS},
    differentiates=True,
)
def _of_windows(ring: BoundRing, x: Views, offsets: View | None, where: View | None, *arguments: Any) -> Description:
    (cotangents, layout, *options), shape = arguments, x[0].shape
    window, axis, mask = checked_windows(x, offsets, where, *options)
    _require_shape(cotangents, shape)

    def along_rows(view: Any) -> Any:
        return view and _with_rank(view, len(shape)).with_first(axis)

    lines = Lines(along_rows(x[0]).shape, (0,), offsets, bool(options[-1]))
    forward = Forward(ring, lines, list(map(along_rows, x)), mask=along_rows(mask))
    count_rows(forward.x)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        backend.validate(
            offsets_checks(offsets, shape[axis], lines.is_partial), is_left_to_work=True, protects_out=False
        )
        targets = {name: along_rows(each) for (name, *_), each in zip(layout, out)}
        if 0 in shape:  # it has no windows, as a scan has no totals
            return of_scan(
                backend, forward._replace(lines=Lines(lines.items)), list(map(along_rows, cotangents)), targets
            )
        of_windows(backend, forward, window, list(map(along_rows, cotangents)), targets)

    return _described(ring, layout, plan)


def _require_shape(views: Sequence[View | None], shape: Shape) -> None:
    for each in views:
        if each and each.shape != shape:
            raise ValueError(f"a cotangent or a result has shape {each.shape}, but the call's result has {shape}")


@operation(
    {
        "x": Role.ITEMS,
        "initial": Role.STATE,
        "where": Role.MASK,
        **dict.fromkeys(("offsets", "index", "the plan", "gather"), Role.OPTIONAL_INDEX),
        "weights": Role.WEIGHTS,
        "the results": Role.ARRAYS,
        "the cotangents": Role.ARRAYS,
    },
    differentiates=True,
)
def _of_lines(ring: BoundRing, x: Views, initial: Views, *arguments: Any) -> Description:
    where, offsets, index, order, gather, weights, results, cotangents, *options = arguments
    name, layout, axis, keepdims, exclusive, reverse, partial, size = options
    shape = (gather.shape[0], *x[0].shape[1:]) if gather else x[0].shape
    rank, weight_rank = len(shape), len(weights[0].shape) if weights else 0
    if offsets or index:
        number, is_partial = offsets.shape[0] - 1 if offsets else size, bool(partial or order)  # a plan may drop rows
        lines = Lines(shape, (0,), offsets, is_partial, index, order, number, name == "plan_scan")
        mask = mask_for_rows(where, shape[0])
    else:
        lines, mask = Lines(shape, checked_axes(axis, shape)), mask_for(where, shape)

    if max(shape[0] if gather else 0, lines.number or 0) >= INT32_LIMIT:
        raise ValueError(f"a backward pass takes fewer than {INT32_LIMIT} groups, and as many gathered rows")

    def by_line(view: View) -> View:
        """A dense operation's `initial` and result usually lack the axes that it combines along."""
        if lines.number is not None or (keepdims and len(view.shape) == rank):
            return _with_rank(view, rank)
        own = iter((kept := _with_rank(view, rank - len(lines.along))).shape)
        return kept.repeated(lines.along, tuple([1 if k in lines.along else next(own) for k in range(rank)]))

    def as_weight(view: View) -> View:
        return _with_rank(view, rank, rank - weight_rank)

    forward = Forward(
        ring,
        lines,
        x,
        broadcast(list(map(as_weight, weights)), "weights", shape),
        broadcast(list(map(by_line, initial)), "initial", lines.shape),
        mask,
        gather,
        position_is_gathered=name == "spmv",
        exclusive=bool(exclusive),
        reverse=bool(reverse),
        results=results,
    )
    by_item = cotangents[: len(ring.outputs) * (name in _SCANS)]
    of_lines = [each and by_line(each) for each in cotangents[len(by_item) :]]
    _require_shape([*results, *by_item], shape)
    _require_shape(of_lines, lines.shape)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if offsets and not order:
            check = Check(Fault.PARTIAL_OFFSETS if partial else Fault.OFFSETS, offsets, shape[0])
            backend.validate([check], is_left_to_work=True, protects_out=False)
        placings = {"before": by_line, "weight": as_weight}
        targets = {
            own: placings.get(own.rstrip("0123456789"), lambda view: _with_rank(view, rank))(each)
            for (own, *_), each in zip(layout, out)
        }
        if by_item:
            of_scan(backend, forward, by_item, targets, of_lines)
        else:
            of_reduction(backend, forward, of_lines, targets)

    return _described(ring, layout, plan)
