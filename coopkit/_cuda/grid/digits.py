"""What the passes of the radix sorts share: counting a block's digits, and moving a tile into their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..._coop import ptx
from ..._coop.block import Block
from ..._coop.ptx import WARP
from ..._coop.rank import Ranking, counter_words
from ..._dtypes import int32, uint32
from ..._stage import Bool, Int, Value, from_words, loop, to_words, when, where

Key = TypeVar("Key")


def offset_in_tile(block: Block, held: int, k: Int) -> Value:
    """Of a thread's key `k`. A warp holds consecutive keys, 32 at a time."""
    return (block.warp * held + k) * WARP + block.team.lane


class Histogram:
    """The whole block makes this, and stores it."""

    def __init__(self, block: Block, most_digits: int) -> None:
        self._block, self._counts = block, ptx.shared(int32, most_digits)
        for first in range(0, most_digits, block.threads):
            digit = block.thread + first
            self._counts.store(digit, 0, first + block.threads <= most_digits or digit < most_digits)
        ptx.barrier()

    def add(self, digit: Value, exists: Bool) -> None:
        with when(exists):
            self._counts.update("add", digit, 1)

    def store(self, table: Any, digits: Int, tile: Value, tiles: Value) -> None:
        """By digit and then by tile, as the sorted keys will lie. One more entry gets a scan's total."""
        ptx.barrier()
        for digit in loop(self._block.thread, digits, self._block.threads):
            table.store(digit * tiles + tile, self._counts.load(digit))
        table.store(digits * tiles, 0, (self._block.thread == 0) & (tile == 0))


class Reordering:
    """Puts each array of a tile in order in shared memory first, so that the items of one digit leave together."""

    def __init__(self, block: Block, digits: int, held: int) -> None:
        self._shared = ptx.shared(uint32, max(counter_words(block, digits), block.threads * held))
        self._ranking, self._shifts = Ranking(block, digits, self._shared.view(int32)), ptx.shared(int32, digits)
        self._digits, self._has_spare_threads = digits, digits < 2 * block.threads
        self.outgoing = [k * block.threads + block.thread for k in range(held)]  # places in the ordered tile

    def rank(
        self,
        keys: Sequence[Key],
        digit_of: Callable[[Key], Value],
        table: Any,
        digits: Int,
        tile: Value,
        tiles: Value,
        is_present: Callable[[Key], Bool] = lambda key: True,
    ) -> None:
        """`table` is the exclusive scan of what `Histogram` stored."""
        own = self._ranking.own_digits
        starts = [table.load(digit * tiles + tile, digit < digits) for digit in own]
        ranks = self._ranking.count(keys, digit_of, is_present)
        firsts, self.kept = self._ranking.accumulate()
        for digit, start, first in zip(own, starts, firsts):
            self._shifts.store(digit, start - first, not self._has_spare_threads or digit < self._digits)
        places = self._ranking.places(keys, digit_of, ranks)
        self.places = [where(is_present(key), place, -1) for key, place in zip(keys, places)]
        self._are_all_present = is_present(keys[0]) is True

    def target(self, digit: Value, place: Value) -> Value:
        return self._shifts.load(digit) + place

    def in_order(self, values: Sequence[Value]) -> list[Value]:
        """From a value for each key, those for the places that are `outgoing`."""
        moved = []
        for words in zip(*[to_words([each]) for each in values]):
            ptx.barrier()
            for place, word in zip(self.places, words):
                self._shared.store(place, word, self._are_all_present or place >= 0)
            ptx.barrier()
            moved.append([self._shared.load(place) for place in self.outgoing])
        return [from_words(words, (values[0].dtype,))[0] for words in zip(*moved)]
