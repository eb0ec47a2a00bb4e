"""Load and store of a tile, for either scope."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from numba import TypingError, types

from .._compiler import Primitive, Typed
from .._dtypes import DTypes, as_dtype, casts_safely
from .._ring import BoundRing, describe
from .._ring.binding import Raw, bind_definition, follows_data, refuse_runtime
from .._stage import Bool, State, Value, choose, constant, where
from .combine import MOST_ITEMS, leaves, on_gpu, trap_on_failure
from .forms import Form
from .operands import (
    ThreadItems,
    array_types,
    read_arrays,
    read_count,
    require_count,
)
from .pickling import pickled_as_its_call
from .scopes import Scope, checked_count, trap_if
from .tile_access import FEWEST_LOADED, FEWEST_STORED, TileAccess

_MARKS_OF_A_RING = "add", "for_dtype", "zips_rings"
_MOST_TILES_AHEAD = 1 << 16


class Transfer:
    def __init__(
        self,
        scope: Scope,
        ring: Any,
        items_per_thread: Any,
        striped: bool,
        lifts: bool = False,
        prefetch: Any = None,
        streaming: bool = False,
    ) -> None:
        self._scope, self._striped, self._lifts, self._streaming = scope, striped, lifts, bool(streaming)
        self._count = checked_count(items_per_thread, "items_per_thread", MOST_ITEMS)
        self._prefetch = 0 if prefetch is None else checked_count(prefetch, "prefetch", _MOST_TILES_AHEAD)
        is_ring = ring is None or isinstance(ring, Raw) or any(hasattr(ring, name) for name in _MARKS_OF_A_RING)
        self._ring = ring if is_ring else None
        refuse_runtime(self._ring)
        if not is_ring:
            as_dtype(ring)
            if lifts:
                raise TypeError(f"lift=True needs a ring, not the dtype {ring!r}")
        elif not follows_data(ring):
            describe(ring)

    def _dtypes(self, array: Any, valid: Any, start: Any) -> DTypes:
        require_count(valid)
        if start is not None and not isinstance(start, types.Integer):
            raise TypingError(f"start must be an integer, not {start}")
        if not (kinds := array_types(array)):
            raise TypingError(f"expected an array, or a tuple with one for each field, not {array}")
        return tuple(as_dtype(kind.dtype) for kind in kinds)

    def _padding(self, dtypes: DTypes) -> tuple[Any, ...]:
        padding = (0,) * len(dtypes) if self._ring is None else describe(self._ring, dtypes).zero
        assert padding is not None
        return padding

    def _form(self, dtypes: DTypes, fields: int) -> Form:
        """That of the ring's states, if they have so many numbers."""
        ring = None if self._ring is None or fields == 1 else describe(self._ring, dtypes, of_states=not self._lifts)
        return Form.of(ring, ring.layout, True) if ring and len(ring.dtypes) == fields else Form(fields > 1)

    def _own(self, array: Any, items: Any, fields: int) -> ThreadItems:
        own = ThreadItems(
            items, self._count, Form(fields > 1) if array_types(items) else self._form(leaves(array), fields)
        )
        if len(own.dtypes[0]) != fields:
            raise TypingError(f"expected {fields} array(s) and as many fields of items, not {array} and {items}")
        return own

    def _tile(self, what: str, array: Any, valid: Value | None, start: Value | None) -> TileAccess:
        self._scope.require_size(what)
        valid, start = read_count(valid), read_count(start)
        if start is not None:
            trap_if(start < 0, f"{what} was given a negative start")
        arrays = read_arrays(array)
        return TileAccess(self._scope, self._count, self._striped, arrays, valid, 0 if start is None else start)

    def _read(self, tile: TileAccess, ring: BoundRing | None, padding: State) -> list[State]:
        """The items, in the dtypes of `padding`."""

        def converted(items: list[State], exist: Sequence[tuple[Bool, ...]]) -> State:
            values: list[Value] = []
            for item, exists, place in zip(items, exist, tile.positions()):
                if ring:
                    is_real = functools.reduce(operator.and_, exists)
                    item, exists = trap_on_failure(ring, ring.lift(item, place), is_real), (is_real,) * fields
                values += [where(on, value.to(fill.dtype), fill) for on, value, fill in zip(exists, item, padding)]
            return tuple(values)

        fields = len(padding)
        values = choose(
            tile.is_whole(FEWEST_LOADED),
            lambda: converted(tile.load_whole(self._streaming), [(True,) * fields] * self._count),
            lambda: converted(tile.load_each(), tile.exists()),
            likely=True,
        )
        return [values[k : k + fields] for k in range(0, len(values), fields)]

    def load(self, array: Any, items: Any, valid: Any, start: Any) -> Typed:
        dtypes, ring = self._dtypes(array, valid, start), None
        padding = self._padding(dtypes)
        if self._lifts:
            ring = on_gpu(bind_definition(describe(self._ring, dtypes), dtypes))
            dtypes = ring.field_dtypes
            padding = ring.zero_numbers or ()
        elif len(padding) != len(dtypes):
            raise TypingError(f"expected {len(padding)} array(s), one for each field of the ring, not {array}")
        elif self._ring is not None and items is None:  # the array's own dtype may not hold the padding
            definition = describe(self._ring, dtypes)
            if not all(map(casts_safely, dtypes, definition.dtypes)):
                raise TypingError(f"ring {definition.name} has dt {definition.dtypes}, and cannot take {array}")
            dtypes = definition.dtypes
        form = Form.of_states(ring) if ring else self._form(dtypes, len(dtypes))
        own = None if items is None else self._own(array, items, len(dtypes))
        if own and not own.arrays:
            raise TypingError(f"load fills a local array for each field, not {items}")

        def body(array_value: Any, items_value: Any, *others: Any) -> Any:
            tile = self._tile("load", array_value, *others)
            if self._prefetch:
                tile.prefetch(self._prefetch)
            loaded = self._read(tile, ring, tuple(map(constant, padding, own.dtypes[0] if own else dtypes)))
            if own:
                own.write(items_value, loaded)
                return None
            values = tuple(map(form.value, loaded))
            return values if self._count > 1 else values[0]

        item_type = form.kind(dtypes)
        return types.none if own else types.UniTuple(item_type, self._count) if self._count > 1 else item_type, body

    def store(self, array: Any, items: Any, valid: Any, start: Any) -> Typed:
        own = self._own(array, items, len(self._dtypes(array, valid, start)))

        def body(array_value: Any, items_value: Any, *others: Any) -> None:
            tile = self._tile("store", array_value, *others)
            held = own.read(items_value)
            is_whole = tile.is_whole(FEWEST_STORED)
            choose(is_whole, lambda: tile.store_whole(held), lambda: tile.store_each(held), likely=True)

        return types.none, body

    def typed(self, loads: bool, array: Any, items: Any, valid: Any) -> Any:
        """The staged body of a call that has items and no start."""
        body = (self.load if loads else self.store)(array, items, valid, None)[1]
        return lambda array, items, valid=None: body(array, items, valid, None)


@pickled_as_its_call
def make_transfer(
    scope: Scope,
    loads: bool,
    ring: Any,
    items_per_thread: Any,
    striped: bool,
    lift: bool = False,
    prefetch: Any = None,
    streaming: bool = False,
) -> Any:
    transfer = Transfer(scope, ring, items_per_thread, striped, lift, prefetch, streaming)

    def call(array: Any, items: Any = None, valid: Any = None, start: Any = None) -> Typed:
        if not loads and items is None:
            raise TypingError("store needs the items to write")
        return (transfer.load if loads else transfer.store)(array, items, valid, start)

    call.__name__ = "load" if loads else "store"
    return Primitive(call)
