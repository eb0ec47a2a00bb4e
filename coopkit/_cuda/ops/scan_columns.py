"""A scan down the columns of matrices, which is any scan whose axis is not the fastest in both arrays."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.block import Block
from ..._coop.monoids import Segmented
from ..._coop.ptx import WARP
from ..._dtypes import bool_, int32, int64
from ..._operands.line_ends import End
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import Arrangement, View
from ..._operands.walks import Divisor
from ..._stage import State, Value, Var, ceil_div, choose, loop, when
from ..._stage.records import Fixed, Int32, Int64
from .. import tuning
from ..grid.boundaries import Boundaries
from ..grid.mailbox import LookBack, Tree
from ..grid.patches import Patch, Sweep, Sweeps
from ..grid.strips import Strip, knowing_alignment
from ..grid.tiles import block_index, columns_of, is_one_thread_each, lanes_for, row_lane, thread_index
from ..runtime.kernel import Kernel
from ..runtime.queue import ANY_TREE, Queue
from ..tuning import Tuning
from .scan_tile import Direction, Segments, Tile, segment_end, segment_head


class Matrices(NamedTuple):
    """A tile is a strip of `lanes` threads' columns. With no lanes, each thread walks down a strip of its own."""

    source: Source  # by matrix, row and column
    sink: Sink  # the same, with `initial` by matrix, segment and column
    direction: Direction
    sweeps: Sweeps
    segments: Any
    matrices: Int64
    length: Int64
    columns: Int64
    strips: Any = None  # of each matrix, as a `Divisor`
    lanes: Int32 = 0
    tree: Tree = ANY_TREE
    walks: bool = False  # whether one block takes all the tiles of a strip in turn


@Kernel
def scan_columns(tune: Tuning, arguments: Matrices) -> None:
    whole_source, whole_sink, direction, sweeps, segments, matrices, length, columns, strips, lanes, *_ = arguments
    tree, walks = arguments.tree, arguments.walks
    monoid, held, most_lanes = columns_of(tune, whole_source.ring)
    area, reverse = sweeps.exchange_area(tune.threads, held), direction.reverse

    flagged = Segmented(monoid) if segments else monoid

    def dense_ends(strip: Strip, top: Value, count: int) -> list[End]:
        last = (0 if reverse else length - 1) - top
        return [End(last == k, functools.partial(strip.lines, 0)) for k in range(count)]

    def revisited(sink: Sink, ends: list[End], scanned: list[State], items: list[list[State]]) -> list[State]:
        return [
            monoid.join(end.results(sink, monoid.split(state), row)) for end, state, row in zip(ends, scanned, items)
        ]

    def scan_tile(tile: Tile) -> None:
        block, number, tile = tile.block, tile.number, tile._replace(revisits=whole_source.ring.revisits)
        matrix, strip_number = strips.divmod(tile.sequence)
        source, sink = whole_source.at(matrix), whole_sink.at(matrix)
        strip = Strip.in_block(tune, monoid, columns, block, strip_number)
        size, offset = tune.threads // lanes * held, row_lane(block) * held
        first = length - (number + 1).to(int64) * size if reverse else number.to(int64) * size
        if reverse:
            offset = size - held - offset
        top = first + offset
        patch = Patch(strip, sweeps, area, lanes, held, top, length, reverse)
        loaded, ends = patch.load(source.direct, source.padding), dense_ends(strip, top, held)
        if walks and tune.prefetch:
            strip.below(top + (-size if reverse else size) * tune.prefetch).prefetch(source.direct, held, length)
            if max([dtype.size for dtype in source.ring.inputs]) <= 2:
                ptx.keep_order()  # or else the first loads are unpacked, and so awaited, before the last are issued
        if segments:
            boundaries = Boundaries(segments.offsets, segments.number, block, first, size, tune.threads * held)
            ends = [segment_end(source, boundaries, offset + k, top + k, strip.lines, direction) for k in range(held)]
        items = [end.items(sink, row) for end, row in zip(ends, loaded)]
        states = patch.lift(source, items)
        if segments:
            seed = functools.partial(strip.seed, sink)
            heads = [
                segment_head(source, sink, boundaries, offset + k, top + k, monoid.zero(), seed, direction)
                for k in range(held)
            ]
            (scanned,) = tile.within(boundaries, direction).scan_segments(monoid, [states], [heads], direction)
        else:
            (scanned,) = tile.scan(monoid, [states], strip.seed(sink, 0), direction)
        # Working the rows out again is cheaper than keeping them in registers.
        patch = Patch(strip, sweeps, area, lanes, held, ptx.computed_here(top), length, reverse)
        patch.store(sink, revisited(sink, ends, scanned, items))

    def by_blocks() -> None:
        block = Block.of(tune.threads, columns=lanes, most_columns=most_lanes)
        if walks:
            total = Var(flagged.zero())
            for number in loop(0, tree.tiles):
                scan_tile(Tile(block, total, block_index(), number))
                ptx.barrier()
        else:
            # All sequences advance together, so the tile before this one has usually posted long ago.
            sequences = matrices.to(int32) * strips.value.to(int32)
            look_back = LookBack(tree, flagged, tune.radix_bits)
            scan_tile(Tile(block, look_back, block_index() % sequences, block_index() // sequences))

    def by_threads() -> None:
        matrix, number = strips.divmod(thread_index(tune))
        strip = Strip.alone(tune, monoid, columns, number, strips.value)
        with when(matrix < matrices):
            source, sink = whole_source.at(matrix), whole_sink.at(matrix)
            running, order = Var(strip.seed(sink, 0)), -1 if reverse else 1
            batch = max(1, held // 2) if area is None else held
            for start in loop(0, length, batch):
                top = length - batch - start if reverse else start
                patch, totals = Patch(strip, sweeps, area, WARP, batch, top, length, reverse), [running.value]
                ends = dense_ends(strip, top, batch)
                items = [end.items(sink, row) for end, row in zip(ends, patch.load(source.direct, source.padding))]
                for state in patch.lift(source, items)[::order]:
                    totals.append(monoid.add(totals[-1], state))
                running.value = totals[-1]
                scanned = (totals[:-1] if direction.exclusive else totals[1:])[::order]
                patch.store(sink, revisited(sink, ends, scanned, items))

    choose(not (segments or walks) and lanes == 0, by_threads, by_blocks)


def _walk(queue: Queue, arguments: Matrices) -> bool:
    """Gives each strip a block, unless they are too few to keep the card busy."""
    ring = arguments.source.ring
    is_heavy = bool(arguments.segments) or ring.words > tuning.LIGHT_STATE_WORDS
    if is_heavy:
        tune = tuning.RESCAN_HEAVY_BLOCK_COLUMNS if ring.revisits else tuning.SCAN_HEAVY_BLOCK_COLUMNS
    else:
        tune = tuning.RESCAN_BLOCK_COLUMNS if ring.revisits else tuning.SCAN_BLOCK_COLUMNS
    monoid, held, most_lanes = columns_of(tune, ring)
    lanes, strips = lanes_for(arguments.columns, monoid.count, most_lanes)
    blocks, length = arguments.matrices * strips, arguments.length
    enough = tuning.ENOUGH_HEAVY_BLOCKS if is_heavy else tuning.ENOUGH_BLOCKS
    if blocks < enough or length > tuning.LONGEST_WARP_ROW or lanes < most_lanes:
        return False
    tree = ANY_TREE._replace(tiles=ceil_div(length, tune.threads // lanes * held))
    arguments = arguments._replace(strips=Divisor.of(strips, blocks), lanes=Fixed(lanes), tree=tree, walks=True)
    queue.launch(scan_columns, knowing_alignment(tune, arguments.columns, *arguments[:2]), blocks, arguments)
    return True


def scan(
    queue: Queue,
    items: Items,
    results: Results,
    axes: Arrangement,
    direction: Direction,
    offsets: View | None,
    sweeps: Sweeps,
) -> None:
    """`sweeps` says which of the two arrays have contiguous columns."""
    ring, source, sink = items.ring, items.direct(*axes), results.sink(queue, *axes)
    matrices, length, columns = axes.sizes(items.x[0].shape)
    tune = usual = tuning.RESCAN_COLUMNS if ring.revisits else tuning.SCAN_COLUMNS
    vector = columns_of(tune, ring)[0].count
    if length <= tuning.FEW_ROWS and not offsets:
        tune = tuning.SCAN_SHORT_COLUMNS
    if sweeps != Sweeps() or columns % vector or not (source.x.has_vectors(vector) and sink.out.has_vectors(vector)):
        tune = tuning.SCAN_NARROW_COLUMNS if columns <= tuning.NARROW_COLUMNS else tuning.SCAN_COLUMNS_SPREAD
        tune = tuning.SCAN_FEW_ROWS if length <= tuning.FEW_ROWS and not offsets else tune
    if length <= tuning.FEW_ROWS:  # the cache holds what a thread's first access brings until its last
        sweeps = Sweeps()
    monoid, held, most_lanes = columns_of(tune, ring)
    if offsets is None and is_one_thread_each(matrices, length, columns, monoid.count):
        lanes, strips, tiles = 0, ceil_div(columns, monoid.count), 1
        if sweeps != Sweeps():  # a warp must keep to one matrix
            strips = ceil_div(strips, WARP) * WARP
        blocks = ceil_div(matrices * strips, tune.threads)
    else:
        lanes, strips = lanes_for(columns, monoid.count, most_lanes)
        if tune is usual and _walk(
            queue, Matrices(source, sink, direction, sweeps, Segments.of(offsets), matrices, length, columns)
        ):
            return
        tiles = ceil_div(length, tune.threads // lanes * held)
        blocks = matrices * strips * tiles
        if tune.spreads and lanes <= tuning.NARROW_LANES:
            sweeps = Sweeps(*[Sweep.ACROSS if each is Sweep.AS_HELD else each for each in sweeps])
    tree = queue.look_back((bool_,) * bool(offsets) + monoid.dtypes, tune.radix_bits, tiles, matrices * strips * lanes)
    sizes = matrices, length, columns, Divisor.of(strips, blocks * tune.threads if not lanes else blocks), lanes
    arguments = Matrices(source, sink, direction, sweeps, Segments.of(offsets), *sizes, tree)
    queue.launch(scan_columns, knowing_alignment(tune, arguments.columns, *arguments[:2]), blocks, arguments)
