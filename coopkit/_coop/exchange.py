"""Items that change threads: through shared memory in a block, and by shuffles in a warp.

An item's place is its position in the tile, where each thread holds a run of `count` consecutive ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._dtypes import int32, uint32
from .._stage import Int, State, Value, Var, from_words, loop, maximum, to_words, when, where
from . import ptx
from .block import Block, SharedStates
from .ptx import WARP
from .warp import Team

# Items of several words move that many words at a time as fit in this many. More would save barriers, but leave
# room for fewer blocks.
_WORDS_AT_ONCE = 4096


class Items:
    """A thread's items, as they change across branches and loops."""

    def __init__(self, items: Sequence[State]) -> None:
        self._each = [Var(item) for item in items]

    @property
    def value(self) -> list[State]:
        return [each.value for each in self._each]

    @value.setter
    def value(self, items: Sequence[State]) -> None:
        for each, item in zip(self._each, items, strict=True):
            each.value = item


def padded(place: Int, count: int) -> Int:
    """A place's word in shared memory. Runs of an even length would otherwise start in the same few banks."""
    return place if count % 2 else place + (place >> 5)


def shared_words(threads: int, count: int) -> int:
    """What a block needs to move one word of each item."""
    return int(padded(threads * count - 1, count)) + 1


@dataclass(frozen=True)
class _Tile:
    team: Team
    rank: Value  # of this thread, among those that share the tile
    threads: Int
    most_threads: int
    count: int

    def runs(self) -> list[Value]:
        return [self.rank * self.count + k for k in range(self.count)]

    def stripes(self) -> list[Value]:
        return [self.rank + k * self.threads for k in range(self.count)]

    def from_lane(self, items: Sequence[State], rank: Value) -> list[State]:
        """The items of another thread of the same warp."""
        lane = self.team.lane - self.rank + rank
        return [ptx.shuffle("idx", item, lane, self.team.mask) for item in items]


@dataclass(frozen=True)
class BlockTile(_Tile):
    """Every use of shared memory begins with a barrier, so calls may follow each other and share that memory."""

    block: Block

    @classmethod
    def of(cls, block: Block, count: int) -> BlockTile:
        return cls(block.team, block.thread, block.threads, block.threads, count, block)

    def move(self, items: Sequence[State], writes: Sequence[Value], reads: Sequence[Value]) -> list[State]:
        """Writes each item at an index of shared memory, and gives those that are then at other indices."""
        planes = list(zip(*map(to_words, items)))
        at_once = min(len(planes), max(1, _WORDS_AT_ONCE // (self.threads * self.count)))
        size = shared_words(self.threads, self.count)
        shared, moved = ptx.scratch(uint32, at_once * size), []
        for first in range(0, len(planes), at_once):
            some = planes[first : first + at_once]
            ptx.barrier()
            for k, plane in enumerate(some):
                for index, word in zip(writes, plane, strict=True):
                    shared.store(index + k * size, word)
            ptx.barrier()
            moved += [[shared.load(index + k * size) for index in reads] for k in range(len(some))]
        return [from_words(words, tuple(value.dtype for value in items[0])) for words in zip(*moved)]

    def rearrange(self, items: Sequence[State], held: Sequence[Value], wanted: Sequence[Value]) -> list[State]:
        """`move`, from and to places in the tile."""
        return self.move(items, *([padded(place, self.count) for place in each] for each in (held, wanted)))

    def gather(self, items: Sequence[State], places: Sequence[Value]) -> list[State]:
        return self.rearrange(items, self.runs(), places)

    def from_stripes(self, items: Sequence[State]) -> list[State]:
        return self.rearrange(items, self.stripes(), self.runs())

    def from_thread(self, items: Sequence[State], rank: Value) -> list[State]:
        return self.move(items, self.stripes(), [rank + k * self.threads for k in range(self.count)])

    def senders(self, targets: Sequence[Value], places: Sequence[Value]) -> list[Value]:
        """For each of `places`, the place of the item whose target it is, or -1."""
        shared = ptx.scratch(int32, shared_words(self.threads, self.count))
        ptx.barrier()
        for place in places:
            shared.store(padded(place, self.count), -1)
        ptx.barrier()
        for target, place in zip(targets, self.runs()):
            shared.store(padded(target, self.count), place)
        ptx.barrier()
        return [shared.load(padded(place, self.count)) for place in places]

    def from_previous(self, item: State) -> State:
        """The item of the thread before. The first thread gets any."""
        earlier = ptx.shuffle("up", item, 1, self.team.mask)
        if self.block.warps == 1:
            return earlier
        lasts = SharedStates(tuple(value.dtype for value in item), self.block.warps)
        ptx.barrier()
        with when(self.team.lane == WARP - 1):
            lasts[self.block.warp] = item
        ptx.barrier()
        return where(self.team.lane == 0, lasts[maximum(self.block.warp - 1, 0)], earlier)


@dataclass(frozen=True)
class WarpTile(_Tile):
    """It takes no shared memory, since the number of warps that would need their own is not known."""

    @classmethod
    def of(cls, team: Team, count: int) -> WarpTile:
        return cls(team, team.rank, team.size, team.width, count)

    def _fetch(self, items: Sequence[State], ranks: Sequence[Value], slots: Sequence[Value]) -> list[State]:
        """A shuffle cannot choose among the other lane's registers, so each of them is offered in turn."""
        offered, fetched = Items(items), Items(items)
        for slot in loop(0, self.count):
            first, *rest = offered.value
            fetched.value = [
                where(wanted == slot, self.from_lane([first], rank)[0], old)
                for rank, wanted, old in zip(ranks, slots, fetched.value)
            ]
            offered.value = [*rest, first]
        return fetched.value

    def gather(self, items: Sequence[State], places: Sequence[Value]) -> list[State]:
        return self._fetch(items, [each // self.count for each in places], [each % self.count for each in places])

    def from_stripes(self, items: Sequence[State]) -> list[State]:
        places = self.runs()
        return self._fetch(items, [each % self.threads for each in places], [each // self.threads for each in places])

    def from_previous(self, item: State) -> State:
        return ptx.shuffle("up", item, 1, self.team.mask)


Tile = BlockTile | WarpTile


def shift(tile: Tile, items: Sequence[State], first: State) -> list[State]:
    """Each item's predecessor, which for the tile's first is `first`."""
    return [where(tile.rank == 0, first, tile.from_previous(items[-1])), *items[:-1]]
