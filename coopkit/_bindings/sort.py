"""Sort, for either scope."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba import types

from .._compiler import Primitive, Typed
from .._coop import sort as sorts
from .._coop.codes import ByValue, is_nan
from .._coop.exchange import Tile
from .._dtypes import bool_, int32
from .._ring import RingError, describe
from .._ring.calls import first_failure
from .._ring.members import call_member, causes_in, compile_member
from .._stage import State, Value, Var, clamp, when, where
from .operands import read_count, require_count
from .pickling import pickled_as_its_call
from .scopes import Scope, checked_count, trap_if
from .tiles import MOST_MOVED_ITEMS, ItemType, MovedItems

Order = Callable[[Tile, list[State], list[State], Value | None], list[State]]


class Comparison:
    """The order that a user's `less` gives. It is compiled as the only member of a ring."""

    def __init__(self, less: Any, item: ItemType, descending: bool, nan_is_last: bool) -> None:
        if not callable(less):
            raise TypeError(f"less must be a function of two keys, not {less!r}")
        self._is_tuple, self._descending, self._nan_is_last = item.is_tuple, descending, nan_is_last
        dt = item.dtypes if item.is_tuple else item.dtypes[0]
        ring = SimpleNamespace(dt=dt, add=less, __name__=getattr(less, "__name__", "less"))
        self._ring = describe(ring, needs_zero=False)
        self._ring.functions["less"] = self._ring.functions.pop("add")
        key = self._ring.state if item.is_tuple else self._ring.state[0]
        self._compiled = compile_member(self._ring, "less", (key, key))
        self._causes = causes_in(self._ring)
        returned = self._compiled.signature.return_type
        if not isinstance(returned, types.Boolean | types.Integer):
            raise RingError(f"{self._ring.name}: less must return a bool, not {returned}")

    def __call__(self, tile: Tile, keys: list[State], values: list[State], valid: Value | None) -> list[State]:
        failure = Var(0)

        def less(a: State, b: State, counts: Value) -> Value:
            pair = [tuple(value.to(value.dtype.computed) for value in key) for key in (a, b)]
            operands = [key if self._is_tuple else key[0] for key in (pair[::-1] if self._descending else pair)]
            answer, status = call_member(self._ring, "less", self._compiled, operands)
            failure.value = first_failure(failure.value, where(counts, status, 0))
            is_less: Value = answer.to(bool_)
            return is_less

        go_last = [self._nan_is_last and is_nan(key[0]) for key in keys]
        items = sorts.by_comparison(tile, less, keys, values, valid, go_last)
        with when(failure.value != 0, likely=False):
            for status, (_, text) in self._causes.items():
                trap_if(failure.value == status, f"a sort's less {text}".replace("%", "%%"))
            trap_if(True, "a sort's less failed in a library function that it calls")
        return items


def by_code(coding: sorts.Coding) -> Order:
    return lambda tile, keys, values, valid: sorts.by_code(tile, coding, keys, values, valid)


@pickled_as_its_call
def make_sort(scope: Scope, dtype: Any, items_per_thread: Any, descending: bool, less: Any) -> Any:
    item, count = ItemType(dtype), checked_count(items_per_thread, "items_per_thread", MOST_MOVED_ITEMS)
    scope.require_room("sort", count)
    if less is None:
        order = by_code(ByValue(item.dtypes, descending))
    else:
        order = Comparison(less, item, descending, nan_is_last=not item.is_tuple)

    def sort(keys: Any, values: Any = None, valid: Any = None) -> Typed:
        own_keys = MovedItems(keys, count, item)
        own_values = None if values is None else MovedItems(values, count)
        require_count(valid)
        result_type = (
            types.BaseTuple.from_types([own_keys.result, own_values.result]) if own_values else own_keys.result
        )

        def body(keys_value: Any, values_value: Any, valid_value: Any) -> Any:
            tile, limit, fields = scope.tile("sort", count), read_count(valid_value), len(item.dtypes)
            limit = None if limit is None else clamp(limit, 0, scope.size * count).to(int32)
            carried: list[State] = own_values.read(values_value) if own_values else [()] * count
            items = order(tile, own_keys.read(keys_value), carried, limit)
            new_keys = own_keys.write(keys_value, [each[:fields] for each in items])
            if not own_values:
                return new_keys
            new_values = own_values.write(values_value, [each[fields:] for each in items])
            return new_keys, new_values

        return result_type, body

    return Primitive(sort)
