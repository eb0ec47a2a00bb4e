"""Where segments meet within a tile of items."""

from __future__ import annotations

from ..._coop import ptx, warp
from ..._coop.block import Block
from ..._coop.warp import Team
from ..._dtypes import bool_, int32, int64
from ..._operands.fields import Field
from ..._stage import Int, Value, as_value, binary_search, ceil_div, choose, is_within, loop, when, where

_MOST_OFFSETS_PER_ITEM = 8
_FAR = 1 << 30


class Boundaries:
    """Shared flags that say, for `size` items from `first` and one more, whether an offset equals the item's number."""

    def __init__(self, offsets: Field, segments: Value, block: Block, first: Value, size: Int, most: int) -> None:
        self._offsets, self._segments = offsets, segments
        size += 1
        marks, half = ptx.shared(bool_, most + 1), Team.of(block.thread, ptx.WARP // 2)
        for item in loop(block.thread, size, block.threads):
            marks.store(item, False)
        target = where(half.lane == half.rank, first, first + size)
        found = warp.search(half, as_value(0, int64), segments + 1, lambda k, asked: self._offset(k, asked) >= target)
        low, high = (ptx.shuffle("idx", (found,), lane)[0] for lane in (0, half.width))
        ptx.barrier()

        def from_each_offset() -> None:
            for number in loop(low + block.thread, high, block.threads):
                item = self._offset(number) - first
                with when(is_within(item, as_value(size))):
                    marks.store(item.to(int32), True)

        def from_each_item() -> None:
            """Millions of empty segments may meet in one tile, too many for one block to walk."""
            for item in loop(block.thread, size, block.threads):
                number = binary_search(low, high - 1, lambda k, item=item: self._offset(k) >= first + item)  # type: ignore[misc]
                marks.store(item, self._offset(number) == first + item)

        choose(high - low <= _MOST_OFFSETS_PER_ITEM * size, from_each_offset, from_each_item)
        ptx.barrier()
        self.marks, self._low, self._high, self._first, self._size = marks, low, high, first, size - 1

    def _offset(self, number: Value, when: Value | bool = True) -> Value:
        return self._offsets.load(number, when).to(int64)

    def tiles_back(self, reverse: bool) -> Value:
        """How many earlier tiles of this size, at most, hold items of the segment that a scan enters this one in."""
        number = self._high if reverse else self._low - 1
        exists, stop = is_within(number, self._segments + 1), self._first + self._size
        distance = self._offset(number, exists) - stop if reverse else self._first - self._offset(number, exists)
        is_near = exists & is_within(distance, as_value(_FAR))
        return where(is_near, ceil_div(distance.to(int32), self._size), 2**31 - 1)

    def has(self, segment: Value) -> Value:
        return is_within(segment, self._segments)

    def segment_of(self, item: Value) -> Value:
        """For an item on either side of a mark. One before the first offset is in segment -1."""
        return binary_search(self._low, self._high, lambda k: self._offset(k) > item) - 1
