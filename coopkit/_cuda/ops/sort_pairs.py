"""The radix sort of `_operands/pairs.py`.

The blocks take the tiles in turns. If each took a span of them, the cache could not join what neighbouring tiles write,
and a pass would take twice as long.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._coop import ptx, warp
from ..._coop.atomic import reduce_at
from ..._coop.block import Block
from ..._coop.monoids import Bits
from ..._dtypes import int32, int64, uint64
from ..._operands.derived import sum_of
from ..._operands.groups import to_starts
from ..._operands.pairs import Pairs, Pass, passes
from ..._stage import Value, Var, as_value, ceil_div, loop, when, where
from .. import tuning
from ..grid.digits import Histogram, Reordering, offset_in_tile
from ..grid.tiles import block_index, count_up_to, thread_index
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning


def _tiles(tune: Tuning, arguments: Pass, has_work: Value) -> Iterator[tuple[Value, Value, Value, Value]]:
    """For each of this block's tiles: its number, how many there are, where it starts, and how many pairs it has."""
    length, size = arguments.length(has_work), tune.threads * tune.registers
    tiles = ceil_div(length, size).to(int32)
    for tile in loop(block_index(), tiles, arguments.spans):
        yield tile, tiles, (start := tile.to(int64) * size), count_up_to(length - start, size)
        ptx.barrier()


def _load(tune: Tuning, block: Block, array: Any, start: Value, count: Value) -> list[Value]:
    own = offset_in_tile(block, tune.registers, 0)
    skips = [k * ptx.WARP for k in range(tune.registers)]
    return [array.load_run(start + own, 1, count - own > skip, skip=skip)[0] for skip in skips]


@Kernel
def count_words(tune: Tuning, arguments: Pass) -> None:
    block, bits, (words, _) = Block.of(tune.threads), tune.radix_bits, arguments.pairs.current()
    first, differences = words.load(0), Var(as_value(0, uint64))
    for tile, tiles, start, count in _tiles(tune, arguments, (arguments.shift == 0) | arguments.moves(bits)):
        own, histogram = _load(tune, block, words, start, count), Histogram(block, 1 << bits)
        for k, word in enumerate(own):
            exists = offset_in_tile(block, tune.registers, k) < count
            histogram.add(arguments.digit(word, bits), exists)
            differences.value |= where(exists, word ^ first, 0)
        histogram.store(arguments.table, 1 << bits, tile, tiles)
    with when(arguments.shift == 0):
        (found,), known = warp.reduce(Bits(), (differences.value,), block.team), arguments.pairs.differences
        with when(block.team.leads & (found & ~known.peek(0) != 0)):
            reduce_at("global", known.address, "or", (found,))


@Kernel
def move_pairs(tune: Tuning, arguments: Pass) -> None:
    block, bits, pairs = Block.of(tune.threads), tune.radix_bits, arguments.pairs
    side, moves, ordered = pairs.side.load(0), arguments.moves(bits), Reordering(block, 1 << bits, tune.registers)
    arguments.next_side.store(0, side ^ moves, (block.thread == 0) & (block_index() == 0))

    def digit_of(word: Value) -> Value:
        return arguments.digit(word, bits)

    for tile, tiles, start, count in _tiles(tune, arguments, moves):
        (words, rows), (new_words, new_rows) = pairs.on(side), pairs.on(1 - side)
        with when(block.thread == 0):
            rows.prefetch(start, start + count)
        # Those past the end come last in the tile, where they are never stored.
        own = [
            where(offset_in_tile(block, tune.registers, k) < count, word, -1)
            for k, word in enumerate(_load(tune, block, words, start, count))
        ]
        ordered.rank(own, digit_of, arguments.table, 1 << bits, tile, tiles)
        targets = []
        for place, word in zip(ordered.outgoing, ordered.in_order(own)):
            targets.append(ordered.target(digit_of(word), place))
            new_words.store(targets[-1], word, place < count)
        moved_rows = ordered.in_order(_load(tune, block, rows, start, count))
        for place, target, row in zip(ordered.outgoing, targets, moved_rows):
            new_rows.store(target, row, place < count)


@Kernel
def rank_pairs(tune: Tuning, arguments: Pass) -> None:
    """A warp counts the pairs that come before each of a few, which is where those go."""
    pairs, lane = arguments.pairs, ptx.special("laneid")
    side, length = pairs.side.load(0), pairs.length.load(0)
    (words, rows), (new_words, new_rows) = pairs.on(side), pairs.on(1 - side)
    arguments.next_side.store(0, side ^ (length > 0), thread_index(tune) == 0)
    places = [(thread_index(tune) >> 5).to(int32) * tune.registers + k for k in range(tune.registers)]
    own, counts = [words.load(each, each < length) for each in places], [Var(0) for _ in places]
    for other in loop(lane, where(places[0] < length, length, 0), ptx.WARP):
        word = words.load(other)
        for place, mine, count in zip(places, own, counts):
            count.value += (word < mine) | ((word == mine) & (other < place))
    for place, mine, count in zip(places, own, counts):
        (rank,) = warp.reduce(sum_of((int32,), (int32,)), (count.value,), Block.of(tune.threads).team)
        with when((lane == 0) & (place < length)):
            new_words.store(rank, mine)
            new_rows.store(rank, rows.load(place))


def sort_pairs(queue: Queue, pairs: Pairs, bits: int) -> Pairs:
    if pairs.capacity <= tuning.RANKED_PAIRS:
        tune, only = tuning.RANK_PAIRS, Pass(pairs, None, None, queue.scratch(int32, (1,)).data)
        queue.launch(rank_pairs, tune, ceil_div(pairs.capacity, tune.registers * tune.threads // ptx.WARP), only)
        return only.after
    tune = tuning.SORT_PAIRS
    tiles = ceil_div(pairs.capacity, tune.threads * tune.registers)
    blocks = min(tiles, queue.device.multiprocessors * tune.resident * tune.waves)
    table = queue.scratch(int32, ((tiles << tune.radix_bits) + 1,))
    for each in passes(queue, Pass(pairs, table.data, blocks), bits, tune.radix_bits):
        queue.launch(count_words, tune, blocks, each)
        to_starts(queue, table)
        queue.launch(move_pairs, tune, blocks, each)
    return each.after
