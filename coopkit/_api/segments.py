"""`segmented_reduce` and `segmented_scan`, and the steps that plans and `spmv` share with them."""

from __future__ import annotations

import math
from typing import Any

from .._arrays import Array, Arrays
from .._faults import Check, Fault
from .._operands import Items
from .._ring import BoundRing
from .call import INT32_LIMIT, Call
from .perform import operation


def rows_and_columns(x: Arrays) -> tuple[int, int]:
    """Trailing axes count as one."""
    shape = x[0].shape
    if not shape:
        raise ValueError("x must have at least one dimension")
    columns = math.prod(shape[1:])
    if columns > INT32_LIMIT:
        raise ValueError(f"a row of x has {columns} items; the limit is {INT32_LIMIT}")
    return shape[0], columns


def read_offsets(call: Call, operand: Arrays) -> Array:
    offsets = call.input(operand[0], "offsets")
    if not offsets.shape[0]:
        raise ValueError("offsets is empty, but needs one entry more than there are segments")
    return offsets


def group_outputs(call: Call, ring: BoundRing, x: Arrays, groups: int, accumulate: bool) -> list[Array]:
    if accumulate and call.given is None:
        raise ValueError("accumulate=True combines into out, so it needs one")
    if accumulate and ring.has_finish:
        raise ValueError(f"ring {ring.name} has a finish, so its results cannot be accumulated; use coopkit.raw(ring)")
    return call.outputs((groups, *x[0].shape[1:]), ring.outputs)


def reduce_segments(call: Call, ring: BoundRing, items: Items, offsets: Array, accumulate: bool) -> Arrays:
    segments = offsets.shape[0] - 1
    outputs = group_outputs(call, ring, items.x, segments, accumulate)
    # A plan's offsets are our own.
    checks = [Check(Fault.OFFSETS, offsets, items.count)] if items.order is None else []
    if items.gather is not None:
        if items.x[0].shape[0] > INT32_LIMIT:
            raise ValueError(f"x has {items.x[0].shape[0]} rows; at most {INT32_LIMIT} can be gathered from")
        checks.append(Check(items.gather_fault, items.gather, items.x[0].shape[0]))
    has_work = segments > 0 and items.columns > 0
    call.backend.validate(checks, has_work, protects_out=call.given is not None)
    if has_work:
        call.backend.segmented_reduce(ring, items, offsets, outputs, bool(accumulate))
    return outputs


def segmented_reduce(
    x: Any,
    offsets: Any,
    ring: Any = None,
    *,
    accumulate: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Row `s` of the result combines the rows `x[offsets[s]:offsets[s + 1]]`."""
    return _segmented_reduce(ring, (x, offsets), (accumulate,), out, stream, check)


def segmented_scan(
    x: Any,
    offsets: Any,
    ring: Any = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """A scan of the rows of `x` that starts afresh in each segment."""
    return _segmented_scan(ring, (x, offsets), (exclusive, reverse), out, stream, check)


@operation("x", "offsets")
def _segmented_reduce(call: Call, ring: BoundRing, x: Arrays, offsets: Arrays, accumulate: bool) -> Arrays:
    items = Items(call.inputs(x, "x"), *rows_and_columns(x))
    return reduce_segments(call, ring, items, read_offsets(call, offsets), accumulate)


@operation("x", "offsets")
def _segmented_scan(call: Call, ring: BoundRing, x: Arrays, offsets: Arrays, exclusive: bool, reverse: bool) -> Arrays:
    items = Items(call.inputs(x, "x"), *rows_and_columns(x))
    packed = read_offsets(call, offsets)
    outputs = call.outputs(x[0].shape, ring.outputs, in_place=True)
    call.backend.validate([Check(Fault.OFFSETS, packed, items.count)], False, protects_out=call.given is not None)
    if items.count and items.columns:
        call.backend.segmented_scan(ring, items, packed, outputs, bool(exclusive), bool(reverse))
    return outputs
