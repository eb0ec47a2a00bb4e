"""The last levels of a merge sort, through shared memory, for items of one or two words.

Of each two sorted groups the second is stored backwards, so the smallest item left is always at one of the two ends,
and no thread has to test whether a group has run out. It is not stable.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._dtypes import uint32, uint64
from .._stage import Memory, State, Value, binary_search, maximum, minimum, where
from . import ptx
from .exchange import BlockTile, padded, shared_words


def _merge_level(tile: BlockTile, shared: Memory, items: list[Value], level: int) -> list[Value]:
    """Merges sorted groups of 2**level threads in pairs. The last pair may be short, or lack its second group."""
    count, size = tile.count, tile.threads * tile.count
    first, own = (tile.rank & -(2 << level)) * count, tile.rank * count
    middle, end = minimum(first + (count << level), size), minimum(first + (2 * count << level), size)

    def at(place: Value) -> Value:
        return shared.load(padded(place, count))

    is_second = own >= middle
    start, step = where(is_second, middle + end - 1 - own, own), where(is_second, -1, 1)
    ptx.barrier()
    for k, item in enumerate(items):
        shared.store(padded(start + k * step, count), item)
    ptx.barrier()
    # Earlier threads take `own - first` items from the two ends, which leaves this far between the next two.
    gap = end - 1 - own
    low = binary_search(
        maximum(first, middle - 1 - gap), minimum(own, middle), lambda place: at(place + gap + 1) < at(place)
    )
    front, back, merged = at(low), at(low + gap), []
    for taken in range(1, count + 1):
        is_front = front <= back
        merged.append(where(is_front, front, back))
        if taken < count:
            low = where(is_front, low + 1, low)
            following = at(where(is_front, low, low + gap - taken))
            front, back = where(is_front, following, front), where(is_front, back, following)
    return merged


def finish(tile: BlockTile, records: Sequence[State], sorted_levels: int) -> list[State]:
    """Each group of 2**sorted_levels threads is in order already. Records are uint32, the most significant first."""
    is_wide = len(records[0]) == 2
    items = [each[0].to(uint64) << 32 | each[1].to(uint64) if is_wide else each[0] for each in records]
    shared = ptx.scratch(items[0].dtype, shared_words(tile.threads, tile.count))
    for level in range(sorted_levels, (tile.most_threads - 1).bit_length()):
        items = _merge_level(tile, shared, items, level)
    return [((item >> 32).to(uint32), item.to(uint32)) if is_wide else (item,) for item in items]
