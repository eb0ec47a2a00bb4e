"""`reduce`, `scan` and `scale`."""

from __future__ import annotations

import math
from typing import Any

from .._arrays import Arrays
from .._operands import Seed, Shape
from .._ring import BoundRing
from .call import INT32_LIMIT, Call, whole_number
from .perform import operation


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
    return _reduce(ring, (x,), (axis, initial), out, stream)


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
    return _scan(ring, (x,), (axis, initial, exclusive, reverse), out, stream)


def scale(x: Any, alpha: Any, ring: Any = None, *, out: Any = None, stream: Any = None) -> Any:
    """`ring.mul(alpha, x[i])` for every item. `alpha` is a number, or an array of shape `()` beside `x`."""
    return _scale(ring, (x,), (alpha,), out, stream)


@operation("x")
def _reduce(call: Call, ring: BoundRing, x: Arrays, axis: Any, initial: Any) -> Arrays:
    shape, kept = _split(x[0].shape, axis)
    inputs = call.inputs(x, "x")
    seed = Seed.zero(ring) if initial is None else call.seed(initial, "initial", ring, kept)
    outputs = call.outputs(kept, ring.outputs)
    if shape.outer and shape.inner:
        call.backend.reduce(ring, inputs, outputs, shape, seed)
    return outputs


@operation("x")
def _scan(call: Call, ring: BoundRing, x: Arrays, axis: Any, initial: Any, exclusive: bool, reverse: bool) -> Arrays:
    whole = x[0].shape
    if axis is None and len(whole) != 1:
        raise ValueError(f"a scan of shape {whole} needs an axis")
    shape, kept = _split(whole, axis)
    inputs = call.inputs(x, "x")
    seed = Seed.zero(ring) if initial is None else call.seed(initial, "initial", ring, kept)
    outputs = call.outputs(whole, ring.outputs, in_place=True)
    if 0 not in shape:
        call.backend.scan(ring, inputs, outputs, shape, seed, bool(exclusive), bool(reverse))
    return outputs


@operation("x", is_raw=True)
def _scale(call: Call, ring: BoundRing, x: Arrays, alpha: Any) -> Arrays:
    ring.require_mul()
    inputs = call.inputs(x, "x")
    factor = call.seed(alpha, "alpha", ring, ())
    outputs = call.outputs(x[0].shape, ring.outputs, in_place=True)
    if count := x[0].size:
        call.backend.scale(ring, inputs, outputs, count, factor)
    return outputs
