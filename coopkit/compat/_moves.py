"""cuda.coop's sorts and its exchange."""

from __future__ import annotations

from typing import Any

from numba import types

from .._bindings.operands import KernelArray, is_array, read_count, require_count
from .._bindings.pickling import pickled_as_its_call
from .._bindings.scopes import BlockScope, Scope, checked_count, trap_if
from .._bindings.sort import Comparison
from .._bindings.tiles import MOST_MOVED_ITEMS, ItemType, MovedItems
from .._compiler import Typed
from .._coop import ptx
from .._coop import sort as sorts
from .._coop.codes import ByValue, ordered_bits
from .._dtypes import DType, as_dtype, int64, uint8
from .._stage import Bool, Int, State, Value, as_value, choose, where
from ._primitives import primitive, refuse_methods


def _checked(scope: Scope, what: str, items_per_thread: Any) -> int:
    count = checked_count(items_per_thread, "items_per_thread", MOST_MOVED_ITEMS)
    scope.require_room(what, count)
    return count


def _local_array(kind: Any, count: int, item: ItemType) -> MovedItems:
    if not is_array(kind):
        raise TypeError
    return MovedItems(kind, count, item)


@pickled_as_its_call
def merge_sort(scope: Scope, dtype: Any, items_per_thread: Any, compare_op: Any, methods: Any) -> Any:
    refuse_methods(methods)
    count = _checked(scope, "sort", items_per_thread)
    # cuda.coop passes a complex number by pointer. A tuple of one reads the same, as `a[0]`.
    item = ItemType((dtype,) if as_dtype(dtype).kind == "c" else dtype)
    order = Comparison(compare_op, item, descending=False, nan_is_last=False)

    def typer(keys: Any) -> Typed:
        own = _local_array(keys, count, item)

        def body(given: Any) -> None:
            own.write(given, order(scope.tile("sort", count), own.read(given), [()] * count, None))

        return types.none, body

    return primitive("merge_sort_keys", lambda arrays, given: arrays == 2, typer)


class _BitRange:
    """CUB's order: that of some of a key's bits, once they have been made to sort. A NaN goes by its sign."""

    def __init__(self, dtype: DType, descending: bool, begin: Value, end: Value) -> None:
        bits = 8 * dtype.size
        trap_if((begin < 0) | (begin > end) | (end > bits), f"a radix sort needs 0 <= begin_bit <= end_bit <= {bits}")
        self._mask = where(begin == end, 0, (2 << end - 1) - (1 << begin))
        self._descending = descending

    def encode(self, key: State) -> State:
        code = ordered_bits(key[0])
        return ((~code if self._descending else code) & self._mask.to(code.dtype),)


@pickled_as_its_call
def radix_sort(scope: BlockScope, dtype: Any, items_per_thread: Any, descending: bool) -> Any:
    count, item = _checked(scope, "sort", items_per_thread), ItemType(as_dtype(dtype))
    (key,) = item.dtypes
    if key.kind == "c":
        raise TypeError(f"a radix sort takes real keys, not {key}")

    def typer(keys: Any, *bits: Any) -> Typed:
        own = _local_array(keys, count, item)
        if len(bits) not in (0, 2):
            raise TypeError
        for each in bits:
            require_count(each)

        def body(given: Any, *bits_values: Any) -> None:
            coding: sorts.Coding = ByValue(item.dtypes, descending)
            if bits or key.kind == "f":
                bounds: list[Int] = list(map(read_count, bits_values)) or [0, 8 * key.size]
                coding = _BitRange(key, descending, *(as_value(each, int64) for each in bounds))
            tile = scope.tile("sort", count)
            own.write(given, sorts.by_code(tile, coding, own.read(given), [()] * count, None))

        return types.none, body

    return primitive("radix_sort_keys", lambda arrays, given: arrays == 2, typer)


@pickled_as_its_call
def striped_to_blocked(scope: BlockScope, dtype: Any, items_per_thread: Any, methods: Any) -> Any:
    refuse_methods(methods)
    count, item = _checked(scope, "exchange", items_per_thread), ItemType(as_dtype(dtype))

    def typer(first: Any, second: Any = None) -> Typed:
        """Two arrays are `temp` and the items, or the source and the target."""
        last = first if second is None else second
        target = _local_array(last, count, item)
        may_be_temp = second is not None and is_array(first) and first.dtype == types.uint8
        source = target if may_be_temp and item.dtypes != (uint8,) else _local_array(first, count, item)

        def body(*arrays: Any) -> None:
            def read(items: MovedItems, given: Any) -> State:
                return tuple(value for (value,) in items.read(given))

            is_temp: Bool = source is target
            if may_be_temp and not is_temp:  # the items are bytes too, so only its memory gives `temp` away
                is_temp = ptx.is_in("shared", KernelArray(arrays[0]).memory)
            values = choose(is_temp, lambda: read(target, arrays[-1]), lambda: read(source, arrays[0]))
            target.write(arrays[-1], scope.tile("exchange", count).from_stripes([(each,) for each in values]))

        return types.none, body

    return primitive("exchange", lambda arrays, given: given == 3, typer)
