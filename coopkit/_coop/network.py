"""Batcher's bitonic sort, on items that stay in registers. Its steps do not depend on the data, and it is not stable.

Every comparison here leaves the smaller item in the earlier place. Threads that are missing from a power of two
therefore act as if they held the largest items, and comparisons with them are just left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._dtypes import uint64
from .._stage import Int, State, Value, loop, maximum, minimum, where
from .exchange import BlockTile, Items, Tile
from .ptx import WARP

Precedes = Callable[[State, State], Value]

_LANE_BITS = 5
_MOST_UNROLLED = 8  # items for each thread; with more, unrolling gains little and takes long to compile


def is_smaller(a: State, b: State) -> Value:
    """Compares numbers made of uint32 words, the most significant first."""
    if len(a) == 1:
        return a[0] < b[0]
    high_a, high_b = (each[0].to(uint64) << 32 | each[1].to(uint64) for each in (a, b))
    return high_a < high_b if len(a) == 2 else (high_a < high_b) | (high_a == high_b) & is_smaller(a[2:], b[2:])


def _sorting_pairs(count: int) -> Iterator[tuple[int, int]]:
    """The comparisons of an odd-even merge sort, which has fewer than a bitonic one."""
    for run in (1 << k for k in range((count - 1).bit_length())):
        for gap in (run >> k for k in range(run.bit_length())):
            for low in range(count - gap):
                if low // (2 * run) == (low + gap) // (2 * run) and bool(low & gap) == (gap < run):
                    yield low, low + gap


def _merging_pairs(count: int) -> Iterator[tuple[int, int]]:
    """The comparisons that sort a bitonic run. Only one of even length splits into two such runs."""
    if count % 2:
        yield from _sorting_pairs(count)
    else:
        half = count // 2
        yield from ((low, low + half) for low in range(half))
        yield from ((first + low, first + high) for first in (0, half) for low, high in _merging_pairs(half))


def sort(
    tile: Tile, unsorted: Sequence[State], precedes: Precedes = is_smaller, levels: int | None = None
) -> list[State]:
    """Of two items that differ, exactly one must precede the other. With `levels`, it sorts each 2**levels threads."""
    items = Items(unsorted)
    steps: Callable[[Int, Int], Any] = range if tile.count <= _MOST_UNROLLED else loop
    levels = (tile.most_threads - 1).bit_length() if levels is None else levels

    def within_thread(pairs: Iterator[tuple[int, int]]) -> None:
        own = items.value
        for low, high in pairs:
            swaps = precedes(own[high], own[low])
            own[low], own[high] = where(swaps, own[high], own[low]), where(swaps, own[low], own[high])
        items.value = own

    def kept(own: State, other: State, is_later: Value) -> State:
        if precedes is is_smaller and len(own) == 1:
            return (where(is_later, maximum(own[0], other[0]), minimum(own[0], other[0])),)
        return where(precedes(other, own) ^ is_later, other, own)

    def with_partner(flipped: Int, in_warp: bool, mirrored: bool = False) -> None:
        """The partner's rank differs from this thread's in the bits `flipped`."""
        partner, own = tile.rank ^ flipped, items.value
        is_whole = isinstance(tile.threads, int) and (
            tile.threads.bit_count() == 1 or (in_warp and tile.threads % WARP == 0)
        )
        exists = is_whole or partner < tile.threads
        source = where(exists, partner, tile.rank)
        others = (
            tile.from_thread(own, source)
            if isinstance(tile, BlockTile) and not in_warp
            else tile.from_lane(own, source)
        )
        others = others[::-1] if mirrored else others
        items.value = [where(exists, kept(a, b, partner < tile.rank), a) for a, b in zip(own, others)]

    # Each level merges sorted groups of 2**level threads in pairs, starting with one against the other's mirror image.
    within_thread(_sorting_pairs(tile.count))
    for level in steps(0, min(levels, _LANE_BITS)):
        with_partner((2 << level) - 1, in_warp=True, mirrored=True)
        for step in steps(0, level):
            with_partner(1 << (level - 1 - step), in_warp=True)
        within_thread(_merging_pairs(tile.count))
    for level in steps(_LANE_BITS, levels) if levels > _LANE_BITS else ():
        with_partner((2 << level) - 1, in_warp=False, mirrored=True)
        for step in steps(0, level - _LANE_BITS):
            with_partner(1 << (level - 1 - step), in_warp=False)
        for step in steps(0, _LANE_BITS):
            with_partner(WARP // 2 >> step, in_warp=True)
        within_thread(_merging_pairs(tile.count))
    return items.value
