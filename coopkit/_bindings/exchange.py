"""Exchange and shift, for either scope."""

from __future__ import annotations

import functools
import operator
from typing import Any

from numba import TypingError

from .._compiler import Primitive, Typed
from .._coop import exchange as exchanges
from .._coop.exchange import Tile
from .._coop.sort import senders
from .._dtypes import int32, int64
from .._stage import State, Value, as_value, clamp, is_within, where
from .operands import ThreadItems, read_count, require_count
from .pickling import pickled_as_its_call
from .scopes import Scope, checked_count, trap_if
from .tiles import MOST_MOVED_ITEMS, ItemType, MovedItems


def _send(tile: Tile, items: list[State], ranks: list[State], valid: Value | None, striped: bool) -> list[State]:
    """Items past `valid` keep their places."""
    size = as_value(tile.threads * tile.count, int64)
    limit = size if valid is None else clamp(valid, 0, size)
    targets, faults = [], []
    for (rank,), place in zip(ranks, tile.runs()):
        counts = valid is None or place < limit
        targets.append(where(counts, rank.to(int32), place))
        faults.append(counts & ~is_within(rank, limit))
    trap_if(functools.reduce(operator.or_, faults), "exchange was given a rank that is negative or past the last item")
    places = senders(tile, targets, striped)
    trap_if(functools.reduce(operator.or_, places) < 0, "exchange was given the same rank for two items")
    return tile.gather(items, places)


@pickled_as_its_call
def make_exchange(scope: Scope, dtype: Any, items_per_thread: Any, to: str) -> Any:
    item, count = ItemType(dtype), checked_count(items_per_thread, "items_per_thread", MOST_MOVED_ITEMS)
    if to not in ("blocked", "striped"):
        raise ValueError(f'to must be "blocked" or "striped", not {to!r}')
    scope.require_room("exchange", count)

    def exchange(items: Any, ranks: Any = None, valid: Any = None) -> Typed:
        own = MovedItems(items, count, item)
        own_ranks = None if ranks is None else ThreadItems(ranks, count)
        require_count(valid)
        if own_ranks and not all(len(each) == 1 and each[0].is_integer for each in own_ranks.dtypes):
            raise TypingError(f"ranks must be one integer for each item, not {ranks}")
        if not own_ranks and valid is not None:
            raise TypingError("exchange takes valid only with ranks; without them it moves the whole tile")

        def body(items_value: Any, ranks_value: Any, valid_value: Any) -> Any:
            tile, moved = scope.tile("exchange", count), own.read(items_value)
            if own_ranks:
                limit = read_count(valid_value)
                moved = _send(tile, moved, own_ranks.read(ranks_value), limit, to == "striped")
            elif count > 1:
                moved = tile.gather(moved, tile.stripes()) if to == "striped" else tile.from_stripes(moved)
            return own.write(items_value, moved)

        return own.result, body

    return Primitive(exchange)


@pickled_as_its_call
def make_shift(scope: Scope, dtype: Any, items_per_thread: Any) -> Any:
    item, count = ItemType(dtype), checked_count(items_per_thread, "items_per_thread", MOST_MOVED_ITEMS)

    def shift(x: Any, first: Any) -> Typed:
        own, start = MovedItems(x, count, item), MovedItems(first, 1, item)

        def body(x_value: Any, first_value: Any) -> Any:
            tile, items = scope.tile("shift", count), own.read(x_value)
            return own.write(x_value, exchanges.shift(tile, items, start.read(first_value)[0]))

        return own.result, body

    return Primitive(shift)
