"""A scan of items that are neighbours in memory: one sequence, the rows of a matrix laid end to end, or segments."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..._coop.block import Block
from ..._coop.monoids import Segmented
from ..._coop.ptx import WARP
from ..._dtypes import bool_, int32, int64
from ..._operands.line_ends import End
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import Arrangement, View
from ..._operands.walks import Divisor
from ..._ring import StagedRing
from ..._stage import Value, ceil_div, clamp, minimum, when, where
from ..._stage.records import Int64
from .. import tuning
from ..grid.boundaries import Boundaries
from ..grid.coalescing import Coalescer
from ..grid.mailbox import LookBack, Tree
from ..grid.tiles import block_index, count_up_to, runs_of, scanned_words
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning
from .scan_run import Head
from .scan_tile import Direction, Segments, Tile, one_line, revisited, segment_end, segment_head, with_ends


class Sequence(NamedTuple):
    source: Source  # by item
    sink: Sink  # by item, with `initial` by row or segment
    direction: Direction
    items: Int64
    row_length: Any  # a `Divisor`, if there are several rows
    rows_keep_to_runs: bool  # their length is a multiple of a run's
    segments: Any
    tree: Tree


def _geometry(tune: Tuning, ring: StagedRing, has_flags: bool) -> tuple[int, int]:
    return runs_of(tune, ring.inputs + ring.outputs, scanned_words(ring) + has_flags)


def _rows_and_positions(start: Value, run: int, length: Divisor, may_wrap: bool) -> list[tuple[Value, Value]]:
    places = [length.divmod(start)]
    for _ in range(run - 1):
        row, position = places[-1]
        wraps = (position + 1 == length.value.to(position.dtype)) & may_wrap
        places.append((row + wraps.to(row.dtype), where(wraps, 0, position + 1)))
    return places


@Kernel
def scan_items(tune: Tuning, arguments: Sequence) -> None:
    source, sink, direction, items, row_length, rows_keep_to_runs, segments, tree = arguments
    ring, block, reverse = source.ring, Block.of(tune.threads), direction.reverse
    is_segmented = bool(row_length or segments)
    tile = Tile(
        block,
        LookBack(tree, Segmented(ring) if is_segmented else ring, tune.radix_bits),
        0,
        block_index(),
        0,
        ring.revisits,
    )
    run, runs = _geometry(tune, ring, is_segmented and not rows_keep_to_runs)
    size, together = tune.threads * run * runs, Coalescer(tune.threads, -run if reverse else run)
    source, sink = source._replace(x=together.of(source.x)), sink._replace(out=together.of(sink.out))

    # A reverse scan mirrors whole tiles, so that its runs stay aligned; its first tile is the ragged one.
    first = (tree.tiles - 1 - tile.number if reverse else tile.number).to(int64) * size
    offsets = [((block.warp * runs + k) * WARP + block.team.lane) * run for k in range(runs)]
    if reverse:
        offsets = [size - run - offset for offset in offsets]
    count = count_up_to(items - first, size)
    starts, counts = [first + each for each in offsets], [count - each for each in offsets]
    is_whole = count & (run - 1) == 0
    loaded = source.load(starts, counts, run, is_whole)
    if tune.prefetch:
        ahead = first + (-tune.prefetch if reverse else tune.prefetch) * size
        with when(block.thread == 0):
            for field in source.direct:
                field.prefetch(clamp(ahead, 0, items), clamp(ahead + size, 0, items))

    heads: list[list[Head]] = []
    positions = [[start + k for k in range(run)] for start in starts]
    last = 0 if reverse else items - 1
    ends = [[End(item == last, functools.partial(one_line, 0)) for item in each] for each in positions]
    if row_length:
        places = [_rows_and_positions(start, run, row_length, not rows_keep_to_runs) for start in starts]
        positions = [[position for _, position in each] for each in places]
        head_position = (row_length.value - 1 if reverse else 0 * row_length.value).to(positions[0][0].dtype)
        for each, left in zip(places, counts):
            may_lead = [not rows_keep_to_runs or k == (run - 1 if reverse else 0) for k in range(run)]
            flags = [(row, (position == head_position) & may) for (row, position), may in zip(each, may_lead)]
            heads.append(
                [
                    Head(flag, functools.partial(sink.seed, row, flag & (left > k)))
                    for k, (row, flag) in enumerate(flags)
                ]
            )
        last = row_length.value.to(head_position.dtype) - 1 - head_position
        may_close = [not rows_keep_to_runs or k == (0 if reverse else run - 1) for k in range(run)]
        ends = [
            [
                End((position == last) & (left > k) & may_close[k], functools.partial(one_line, row))
                for k, (row, position) in enumerate(each)
            ]
            for each, left in zip(places, counts)
        ]
        entry = minimum(first + size, items) - 1 if reverse else first
        row_start = entry - row_length.divmod(entry)[1]
        head_tile = ((row_start + head_position) // size).to(int32)
        tile = tile._replace(first_needed=tree.tiles - 1 - head_tile if reverse else head_tile)
    elif segments:
        boundaries = Boundaries(segments.offsets, segments.number, block, first, size, size)
        tile = tile.within(boundaries, direction)
        heads = [
            [
                segment_head(source, sink, boundaries, offset + k, item, ring.zero(), sink.seed, direction)
                for k, item in enumerate(each)
            ]
            for offset, each in zip(offsets, positions)
        ]
        ends = [
            [segment_end(source, boundaries, offset + k, item, one_line, direction) for k, item in enumerate(each)]
            for offset, each in zip(offsets, positions)
        ]
    loaded = with_ends(sink, ends, loaded)
    states = [
        [source.state(item, position, left > k) for k, (item, position) in enumerate(zip(*pair))]
        for left, *pair in zip(counts, loaded, positions)
    ]
    if is_segmented:
        scanned = tile.scan_segments(ring, states, heads, direction)
    else:
        scanned = tile.scan(ring, states, sink.seed(0), direction)
    sink.store_runs(starts, counts, revisited(sink, ends, scanned, loaded), is_whole)


def scan(
    queue: Queue, items: Items, results: Results, axes: Arrangement, direction: Direction, offsets: View | None
) -> None:
    """`axes` has no inner ones, and with `offsets` no outer ones either."""
    ring, (rows, length, _) = items.ring, axes.sizes(items.x[0].shape)
    is_segmented, count, flat = rows > 1 or offsets is not None, rows * length, axes.outer + axes.along
    has_wide_results = max(each.size for each in ring.outputs) > max(each.size for each in ring.inputs)
    is_heavy = has_wide_results and ring.words > tuning.LIGHT_STATE_WORDS
    own = tuning.RESCAN if ring.revisits else tuning.SCAN_WIDE_RESULTS if is_heavy else None
    keeps_to_runs = rows > 1 and length % _geometry(own or tuning.SCAN_WHOLE_ROWS, ring, False)[0] == 0
    tune = own or (tuning.SCAN_WHOLE_ROWS if keeps_to_runs else tuning.SCAN_ROWS if rows > 1 else tuning.SCAN)
    run, runs = _geometry(tune, ring, is_segmented and not keeps_to_runs)
    size = tune.threads * run * runs
    tiles = ceil_div(count, size)
    arguments = Sequence(
        items.direct(flat),
        results.sink(queue, flat, seed_groups=[axes.along if offsets else axes.outer]),
        direction,
        count,
        Divisor.of(length, tiles * size) if rows > 1 else None,
        keeps_to_runs,
        Segments.of(offsets),
        queue.look_back((bool_,) * is_segmented + ring.dtypes, tune.radix_bits, tiles),
    )
    queue.launch(scan_items, tune, tiles, arguments)
