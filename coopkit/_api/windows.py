"""`rolling`."""

from __future__ import annotations

import math
from typing import Any

from .._operands.backend import Backend
from .._operands.faults import Check, Fault
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, View, Views
from .._ring import BoundRing
from .arguments import checked_axes, mask_for, mask_for_rows, whole_number
from .description import Combined, Description, Role, results_of
from .perform import operation
from .segments import count_segments


def rolling(
    x: Any,
    window: int,
    ring: Any = None,
    *,
    axis: int | None = None,
    offsets: Any = None,
    where: Any = None,
    partial: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Item `i` of the result combines the last `window` items up to `i` along `axis`, in order.

    There are fewer at the start of the axis, and of each segment if `offsets` cut the axis, which is then 0 unless
    given. An item whose `where` is false takes its place in a window, but adds nothing.
    """
    return _rolling(ring, (x, offsets, where), (window, axis, partial), out, stream, check)


def checked_windows(x: Views, offsets: View | None, where: View | None, *options: Any) -> tuple[int, int, View | None]:
    """The window, cut to the length of the axis; the axis; and the mask for each item."""
    (window, axis, partial), shape = options, x[0].shape
    if (window := whole_number(window, "window")) < 1:
        raise ValueError(f"window must be at least 1, but is {window}")
    if partial and not offsets:
        raise ValueError("partial=True says that offsets may leave rows out, but there are no offsets")
    if axis is None and len(shape) != 1 and not (offsets and shape):
        raise ValueError(f"a rolling total of shape {shape} needs an axis")
    (axis,) = checked_axes(0 if axis is None else whole_number(axis, "axis"), shape)
    if offsets:
        count_segments(offsets)
        others = tuple([k for k in range(len(shape)) if k != axis])
        if (columns := math.prod([shape[k] for k in others])) > INT32_LIMIT:
            raise ValueError(f"a row of x has {columns} items; the limit is {INT32_LIMIT}")
        if where and len(where.shape) == 1:
            where = (mask_for_rows(where, shape[axis]) or where).repeated(others, shape)
    return min(window, shape[axis]), axis, mask_for(where, shape)


def offsets_checks(offsets: View | None, rows: int, partial: bool) -> list[Check]:
    return [Check(Fault.PARTIAL_OFFSETS if partial else Fault.OFFSETS, offsets, rows)] if offsets else []


@operation({"x": Role.ITEMS, "offsets": Role.OPTIONAL_INDEX, "where": Role.MASK}, widens=True, name="rolling")
def _rolling(
    ring: BoundRing, x: Views, offsets: View | None, where: View | None, window: Any, axis: Any, partial: bool
) -> Description:
    shape = x[0].shape
    window, axis, mask = checked_windows(x, offsets, where, window, axis, partial)
    items = Items(ring, x, mask, offsets if partial else None)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if offsets:
            checks = offsets_checks(offsets, shape[axis], partial)
            backend.validate(checks, is_left_to_work=False, protects_out=is_callers)
        if 0 not in shape:
            backend.rolling(items, Results(ring, out), axis, window, offsets)

    return Description(results_of(ring, shape), plan, Combined(items, (axis,), offsets))
