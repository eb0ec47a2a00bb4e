"""`ScatterPlan`: rows that are grouped once, for any number of operations."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._arrays import HOST, view
from .._arrays.streams import stream_handle
from .._arrays.torch_internals import count_of_writes, is_compiled
from .._cuda.runtime.visit import is_captured, wait_for
from .._dtypes import int32, int64
from .._operands.backend import Backend
from .._operands.derived import copy_of
from .._operands.each import Batch
from .._operands.faults import Check, Fault
from .._operands.fields import field_of
from .._operands.groups import number_segments
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, View, Views
from .._ring import BoundRing
from .arguments import broadcast, mask_for_rows, whole_number
from .description import Description, Role
from .from_keys import group_by_keys
from .group_scan import scan_groups
from .handover import Layers
from .perform import operation
from .segments import count_rows, describe_segments


class ScatterPlan:
    """The edges grouped by `index`, once, for any number of reductions with any ring and any row width."""

    _writes: tuple[int, int | None] | None = None  # the id of a tensor that is the index, and torch's count of them
    _owns_index = False  # if not, the caller may have changed it since
    _keys: Any = None
    _dropped = 0  # rows, which come last in the order

    def __init__(self, index: Any, size: int, *, check: bool = True, stream: Any = None) -> None:
        # Held as the library's own arrays, so that a plan copies and pickles as they do.
        self._order, self._offsets = _group(None, (index,), (size,), None, stream, check)
        self._index = index
        if not is_compiled() and hasattr(index, "is_inference"):
            self._writes = id(index), count_of_writes(index)

    def _has_same_index(self) -> bool:
        """As far as torch can tell. In a copy of the plan its count has started afresh."""
        writes = self._writes
        return writes is None or writes[0] != id(self._index) or writes[1] == count_of_writes(self._index)

    def _require_same_index(self) -> None:
        """A scan or a backward pass reads the index again."""
        if not self._has_same_index():
            raise RuntimeError("the index of this plan has been modified by an inplace operation; build a new plan")

    @classmethod
    def _from_parts(cls, index: Any, order: Any, offsets: Any) -> ScatterPlan:
        plan = cls.__new__(cls)
        plan._index, plan._order, plan._offsets = index, order, offsets
        return plan

    @classmethod
    def from_keys(cls, keys: Any, *, dropna: bool = True, stream: Any = None) -> ScatterPlan:
        """Groups the rows by a column of integers, bools, floats or dates, or by a tuple of them, in sorted order.

        Rows with a missing key are dropped. With `dropna=False`, NaN and NaT sort last. It waits once, for the size.
        """
        if is_compiled():
            return Layers.compiled().between_graphs(lambda: cls.from_keys(keys, dropna=dropna, stream=stream))  # type: ignore[no-any-return]
        grouped = group_by_keys(keys, dropna, stream)
        plan = cls._from_parts(grouped.groups, grouped.order, grouped.offsets)
        plan._keys, plan._dropped, plan._owns_index = grouped.keys, grouped.dropped, True
        return plan

    def _sure_index(self, stream: Any) -> Any:
        """Only torch tells whether the caller has written to an array. Any other index is worked out again, once."""
        if self._owns_index or hasattr(self._index, "is_inference"):
            if not is_compiled():
                self._require_same_index()
            return self._index
        index = _ungroup(None, (self._order, self._offsets), (), None, stream, False)
        array = view(index, "the index", handle := None if stream is None else stream_handle(stream))
        if array.device != HOST:
            if is_captured(array, handle):  # it is only filled when the graph is replayed
                return index
            wait_for(array, handle)  # since later calls may be on other streams
        self._index, self._owns_index = index, True
        return index

    @property
    def keys(self) -> Any:
        """Each group's key, in the form that `from_keys` was given. A plan of an index has None."""
        keys = self._keys
        return keys if keys is None else tuple(map(_read_only, keys)) if type(keys) is tuple else _read_only(keys)

    @property
    def index(self) -> Any:
        """Each row's group, or -1 if it was dropped."""
        return _read_only(self._sure_index(None))

    @property
    def order(self) -> Any:
        """The rows that were not dropped, group by group."""
        return _read_only(self._order[: self._order.shape[0] - self._dropped] if self._dropped else self._order)

    @property
    def offsets(self) -> Any:
        """Where each group starts in `order`, and then where the last one ends."""
        return _read_only(self._offsets)

    @property
    def size(self) -> int:
        """The number of groups."""
        return int(self._offsets.shape[0]) - 1

    @property
    def counts(self) -> Any:
        """The number of edges in each group, as int64."""
        return _count(None, (self._offsets,), (), None, None, False)

    def __repr__(self) -> str:
        return f"ScatterPlan({self._order.shape[0]} edges, size={self.size})"

    def reduce(
        self,
        x: Any,
        ring: Any = None,
        *,
        gather: Any = None,
        weights: Any = None,
        where: Any = None,
        accumulate: bool = False,
        check: bool = True,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """`scatter_reduce` of the rows `ring.mul(weights[e], x[gather[e]])`, which are never stored."""
        return _reduce_groups(
            ring, (x, self._order, self._offsets, gather, weights, where), (accumulate,), out, stream, check, self
        )

    def scan(
        self,
        x: Any,
        ring: Any = None,
        *,
        where: Any = None,
        exclusive: bool = False,
        reverse: bool = False,
        check: bool = True,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """Each row's running total within its group, in the rows' own order. A dropped row gets the total of none."""
        operands = x, self._order, self._offsets, where, self._sure_index(stream)
        return scan_groups(ring, operands, (exclusive, reverse), out, stream, check, self)


def _read_only(array: Any) -> Any:
    """Only NumPy can forbid writes, so other libraries get a copy."""
    if isinstance(array, np.ndarray):
        shown = array.view()
        shown.flags.writeable = False
        return shown
    if hasattr(array, "clone"):
        return array.clone()
    if array.dtype.kind in "mM":
        return _read_only(array.view(np.int64)).view(array.dtype)
    return _copy(None, ((array,),), (), None, None, False)


def _weights_for_rows(weights: Views, x: Views, edges: int) -> list[View]:
    shape, full = weights[0].shape, (edges, *x[0].shape[1:])
    leading = shape
    while len(leading) > 1 and leading[-1] == 1:
        leading = leading[:-1]
    if not shape or len(shape) > len(full) or leading != full[: len(leading)]:
        raise ValueError(f"weights has shape {shape}, but must match the leading dimensions of {full}")
    trailing = tuple(range(len(shape), len(full)))
    return [each.repeated(trailing, full) for each in broadcast(weights, "weights", full[: len(shape)])]


@operation({"index": Role.INDEX}, name="plan")
def _group(ring: None, index: View, size: Any) -> Description:
    groups = checked_size(size, index)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        backend.validate([Check(Fault.INDEX, index, groups)], is_left_to_work=True, protects_out=False)
        backend.group(index, *out)

    return Description([(index.shape, int32), ((groups + 1,), int32)], plan)


@operation({"the plan": Role.INDEX, "the plan's offsets": Role.INDEX})
def _ungroup(ring: None, order: View, offsets: View) -> Description:
    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        number_segments(backend, offsets, True, out[0].through(order))

    return Description([(order.shape, int32)], plan)


@operation({"the plan": Role.ARRAYS})
def _copy(ring: None, arrays: Views) -> Description:
    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if out[0].size:
            backend.scale(Items(copy := copy_of((out[0].dtype,)), arrays), Results(copy, out))

    return Description([(arrays[0].shape, arrays[0].dtype)], plan)


class Neighbours(NamedTuple):
    offsets: Any
    out: Any


def subtract_neighbours(arguments: Neighbours, batch: Batch) -> None:
    for group, exists in batch:
        start, stop = (arguments.offsets.load(group + k, exists) for k in range(2))
        arguments.out.store(group, stop - start, exists)


@operation({"the plan": Role.INDEX}, name="plan_counts")
def _count(ring: None, offsets: View) -> Description:
    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if out[0].size:
            backend.for_each(subtract_neighbours, out[0].size, Neighbours(field_of(offsets), out[0].data))

    return Description([((offsets.shape[0] - 1,), int64)], plan)


@operation(
    {
        "x": Role.ITEMS,
        "the plan": Role.INDEX,
        "the plan's offsets": Role.INDEX,
        "gather": Role.OPTIONAL_INDEX,
        "weights": Role.WEIGHTS,
        "where": Role.MASK,
    },
    name="plan_reduce",
)
def _reduce_groups(
    ring: BoundRing,
    x: Views,
    order: View,
    offsets: View,
    gather: View | None,
    weights: Views,
    where: View | None,
    accumulate: bool,
) -> Description:
    edges, rows = order.shape[0], count_rows(x)
    require_length("gather" if gather else "x", gather.shape[0] if gather else rows, edges)
    weights = _weights_for_rows(weights, x, edges) if weights else ()
    return describe_segments(
        Items(ring, x, mask_for_rows(where, edges), None, order, gather, weights), offsets, accumulate
    )


def checked_size(size: Any, index: View) -> int:
    groups = whole_number(size, "size")
    if not 0 <= groups < INT32_LIMIT:
        raise ValueError(f"size must be from 0 to {INT32_LIMIT - 1}, not {groups}")
    if index.shape[0] > INT32_LIMIT:
        raise ValueError(f"index has {index.shape[0]} entries; the limit is {INT32_LIMIT}")
    return groups


def require_length(name: str, length: int, edges: int) -> None:
    if length != edges:
        raise ValueError(f"{name} has length {length}, but index has length {edges}")
