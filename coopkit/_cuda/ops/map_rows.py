"""Lifts and finishes items whose rows are read through indices, as a gather's are. It can add up rows too."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

from ..._coop import ptx, warp
from ..._coop.block import Block
from ..._coop.monoids import fold
from ..._coop.warp import Team
from ..._dtypes import int64
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import INT32_LIMIT, Axes
from ..._operands.walks import Divisor
from ..._stage import ceil_div, doubling, when
from ..._stage.records import Fixed, Int32, Int64
from .. import tuning
from ..grid.strips import Strip, knowing_alignment
from ..grid.tiles import block_index, columns_of, count_up_to, lanes_for, row_lane
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning


class Rows(NamedTuple):
    source: Source  # by row and column
    sink: Sink
    rows: Int64
    columns: Int32
    lanes: Int32  # that share a row
    strips: Divisor
    streams: bool = False  # whether the results should leave the cache before the rows that are read again and again
    width: Any = None  # if each so many lanes add up what they hold, as a `Fixed`; the sink then has a column for each


@Kernel
def lift_rows(tune: Tuning, arguments: Rows) -> None:
    source, sink, length, columns, lanes, strips, streams, width = arguments
    monoid, held, most_lanes = columns_of(tune, source.ring)
    block, (tile, number) = Block.of(tune.threads, None, lanes, most_lanes), strips.divmod(block_index())
    gap = tune.threads >> ptx.lowest_bit(lanes)
    top = tile.to(int64) * (gap * held) + row_lane(block)
    strip, rows = Strip.in_block(tune, monoid, columns, block, number).below(top), [k * gap for k in range(held)]
    left = count_up_to(length - top, gap * held)
    wanted = [left > row for row in rows]
    # A row past the end is not stored, so it need not be `zero`.
    counts = wanted if source.ring.lift_may_loop else [True] * held
    states = strip.lift(source, rows, counts, strip.load(source.direct, rows, wanted))
    if width is None:
        out = [each._replace(data=dataclasses.replace(each.data, streams=streams)) for each in sink.out]
        return strip.store(sink._replace(out=out), rows, wanted, states)
    team, (first,) = Team.of(block.thread, width), strip.firsts
    totals = [warp.reduce(source.ring, fold(source.ring, monoid.split(state)), team) for state in states]
    own = sink.moved((top, first // (width * monoid.count)))
    for row, on, total in zip(rows, wanted, totals):
        with when(team.leads & on & (first < columns)):
            own.write((row, 0), total)


def _launch(queue: Queue, tune: Tuning, items: Items, source: Source, sink: Sink, **options: Any) -> None:
    monoid, held, most_lanes = columns_of(tune, items.ring)
    lanes, strips = lanes_for(items.columns, monoid.count, most_lanes)
    blocks = ceil_div(items.edges, tune.threads // lanes * held) * strips
    sizes = items.edges, items.columns, lanes, Divisor.of(strips, blocks)
    tune = knowing_alignment(tune, items.columns, source, None if "width" in options else sink)
    queue.launch(lift_rows, tune, blocks, Rows(source, sink, *sizes, **options))


def map_rows(queue: Queue, items: Items, results: Results) -> None:
    tune, groups = tuning.MAP_ROWS, items.row_coordinates
    source, sink = items.direct(*groups), results.sink(queue, *groups)
    vector = columns_of(tune, items.ring)[0].count
    if items.columns % vector or not (source.x.has_vectors(vector) and sink.out.has_vectors(vector)):
        tune = tuning.MAP_ROWS_SPREAD
    size = sum([each.size * each.dtype.size for each in results.out])
    _launch(queue, tune, items, source, sink, streams=size > tuning.CACHED_RESULT_BYTES)


def try_reduce(queue: Queue, items: Items, results: Results, along: Axes) -> bool:
    """Adds up along the last axes of each row, if a power of two of a warp's lanes covers them."""
    tune, shape = tuning.REDUCE_MAPPED_ROWS, items.x[0].shape
    first, (monoid, _, most_lanes) = len(shape) - len(along), columns_of(tune, items.ring)
    if not first or along != tuple(range(first, len(shape))) or not 1 < items.columns <= INT32_LIMIT:
        return False
    length, source = math.prod(shape[first:]), items.direct(*items.row_coordinates)
    width = next((each for each in doubling(1, most_lanes + 1) if each * monoid.count == length), None)
    if width is None or not source.x.has_vectors(monoid.count):
        return False
    _launch(queue, tune, items, source, results.sink(queue, (0,), tuple(range(1, first))), width=Fixed(width))
    return True
