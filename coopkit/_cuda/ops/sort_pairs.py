"""The radix sort of `_operands/pairs.py`.

Each block counts, and then moves, one span of the tiles. So the launches are the same however few pairs there are.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._coop import ptx, warp
from ..._coop.atomic import reduce_at
from ..._coop.block import Block
from ..._coop.monoids import Bits
from ..._dtypes import int32, int64, uint64
from ..._operands.groups import to_starts
from ..._operands.pairs import Pairs, Pass, passes
from ..._stage import Value, Var, as_value, ceil_div, loop, minimum, when, where
from .. import tuning
from ..grid.digits import Histogram, Reordering, offset_in_tile
from ..grid.tiles import block_index, count_up_to
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning


def _tiles(tune: Tuning, arguments: Pass, has_work: Value) -> Iterator[tuple[Value, Value]]:
    """Where each of this block's tiles starts, and how many pairs it has."""
    length, size = arguments.length(has_work), tune.threads * tune.registers
    each = ceil_div(ceil_div(length, size).to(int32), arguments.spans)
    for tile in loop(block_index() * each, minimum((block_index() + 1) * each, ceil_div(length, size).to(int32))):
        yield (start := tile.to(int64) * size), count_up_to(length - start, size)


def _load(tune: Tuning, block: Block, array: Any, start: Value, count: Value) -> list[Value]:
    own = offset_in_tile(block, tune.registers, 0)
    skips = [k * ptx.WARP for k in range(tune.registers)]
    return [array.load_run(start + own, 1, count - own > skip, skip=skip)[0] for skip in skips]


@Kernel
def count_words(tune: Tuning, arguments: Pass) -> None:
    block, bits, (words, _) = Block.of(tune.threads), tune.radix_bits, arguments.pairs.current()
    histogram, first, differences = Histogram(block, 1 << bits), words.load(0), Var(as_value(0, uint64))
    for start, count in _tiles(tune, arguments, (arguments.shift == 0) | arguments.moves(bits)):
        for k, word in enumerate(_load(tune, block, words, start, count)):
            exists = offset_in_tile(block, tune.registers, k) < count
            histogram.add(arguments.digit(word, bits), exists)
            differences.value |= where(exists, word ^ first, 0)
    histogram.store(arguments.table, 1 << bits, arguments.spans)
    with when(arguments.shift == 0):
        (found,) = warp.reduce(Bits(), (differences.value,), block.team)
        with when(block.team.leads & (found != 0)):
            reduce_at("global", arguments.pairs.differences.address, "or", (found,))


@Kernel
def move_pairs(tune: Tuning, arguments: Pass) -> None:
    block, bits, pairs = Block.of(tune.threads), tune.radix_bits, arguments.pairs
    side, moves, tile = pairs.side.load(0), arguments.moves(bits), Reordering(block, 1 << bits, tune.registers)
    arguments.next_side.store(0, side ^ moves, (block.thread == 0) & (block_index() == 0))
    entries = [(digit * arguments.spans + block_index(), digit < 1 << bits) for digit in tile.own_digits]
    starts = Var(tuple(arguments.table.load(*each) for each in entries))

    def digit_of(word: Value) -> Value:
        return arguments.digit(word, bits)

    for start, count in _tiles(tune, arguments, moves):
        (words, rows), (new_words, new_rows) = pairs.on(side), pairs.on(1 - side)
        # Those past the end come last in the tile, where they are never stored.
        own = [
            where(offset_in_tile(block, tune.registers, k) < count, word, -1)
            for k, word in enumerate(_load(tune, block, words, start, count))
        ]
        ptx.barrier()
        counts = tile.rank(own, digit_of, starts.value)
        starts.value = tuple(a + b for a, b in zip(starts.value, counts))
        targets = []
        for place, word in zip(tile.outgoing, tile.in_order(own)):
            targets.append(tile.target(digit_of(word), place))
            new_words.store(targets[-1], word, place < count)
        for place, target, row in zip(tile.outgoing, targets, tile.in_order(_load(tune, block, rows, start, count))):
            new_rows.store(target, row, place < count)


def sort_pairs(queue: Queue, pairs: Pairs, bits: int) -> Pairs:
    tune = tuning.SORT_PAIRS
    spans = min(
        ceil_div(pairs.capacity, tune.threads * tune.registers),
        queue.device.multiprocessors * tune.resident * tune.waves,
    )
    table = queue.scratch(int32, ((spans << tune.radix_bits) + 1,))
    for each in passes(queue, Pass(pairs, table.data, spans), bits, tune.radix_bits):
        queue.launch(count_words, tune, spans, each)
        to_starts(queue, table)
        queue.launch(move_pairs, tune, spans, each)
    return each.after
