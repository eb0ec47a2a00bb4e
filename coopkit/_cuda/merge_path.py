"""Balances segments over blocks.

Walking through the items and stepping once more at the end of each segment makes a path of `items + segments`
steps. Equal pieces of it are equal work, whether segments are empty, tiny or huge.
"""

from __future__ import annotations

from .._coop import ptx, warp
from .._coop.block import Block
from .._coop.warp import Team
from .._dtypes import DType, int32, int64
from .._faults import Fault
from .._stage import Bool, Int, State, Value, clamp, loop, maximum, minimum, when, where
from .._stage.function import Arguments
from .faults import Reporter


class MergePath:
    """Bad offsets are reported, and otherwise only ever lead to places within the arrays."""

    def __init__(self, arguments: Arguments, dtype: DType, items: Value, is_trusted: bool) -> None:
        self.offsets, self.segments = arguments.array(dtype), arguments.integer()
        self.items, self.reporter, self._is_trusted = items, Reporter(arguments), is_trusted

    def offset(self, number: Int, when: Bool = True) -> Value:
        return self.offsets.load(number, when).to(int64)

    def clip(self, step: Value) -> Value:
        return minimum(step, self.items + self.segments)

    def segment_at(self, team: Team, step: Value) -> Value:
        """How many segments end before `step`. The item there is `step` minus that."""
        low, high = maximum(step - self.items, 0), minimum(step, self.segments)
        return warp.search(team, low, high, lambda segment, asked: self.offset(segment + 1, asked) >= step - segment)

    def first_piece(self, segment: Value, steps: Value, piece: Value) -> Value:
        """Which piece of `steps` steps a segment starts in, given that this is at most `piece`."""
        step = clamp(self.offset(segment) + segment, 0, piece.to(int64) * steps)
        return (step // steps).to(int32)

    def bounds(self, segment: Value, when: Bool = True, skip: int = 0) -> State:
        """Where the segment `skip` past this one begins and ends, as stored. A plan's need no check, nor beginning."""
        (end,) = self.offsets.load_run(segment, 1, when, skip=skip + 1)
        return end if self._is_trusted else self.offsets.load_run(segment, 1, when, skip=skip)[0], end

    def place(self, offset: Value, base: Value, low: Int, high: Int) -> Value:
        """How far past item `base` an offset lies. Good offsets lie from `low` to `high`; bad ones are moved there."""
        return clamp(offset.to(int32) - base.to(int32), low, high)

    def check(self, segment: Value, begin: Value, end: Value) -> None:
        """The quick test of a segment's `bounds`, in their own width."""
        if not self._is_trusted:
            largest = min(2**63, 1 << 8 * end.dtype.size - (end.dtype.kind == "i")) - 1
            with when((end < begin) | (end > minimum(self.items, largest).to(end.dtype)), likely=False):
                self.reporter.report(Fault.OFFSETS, segment + 1, end, self.items)

    def check_all(self, block: Block, low: Value, high: Value) -> None:
        """Bad offsets can give a piece more segments than it has steps, which it then does not walk."""
        if not self._is_trusted:
            for segment in loop(low + block.thread, high, block.threads):
                self.check(segment, *self.bounds(segment))

    def check_ends(self, block: Block) -> None:
        if not self._is_trusted:
            with when((ptx.special("ctaid.x") == 0) & (block.thread >= block.threads - 2)):
                position = where(block.thread & 1 == 0, 0, self.segments)
                offset = self.offsets.load(position)
                with when(offset.to(int64) != where(position == 0, 0, self.items)):
                    self.reporter.report(Fault.OFFSETS, position, offset, self.items)
