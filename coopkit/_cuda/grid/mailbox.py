"""How the blocks of one launch hand states to each other.

Every 32 bits of a state travel in a 64-bit word beside the launch's tag. A word is thus its own proof of
arrival: no fence is needed, and nothing has to be cleared between launches.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._coop import ptx, warp
from ..._coop.atomic import peek
from ..._coop.block import Block, SharedStates
from ..._coop.monoids import Monoid
from ..._dtypes import DTypes, uint32, uint64
from ..._stage import (
    Int,
    State,
    Value,
    Var,
    ceil_div,
    clamp,
    from_words,
    loop,
    maximum,
    minimum,
    repeat,
    to_words,
    when,
    where,
)
from ..._stage.records import Int32, Int64

_MOST_FIELDS_ADDED_BLINDLY = 3
_WORDS_PER_TRIP = 4  # that a lane of the look-back asks for at once, where a wide strip gives it several nodes
# How often the top bit of the clock may turn during one wait, which it does about once a second. Counting turns, and
# not the time between two readings, leaves out any time for which the kernel was stopped.
PATIENCE = 16

GiveUp = Callable[[Value], None]  # ends the launch if its condition holds


def slot_words(dtypes: DTypes) -> int:
    """Even, beyond 1, so that words can travel in pairs."""
    words = sum(dtype.words for dtype in dtypes)
    return words if words == 1 else words + words % 2


class Post(NamedTuple):
    """The arguments of a `Mailbox`."""

    words: Any
    tag: Any


class Mailbox:
    def __init__(self, post: Post, dtypes: DTypes, lanes: int = ptx.WARP, give_up: GiveUp | None = None) -> None:
        """The warps that wait have this many `lanes`. Without `give_up` they wait for ever."""
        self._words, self._tag = post
        self._give_up = give_up
        self._dtypes, self._mask = dtypes, (1 << lanes) - 1
        self._size = slot_words(dtypes)

    def post(self, slot: Int, state: State) -> None:
        words = [word.to(uint64) | self._tag.to(uint64) << 32 for word in to_words(state)]
        words += words[: self._size - len(words)]
        text = (
            "st.relaxed.gpu.global.b64 [$0], $1;" if self._size == 1 else "st.relaxed.gpu.global.v2.b64 [$0], {$1, $2};"
        )
        for k in range(0, self._size, 2):
            ptx.instruction(text, (), self._words.at(slot * self._size + k), *words[k : k + 2])

    def total(
        self, monoid: Monoid, slot_of: Callable[[Value], Int], first: Value, count: Int, stop: Int, batch: int = 1
    ) -> State:
        """A whole warp calls this. Each lane waits for and adds `count` states from its `first`, short of `stop`.

        It asks for `batch` of them in each trip to memory.
        """
        total, stop = Var(monoid.zero()), stop if batch == 1 else minimum(stop, first + count)
        for start in loop(0, count, batch):
            numbers = [first + start + k for k in range(batch)]
            for state in self._await([(slot_of(number), number < stop) for number in numbers], monoid.zero()):
                total.value = monoid.add(total.value, state)
        return total.value

    def _await(self, slots: list[tuple[Int, Value]], otherwise: State) -> list[State]:
        """The warp waits as one: lanes that left the loop apart would stay apart, and then shuffle very slowly."""
        states, is_missing = [Var(otherwise) for _ in slots], Var(slots[0][1])
        ticks = Var(0)
        for _ in repeat(lambda: ptx.ballot(is_missing.value, self._mask) != 0):
            with when(is_missing.value):
                # One that is not wanted reads the first again, which is cheaper than a branch.
                found = [self._read(where(k == 0 or on, slot, slots[0][0])) for k, (slot, on) in enumerate(slots)]
                for k, (state, (_, on), (value, _)) in enumerate(zip(states, slots, found)):
                    state.value = where(k == 0 or on, value, otherwise)
                is_missing.value = functools.reduce(operator.or_, [is_stale for _, is_stale in found])
            if self._give_up:
                ticks.value += (ptx.clock() >> 31 ^ ticks.value) & 1
                is_missing.value &= ticks.value <= PATIENCE
        if self._give_up:
            self._give_up(ticks.value > PATIENCE)
        return [state.value for state in states]

    def has_arrived(self, slot: Int) -> Value:
        return ~self._read(slot)[1]

    def _read(self, slot: Int) -> tuple[State, Value]:
        """What a slot holds, and whether any of that is stale."""
        addresses = [self._words.at(slot * self._size + k) for k in range(0, self._size, 2)]
        words = [word for address in addresses for word in peek("global", address, uint64, min(2, self._size))]
        is_stale = functools.reduce(operator.or_, [(word >> 32).to(uint32) != self._tag for word in words])
        return from_words([word.to(uint32) for word in words], self._dtypes), is_stale


def tree_levels(tiles: Int, radix_bits: int) -> Int:
    bits = ptx.highest_bit(2 * (tiles - 1) | 1) if isinstance(tiles, Value) else (tiles - 1).bit_length()
    return ceil_div(bits, radix_bits)


def _level_start(level: Int, tiles: Int, radix_bits: int) -> Int:
    return minimum(level, 1) * tiles + maximum(level - 1, 0) * ((tiles >> radix_bits) + 1)


def tree_slots(tiles: Int, radix_bits: int) -> Int:
    return _level_start(tree_levels(tiles, radix_bits), tiles, radix_bits)


class Tree(NamedTuple):
    """The arguments of a `LookBack`. All three counts are for one sequence."""

    post: Post
    tiles: Int32
    levels: Int32
    slots: Int64


class LookBack:
    """Gives each tile of a sequence the total of the tiles before it, in the same launch.

    Every tile posts its total; the last of every 32 (the radix) also posts the group's, and so on up a tree.
    A prefix is a few nodes from each level. No tile waits for another's prefix, so waits never form a chain,
    and the order of additions is fixed, so floats repeat bit for bit. A tile only waits for blocks with lower
    numbers, which the card starts first.

    With segments, a total covers only the segment that is open at the tile's end, and `first` is the tile in
    which the segment in question starts.
    """

    def __init__(
        self, tree: Tree, monoid: Monoid, radix_bits: int, lanes: int = ptx.WARP, give_up: GiveUp | None = None
    ) -> None:
        """`lanes` is for a block of less than a warp."""
        self._monoid, self._bits, self._lanes = monoid, radix_bits, lanes
        self._mailbox = Mailbox(tree.post, monoid.dtypes, lanes, give_up)
        self.tiles, self._levels, self._slots = tree.tiles, tree.levels, tree.slots

    def _slot(self, block: Block, sequence: Int, level: Int, node: Int) -> Int:
        return block.slot(sequence * self._slots + _level_start(level, self.tiles, self._bits) + node)

    def _earlier_siblings(self, block: Block, sequence: Int, level: Int, tile: Value, first: Int) -> State:
        """One warp's work. The result is in its leading lanes."""
        team, node = block.team, tile >> level * self._bits
        start = maximum(node & -(1 << self._bits), first >> level * self._bits)
        if block.most_columns == 1:
            count = ceil_div(1 << self._bits, self._lanes)
            own = start + team.lane * count
        else:
            count = ceil_div(maximum(node - start, 0) * team.columns, ptx.WARP)
            own = start + (team.lane >> ptx.lowest_bit(team.columns)) * count
        most = ceil_div(block.most_columns << self._bits, self._lanes)  # of `count`
        batch = clamp(_WORDS_PER_TRIP // slot_words(self._monoid.dtypes), 1, most)
        slot_of = functools.partial(self._slot, block, sequence, level)
        total = self._mailbox.total(self._monoid, slot_of, own, count, node, batch)
        if self._is_thrifty(first) and block.most_columns == 1 and self._lanes == ptx.WARP >= 1 << self._bits:
            used = 1 << ptx.highest_bit(2 * maximum(node - start, 1) - 1)
            team = dataclasses.replace(team, width=used, size=used)
        return warp.reduce(self._monoid, total, team)

    def _is_thrifty(self, first: Int) -> bool:
        """Most segments reach back a tile or two. With a large state it pays to add up no more than that."""
        return isinstance(first, Value) and len(self._monoid.dtypes) > _MOST_FIELDS_ADDED_BLINDLY

    def publish(self, block: Block, sequence: Int, tile: Value, total: State, first: Int = 0) -> None:
        """One whole warp calls this, with the total in its leading lanes, before it waits for anything else."""
        level, running = Var(0), Var(total)
        for _ in repeat(lambda: (level.value >= 0) & (tile < self.tiles - 1)):
            node = tile >> level.value * self._bits
            with when(block.team.leads):
                self._mailbox.post(self._slot(block, sequence, level.value, node), running.value)
            here, level.value = level.value, -1
            with when((node + 1) & ((1 << self._bits) - 1) == 0):
                running.value = self._monoid.add(
                    self._earlier_siblings(block, sequence, here, tile, first), running.value
                )
                level.value = here + 1

    def prefix(self, block: Block, sequence: Int, tile: Value, first: Int = 0) -> State:
        """The whole block calls this, once. Each level is another warp's work, so their waits overlap."""
        parts = SharedStates(self._monoid.dtypes, tree_levels(2**31, self._bits) * block.most_columns)
        levels = self._levels
        if self._is_thrifty(first):
            levels = minimum(levels, ptx.highest_bit(tile ^ first | 1) // self._bits + 1)
        own = where(block.even_warps == block.warps or block.warp < block.even_warps, block.warp, levels)
        for level in loop(own, levels, block.even_warps):
            part = self._earlier_siblings(block, sequence, level, tile, first)
            with when(block.team.leads):
                parts[block.slot(level)] = part
        ptx.barrier()
        total = Var(self._monoid.zero())
        for level in loop(0, levels):
            total.value = self._monoid.add(parts[block.slot(level)], total.value)
        return total.value
