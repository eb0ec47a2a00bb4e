"""`rolling`, and the operation behind that of a plan."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays.dates import is_duration, read_times
from .._arrays.torch_internals import is_compiled
from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._gradients.windows import in_order
from .._operands.backend import Backend
from .._operands.derived import by_row
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.times import Times, find_blocks, roll_blocks
from .._operands.views import View, Views
from .._ring import BoundRing
from .._run.arguments import checked_axes, mask_for, mask_for_rows, whole_number
from .._run.operation import Description, Mode, OperandKind, operation, results_of
from .door import call
from .segments import count_rows, count_segments


def rolling(
    x: Any,
    window: Any,
    ring: Any = None,
    *,
    by: Any = None,
    axis: int | None = None,
    offsets: Any = None,
    where: Any = None,
    partial: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Item `i` of the result combines the last `window` items up to `i` along `axis`, in order.

    With times `by`, which never decrease, it combines the items `j <= i` with `by[j] > by[i] - window`.
    There are fewer at the start of the axis, and of each segment if `offsets` cut the axis, which is then 0 unless
    given. An item whose `where` is false takes its place in a window, but adds nothing.
    """
    if by is None:
        return call(_rolling, ring, (x, offsets, where), (window, axis, partial), out, stream, check)
    times, *options = with_times(by, window)
    return call(_rolling_by_time, ring, (x, offsets, where, times), (*options, axis, partial), out, stream, check)


def with_times(by: Any, window: Any) -> tuple[Any, Any, bool]:
    """The operand `by`, the window as a number, and whether the times are dates. torch has none."""
    if by is None:
        return None, window, False
    by, window, are_dates = (by, window, False) if is_compiled() else read_times(by, window)
    return (by,), window, are_dates


_KINDS = {"x": OperandKind.ITEMS, "offsets": OperandKind.OPTIONAL_INDEX, "where": OperandKind.MASK}


@operation(_KINDS, Mode.WINDOW, name="rolling", is_sized=True, widens=True)
def _rolling(
    ring: BoundRing, x: Views, offsets: View | None, where: View | None, window: Any, axis: Any, partial: bool
) -> Description:
    return _described(_along_an_axis(ring, x, offsets, where, axis, partial), (), window, False)


@operation(_KINDS | {"by": OperandKind.ARRAYS}, Mode.WINDOW, name="rolling by time", widens=True)
def _rolling_by_time(
    ring: BoundRing,
    x: Views,
    offsets: View | None,
    where: View | None,
    by: Views,
    span: Any,
    are_dates: bool,
    axis: Any,
    partial: bool,
) -> Description:
    return _described(_along_an_axis(ring, x, offsets, where, axis, partial), by, span, are_dates)


@operation(
    {
        "x": OperandKind.ITEMS,
        "the plan": OperandKind.INDEX,
        "the plan's offsets": OperandKind.INDEX,
        "where": OperandKind.MASK,
        "by": OperandKind.ARRAYS,
    },
    Mode.WINDOW,
    name="plan_rolling",
    widens=True,
)
def roll_groups(
    ring: BoundRing, x: Views, order: View, offsets: View, where: View | None, by: Views, span: Any, are_dates: bool
) -> Description:
    shape, rows = x[0].shape, count_rows(x)
    if rows != order.shape[0]:
        raise ValueError(f"x has length {rows}, but index has length {order.shape[0]}")
    mask, lines = mask_for_rows(where, rows), Lines(shape, (0,), offsets, True, order=order)
    return _described(Forward(ring, lines, x, mask=mask and by_row(mask, shape)), by, span, are_dates)


def _along_an_axis(
    ring: BoundRing, x: Views, offsets: View | None, where: View | None, axis: Any, partial: bool
) -> Forward:
    shape = x[0].shape
    if partial and not offsets:
        raise ValueError("partial=True says that offsets may leave rows out, but there are no offsets")
    if axis is None and len(shape) != 1 and not (offsets and shape):
        raise ValueError(f"a rolling total of shape {shape} needs an axis")
    lines = Lines(shape, checked_axes(0 if axis is None else whole_number(axis, "axis"), shape), offsets, bool(partial))
    if offsets:
        count_segments(offsets)
        lines.require_columns_within_limit()
        if where and len(where.shape) == 1:
            where = (mask_for_rows(where, lines.rows) or where).repeated(lines.across, shape)
    return Forward(ring, lines, x, mask=mask_for(where, shape))


def _checked_count(window: Any) -> int:
    if is_duration(window):
        raise TypeError(f"window is the duration {window}, so it needs the times of the items: pass them as by")
    if (count := whole_number(window, "window")) < 1:
        raise ValueError(f"window must be at least 1, but is {count}")
    return count


def _checked_times(by: View, window: Any, are_dates: bool, rows: int) -> Times:
    if by.dtype.kind not in "iuf":
        raise TypeError(f"by must hold real numbers or dates, not {by.dtype}")
    if by.shape != (rows,):
        raise ValueError(f"by has shape {by.shape}, but needs one entry for each of the {rows} places along the axis")
    if isinstance(window, str):
        raise TypeError(f"window must be a number or a duration, such as pandas.Timedelta({window!r}), not a string")
    span = float(window) if isinstance(window, float | np.floating) else whole_number(window, "window")
    if not span > 0:
        raise ValueError(f"window must be positive, but is {span}")
    return Times.of(by, span, bool(are_dates))


def _described(forward: Forward, by: Views, window: Any, are_dates: bool) -> Description:
    ring, lines, shape = forward.ring, forward.lines, forward.lines.items
    if by:
        forward = forward._replace(window=lines.rows, times=_checked_times(by[0], window, are_dates, lines.rows))
    else:
        forward = forward._replace(window=min(_checked_count(window), lines.rows))

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if checks := lines.offsets_checks:
            backend.validate(checks, is_left_to_work=False, protects_out=is_callers)
        if 0 in shape:
            return
        own, offsets, (axis,) = in_order(backend, forward), lines.offsets, lines.along
        items = Items(ring, own.x, own.mask, offsets if lines.is_partial else None, positions=own.positions)
        results = Results(ring, lines.in_order(out))
        if own.times is None:
            return backend.rolling(items, results, axis, own.window, offsets)
        blocks = find_blocks(backend, own.times, offsets, lines.is_partial, checks=True)
        backend.validate([], is_left_to_work=True, protects_out=is_callers)
        roll_blocks(backend, items, results, axis, blocks)

    return Description(results_of(ring, shape), plan, forward)
