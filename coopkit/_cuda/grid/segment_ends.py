"""One warp's piece of a merge path: where its segments end, and the totals of the items between those ends."""

from __future__ import annotations

from ..._coop import ptx, warp
from ..._coop.block import Block, SharedStates
from ..._coop.monoids import Monoid
from ..._coop.ptx import WARP
from ..._dtypes import int32, int64, uint32
from ..._stage import State, Value, Var, as_value, minimum, when, where
from .merge_path import MergePath
from .tiles import block_index, count_up_to

_NEVER = 2**31 - 1


class Piece:
    """The `ends` segments from `low`, and the items at the places from `start` to `stop`, counted from item `base`."""

    def __init__(self, path: MergePath, block: Block, steps: Value) -> None:
        # After a shuffle the assembler knows that all lanes agree, and keeps what follows in uniform registers.
        (number,) = ptx.shuffle("idx", (block.warp,), 0)
        first_step = (block_index().to(int64) * block.warps + number) * steps
        self.low, self.high = path.segments_at(block, first_step, steps)
        first, last = path.clip(first_step) - self.low, path.clip(first_step + steps) - self.high
        if path.fault is None:
            (limit,) = ptx.shuffle("idx", (path.items_within(self.high),), 0)
            first, last = minimum(first, limit), minimum(last, limit)
        self.base = first & -WARP
        self.start = (first - self.base).to(int32)
        self.stop = self.start + count_up_to(last - first, steps)
        self.ends = count_up_to(self.high - self.low, steps)


class Batch:
    """The offsets of some consecutive segments of a piece, `held` for each lane, in registers."""

    def __init__(self, path: MergePath, piece: Piece, lane: Value, held: int) -> None:
        self._path, self._piece, self._lane, self._held = path, piece, lane, held
        self._offsets = path.offsets.moved(piece.low)
        self.size = held * WARP
        self._first, self._loaded = Var(0), Var(self._load(as_value(0)))

    def _load(self, first: Value) -> State:
        own, left = first + self._lane, self._piece.ends - first
        bounds = [
            self._offsets.load_run(own, 1, self._lane < left - skip, skip=skip + side)[0]
            for skip in range(0, self.size, WARP)
            for side in range(2)
        ]
        return *bounds, *self._offsets.load_run(first, 1, self.size < left, skip=self.size + 1)

    def move_to(self, first: Value) -> None:
        with when(first != self._first.value):
            self._first.value, self._loaded.value = first, self._load(first)

    def segments(self) -> list[State]:
        """The number in the piece, the beginning and the end of each of this lane's."""
        own, loaded = self._first.value + self._lane, self._loaded.value
        return [(own + k * WARP, *loaded[2 * k : 2 * k + 2]) for k in range(self._held)]

    def places(self) -> list[Value]:
        """Where this lane's segments end."""
        return [self._place(number, end) for number, _, end in self.segments()]

    def next_place(self) -> Value:
        """Where the segment after the batch ends."""
        return self._place(self._first.value + self.size, self._loaded.value[-1])

    def _place(self, number: Value, end: Value) -> Value:
        piece = self._piece
        return where(number < piece.ends, self._path.place(end, piece.base, piece.start, piece.stop), _NEVER)


class Marks:
    """Where segments end in a window, of which each lane holds `run` consecutive items."""

    def __init__(self, monoid: Monoid, block: Block, run: int) -> None:
        self._monoid, self._block, self._run = monoid, block, run
        self._bits = ptx.shared(uint32, block.threads)
        # A row for each place in a run keeps the lanes in different banks, and the padding the readers.
        self._pitch = block.threads + 2
        self._totals = SharedStates(monoid.dtypes, run * self._pitch)
        self._bits.store(block.thread, 0)
        ptx.warp_barrier()

    def _holder(self, place: Value) -> Value:
        return self._block.warp * WARP + place // self._run

    def set(self, place: Value) -> None:
        self._bits.update("or", self._holder(place), 1 << (place % self._run).to(uint32))

    def fold(self, carry: State, states: list[State]) -> State:
        """Adds up `carry` and then each lane's run between the marks, and clears those. Gives what is left over."""
        monoid, block = self._monoid, self._block
        ptx.warp_barrier()
        bits, running = self._bits.load(block.thread), Var(where(block.team.leads, carry, monoid.zero()))
        self._bits.store(block.thread, 0)
        for k, state in enumerate(states):
            with when(bits & 1 << k != 0):
                self._totals[k * self._pitch + block.thread], running.value = running.value, monoid.zero()
            running.value = monoid.add(running.value, state)
        before, total = warp.segmented_scan(monoid, bits != 0, running.value, block.team)
        with when(bits != 0):
            first = ptx.lowest_bit(bits) * self._pitch + block.thread
            self._totals[first] = monoid.add(before[1:], self._totals[first])
        ptx.warp_barrier()
        return total[1:]

    def total_before(self, place: Value) -> State:
        """That of the items between this mark and the one before it."""
        return self._totals[place % self._run * self._pitch + self._holder(place)]
