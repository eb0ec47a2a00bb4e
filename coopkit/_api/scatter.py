"""`scatter_reduce`, `scatter_add` and `ScatterPlan`."""

from __future__ import annotations

from typing import Any

from .._arrays import Array, Arrays, view
from .._dtypes import int32, int64
from .._faults import Check, Fault
from .._operands import Items
from .._ring import BoundRing
from .call import INT32_LIMIT, Call, index_array, whole_number
from .perform import operation
from .segments import group_outputs, reduce_segments, rows_and_columns


def _checked_size(size: Any, index: Array) -> int:
    groups = whole_number(size, "size")
    if not 0 <= groups < INT32_LIMIT:
        raise ValueError(f"size must be from 0 to {INT32_LIMIT - 1}, not {groups}")
    if index.shape[0] > INT32_LIMIT:
        raise ValueError(f"index has {index.shape[0]} entries; the limit is {INT32_LIMIT}")
    return groups


def _require_length(name: str, length: int, edges: int) -> None:
    if length != edges:
        raise ValueError(f"{name} has length {length}, but index has length {edges}")


def scatter_reduce(
    x: Any,
    index: Any,
    size: int,
    ring: Any = None,
    *,
    deterministic: bool = False,
    accumulate: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Row `g` of the result combines the rows `x[e]` with `index[e] == g`, in their original order.

    `deterministic=True` rules out float atomics, so that every run gives the same bits.
    """
    return _scatter(ring, (x, index), (size, deterministic, accumulate), out, stream, check)


def scatter_add(
    x: Any,
    index: Any,
    size: int,
    *,
    deterministic: bool = False,
    accumulate: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """`result[index[e]] += x[e]`, starting from zeros: `scatter_reduce` with plus and times."""
    return _scatter(None, (x, index), (size, deterministic, accumulate), out, stream, check)


class ScatterPlan:
    """The edges grouped by `index`, once, for any number of reductions with any ring and any row width."""

    def __init__(self, index: Any, size: int, *, check: bool = True, stream: Any = None) -> None:
        keys = index_array(index, "index")
        groups = _checked_size(size, keys)
        with Call(keys, "index", stream, check) as call:
            keys = call.input(keys, "index")
            order = call.backend.empty(keys.shape, int32)
            offsets = call.backend.empty((groups + 1,), int32)
            call.backend.validate([Check(Fault.INDEX, keys, groups)], has_work=True, protects_out=False)
            call.backend.group(keys, order, offsets)
        # Held as the library's own arrays, so that a plan copies and pickles as they do.
        self._index, self._order, self._offsets = index, order.owner, offsets.owner

    @classmethod
    def _from_parts(cls, index: Any, order: Any, offsets: Any) -> ScatterPlan:
        plan = cls.__new__(cls)
        plan._index, plan._order, plan._offsets = index, order, offsets
        return plan

    @property
    def size(self) -> int:
        """The number of groups."""
        return int(self._offsets.shape[0]) - 1

    @property
    def counts(self) -> Any:
        """The number of edges in each group, as int64."""
        offsets = view(self._offsets, "the plan")
        with Call(offsets, "the plan", None) as call:
            counts = call.backend.empty((self.size,), int64)
            call.backend.differences(offsets, counts)
            return counts.owner

    def __repr__(self) -> str:
        return f"ScatterPlan({self._order.shape[0]} edges, size={self.size})"

    def reduce(
        self,
        x: Any,
        ring: Any = None,
        *,
        gather: Any = None,
        weights: Any = None,
        accumulate: bool = False,
        check: bool = True,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """`scatter_reduce` of the rows `ring.mul(weights[e], x[gather[e]])`, which are never stored."""
        return _reduce_groups(ring, (x, self._order, self._offsets, gather, weights), (accumulate,), out, stream, check)


def _require_leading_dimensions(weights: Arrays, x: Arrays, edges: int) -> None:
    shape, full = weights[0].shape, (edges, *x[0].shape[1:])
    leading = shape
    while len(leading) > 1 and leading[-1] == 1:
        leading = leading[:-1]
    if not shape or len(shape) > len(full) or leading != full[: len(leading)]:
        raise ValueError(f"weights has shape {shape}, but must match the leading dimensions of {full}")


@operation("x", "index")
def _scatter(
    call: Call, ring: BoundRing, x: Arrays, index: Arrays, size: Any, deterministic: bool, accumulate: bool
) -> Arrays:
    (keys,) = index
    groups = _checked_size(size, keys)
    rows, columns = rows_and_columns(x)
    _require_length("x", rows, keys.shape[0])
    items, packed = Items(call.inputs(x, "x"), rows, columns), call.input(keys, "index")
    outputs = group_outputs(call, ring, x, groups, accumulate)
    has_work = groups > 0 and columns > 0
    call.backend.validate([Check(Fault.INDEX, packed, groups)], has_work, protects_out=call.given is not None)
    if has_work:
        call.backend.scatter(ring, items, packed, outputs, bool(accumulate), bool(deterministic))
    return outputs


@operation("x", "the plan", "the plan's offsets", "gather", "weights")
def _reduce_groups(
    call: Call,
    ring: BoundRing,
    x: Arrays,
    order: Arrays,
    offsets: Arrays,
    gather: Arrays,
    weights: Arrays,
    accumulate: bool,
) -> Arrays:
    edges, (_, columns) = order[0].shape[0], rows_and_columns(x)
    _require_length("gather" if gather else "x", (gather or x)[0].shape[0], edges)
    if weights:
        _require_leading_dimensions(weights, x, edges)
    rows = call.input(gather[0], "gather") if gather else None
    items = Items(
        call.inputs(x, "x"), edges, columns, call.input(order[0], "the plan"), rows, call.inputs(weights, "weights")
    )
    return reduce_segments(call, ring, items, call.input(offsets[0], "the plan"), accumulate)
