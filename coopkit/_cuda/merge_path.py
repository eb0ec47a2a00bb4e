"""Balances segments over blocks.

Walking through the items and stepping once more at the end of each segment makes a path of `items + segments`
steps. Equal pieces of it are equal work, whether segments are empty, tiny or huge.
"""

from __future__ import annotations

from .._coop import warp
from .._coop.warp import Team
from .._dtypes import DType, int32, int64
from .._stage import Bool, Int, Value, clamp, maximum, minimum, when
from .._stage.function import Arguments
from .faults import Reporter


class MergePath:
    """Bad offsets are reported, and otherwise only ever lead to places within the arrays."""

    def __init__(self, arguments: Arguments, dtype: DType, items: Value, is_trusted: bool) -> None:
        self.offsets, self.segments = arguments.array(dtype), arguments.integer()
        self.items, self.reporter, self._is_trusted = items, Reporter(arguments), is_trusted

    def offset(self, number: Int, when: Bool = True) -> Value:
        offset: Value = self.offsets.load(number, when).to(int64)
        return offset

    def clip(self, step: Value) -> Value:
        clipped: Value = minimum(step, self.items + self.segments)
        return clipped

    def segment_at(self, team: Team, step: Value) -> Value:
        """How many segments end before `step`. The item there is `step` minus that."""
        low, high = maximum(step - self.items, 0), minimum(step, self.segments)
        return warp.search(team, low, high, lambda segment, asked: self.offset(segment + 1, asked) >= step - segment)

    def first_piece(self, segment: Value, steps: Value, piece: Value) -> Value:
        """Which piece of `steps` steps a segment starts in, given that this is at most `piece`."""
        step = clamp(self.offset(segment) + segment, 0, piece.to(int64) * steps)
        return (step // steps).to(int32)  # type: ignore[no-any-return]

    def check(self, segment: Value, start: Value, end: Value) -> None:
        if not self._is_trusted:
            self.reporter.check_offset(segment + 1, start, end.to(self.offsets.dtype), self.segments, self.items)

    def check_first(self, is_mine: Value) -> None:
        if not self._is_trusted:
            with when(is_mine):
                first = self.offset(0)
                self.reporter.check_offset(first * 0, first, first.to(self.offsets.dtype), self.segments, self.items)
