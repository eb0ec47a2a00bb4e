"""Lifts and finishes items whose rows are read through indices, as a gather's are. Each thread takes a few rows."""

from __future__ import annotations

from typing import NamedTuple

from ..._coop import ptx
from ..._coop.block import Block
from ..._dtypes import int64
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.walks import Divisor
from ..._stage import ceil_div
from ..._stage.records import Int32, Int64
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


@Kernel
def lift_rows(tune: Tuning, arguments: Rows) -> None:
    source, sink, length, columns, lanes, strips = arguments
    monoid, held, most_lanes = columns_of(tune, source.ring)
    block, (tile, number) = Block.of(tune.threads, None, lanes, most_lanes), strips.divmod(block_index())
    gap = tune.threads >> ptx.lowest_bit(lanes)
    top = tile.to(int64) * (gap * held) + row_lane(block)
    strip, rows = Strip.in_block(tune, monoid, columns, block, number).below(top), [k * gap for k in range(held)]
    left = count_up_to(length - top, gap * held)
    wanted = [left > row for row in rows]
    # A row past the end is not stored, so it need not be `zero`.
    counts = wanted if source.ring.lift_may_loop else [True] * held
    strip.store(sink, rows, wanted, strip.lift(source, rows, counts, strip.load(source.direct, rows, wanted)))


def map_rows(queue: Queue, items: Items, results: Results) -> None:
    tune, groups = tuning.MAP_ROWS, items.row_coordinates
    source, sink = items.direct(*groups), results.sink(queue, *groups)
    vector = columns_of(tune, items.ring)[0].count
    if items.columns % vector or not (source.x.has_vectors(vector) and sink.out.has_vectors(vector)):
        tune = tuning.MAP_ROWS_SPREAD
    tune = knowing_alignment(tune, items.columns, source, sink)
    monoid, held, most_lanes = columns_of(tune, items.ring)
    lanes, strips = lanes_for(items.columns, monoid.count, most_lanes)
    blocks = ceil_div(items.edges, tune.threads // lanes * held) * strips
    queue.launch(
        lift_rows, tune, blocks, Rows(source, sink, items.edges, items.columns, lanes, Divisor.of(strips, blocks))
    )
