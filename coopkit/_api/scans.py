"""`scan` and `segmented_scan`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._dtypes import bool_
from .._gradients.formulas import named
from .._gradients.forward import Forward, with_first
from .._gradients.lines import Lines
from .._gradients.summed_scans import scan_and_sum, summed_dtype
from .._gradients.targets import deliver, stored_shares, unchanged
from .._operands.backend import Backend
from .._operands.derived import number_like
from .._operands.read_outs import reading_out
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, Axes, Shape, View, Views
from .._ring import BoundRing
from .._run.arguments import (
    axes_of,
    broadcast,
    checked_axes,
    mask_for,
    mask_for_rows,
    one_axis,
    whole_number,
    without_axes,
)
from .._run.operation import Description, Mode, operation
from .dense import DENSE, repeated_initial
from .door import call
from .segments import SEGMENTED, count_segments


def scan(
    x: Any,
    ring: Any = None,
    *,
    axis: int | None = None,
    initial: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    where: Any = None,
    sum_over: int | tuple[int, ...] | None = None,
    return_final: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Every running total along `axis`. `exclusive` leaves each item out of its own; `reverse` is flip, scan, flip.

    The results are summed over the axes `sum_over`. `return_final` adds each line's last state: `(results, final)`.
    """
    options = axis, exclusive, reverse, sum_over, return_final
    if out is None or not return_final:
        return call(scan_axis, ring, (x, initial, where), options, out, stream, check)
    call(scan_axis, ring, (x, initial, where), options, _flat(out), stream, check)
    return out


def segmented_scan(
    x: Any,
    offsets: Any,
    ring: Any = None,
    *,
    axis: int = 0,
    initial: Any = None,
    where: Any = None,
    partial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    sum_over: int | tuple[int, ...] | None = None,
    return_final: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """A scan of the rows of `x` that starts afresh in each segment. A row in none gets the total of no items."""
    operands, options = (x, offsets, initial, where), (partial, axis, exclusive, reverse, sum_over, return_final)
    if out is None or not return_final:
        return call(scan_segments, ring, operands, options, out, stream, check)
    call(scan_segments, ring, operands, options, _flat(out), stream, check)
    return out


def _flat(out: Any) -> tuple[Any, ...]:
    if not (isinstance(out, tuple) and len(out) == 2):
        raise TypeError(
            "with return_final, out must be a pair: the arrays for the results, and those for the final state"
        )
    return tuple([each for own in out for each in (own if isinstance(own, tuple) else (own,))])


def _summed(x: Shape, sum_over: Any) -> Axes:
    return () if sum_over is None else axes_of(sum_over, x)


def _shape_of_results(x: Shape, sum_over: Any) -> Shape:
    return without_axes(x, _summed(x, sum_over))


def _shape_of_lines(x: Shape, axis: Any) -> Shape:
    return without_axes(x, axes_of(axis or 0, x))


def _shape_of_segments(x: Shape, offsets: Shape, axis: Any) -> Shape:
    along = one_axis(axis, x)
    return (*x[:along], offsets[0] - 1, *x[along + 1 :])


_TRAITS: dict[str, Any] = {"mode": Mode.SCAN, "shape": _shape_of_results, "widens": True}


@operation(DENSE, name="scan", line_shape=_shape_of_lines, **_TRAITS)
def scan_axis(
    ring: BoundRing,
    x: Views,
    initial: Views,
    where: View | None,
    axis: Any,
    exclusive: bool,
    reverse: bool,
    sum_over: Any,
    has_finals: bool,
) -> Description:
    shape = x[0].shape
    if axis is None and len(shape) != 1:
        raise ValueError(f"a scan of shape {shape} needs an axis")
    along = checked_axes(0 if axis is None else whole_number(axis, "axis"), shape)
    items, seeds = Items(ring, x, mask_for(where, shape)), repeated_initial(initial, along, shape)
    forward = Forward.of(items, Lines(shape, along), seeds)._replace(exclusive=bool(exclusive), reverse=bool(reverse))
    return _described(forward, sum_over, without_axes(shape, along) if has_finals else None)


@operation(SEGMENTED, name="segmented_scan", line_shape=_shape_of_segments, **_TRAITS)
def scan_segments(
    ring: BoundRing,
    x: Views,
    offsets: View,
    initial: Views,
    where: View | None,
    partial: bool,
    axis: Any,
    exclusive: bool,
    reverse: bool,
    sum_over: Any,
    has_finals: bool,
) -> Description:
    if not (shape := x[0].shape):
        raise ValueError("x must have at least one dimension")
    lines = Lines(shape, (one_axis(axis, shape),), offsets, bool(partial), number=count_segments(offsets))
    lines.require_columns_within_limit()
    mask = mask_for_rows(where, lines.rows)
    items = Items(ring, x, mask and mask.repeated(lines.across, shape))
    forward = Forward.of(items, lines, broadcast(initial, "initial", lines.shape))
    forward = forward._replace(exclusive=bool(exclusive), reverse=bool(reverse))
    return _described(forward, sum_over, lines.shape if has_finals else None)


def _checked_sum(sum_over: Any, lines: Lines) -> Axes:
    summed = tuple(sorted(_summed(lines.items, sum_over)))
    if lines.along[0] in summed:
        raise ValueError(f"sum_over names axis {lines.along[0]}, which is the one that is scanned")
    if len(set(summed)) < len(summed):
        raise ValueError(f"sum_over={sum_over} names an axis twice")
    if (count := math.prod([lines.items[axis] for axis in summed])) > INT32_LIMIT:
        raise ValueError(f"the axes of sum_over hold {count} items; the limit is {INT32_LIMIT}")
    return summed


def _described(forward: Forward, sum_over: Any, finals: Shape | None) -> Description:
    """Any final states follow the results, with an array for each field."""
    ring, lines = forward.ring, forward.lines
    forward = forward._replace(summed=_checked_sum(sum_over, lines))
    shape = without_axes(lines.items, forward.summed)
    types = [(shape, summed_dtype(each) if forward.summed else each) for each in ring.outputs]
    types += [] if finals is None else [(finals, each) for each in ring.field_dtypes]

    def plan(backend: Backend, out: Views, is_callers: bool, checkpoints: Any = None) -> None:
        backend.validate(lines.offsets_checks, is_left_to_work=False, protects_out=is_callers)
        kept = tuple([1 if axis in forward.summed else length for axis, length in enumerate(lines.items)])
        results = [each.repeated(forward.summed, kept) for each in out[: len(ring.outputs)]]
        lasts = [each if lines.offsets else each.repeated(lines.along, lines.shape) for each in out[len(results) :]]
        own, arrays = forward._replace(kept=checkpoints or {}), (results, lasts)
        if lines.offsets and lines.along != (0,):  # the back ends take segments along the first axis
            own, arrays = own.along_rows(), (with_first(results, *lines.along), with_first(lasts, *lines.along))
        _plan(backend, own, *arrays)

    trailing = None if finals is None else ring.axes_with_finals
    return Description(types, plan, forward, may_overwrite_x=not forward.summed, trailing=trailing)


def _plan(backend: Backend, forward: Forward, results: Views, finals: Views) -> None:
    ring, lines, shape = forward.ring, forward.lines, forward.lines.items
    seeds = Results.starting(ring, (), forward.initial).initial
    if finals and (lines.offsets or 0 in shape):  # an empty line has no last item to write them
        starts = named("before", [each.broadcast(lines.shape) for each in seeds])
        deliver(backend, stored_shares(starts), lines.shape, named("before", finals))
    if 0 in shape:
        sums = named("result", results) if forward.summed else {}
        return deliver(backend, unchanged({}, sums, shape), shape, sums)
    if forward.summed:
        return scan_and_sum(backend, forward, results, finals, forward.kept)
    items = Items(ring, forward.x, forward.mask, lines.offsets if lines.is_partial else None)
    revisits = ring.finish_takes_item or (bool(finals) and forward.exclusive)
    if revisits:
        places = lines.places if ring.lift_takes_position else number_like(0, shape)
        fields = [*forward.x, places, forward.mask or number_like(np.True_, shape, bool_)]
        items = Items(reading_out(ring, forward.exclusive), fields, window=items.window)
    sink = Results(
        items.ring, results, lines.as_seeds(seeds) if forward.initial else seeds, finals=lines.as_seeds(finals)
    )
    backend.scan(items, sink, lines.along, revisits or forward.exclusive, forward.reverse, lines.offsets)
