"""`reduce` and `scale`."""

from __future__ import annotations

from typing import Any

from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._operands.backend import Backend
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import Axes, Shape, View, Views, memory_order
from .._ring import BoundRing
from .._run.arguments import axes_of, broadcast, checked_axes, mask_for, without_axes
from .._run.operation import Description, Mode, OperandKind, operation, results_of
from .door import call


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
    return call(_reduce, ring, (x, initial, where), (axis, keepdims), out, stream, check)


def scale(x: Any, alpha: Any, ring: Any = None, *, check: bool = True, out: Any = None, stream: Any = None) -> Any:
    """`ring.mul(alpha, x[i])` for every item. `alpha` is a number, or an array of shape `()` beside `x`.

    A new result has the layout of `x`.
    """
    return call(_scale, ring, (x, alpha), (True,), out, stream, check)


def repeated_initial(initial: Views, along: Axes, shape: Shape) -> list[View]:
    return [each.repeated(along, shape) for each in broadcast(initial, "initial", without_axes(shape, along))]


DENSE = {"x": OperandKind.ITEMS, "initial": OperandKind.STATE, "where": OperandKind.MASK}


def _reduced_shape(x: Shape, axis: Any, keepdims: bool) -> Shape:
    along = axes_of(axis, x)
    return tuple([1 if k in along else length for k, length in enumerate(x) if keepdims or k not in along])


@operation(DENSE, Mode.REDUCE, name="reduce", shape=_reduced_shape, widens=True)
def _reduce(ring: BoundRing, x: Views, initial: Views, where: View | None, axis: Any, keepdims: bool) -> Description:
    shape = x[0].shape
    along, items = checked_axes(axis, shape), Items(ring, x, mask_for(where, shape))
    result = _reduced_shape(shape, along, keepdims)
    if keepdims:  # an earlier result of the same call will do
        initial = [
            each.broadcast(result, "initial").without(along) if len(each.shape) == len(shape) else each
            for each in initial
        ]
    seeds = repeated_initial(initial, along, shape)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if 0 not in result:
            spread = [(each.without(along) if keepdims else each).repeated(along, shape) for each in out]
            backend.reduce(items, Results.starting(ring, spread, seeds), along)

    return Description(results_of(ring, result), plan, Forward.of(items, Lines(shape, along), seeds))


@operation({"x": OperandKind.ITEMS, "alpha": OperandKind.STATE}, Mode.MAP, name="scale")
def _scale(ring: BoundRing, x: Views, alpha: Views, keeps_layout: bool) -> Description:
    if not alpha:
        raise TypeError("alpha must be an array or a number, not NoneType")
    factor = broadcast(alpha, "alpha", ())

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if x[0].size:
            backend.scale(Items(ring, x), Results(ring, out), factor)

    forward = Forward(ring, Lines(x[0].shape, ()), x, broadcast(alpha, "alpha", x[0].shape), combines=False)
    order = memory_order(x) if keeps_layout else ()
    return Description(results_of(ring, x[0].shape), plan, forward, may_overwrite_x=True, order=order)
