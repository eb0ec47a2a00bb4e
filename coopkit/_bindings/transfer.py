"""Load and store of a tile, for either scope."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from numba import TypingError, types

from .. import _compiler
from .._coop import ptx
from .._coop.load_store import VECTOR_BYTES, load_runs, store_runs, trade_runs
from .._coop.ptx import WARP
from .._cuda.grid.memory import Global
from .._dtypes import DTypes, as_dtype, casts_safely, int32, int64
from .._ring import BoundRing, describe
from .._ring.binding import bind_definition, follows_data, refuse_runtime
from .._stage import Bool, Int, State, Value, choose, clamp, constant, minimum, when, where
from .combine import MOST_ITEMS, trap_on_failure
from .operands import (
    KernelArray,
    ThreadItems,
    array_types,
    is_absent,
    read_arrays,
    read_count,
    require_count,
    signature_types,
)
from .pickling import pickled_as_its_call
from .scopes import BlockScope, Scope, checked_count, trap_if

_MOST_TILES_AHEAD = 1 << 16
# Where each thread has several vectors, this many neighbours access one thread's at a time, and then trade them.
# The cache joins a thread's loads well enough until it has many, so loads trade only from more vectors on.
_TRADING_LANES, _FEWEST_LOADED, _FEWEST_STORED = 4, 8, 2


class _Tile:
    """This thread's items among those from `start` on. Nothing past an array's end, or past `valid`, is touched."""

    def __init__(
        self, scope: Scope, count: int, striped: bool, arrays: list[KernelArray], valid: Value | None, start: Int
    ) -> None:
        self._arrays, self._start, self._count, self._striped = arrays, start, count, striped
        self._rank, self._size = scope.rank(), scope.size * count
        self._trades = isinstance(scope, BlockScope) and scope.size % WARP == 0 and not striped
        own = self._rank if striped else self._rank * count
        # Offsets that are known here go into the instructions, so that a thread needs just one address.
        self._offsets = [k * scope.size if striped else k for k in range(count)]
        self._first = start + own.to(int64)
        left = [array.size - start if valid is None else minimum(valid, array.size - start) for array in arrays]
        self._limits = [clamp(each, 0, self._size).to(int32) for each in left]
        self._left = [limit - own for limit in self._limits]

    def positions(self) -> list[Value]:
        return [self._first + offset for offset in self._offsets]

    def _run(self, array: KernelArray) -> int:
        run = math.gcd(self._count, VECTOR_BYTES // array.dtype.size)
        return run if run * array.dtype.size >= 4 and not self._striped else 1

    def _group(self, array: KernelArray, fewest: int) -> int:
        runs = self._count // self._run(array)
        return math.gcd(runs, _TRADING_LANES) if self._trades and runs >= fewest else 1

    def is_whole(self, fewest: int) -> Value:
        """Whether all these items exist, and are aligned to vectors. Lanes that trade get one answer."""
        trades = any(self._group(array, fewest) > 1 for array in self._arrays)
        conditions = [left > self._offsets[-1] for left in self._left]
        if trades:
            conditions = [limit >= ((self._rank | WARP - 1) + 1) * self._count for limit in self._limits]
        for array in self._arrays:
            if (run := self._run(array)) > 1:
                is_aligned = array.at(self._start).address & (run * array.dtype.size - 1) == 0
                conditions.append(is_aligned & (array.stride == array.dtype.size))
        return functools.reduce(operator.and_, conditions)

    def _vectors(self, array: KernelArray, fewest: int) -> list[Value]:
        """Where the runs that this thread accesses start."""
        run, group = self._run(array), self._group(array, fewest)
        if self._striped:
            return self.positions()
        own = self._rank & (group - 1)
        first = self._start + ((self._rank - own) * self._count + own * run)
        return [first + (k % group * self._count + (k - k % group) * run) for k in range(self._count // run)]

    def load_whole(self) -> list[State]:
        """Every field is asked for before any is waited for."""
        loaded, fields = [], []
        for array in self._arrays:
            places, run = self._vectors(array, _FEWEST_LOADED), self._run(array)
            loaded.append(load_runs([array], places, [run] * len(places), run, True))
        for array, runs in zip(self._arrays, loaded):
            values = [tuple(value for (value,) in run) for run in runs]
            traded = trade_runs(values, self._rank & (WARP - 1), self._group(array, _FEWEST_LOADED))
            fields.append([value for run in traded for value in run])
        return list(zip(*fields))

    def store_whole(self, items: Sequence[State]) -> None:
        for array, values in zip(self._arrays, zip(*items)):
            places, run = self._vectors(array, _FEWEST_STORED), self._run(array)
            runs = [tuple(value.to(array.dtype) for value in values[k : k + run]) for k in range(0, self._count, run)]
            traded = trade_runs(runs, self._rank & (WARP - 1), self._group(array, _FEWEST_STORED))
            store_runs([array], places, [run] * len(places), [[(value,) for value in each] for each in traded], True)

    def exists(self) -> list[tuple[Bool, ...]]:
        """For each item and field."""
        return [tuple(left > offset for left in self._left) for offset in self._offsets]

    def load_each(self) -> list[State]:
        return [
            tuple(array.load_run(place, 1, on)[0] for array, on in zip(self._arrays, exists))
            for place, exists in zip(self.positions(), self.exists())
        ]

    def store_each(self, items: Sequence[State]) -> None:
        for place, exists, item in zip(self.positions(), self.exists(), items):
            for array, on, value in zip(self._arrays, exists, item):
                array.store_run(place, [value], on)

    def prefetch(self, tiles: int) -> None:
        first = self._start + tiles * self._size
        with when(self._rank == 0):
            for array in self._arrays:
                with when(ptx.is_in("global", array.memory) & (array.stride == array.dtype.size)):
                    ends = minimum(first, array.size), minimum(first + self._size, array.size)
                    Global(array.memory.address, array.dtype).prefetch(*ends)


class Transfer:
    def __init__(
        self, scope: Scope, ring: Any, items_per_thread: Any, striped: bool, lifts: bool = False, prefetch: Any = None
    ) -> None:
        self._scope, self._striped, self._lifts = scope, striped, lifts
        self._count = checked_count(items_per_thread, "items_per_thread", MOST_ITEMS)
        self._prefetch = 0 if prefetch is None else checked_count(prefetch, "prefetch", _MOST_TILES_AHEAD)
        is_ring = hasattr(ring, "add") or hasattr(ring, "for_dtype") or ring is None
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
        if not is_absent(start) and not isinstance(start, types.Integer):
            raise TypingError(f"start must be an integer, not {start}")
        if not (kinds := array_types(array)):
            raise TypingError(f"expected an array, or a tuple with one for each field, not {array}")
        return tuple(as_dtype(kind.dtype) for kind in kinds)

    def _padding(self, dtypes: DTypes) -> tuple[Any, ...]:
        padding = (0,) * len(dtypes) if self._ring is None else describe(self._ring, dtypes).zero
        assert padding is not None
        return padding

    def _own(self, array: Any, items: Any, fields: int) -> ThreadItems:
        own = ThreadItems(items, self._count, is_tuple_ring=fields > 1)
        if len(own.dtypes[0]) != fields:
            raise TypingError(f"expected {fields} array(s) and as many fields of items, not {array} and {items}")
        return own

    def _tile(self, what: str, context: Any, kinds: tuple[Any, ...], values: tuple[Any, ...]) -> _Tile:
        """`kinds` and `values` are those of the array, `valid` and `start`."""
        self._scope.require_size(what)
        valid, start = map(read_count, values[1:], kinds[1:])
        if start is not None:
            trap_if(start < 0, f"{what} was given a negative start")
        arrays = read_arrays(context, values[0], kinds[0])
        return _Tile(self._scope, self._count, self._striped, arrays, valid, 0 if start is None else start)

    def _read(self, tile: _Tile, ring: BoundRing | None, padding: State) -> list[State]:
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
            tile.is_whole(_FEWEST_LOADED),
            lambda: converted(tile.load_whole(), [(True,) * fields] * self._count),
            lambda: converted(tile.load_each(), tile.exists()),
            likely=True,
        )
        return [values[k : k + fields] for k in range(0, len(values), fields)]

    def load(self, array: Any, items: Any, valid: Any, start: Any) -> tuple[Any, Any]:
        """The type of the result, and the staged body."""
        dtypes, ring = self._dtypes(array, valid, start), None
        is_tuple, padding = len(dtypes) > 1, self._padding(dtypes)
        if self._lifts:
            ring = bind_definition(describe(self._ring, dtypes), dtypes, on_gpu=True)
            dtypes, is_tuple = ring.field_dtypes, ring.definition.is_tuple
            padding = ring.zero_numbers or ()
        elif len(padding) != len(dtypes):
            raise TypingError(f"expected {len(padding)} array(s), one for each field of the ring, not {array}")
        elif self._ring is not None and is_absent(items):  # the array's own dtype may not hold the padding
            definition = describe(self._ring, dtypes)
            if not all(map(casts_safely, dtypes, definition.dtypes)):
                raise TypingError(f"ring {definition.name} has dt {definition.dtypes}, and cannot take {array}")
            dtypes = definition.dtypes
        own = None if is_absent(items) else self._own(array, items, len(dtypes))
        if own and not own.arrays:
            raise TypingError(f"load fills a local array for each field, not {items}")

        def body(context: Any, array_value: Any, items_value: Any, *others: Any) -> Any:
            tile = self._tile("load", context, (array, valid, start), (array_value, *others))
            if self._prefetch:
                tile.prefetch(self._prefetch)
            loaded = self._read(tile, ring, tuple(map(constant, padding, own.dtypes[0] if own else dtypes)))
            if own:
                own.write(context, items_value, loaded)
                return None
            values = tuple(item if is_tuple else item[0] for item in loaded)
            return values if self._count > 1 else values[0]

        item_type = _compiler.type_of(dtypes if is_tuple else dtypes[0])
        return types.none if own else types.UniTuple(item_type, self._count) if self._count > 1 else item_type, body

    def store(self, array: Any, items: Any, valid: Any, start: Any) -> tuple[Any, Any]:
        own = self._own(array, items, len(self._dtypes(array, valid, start)))

        def body(context: Any, array_value: Any, items_value: Any, *others: Any) -> None:
            tile = self._tile("store", context, (array, valid, start), (array_value, *others))
            held = own.read(context, items_value)
            is_whole = tile.is_whole(_FEWEST_STORED)
            choose(is_whole, lambda: tile.store_whole(held), lambda: tile.store_each(held), likely=True)

        return types.none, body

    def typed(self, loads: bool, array: Any, items: Any, valid: Any) -> Any:
        """The staged body of a call that has items and no start."""
        body = (self.load if loads else self.store)(array, items, valid, None)[1]
        return lambda context, array, items, valid=None: body(context, array, items, valid, None)


@pickled_as_its_call
def make_transfer(
    scope: Scope, loads: bool, ring: Any, items_per_thread: Any, striped: bool, lift: bool = False, prefetch: Any = None
) -> Any:
    transfer = Transfer(scope, ring, items_per_thread, striped, lift, prefetch)

    def call(context: Any, array: Any, items: Any = None, valid: Any = None, start: Any = None) -> Any:
        if not loads and is_absent(items):
            raise TypingError("store needs the items to write")
        result, body = (transfer.load if loads else transfer.store)(array, items, valid, start)
        return result(*signature_types(array, items, valid, start)), _compiler.staged_codegen(body)

    call.__name__ = "load" if loads else "store"
    return _compiler.intrinsic(call)
