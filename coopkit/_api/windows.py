"""`rolling`."""

from __future__ import annotations

from typing import Any

from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._operands.backend import Backend
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import View, Views
from .._ring import BoundRing
from .._run.arguments import checked_axes, mask_for, mask_for_rows, whole_number
from .._run.operation import Description, Mode, OperandKind, operation, results_of
from .door import call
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
    return call(_rolling, ring, (x, offsets, where), (window, axis, partial), out, stream, check)


@operation(
    {"x": OperandKind.ITEMS, "offsets": OperandKind.OPTIONAL_INDEX, "where": OperandKind.MASK},
    Mode.WINDOW,
    name="rolling",
    is_sized=True,
    widens=True,
)
def _rolling(
    ring: BoundRing, x: Views, offsets: View | None, where: View | None, window: Any, axis: Any, partial: bool
) -> Description:
    shape = x[0].shape
    if (window := whole_number(window, "window")) < 1:
        raise ValueError(f"window must be at least 1, but is {window}")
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
    items, window = Items(ring, x, mask_for(where, shape), offsets if partial else None), min(window, lines.rows)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if offsets:
            backend.validate(lines.offsets_checks, is_left_to_work=False, protects_out=is_callers)
        if 0 not in shape:
            backend.rolling(items, Results(ring, out), lines.along[0], window, offsets)

    return Description(results_of(ring, shape), plan, Forward.of(items, lines)._replace(window=window))
