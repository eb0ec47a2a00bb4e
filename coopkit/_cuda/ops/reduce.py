"""`reduce` in one launch: threads fold their items, then warps, then blocks, then one block the others' totals."""

from __future__ import annotations

import functools
import itertools

from ..._arrays.array import Arrays
from ..._coop import block as blocks
from ..._coop import ptx, warp
from ..._coop.block import Block
from ..._coop.monoids import Monoid, fold
from ..._coop.ptx import WARP
from ..._coop.warp import Team
from ..._dtypes import int32, int64
from ..._operands import Seed, SeedTypes, Shape, addresses, read_seed, store
from ..._ring import BoundRing
from ..._stage import Bool, Int, State, Value, Var, as_value, ceil_div, choose, clamp, loop, minimum, when, where
from ..._stage.function import Arguments
from .. import tuning
from ..grid.mailbox import Mailbox
from ..grid.memory import all_aligned, load_runs
from ..grid.tiles import (
    Strip,
    block_index,
    columns_of,
    count_up_to,
    lanes_for,
    lift_or_zero,
    padding,
    power_of_two_above,
    row_lane,
    runs_of,
    thread_index,
)
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

_SHORT_AXIS = 64
_ENOUGH_THREADS = 1 << 16


def _join_parts(monoid: Monoid, total: State, block: Block, mailbox: Mailbox, part: Value, parts: Value) -> State:
    """The first of the `parts` blocks that share an axis gets the total of them all, in its leading threads."""
    leads = block.thread < block.team.columns
    first_block = (block_index() - part).to(int64)
    result = Var(total)
    with when(leads & (part > 0)):
        mailbox.post(block.slot(first_block + part), total)
    with when((part == 0) & (parts > 1)):
        share = ceil_div((parts - 1) * block.team.columns, block.threads)
        own = 1 + (block.thread if block.most_columns == 1 else row_lane(block)) * share
        others = mailbox.total(monoid, lambda other: block.slot(first_block + other), own, share, parts)
        result.value = monoid.add(total, blocks.reduce(monoid, others, block))
    return result.value


def _geometry(tune: Tuning, ring: BoundRing) -> tuple[int, int]:
    return runs_of(tune, ring.inputs, max(ring.input_words, ring.words // 2))


@Kernel
def reduce_rows(arguments: Arguments, tune: Tuning, ring: BoundRing, seed: SeedTypes) -> None:
    """Along the last axis. Short rows get `width` lanes each; long ones, where `width` is 0, `parts` blocks."""
    x = arguments.arrays(ring.inputs)
    out = arguments.arrays(ring.outputs)
    initial = read_seed(arguments, ring, seed)
    rows, length, span = arguments.integers(3)
    width, parts, streams = arguments.integers(3, int32)
    mailbox, block = Mailbox(arguments, ring.dtypes), Block.of(tune.threads)
    run, runs = _geometry(tune, ring)

    def fold_items(team: Team, row: Value, first: Value, stop: Value, step: Int, exists: Bool = True) -> State:
        """The team takes a chunk every `step` items. The total is in its leading lane."""
        total, chunk = Var(ring.zero()), team.width * run * runs
        offsets = [(k * team.width + team.rank) * run for k in range(runs)]
        is_aligned = all_aligned(x, run) & (row * length & (run - 1) == 0)
        for start in loop(first, stop, step):
            count = where(exists, count_up_to(stop - start, chunk), 0)
            starts = [row * length + start + each for each in offsets]
            counts = [count - each for each in offsets]
            items = load_runs(
                x, starts, counts, run, is_aligned & (count & (run - 1) == 0), padding(ring), streams != 0
            )
            states = [
                [lift_or_zero(ring, item, start + offset + k, left > k) for k, item in enumerate(each)]
                for each, offset, left in zip(items, offsets, counts)
            ]
            # Where order does not matter, lanes need not meet until the end.
            here = fold(ring, [*itertools.chain(*states)]) if ring.commutative else warp.reduce_runs(ring, states, team)
            total.value = ring.add(total.value, here)
        return warp.reduce(ring, total.value, team) if ring.commutative else total.value

    def write(row: Value, total: State) -> None:
        store(out, row, ring.finish(ring.add(initial(row), total)))

    def long_rows() -> None:
        row = choose(rows == 1, lambda: as_value(0), lambda: block_index() // parts)
        part, chunk = block_index() - row * parts, WARP * run * runs
        number = (part * block.warps + block.warp).to(int64)
        if ring.commutative:  # neighbours read neighbouring memory
            total = fold_items(block.team, row.to(int64), number * chunk, length, parts * (block.warps * chunk))
        else:
            total = fold_items(block.team, row.to(int64), number * span, minimum((number + 1) * span, length), chunk)
        total = _join_parts(ring, blocks.reduce_warps(ring, total, block), block, mailbox, part, parts)
        with when((block.thread == 0) & (part == 0)):
            write(row, total)

    def short_rows() -> None:
        team, row = Team.of(block.thread, width), thread_index(tune) >> ptx.lowest_bit(width)
        total = fold_items(team, row, as_value(0, int64), length, width * (run * runs), row < rows)
        with when(team.leads & (row < rows)):
            write(row, total)

    choose(width == 0, long_rows, short_rows, likely=True)


@Kernel
def reduce_columns(arguments: Arguments, tune: Tuning, ring: BoundRing, seed: SeedTypes) -> None:
    """Along any other axis. A strip of `lanes` threads' columns gets `parts` blocks; with no lanes, one thread each."""
    x = arguments.arrays(ring.inputs)
    out = arguments.arrays(ring.outputs)
    initial = read_seed(arguments, ring, seed)
    outer, length, inner, span = arguments.integers(4)
    lanes, strips, parts = arguments.integers(3, int32)
    monoid, held, most_lanes = columns_of(tune, ring)
    mailbox = Mailbox(arguments, monoid.dtypes)

    def fold_rows(strip: Strip, matrix: Value, first: Value, stop: Value, gap: Int) -> State:
        total = Var(monoid.zero())
        for start in loop(first, stop, gap * held):
            rows = [start + k * gap for k in range(held)]
            wanted = [row < stop for row in rows]
            items = strip.load(x, [matrix * length + row for row in rows], wanted)
            total.value = monoid.add(total.value, fold(monoid, list(map(strip.lift, items, rows, wanted))))
        return total.value

    def write(strip: Strip, matrix: Value, total: State) -> None:
        strip.store(out, [matrix], [True], [monoid.add(strip.seed(initial, matrix), total)])

    def by_blocks() -> None:
        block = Block.of(tune.threads, columns=lanes, most_columns=most_lanes)
        sequence, part = block_index() // parts, block_index() % parts
        matrix = (sequence // strips).to(int64)
        strip = Strip(ring, monoid, inner, block.slot(sequence % strips))
        sharers = tune.threads // lanes
        if ring.commutative:
            total = fold_rows(strip, matrix, (part * sharers + row_lane(block)).to(int64), length, parts * sharers)
        else:
            first = (part * sharers + row_lane(block)) * span
            total = fold_rows(strip, matrix, first, minimum(first + span, length), 1)
        total = _join_parts(monoid, blocks.reduce(monoid, total, block), block, mailbox, part, parts)
        with when((block.thread < lanes) & (part == 0)):
            write(strip, matrix, total)

    def by_threads() -> None:
        matrix = thread_index(tune) // strips
        strip = Strip(ring, monoid, inner, thread_index(tune) % strips)
        with when(matrix < outer):
            write(strip, matrix, fold_rows(strip, matrix, as_value(0, int64), length, 1))

    choose(lanes == 0, by_threads, by_blocks)


def is_one_thread_each(shape: Shape, vector: int) -> bool:
    """Whether columns are so many, or so short, that threads need not share them."""
    return shape.length <= _SHORT_AXIS or shape.outer * shape.inner >= _ENOUGH_THREADS * vector


@functools.lru_cache(maxsize=256)
def _rows_launch(tune: Tuning, ring: BoundRing, rows: int, length: int, resident: int) -> tuple[int, int, list[int]]:
    """The blocks, the mailbox slots and the size arguments."""
    run, runs = _geometry(tune, ring)
    chunk, warps = WARP * run * runs, tune.threads // WARP
    streams = rows * length * sum(dtype.size for dtype in ring.inputs) <= tuning.STREAMED_BYTES
    if length <= chunk or (rows >= resident * warps and length <= chunk * warps) or rows >= 8 * resident * warps:
        width = min(WARP, power_of_two_above(ceil_div(length, run * runs)))
        return ceil_div(rows * width, tune.threads), 0, [rows, length, 0, width, 1, streams]
    tiles = ceil_div(length, chunk * warps)
    # Every part gets the same number of tiles, give or take one.
    parts = ceil_div(tiles, ceil_div(tiles, clamp(resident * tune.waves // rows, 1, tiles)))
    return (
        rows * parts,
        rows * parts if parts > 1 else 0,
        [rows, length, ceil_div(tiles, parts) * chunk, 0, parts, streams],
    )


def reduce(queue: Queue, ring: BoundRing, x: Arrays, out: Arrays, shape: Shape, seed: Seed) -> None:
    words = [*addresses(x), *addresses(out), *seed.words]
    if shape.inner == 1:
        tune = tuning.REDUCE if ring.commutative else tuning.REDUCE_IN_ORDER
        function = reduce_rows(queue.device, tune, ring, seed.types)
        count, slots, sizes = _rows_launch(tune, ring, shape.outer, shape.length, function.resident_blocks)
        return queue.launch(function, count, [*words, *sizes, *queue.mailbox(slots, ring.dtypes)])

    tune = tuning.REDUCE_COLUMNS
    function = reduce_columns(queue.device, tune, ring, seed.types)
    monoid, held, most_lanes = columns_of(tune, ring)
    if is_one_thread_each(shape, monoid.count):
        strips = ceil_div(shape.inner, monoid.count)
        count, slots, sizes = ceil_div(shape.outer * strips, tune.threads), 0, [0, 0, strips, 1]
    else:
        lanes, strips = lanes_for(shape.inner, monoid.count, most_lanes)
        sharers, sequences = tune.threads // lanes, shape.outer * strips
        # The first block collects the parts a few at a time, so there must not be too many.
        most_parts = min(ceil_div(shape.length, sharers * held), 32 * sharers)
        parts = clamp(function.resident_blocks * tune.waves // sequences, 1, most_parts)
        count = sequences * parts
        sizes = [ceil_div(shape.length, parts * sharers), lanes, strips, parts]
        slots = count * lanes if parts > 1 else 0
    queue.launch(function, count, [*words, *shape, *sizes, *queue.mailbox(slots, monoid.dtypes)])
