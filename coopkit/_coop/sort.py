"""Stable sorts of a tile. Keys are sorted together with their places, and whatever else moves is then gathered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from .._dtypes import int32, uint16, uint32
from .._stage import Bool, State, Value, from_words, maximum, to_words, where
from . import merge, network, ptx
from .codes import ByValue, Packing, Span
from .exchange import BlockTile, Tile
from .ptx import WARP
from .rank import Ranking, counter_words

_DIGIT_BITS = 8
_MOST_MERGED_WORDS = 8192  # a merge holds whole items in shared memory, and more would leave room for few blocks
_SET_ASIDE = 1 << 16  # above every place


class Coding(Protocol):
    def encode(self, key: State) -> State:
        """Unsigned integers that sort as the key should, the most significant first."""


def _can_merge(tile: BlockTile, words: int) -> bool:
    return words <= 2 and words * tile.threads * tile.count <= _MOST_MERGED_WORDS


def _prefers_radix(tile: BlockTile, passes: int, words: int) -> bool:
    """A comparison sort's work for each item grows with the tile, and a radix sort's with the length of the keys.

    The unit is one step of a network on one word. The numbers are fitted to the times of an H100 and an H200.
    """
    levels = (tile.threads * tile.count - 1).bit_length()
    steps = min((levels + 1) / 2, 4.7) if _can_merge(tile, words) else (levels + 1) / 2
    return passes * (14 + 6 * words + 24 / tile.count) < words * levels * steps


def _network_levels(tile: BlockTile, words: int) -> int:
    """How many levels the network sorts before merges take over. A merge's search pays off over enough words."""
    levels = (tile.most_threads - 1).bit_length()
    is_odd = tile.count % 2 == 1  # then the network has to sort each thread's items anew at every level
    if not _can_merge(tile, words) or (words == 1 and tile.count <= (5 if is_odd else 8)):
        return levels
    return min(levels, 2 if is_odd and tile.count > 8 else 5)


def _comparison_sort(tile: Tile, records: list[State]) -> list[State]:
    if not isinstance(tile, BlockTile):
        return network.sort(tile, records)
    levels = _network_levels(tile, len(records[0]))
    records = network.sort(tile, records, levels=levels)
    return records if 1 << levels >= tile.most_threads else merge.finish(tile, records, levels)


def _radix_sort(tile: BlockTile, records: list[State], spans: Sequence[Span]) -> list[State]:
    """Sorts by the bits of `spans`, which has the least significant first."""
    digits = [Span(word, shift + k, _DIGIT_BITS) for word, shift, bits in spans for k in range(0, bits, _DIGIT_BITS)]
    block = tile.block
    in_warp_order = [(block.warp * tile.count + k) * WARP + block.team.lane for k in range(tile.count)]
    ranking = Ranking(block, 1 << _DIGIT_BITS, ptx.scratch(int32, counter_words(block, 1 << _DIGIT_BITS)))
    places = tile.runs()
    for number, digit in enumerate(digits):
        # Only runs need the padding that `rearrange` adds.
        records = (tile.move if number else tile.rearrange)(records, places, in_warp_order)
        ptx.barrier()
        ranks = ranking.count(records, digit.of, lambda record: True)
        ranking.accumulate()
        places = ranking.places(records, digit.of, ranks)
    return tile.rearrange(records, places, tile.runs())


def _are_valid(tile: Tile, valid: Value | None) -> list[Bool]:
    return [valid is None or place < valid for place in tile.runs()]


def by_code(tile: Tile, coding: Coding, keys: list[State], values: list[State], valid: Value | None) -> list[State]:
    """Gives each key followed by its values, of which there may be none. Items past `valid` stay as they are."""
    counted = _are_valid(tile, valid)
    codes = [tuple(where(on, code, -1) for code in coding.encode(key)) for key, on in zip(keys, counted)]
    decode = coding.decode if isinstance(coding, ByValue) and coding.can_decode else None
    carried = values if decode else [key + value for key, value in zip(keys, values)]
    # Where nothing tells equal keys apart, any sort is stable. Otherwise each code ends in a tag: its place.
    has_tags, code_types = bool(carried[0]), tuple(code.dtype for code in codes[0])
    packing = Packing(code_types + (uint16,) * has_tags)
    tags = [(place.to(uint16),) * has_tags for place in tile.runs()]
    passes = sum(dtype.size for dtype in code_types)
    is_radix = isinstance(tile, BlockTile) and tile.threads % WARP == 0 and _prefers_radix(tile, passes, packing.words)
    # A radix sort is stable without places, so the word that they would take can hold what has to move.
    is_direct = is_radix and packing.words > Packing(code_types).words and len(to_words(carried[0])) == 1
    if is_direct:
        packing, tags = Packing((*code_types, uint32)), [tuple(to_words(each)) for each in carried]
    records = [packing.pack(code + tag) for code, tag in zip(codes, tags)]
    if is_radix and isinstance(tile, BlockTile):
        records = _radix_sort(tile, records, packing.spans[has_tags:])
    else:
        records = _comparison_sort(tile, records)
    codes = list(map(packing.unpack, records))
    if is_direct:
        carried = [from_words(code[-1:], (carried[0][0].dtype,)) for code in codes]
    elif has_tags:
        carried = tile.gather(carried, [code[-1].to(int32) for code in codes])
    if not decode:
        return carried
    decoded = [decode(code[: len(code_types)]) for code in codes]
    return [where(on, new, old) + rest for on, new, old, rest in zip(counted, decoded, keys, carried)]


def by_comparison(
    tile: Tile,
    less: Callable[[State, State, Value], Value],
    keys: list[State],
    values: list[State],
    valid: Value | None,
    go_last: Sequence[Bool],
) -> list[State]:
    """As `by_code`. `less(a, b, counts)` also gets keys that are past `valid` or `go_last`, and is then not heeded."""

    def precedes(a: State, b: State) -> Value:
        """Of two keys, the later one must be less to come first. So both sides agree, whatever `less` does."""
        is_earlier, counts = a[-1] < b[-1], maximum(a[-1], b[-1]) < _SET_ASIDE
        later, earlier = where(is_earlier, b[:-1], a[:-1]), where(is_earlier, a[:-1], b[:-1])
        return is_earlier ^ (counts & less(later, earlier, counts))

    places = [
        where(on, where(is_last, place + _SET_ASIDE, place), place + _SET_ASIDE)
        for place, on, is_last in zip(tile.runs(), _are_valid(tile, valid), go_last)
    ]
    records = network.sort(tile, [(*key, place) for key, place in zip(keys, places)], precedes)
    if values[0]:
        values = tile.gather(values, [record[-1] & (_SET_ASIDE - 1) for record in records])
    return [record[:-1] + rest for record, rest in zip(records, values)]


def senders(tile: Tile, targets: Sequence[Value], striped: bool) -> list[Value]:
    """For each place of this thread's run, or its stripe, the place of the item that has it as its target.

    The targets are within the tile. If two are the same, some thread gets a -1.
    """
    if isinstance(tile, BlockTile):
        return tile.senders(targets, tile.stripes() if striped else tile.runs())
    records = network.sort(tile, [((target << 16 | place).to(uint32),) for target, place in zip(targets, tile.runs())])
    found = [
        (where(word >> 16 == place, (word & 0xFFFF).to(int32), -1),) for (word,), place in zip(records, tile.runs())
    ]
    return [place for (place,) in (tile.gather(found, tile.stripes()) if striped else found)]
