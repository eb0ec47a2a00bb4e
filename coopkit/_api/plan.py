"""`ScatterPlan`: rows that are grouped once, for any number of operations."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .._arrays import HOST, view
from .._arrays.streams import stream_handle
from .._arrays.torch_internals import count_of_writes, eagerness_test, is_compiled
from .._cuda import tuning
from .._cuda.runtime.visit import is_captured, wait_for
from .by_index import copy_array, count_groups, group, reduce_groups, scan_groups, scatter_groups, ungroup
from .from_keys import group_by_keys
from .handover import Layers


class ScatterPlan:
    """The edges grouped by `index`, once, for any number of reductions with any ring and any row width."""

    _writes: tuple[int, int | None] | None = None  # the id of a tensor that is the index, and torch's count of them
    _owns_index = False  # if not, the caller may have changed it since
    # A plan from keys starts with only its index, or only its order and offsets. The other is None until it is needed.
    _keys: Any = None
    _dropped = 0  # rows, which come last in the order
    _hashed_size: int | None = None  # its size, if it started with the index

    def __init__(self, index: Any, size: int, *, check: bool = True, stream: Any = None) -> None:
        # Held as the library's own arrays, so that a plan copies and pickles as they do.
        self._order, self._offsets = group(None, (index,), (size, False), None, stream, check)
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
        plan._hashed_size = grouped.size if grouped.order is None else None
        return plan

    def _indexed(self, stream: Any = None) -> Any:
        """The index. Only torch tells whether the caller has written to one, so any other is worked out again."""
        if self._index is not None and (self._owns_index or hasattr(self._index, "is_inference")):
            return self._index
        index = ungroup(None, (self._order, self._offsets), (), None, stream, False)
        if _is_ready_to_keep(index, stream):
            self._index, self._owns_index = index, True
        return index

    def _sorted(self, stream: Any = None) -> tuple[Any, Any]:
        """The order and the offsets."""
        if self._order is not None:
            return self._order, self._offsets
        order, offsets = group(None, (self._index,), (self._hashed_size, self._dropped > 0), None, stream, False)
        if _is_ready_to_keep(order, stream):
            self._offsets = offsets  # first, since another thread takes the order to mean that both are there
            self._order = order
        return order, offsets

    @property
    def keys(self) -> Any:
        """Each group's key, in the form that `from_keys` was given. A plan of an index has None."""
        keys = self._keys
        return keys if keys is None else tuple(map(_read_only, keys)) if type(keys) is tuple else _read_only(keys)

    @property
    def index(self) -> Any:
        """Each row's group, or -1 if it was dropped."""
        if not is_compiled():
            self._require_same_index()
        return _read_only(self._indexed())

    @property
    def order(self) -> Any:
        """The rows that were not dropped, group by group."""
        order = self._sorted()[0]
        return _read_only(order[: order.shape[0] - self._dropped] if self._dropped else order)

    @property
    def offsets(self) -> Any:
        """Where each group starts in `order`, and then where the last one ends."""
        return _read_only(self._sorted()[1])

    @property
    def size(self) -> int:
        """The number of groups."""
        return int(self._offsets.shape[0]) - 1 if self._hashed_size is None else self._hashed_size

    @property
    def counts(self) -> Any:
        """The number of edges in each group, as int64."""
        return count_groups(None, self._sorted()[1:], (), None, None, False)

    def __repr__(self) -> str:
        return f"ScatterPlan({(self._index if self._order is None else self._order).shape[0]} edges, size={self.size})"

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
        # The choice never depends on what has been worked out since, or else the bits would.
        if self._hashed_size is not None and gather is None and weights is None and self._suits_tables(x):
            options = self._hashed_size, self._dropped > 0, accumulate
            return scatter_groups(ring, (x, self._index, where), options, out, stream, check)
        return reduce_groups(
            ring, (x, *self._sorted(stream), gather, weights, where), (accumulate,), out, stream, check, self
        )

    def _suits_tables(self, x: Any) -> bool:
        """Whether a scatter of `x` sorts nothing. On a GPU, that takes many rows of single items."""
        if any(len(getattr(each, "shape", ())) > 1 for each in (x if isinstance(x, tuple) else (x,))):
            return False
        is_on_host = isinstance(self._index, np.ndarray) or getattr(self._index, "is_cpu", False)
        return is_on_host or self._index.shape[0] >= tuning.DEALT_ROWS  # type: ignore[no-any-return]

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
        if not is_compiled():
            self._require_same_index()
        operands = x, *self._sorted(stream), where, self._indexed(stream)
        return scan_groups(ring, operands, (exclusive, reverse), out, stream, check, self)


def _is_ready_to_keep(part: Any, stream: Any) -> bool:
    """Waits for a part of a plan, since later calls may be on other streams. In a graph it does not exist yet."""
    if hasattr(part, "is_inference") and (is_compiled() or not eagerness_test(sys.modules["torch"])()):
        return False
    array = view(part, "the plan", handle := None if stream is None else stream_handle(stream))
    if array.device != HOST:
        if is_captured(array, handle):
            return False
        wait_for(array, handle)
    return True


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
    return copy_array(None, ((array,),), (), None, None, False)
