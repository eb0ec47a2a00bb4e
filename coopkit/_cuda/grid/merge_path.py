"""Balances segments over blocks.

Walking through the items and stepping once more at the end of each segment makes a path of `items + segments`
steps. Equal pieces of it are equal work, whether segments are empty, tiny or huge.
"""

from __future__ import annotations

import numpy as np

from ..._arrays.array import Array
from ..._coop import ptx, warp
from ..._coop.block import Block
from ..._coop.warp import Team
from ..._dtypes import DType, float64, int32, int64
from ..._faults import Fault
from ..._stage import Bool, Int, Value, clamp, maximum, minimum, when, where
from ..._stage.function import Arguments, scalar_words
from ..runtime.faults import Reporter
from ..runtime.queue import Queue


def path_words(queue: Queue, offsets: Array, items: int) -> list[int]:
    """The arguments of a `MergePath`."""
    segments = offsets.shape[0] - 1
    # The share of the steps that end a segment. Dividing in the kernel would make its warps' code look divergent.
    share = np.float64(segments / (items + segments))
    return [offsets.address, segments, *scalar_words(share), queue.reporter()]


class MergePath:
    """Bad offsets are reported, and otherwise only ever lead to places within the arrays."""

    def __init__(self, arguments: Arguments, dtype: DType, items: Value, is_trusted: bool) -> None:
        self.offsets, self.segments = arguments.array(dtype), arguments.integer()
        self._share = arguments.scalar(float64)
        self.items, self.reporter, self._is_trusted = items, Reporter(arguments), is_trusted

    def offset(self, number: Int, when: Bool = True) -> Value:
        return self.offsets.load(number, when).to(int64)

    def clip(self, step: Value) -> Value:
        return minimum(step, self.items + self.segments)

    def segments_at(self, block: Block, first_step: Value, steps: Value) -> tuple[Value, Value]:
        """How many segments end before a piece, and before the next. The item at a step is the step minus that.

        A whole warp calls this, and each half of it finds one of the two.
        """
        half = Team.of(block.thread, ptx.WARP // 2)
        step = self.clip(first_step + where(half.lane == half.rank, 0, steps))

        def is_past(segment: Value, asked: Value) -> Value:
            return self.offset(segment + 1, asked) >= step - segment

        low, high = maximum(step - self.items, 0), minimum(step, self.segments)
        low, high = warp.bracket(half, low, high, (step.to(float64) * self._share).to(int64), is_past)
        found = (warp.search(half, low, high, is_past),)
        return ptx.shuffle("idx", found, 0)[0], ptx.shuffle("idx", found, half.width)[0]

    def first_piece(self, segment: Value, steps: Value, piece: Value) -> Value:
        """Which piece of `steps` steps a segment starts in, given that this is at most `piece`."""
        step = clamp(self.offset(segment) + segment, 0, piece.to(int64) * steps)
        return (step // steps).to(int32)

    def is_bad(self, begin: Value, end: Value) -> Bool:
        """The quick test of a segment's offsets, in their own width. A plan's need none."""
        largest = min(2**63, 1 << 8 * end.dtype.size - (end.dtype.kind == "i")) - 1
        return not self._is_trusted and (end < begin) | (end > minimum(self.items, largest).to(end.dtype))

    def checked_end(self, segment: Value) -> Value:
        end = self.offsets.load(segment + 1)
        if not self._is_trusted:
            with when(self.is_bad(self.offsets.load(segment), end), likely=False):
                self.reporter.report(Fault.OFFSETS, segment + 1, end, self.items)
        return end

    def place(self, offset: Value, base: Value, low: Int, high: Int) -> Value:
        """How far past item `base` an offset lies. Good offsets lie from `low` to `high`; bad ones are moved there."""
        return clamp(offset.to(int32) - base.to(int32), low, high)

    def check_ends(self, block: Block) -> None:
        if not self._is_trusted:
            with when((ptx.special("ctaid.x") == 0) & (block.thread >= block.threads - 2)):
                position = where(block.thread & 1 == 0, 0, self.segments)
                offset = self.offsets.load(position)
                with when(offset.to(int64) != where(position == 0, 0, self.items)):
                    self.reporter.report(Fault.OFFSETS, position, offset, self.items)
