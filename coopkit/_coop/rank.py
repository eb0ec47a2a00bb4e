"""One pass of a radix sort: where each key of a tile goes when the tile is put in the order of one digit.

A warp holds consecutive keys, 32 at a time, and the block is made of whole warps. Equal digits keep their order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

from .._dtypes import int32, uint16, uint32
from .._stage import Bool, Memory, State, Value, Var, as_value, ceil_div, when, where
from . import block as blocks
from . import ptx
from .block import Block
from .monoids import Counts
from .ptx import WARP

Key = TypeVar("Key")

# Up to here votes are as quick as atomics on random digits, and far quicker on digits that repeat.
_MOST_VOTED_BITS = 8


def counter_words(block: Block, digits: int) -> int:
    return block.warps * digits // 2


class Ranking:
    """`shared` holds a 16-bit counter for each warp and digit, which threads sum two at a time.

    Call `count`, `accumulate` and `places` in turn. `shared` must be free at the start, and is again after a barrier.
    They take keys, and not digits, because digits that are worked out early stay in registers, and spill others.
    """

    def __init__(self, block: Block, digits: int, shared: Memory) -> None:
        self._block, self._shared, self._pairs = block, shared, digits // 2
        self._counters = shared.view(uint16).offset(block.warp * digits)
        self._bits = (digits - 1).bit_length()
        self._held = ceil_div(self._pairs, block.threads)
        self.own_digits = [block.thread * 2 * self._held + k for k in range(2 * self._held)]

    def count(
        self, keys: Sequence[Key], digit_of: Callable[[Key], Value], is_present: Callable[[Key], Bool]
    ) -> list[Value]:
        """For each key that is present, how many of the warp's earlier keys have its digit."""
        block, lane = self._block, self._block.team.lane
        for k in range(self._pairs // WARP):
            self._shared.store(block.warp * self._pairs + k * WARP + lane, 0)
        ptx.warp_barrier()
        lanes_below = (as_value(1, uint32) << lane.to(uint32)) - 1
        rank = self._by_votes if self._bits <= _MOST_VOTED_BITS else self._by_atomics
        return [rank(digit_of(key), lanes_below, functools.partial(is_present, key)) for key in keys]

    def _by_votes(self, digit: Value, lanes_below: Value, is_present: Callable[[], Bool]) -> Value:
        """A vote on each bit finds the lanes with the same digit, and the last of them counts for all."""
        peers = ptx.lanes_with_same_bits(digit, self._bits, is_present())
        rank = self._counters.load(digit).to(int32) + ptx.count_bits(peers & lanes_below)
        ptx.warp_barrier()
        with when(peers >> self._block.team.lane.to(uint32) == 1):
            self._counters.store(digit, rank + 1)
        ptx.warp_barrier()
        return rank

    def _by_atomics(self, digit: Value, lanes_below: Value, is_present: Callable[[], Bool]) -> Value:
        """Most of a warp's digits differ, and only those that met another need to be told apart."""
        rank = Var(self._counters.load(digit).to(int32))
        ptx.warp_barrier()
        self._counters.view(uint32).update("add", digit >> 1, where(is_present(), 1 << 16 * (digit & 1), 0))
        ptx.warp_barrier()
        has_peers = is_present() & (self._counters.load(digit).to(int32) > rank.value + 1)
        with when(ptx.ballot(has_peers) != 0):
            peers = ptx.match_any(where(has_peers, digit, -1))
            rank.value += where(has_peers, ptx.count_bits(peers & lanes_below), 0)
        found: Value = rank.value
        return found

    def accumulate(self) -> tuple[list[Value], Value]:
        """Turns the counts into starts. Gives where each of `own_digits` starts, and the number of keys."""
        block, shared = self._block, self._shared
        pairs = [block.thread * self._held + k for k in range(self._held)]
        exist = [self._held * block.threads == self._pairs or pair < self._pairs for pair in pairs]
        slots = [[warp * self._pairs + pair for warp in range(block.warps)] for pair in pairs]
        ptx.barrier()
        counts: list[State] = []
        for each, exists in zip(slots, exist):
            total = Var(0)
            with when(exists):
                total.value = sum(map(shared.load, each), as_value(0))
            counts += [(total.value & 0xFFFF,), (total.value >> 16,)]
        firsts, (keys,) = blocks.scan(Counts(), counts, block, exclusive=True)
        for k, (each, exists) in enumerate(zip(slots, exist)):
            with when(exists):
                running = firsts[2 * k][0] | firsts[2 * k + 1][0] << 16
                for slot in each:
                    count = shared.load(slot)
                    shared.store(slot, running)
                    running += count
        return [first for (first,) in firsts], keys

    def places(self, keys: Sequence[Key], digit_of: Callable[[Key], Value], ranks: Sequence[Value]) -> list[Value]:
        ptx.barrier()
        return [rank + self._counters.load(digit_of(key)).to(int32) for key, rank in zip(keys, ranks)]
