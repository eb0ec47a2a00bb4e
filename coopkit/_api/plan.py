"""`ScatterPlan`: rows that are grouped once, for any number of operations."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import HOST, view
from .._arrays.libraries import library_of
from .._arrays.streams import stream_handle
from .._arrays.torch_internals import is_compiled
from .._cuda import tuning
from .._cuda.runtime.visit import hold_for_current_stream, wait_for
from .._run.arguments import distinct
from .by_index import copy_array, count_groups, group, reduce_plan, scan_groups, scatter_groups, ungroup
from .door import between_graphs, call
from .from_keys import group_by_keys
from .gathers import reduce_fields
from .windows import roll_groups, with_times

_building = threading.RLock()  # held while any plan works out a part


class ScatterPlan:
    """The edges grouped by `index`, once, for any number of reductions with any ring and any row width.

    It owns all its arrays, so nothing that happens to `index` afterwards changes it.
    """

    __module__ = "coopkit"

    # A plan from keys starts with only its index, or only its order and offsets. The other is None until it is needed.
    # They are held as the library's own arrays, so that a plan copies and pickles as they do.
    _index: Any = None
    _order: Any = None
    _offsets: Any = None
    _keys: Any = None
    _dropped = 0  # rows, which come last in the order
    _hashed_size: int | None = None  # its size, if it started with the index
    _streams: frozenset[int | None] = frozenset()  # on which its arrays were allocated

    def __init__(self, index: Any, size: int, *, check: bool = True, stream: Any = None) -> None:
        self._order, self._offsets, self._index = call(group, None, (index,), (size, False, True), None, stream, check)
        self._note_stream(stream)

    @classmethod
    def _from_parts(cls, index: Any, order: Any, offsets: Any) -> ScatterPlan:
        plan = cls.__new__(cls)
        plan._index, plan._order, plan._offsets = index, order, offsets
        return plan

    @classmethod
    def from_keys(cls, keys: Any, *, dropna: bool = True, stream: Any = None) -> ScatterPlan:
        """Groups the rows by a column of numbers, dates or labels, or by a tuple of them, in sorted order.

        Rows with a missing key are dropped. With `dropna=False`, they sort last. It waits for a GPU.
        """
        if is_compiled():
            return between_graphs(lambda: cls.from_keys(keys, dropna=dropna, stream=stream))  # type: ignore[no-any-return]
        grouped = group_by_keys(keys, dropna, stream)
        plan = cls._from_parts(grouped.groups, grouped.order, grouped.offsets)
        plan._keys, plan._dropped = grouped.keys, grouped.dropped
        plan._hashed_size = grouped.size if grouped.order is None else None
        _wait_for(plan._any_part(), stream)
        plan._note_stream(stream)
        return plan

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_streams"} | {"_owns_index": True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Before 0.3.0 a plan held the caller's own index, which may have changed since it was grouped."""
        vars(self).update({name: value for name, value in state.items() if name not in ("_owns_index", "_writes")})
        if not state.get("_owns_index"):
            self._index = None
        self._note_stream(None)

    def _any_part(self) -> Any:
        return self._index if self._order is None else self._order

    def _current_stream(self) -> int | None:
        return library_of(part := self._any_part(), "the plan").pool_stream(part)

    def _note_stream(self, stream: Any) -> None:
        if not is_compiled() and (current := self._current_stream()) is not None:
            self._streams = self._streams | {current if stream is None else stream_handle(stream)}

    def _after_use(self, result: Any = None) -> Any:
        """The caller cannot reach our arrays, to keep them from reuse while another stream reads them."""
        if not is_compiled() and self._streams and not self._streams <= {self._current_stream()}:
            keys = self._keys if type(self._keys) is tuple else (self._keys,)
            hold_for_current_stream(
                [each for each in (self._index, self._order, self._offsets, *keys) if each is not None]
            )
        return result

    def _built(self, names: tuple[str, ...], build: Callable[[], tuple[Any, ...]], stream: Any) -> tuple[Any, ...]:
        """The attributes of these names, of which the last tells whether they are there yet.

        One thread builds them and waits, so that they are ready on any stream. Those in a graph do not exist until it
        runs, and so are not kept.
        """
        if is_compiled():
            return build()
        with _building:
            if getattr(self, names[-1]) is None:
                parts = build()
                if not _wait_for(parts[0], stream):
                    return parts
                for name, part in zip(names, parts):
                    setattr(self, name, part)
                self._note_stream(stream)
        return tuple([getattr(self, name) for name in names])

    def _indexed(self, stream: Any = None) -> Any:
        if self._index is not None:
            return self._index
        operands = self._order, self._offsets
        return self._built(("_index",), lambda: (call(ungroup, None, operands, (), None, stream, False),), stream)[0]

    def _sorted(self, stream: Any = None) -> tuple[Any, ...]:
        """The order and the offsets."""
        if self._order is not None:
            return self._order, self._offsets
        operands, options = (self._index,), (self._hashed_size, self._dropped > 0, False)
        offsets, order = self._built(
            ("_offsets", "_order"), lambda: call(group, None, operands, options, None, stream, False)[::-1], stream
        )
        return order, offsets

    @property
    def keys(self) -> Any:
        """Each group's key, in the form that `from_keys` was given. A plan of an index has None."""
        if (keys := self._keys) is None:
            return None
        return self._after_use(tuple(map(_read_only, keys)) if type(keys) is tuple else _read_only(keys))

    @property
    def index(self) -> Any:
        """Each row's group, or -1 if it was dropped."""
        return self._after_use(_read_only(self._indexed()))

    @property
    def order(self) -> Any:
        """The rows that were not dropped, group by group."""
        order = self._sorted()[0]
        return self._after_use(_read_only(order[: order.shape[0] - self._dropped] if self._dropped else order))

    @property
    def offsets(self) -> Any:
        """Where each group starts in `order`, and then where the last one ends."""
        return self._after_use(_read_only(self._sorted()[1]))

    @property
    def size(self) -> int:
        """The number of groups."""
        return int(self._offsets.shape[0]) - 1 if self._hashed_size is None else self._hashed_size

    @property
    def counts(self) -> Any:
        """The number of edges in each group, as int64."""
        return self._after_use(call(count_groups, None, self._sorted()[1:], ()))

    def __repr__(self) -> str:
        return f"ScatterPlan({self._any_part().shape[0]} edges, size={self.size})"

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
        """`scatter_reduce` of the rows `ring.mul(weights[e], x[gather[e]])`, which are never stored.

        `gather` is an index or its plan, or else a tuple with one of those or None for each field of `x`.
        """
        # The choice never depends on what has been worked out since, or else the bits would.
        if self._hashed_size is not None and gather is None and weights is None and self._suits_tables(x):
            options = self._hashed_size, self._dropped > 0, accumulate
            return self._after_use(call(scatter_groups, ring, (x, self._index, where), options, out, stream, check))
        if gather is not None and isinstance(gather, (tuple, ScatterPlan)) and not _is_of_numbers(gather):
            return self._reduce_through(x, ring, gather, weights, where, accumulate, check, out, stream)
        operands = x, *self._sorted(stream), gather, weights, where
        return self._after_use(
            call(reduce_plan, ring, operands, (accumulate,), out, stream, check, self._for_gradients)
        )

    def _reduce_through(
        self,
        x: Any,
        ring: Any,
        gather: Any,
        weights: Any,
        where: Any,
        accumulate: bool,
        check: bool,
        out: Any,
        stream: Any,
    ) -> Any:
        """For a `gather` that is a plan, or a tuple with an entry for each field."""
        is_by_field = isinstance(gather, tuple)
        sources, choices = distinct(gather if is_by_field else (gather,))
        indices = tuple([each._indexed(stream) if isinstance(each, ScatterPlan) else each for each in sources])
        operands = x, *self._sorted(stream), indices if is_by_field else indices[0], weights, where
        operation, options = (
            (reduce_fields, (choices, True, accumulate)) if is_by_field else (reduce_plan, (accumulate,))
        )
        operands += (None,) * is_by_field  # no initial state
        result = call(operation, ring, operands, options, out, stream, check, lambda: self._for_gradients(sources))
        for each in sources:
            if isinstance(each, ScatterPlan):
                each._after_use()
        return self._after_use(result)

    def _for_gradients(self, sources: tuple[Any, ...] = ()) -> tuple[Any, ...]:
        """Each row's group, and the order and the offsets of each gather that is a plan."""
        sortings = [each._sorted() if isinstance(each, ScatterPlan) else (None, None) for each in sources]
        return self._indexed(), tuple([part for each in sortings for part in each])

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
        operands = x, *self._sorted(stream), where, self._indexed(stream)
        return self._after_use(call(scan_groups, ring, operands, (exclusive, reverse), out, stream, check))

    def rolling(
        self,
        x: Any,
        window: Any,
        ring: Any = None,
        *,
        by: Any = None,
        where: Any = None,
        check: bool = True,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """`coopkit.rolling` within each group, in the rows' own order. A dropped row gets the total of none."""
        times, window, are_dates = with_times(by, window)
        operands = x, *self._sorted(stream), where, times
        return self._after_use(call(roll_groups, ring, operands, (window, are_dates), out, stream, check))


def _is_of_numbers(gather: object) -> bool:
    """Such a tuple is one index."""
    return isinstance(gather, tuple) and all(isinstance(each, (int, np.integer)) for each in gather)


def _wait_for(part: Any, stream: Any) -> bool:
    """False if the part is only traced or captured."""
    if not library_of(part, "the plan").may_replay():
        return False
    array = view(part, "the plan", handle := None if stream is None else stream_handle(stream))
    return array.device == HOST or wait_for(array, handle)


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
    return call(copy_array, None, ((array,),), ())
