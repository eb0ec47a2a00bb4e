"""Load and store of a tile, for either scope."""

from __future__ import annotations

import math
from typing import Any

from numba import TypingError, types

from .. import _compiler
from .._coop.load_store import VECTOR_BYTES, load_runs, store_runs
from .._dtypes import DType, as_dtype
from .._ring import describe
from .._ring.binding import follows_data, refuse_runtime
from .._stage import Bool, Value, constant, minimum, where
from .combine import MOST_ITEMS
from .operands import KernelArray, ThreadItems, array_types, read_arrays, read_count, require_count, signature_types
from .scopes import Scope, checked_count


class Transfer:
    """The tile is the start of an array. Nothing past the array's end, or past `valid`, is touched."""

    def __init__(self, scope: Scope, ring: Any, items_per_thread: Any, striped: bool) -> None:
        self._scope, self._striped = scope, striped
        self._count = checked_count(items_per_thread, "items_per_thread", MOST_ITEMS)
        self._ring = ring if hasattr(ring, "add") or hasattr(ring, "for_dtype") else None
        refuse_runtime(self._ring)
        if self._ring is None:
            as_dtype(ring)
        elif not follows_data(ring):
            describe(ring)

    def _check(self, array: Any, items: Any) -> tuple[ThreadItems, tuple[Any, ...]]:
        """How the items are passed, and the padding for each field."""
        dtypes = tuple(as_dtype(kind.dtype) for kind in array_types(array))
        own = ThreadItems(items, self._count, is_tuple_ring=len(dtypes) > 1)
        padding = describe(self._ring, dtypes).zero if self._ring and dtypes else (0,)
        assert padding is not None
        if not len(dtypes) == len(own.dtypes[0]) == len(padding):
            raise TypingError(f"expected {len(padding)} array(s) and as many fields of items, not {array} and {items}")
        return own, padding

    def _runs(self, array: KernelArray, valid: Value | None) -> tuple[list[Value], list[Value], int, Bool]:
        """Where this thread's runs start, how many items are left at each, their length, and whether all are whole."""
        rank, size = self._scope.rank(), array.dtype.size
        limit = array.size if valid is None else minimum(valid, array.size)
        run = math.gcd(self._count, VECTOR_BYTES // size)
        run = run if run * size >= 4 and not self._striped else 1
        if self._striped:
            places = [k * self._scope.size + rank for k in range(self._count)]
        else:
            places = [rank * self._count + k for k in range(0, self._count, run)]
        is_aligned = (array.memory.address & (run * size - 1) == 0) & (array.stride == size)
        return places, [limit - place for place in places], run, is_aligned & (places[-1] + run <= limit)

    def _load_field(self, array: KernelArray, valid: Value | None, padding: Any, dtype: DType) -> list[Value]:
        places, counts, run, is_whole = self._runs(array, valid)
        values = [each[0] for items in load_runs([array], places, counts, run, is_whole) for each in items]
        exist = [count > k for count in counts for k in range(run)]
        return [where(each, value.to(dtype), constant(padding, dtype)) for each, value in zip(exist, values)]

    def _store_field(self, array: KernelArray, valid: Value | None, values: tuple[Value, ...]) -> None:
        places, counts, run, is_whole = self._runs(array, valid)
        runs = [[(value,) for value in values[first : first + run]] for first in range(0, self._count, run)]
        store_runs([array], places, counts, runs, is_whole)

    def typed(self, loads: bool, array: Any, items: Any, valid: Any) -> Any:
        """The staged body for these argument types."""
        own, padding = self._check(array, items)
        require_count(valid)
        if loads and not own.arrays:
            raise TypingError(f"load fills a local array for each field, not {items}")

        def body(context: Any, array_value: Any, items_value: Any, valid_value: Any = None) -> None:
            self._scope.require_size("load" if loads else "store")
            arrays = read_arrays(context, array_value, array)
            limit = read_count(valid_value, valid)
            if loads:
                fields = [self._load_field(each, limit, *fill) for each, *fill in zip(arrays, padding, own.dtypes[0])]
                own.write(context, items_value, list(zip(*fields)))
            else:
                for each, values in zip(arrays, zip(*own.read(context, items_value))):
                    self._store_field(each, limit, values)

        return body


def make_transfer(scope: Scope, loads: bool, ring: Any, items_per_thread: Any, striped: bool) -> Any:
    transfer = Transfer(scope, ring, items_per_thread, striped)

    def call(context: Any, array: Any, items: Any, valid: Any = None) -> Any:
        body = transfer.typed(loads, array, items, valid)
        return types.none(*signature_types(array, items, valid)), _compiler.staged_codegen(body)

    call.__name__ = "load" if loads else "store"
    return _compiler.intrinsic(call)
