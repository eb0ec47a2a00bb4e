"""Balances segments over blocks.

Walking through the items and stepping once more at the end of each segment makes a path of `items + segments`
steps. Equal pieces of it are equal work, whether segments are empty, tiny or huge.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._coop import ptx, warp
from ..._coop.block import Block
from ..._coop.warp import Team
from ..._dtypes import float64, int32, int64
from ..._operands.faults import Fault
from ..._operands.fields import Field, field_of
from ..._operands.source import Items
from ..._operands.views import View
from ..._stage import Bool, Int, Value, clamp, is_within, maximum, minimum, when, where
from ..._stage.records import Int64
from .reporter import Reporter

_SHARE_BITS = 52


class MergePath(NamedTuple):
    """Bad offsets are reported, and otherwise only ever lead to places within the arrays."""

    offsets: Field
    segments: Int64
    items: Int64
    # Of 2^_SHARE_BITS steps, how many end a segment. Dividing in the kernel would make its warps look divergent.
    share: Int64
    fault: Fault | None  # None for a plan's offsets, which are our own
    reporter: Reporter

    @classmethod
    def of(cls, items: Items, offsets: View, reporter: Reporter) -> MergePath:
        segments, edges = offsets.shape[0] - 1, items.edges
        fault = None if items.order else Fault.PARTIAL_OFFSETS if items.window else Fault.OFFSETS
        return cls(field_of(offsets), segments, edges, (segments << _SHARE_BITS) // (edges + segments), fault, reporter)

    def offset(self, number: Int, when: Bool = True) -> Value:
        return self.offsets.load(number, when).to(int64)

    def clip(self, step: Value) -> Value:
        return minimum(step, self.items + self.segments)

    def items_within(self, segments_ended: Value) -> Value:
        """A bound on the items of a piece by whose end so many segments have ended.

        An order that dropped some edges goes on past its last offset, with entries that must not be followed.
        """
        if self.fault is not None:
            return self.items
        is_last = segments_ended == self.segments
        return where(is_last, self.offset(self.segments, is_last), self.items)

    def segments_at(self, block: Block, first_step: Value, steps: Value) -> tuple[Value, Value]:
        """How many segments end before a piece, and before the next. The item at a step is the step minus that.

        A whole warp calls this, and each half of it finds one of the two.
        """
        half = Team.of(block.thread, ptx.WARP // 2)
        step = self.clip(first_step + where(half.lane == half.rank, 0, steps))

        def is_past(segment: Value, asked: Value) -> Value:
            return self.offset(segment + 1, asked) >= step - segment

        low, high = maximum(step - self.items, 0), minimum(step, self.segments)
        guess = step.to(float64) * (self.share.to(float64) * 2.0**-_SHARE_BITS)
        low, high = warp.bracket(half, low, high, guess.to(int64), is_past)
        found = (warp.search(half, low, high, is_past),)
        return ptx.shuffle("idx", found, 0)[0], ptx.shuffle("idx", found, half.width)[0]

    def first_piece(self, segment: Value, steps: Value, piece: Value) -> Value:
        """Which piece of `steps` steps a segment starts in, given that this is at most `piece`."""
        step = clamp(self.offset(segment) + segment, 0, piece.to(int64) * steps)
        return (step // steps).to(int32)

    def is_bad(self, begin: Value, end: Value) -> Bool:
        """The quick test of a segment's offsets, in their own width. A plan's need none."""
        largest = min(2**63, 1 << 8 * end.dtype.size - (end.dtype.kind == "i")) - 1
        return self.fault is not None and (end < begin) | (end > minimum(self.items, largest).to(end.dtype))

    def checked_end(self, segment: Value) -> Value:
        end = self.offsets.load(segment + 1)
        if self.fault is not None:
            with when(self.is_bad(self.offsets.load(segment), end), likely=False):
                self.reporter.report(self.fault, segment + 1, end, self.items)
        return end

    def place(self, offset: Value, base: Value, low: Int, high: Int) -> Value:
        """How far past item `base` an offset lies. Good offsets lie from `low` to `high`; bad ones are moved there."""
        return clamp(offset.to(int32) - base.to(int32), low, high)

    def check_ends(self, block: Block) -> None:
        if self.fault is not None:
            with when((ptx.special("ctaid.x") == 0) & (block.thread >= block.threads - 2)):
                position = where(block.thread & 1 == 0, 0, self.segments)
                offset = self.offsets.load(position)
                is_bad = offset.to(int64) != where(position == 0, 0, self.items)
                with when(is_bad if self.fault is Fault.OFFSETS else ~is_within(offset, self.items + 1)):
                    self.reporter.report(self.fault, position, offset, self.items)
