"""Load and store of a tile, for either scope."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from numba import types
from numba.core.errors import TypingError

from .. import _compiler
from .._dtypes import as_dtype
from .._ring import describe
from .._ring.binding import follows_data
from .._stage import Value, Var, choose, constant, minimum, when
from .combine import MOST_ITEMS
from .operands import KernelArray, ThreadItems, array_types, read_arrays, read_count, require_count, signature_types
from .scopes import Scope, checked_count


class Transfer:
    """The tile is the start of an array. Nothing past the array's end, or past `valid`, is touched."""

    def __init__(self, scope: Scope, ring: Any, items_per_thread: Any, striped: bool) -> None:
        self._scope, self._striped = scope, striped
        self._count = checked_count(items_per_thread, "items_per_thread", MOST_ITEMS)
        self._ring = ring if hasattr(ring, "add") or hasattr(ring, "for_dtype") else None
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

    def _vector(self, array: KernelArray) -> int:
        """How many items one access moves."""
        count = math.gcd(self._count, 16 // array.dtype.size)
        return count if count * array.dtype.size >= 4 and not self._striped else 0

    def _layout(self, array: KernelArray, valid: Value | None) -> tuple[list[Value], Value, Any]:
        rank = self._scope.rank()
        limit = array.size if valid is None else minimum(valid, array.size)
        if self._striped:
            return [k * self._scope.size + rank for k in range(self._count)], limit, False
        places = [rank * self._count + k for k in range(self._count)]
        if not self._vector(array):
            return places, limit, False
        is_aligned = array.memory.address & (self._vector(array) * array.dtype.size - 1) == 0
        tests = [is_aligned, array.stride == array.dtype.size, places[-1] < limit]
        return places, limit, functools.reduce(operator.and_, tests)

    def _load_field(self, array: KernelArray, valid: Value | None, padding: Value) -> tuple[Value, ...]:
        (places, limit, is_whole), vector = self._layout(array, valid), self._vector(array)

        def one(place: Value) -> Value:
            value = Var(padding)
            with when(place < limit):
                value.value = array.at(place).load(0).to(padding.dtype)
            return value.value

        def as_vectors() -> tuple[Value, ...]:
            return tuple(
                each.to(padding.dtype) for place in places[::vector] for each in array.memory.load_run(place, vector)
            )

        return choose(is_whole, as_vectors, lambda: tuple(map(one, places)))

    def _store_field(self, array: KernelArray, valid: Value | None, values: tuple[Value, ...]) -> None:
        (places, limit, is_whole), vector = self._layout(array, valid), self._vector(array)

        def as_vectors() -> None:
            for k in range(0, self._count, vector):
                array.memory.store_run(places[k], values[k : k + vector])

        def one_by_one() -> None:
            for place, value in zip(places, values):
                with when(place < limit):
                    array.at(place).store(0, value)

        choose(is_whole, as_vectors, one_by_one)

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
                fills = map(constant, padding, own.dtypes[0])
                fields = [self._load_field(each, limit, fill) for each, fill in zip(arrays, fills)]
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
