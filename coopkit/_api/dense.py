"""`reduce`, `scan` and `scale`."""

from __future__ import annotations

import math
from typing import Any

from .._arrays import Array, Arrays
from .._operands import Seed, Shape
from .._ring.binding import Raw
from .call import INT32_LIMIT, Call, fields, whole_number
from .perform import bind_to, perform


def _split(shape: tuple[int, ...], axis: Any) -> tuple[Shape, tuple[int, ...]]:
    """The array around `axis`, and the shape of the other axes."""
    if axis is None:
        return Shape(1, math.prod(shape), 1), ()
    axis = whole_number(axis, "axis")
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis {axis} is out of range for shape {shape}")
    axis %= len(shape)
    before, after = shape[:axis], shape[axis + 1 :]
    if math.prod(after) > INT32_LIMIT:
        raise ValueError(f"the axes after axis {axis} of {shape} hold more than {INT32_LIMIT} items")
    return Shape(math.prod(before), shape[axis], math.prod(after)), before + after


def reduce(
    x: Any, ring: Any = None, *, axis: int | None = None, initial: Any = None, out: Any = None, stream: Any = None
) -> Any:
    """Combines the items along `axis`, or all of them in C order, with `ring.add`.

    `initial` combines on the left, and may be an array over the other axes. Without a ring this is a sum.
    """
    arrays = fields(x, "x")
    bound = bind_to(ring, arrays)

    def work(call: Call, given: list[Array] | None) -> Arrays:
        shape, kept = _split(arrays[0].shape, axis)
        inputs = call.inputs(arrays, "x")
        seed = Seed.zero(bound) if initial is None else call.seed(initial, "initial", bound, kept)
        outputs = call.outputs(given, kept, bound.outputs)
        if shape.outer and shape.inner:
            call.backend.reduce(bound, inputs, outputs, shape, seed)
        return outputs

    return perform(work, bound, arrays, (axis, initial), out, stream)


def scan(
    x: Any,
    ring: Any = None,
    *,
    axis: int | None = None,
    initial: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Every running total along `axis`. `exclusive` leaves each item out of its own; `reverse` is flip, scan, flip."""
    arrays = fields(x, "x")
    bound = bind_to(ring, arrays)

    def work(call: Call, given: list[Array] | None) -> Arrays:
        whole = arrays[0].shape
        if axis is None and len(whole) != 1:
            raise ValueError(f"a scan of shape {whole} needs an axis")
        shape, kept = _split(whole, axis)
        inputs = call.inputs(arrays, "x")
        seed = Seed.zero(bound) if initial is None else call.seed(initial, "initial", bound, kept)
        outputs = call.outputs(given, whole, bound.outputs, in_place=True)
        if 0 not in shape:
            call.backend.scan(bound, inputs, outputs, shape, seed, bool(exclusive), bool(reverse))
        return outputs

    return perform(work, bound, arrays, (axis, initial, exclusive, reverse), out, stream)


def scale(x: Any, alpha: Any, ring: Any = None, *, out: Any = None, stream: Any = None) -> Any:
    """`ring.mul(alpha, x[i])` for every item. `alpha` is a number, or an array of shape `()` beside `x`."""
    arrays = fields(x, "x")
    bound = bind_to(ring, arrays)
    if bound.has_lift or bound.has_finish:
        bound = bind_to(Raw(ring, keeps_lift=False), arrays)

    def work(call: Call, given: list[Array] | None) -> Arrays:
        bound.require_mul()
        inputs = call.inputs(arrays, "x")
        factor = call.seed(alpha, "alpha", bound, ())
        outputs = call.outputs(given, arrays[0].shape, bound.outputs, in_place=True)
        if count := arrays[0].size:
            call.backend.scale(bound, inputs, outputs, count, factor)
        return outputs

    return perform(work, bound, arrays, (alpha,), out, stream)
