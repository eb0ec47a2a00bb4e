"""`reduce`, `scan` and `scale`."""

from __future__ import annotations

from typing import Any

from .._operands.backend import Backend
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import Axes, Shape, View, Views
from .._ring import BoundRing
from .arguments import broadcast, checked_axes, mask_for, whole_number
from .description import Combined, Description, Role, results_of
from .perform import operation


def reduce(
    x: Any,
    ring: Any = None,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Combines the items along `axis`, or along all axes, in C order with `ring.add`. Without a ring this is a sum.

    `initial` combines on the left, and may be an array over the other axes. Items whose `where` is false are left out.
    """
    return _reduce(ring, (x, initial, where), (axis, keepdims), out, stream, check)


def scan(
    x: Any,
    ring: Any = None,
    *,
    axis: int | None = None,
    initial: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    where: Any = None,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Every running total along `axis`. `exclusive` leaves each item out of its own; `reverse` is flip, scan, flip."""
    return _scan(ring, (x, initial, where), (axis, exclusive, reverse), out, stream, check)


def scale(x: Any, alpha: Any, ring: Any = None, *, check: bool = True, out: Any = None, stream: Any = None) -> Any:
    """`ring.mul(alpha, x[i])` for every item. `alpha` is a number, or an array of shape `()` beside `x`."""
    return _scale(ring, (x, alpha), (), out, stream, check)


def _repeated_initial(initial: Views, along: Axes, shape: Shape) -> list[View]:
    kept = tuple([length for axis, length in enumerate(shape) if axis not in along])
    return [each.repeated(along, shape) for each in broadcast(initial, "initial", kept)]


_DENSE = {"x": Role.ITEMS, "initial": Role.STATE, "where": Role.MASK}


@operation(_DENSE, widens=True, name="reduce")
def _reduce(ring: BoundRing, x: Views, initial: Views, where: View | None, axis: Any, keepdims: bool) -> Description:
    shape = x[0].shape
    along, items = checked_axes(axis, shape), Items(ring, x, mask_for(where, shape))
    result = tuple([1 if k in along else length for k, length in enumerate(shape) if keepdims or k not in along])
    if keepdims:  # an earlier result of the same call will do
        initial = [
            broadcast([each], "initial", result)[0].without(along) if len(each.shape) == len(shape) else each
            for each in initial
        ]
    seeds = _repeated_initial(initial, along, shape)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if 0 not in result:
            spread = [(each.without(along) if keepdims else each).repeated(along, shape) for each in out]
            backend.reduce(items, Results.starting(ring, spread, seeds), along)

    return Description(results_of(ring, result), plan, Combined(items, along))


@operation(_DENSE, widens=True, name="scan")
def _scan(
    ring: BoundRing, x: Views, initial: Views, where: View | None, axis: Any, exclusive: bool, reverse: bool
) -> Description:
    shape = x[0].shape
    if axis is None and len(shape) != 1:
        raise ValueError(f"a scan of shape {shape} needs an axis")
    (along,) = checked_axes(0 if axis is None else whole_number(axis, "axis"), shape)
    items = Items(ring, x, mask_for(where, shape))
    seeds = _repeated_initial(initial, (along,), shape)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if 0 not in shape:
            backend.scan(items, Results.starting(ring, out, seeds), (along,), bool(exclusive), bool(reverse))

    return Description(results_of(ring, shape), plan, Combined(items, (along,)), may_overwrite_x=True)


@operation({"x": Role.ITEMS, "alpha": Role.STATE}, scales=True, name="scale")
def _scale(ring: BoundRing, x: Views, alpha: Views) -> Description:
    if not alpha:
        raise TypeError("alpha must be an array or a number, not NoneType")
    factor = broadcast(alpha, "alpha", ())

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if x[0].size:
            backend.scale(Items(ring, x), Results(ring, out), factor)

    return Description(results_of(ring, x[0].shape), plan, may_overwrite_x=True)
