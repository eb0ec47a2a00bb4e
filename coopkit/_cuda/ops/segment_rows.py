"""Segmented reduce of whole rows, which plans, grouped scatter and SpMV with a matrix are too.

A block takes one tile of the merge path and a strip of columns. Teams of lanes each walk a piece of the tile,
several rows in flight, and write the segments that lie within it. A block scan joins the pieces, and a
look-back the tiles.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._coop import block as blocks
from ..._coop import ptx
from ..._coop.block import Block, SharedStates
from ..._coop.monoids import Segmented
from ..._dtypes import int32, int64, uint16
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import View
from ..._stage import (
    Memory,
    State,
    Value,
    Var,
    binary_search,
    ceil_div,
    clamp,
    loop,
    maximum,
    minimum,
    repeat,
    when,
    where,
)
from ..._stage.records import Int32
from .. import tuning
from ..grid.mailbox import LookBack, Tree
from ..grid.merge_path import MergePath
from ..grid.strips import Strip, knowing_alignment
from ..grid.tiles import block_index, columns_of, count_up_to, lanes_for, row_lane
from ..runtime.kernel import Kernel
from ..runtime.queue import ANY_TREE, Queue
from ..tuning import Tuning

# An edge's weights may take the first number of bytes of shared memory, or the second if a row of states is no larger
# than the third number of words. The scan of the teams' totals takes what is left.
_SHARED_WEIGHT_BYTES, _MORE_WEIGHT_BYTES, _SMALL_ROW_WORDS = 4, 8, 128
_SKIPPED = -1


class _Tile:
    """A tile's segment ends, edges and rows, fetched by the whole block so that teams never wait for them."""

    def __init__(
        self, source: Source, path: MergePath, block: Block, first_step: Value, steps: Value, most_steps: int
    ) -> None:
        self._source = source
        cuts = ptx.shared(int64, 2)
        with when(block.warp == 0):
            found = path.segments_at(block, first_step, steps)
            with when(block.team.leads):
                cuts.store_run(0, found)
        ptx.barrier()
        self.low, self.high = cuts.load(0), cuts.load(1)
        self.first_item = first_step - self.low
        self.steps = (path.clip(first_step + steps) - first_step).to(int32)
        self.segments = count_up_to(self.high - self.low, self.steps)
        left = count_up_to(path.items_within(self.high) - self.first_item, self.steps)
        self.count = minimum(self.steps - self.segments, left)

        # Teams read a little past the last item, which saves them a test.
        size, self._ends = most_steps + ptx.WARP, ptx.shared(uint16, most_steps + 1)
        shared_weights = tuple(field.dtype for field in source.weights_by_edge)
        self._weights = SharedStates(shared_weights, size) if shared_weights else None
        needs_edges = source.ring.lift_takes_position or (source.weights and not shared_weights)
        is_listed = source.is_indirect or source.mask or source.window or shared_weights
        self._rows = ptx.shared(int32, size) if is_listed else None
        self._edges = ptx.shared(int32, size) if source.order and source.gather and needs_edges else None
        for segment in loop(self.low + block.thread, self.high, block.threads):
            end = path.checked_end(segment)
            with when(segment - self.low < self.segments):
                self._ends.store((segment - self.low).to(int32), path.place(end, self.first_item, 0, self.count))
        if self._rows:
            for item in loop(block.thread, self.count, block.threads):
                self._fetch(item, path, self._rows)
        ptx.barrier()

    def _fetch(self, item: Value, path: MergePath, rows: Memory) -> None:
        source = self._source
        (entry,) = source.trace([self.first_item + item], [True])
        if self._weights and entry.weight:
            self._weights[item] = entry.weight
        if self._edges:
            self._edges.store(item, entry.edge)
        if source.gather and source.gather_fault:
            with when(~entry.is_in_range & entry.is_kept, likely=False):
                path.reporter.report(source.gather_fault, entry.edge, entry.row, source.rows)
        row = entry.row.to(int32) if source.is_indirect else item
        rows.store(item, where(entry.is_in_range & entry.is_kept, row, _SKIPPED))

    def end(self, segment: Value) -> Value:
        return self._ends.load(segment).to(int32)

    def cut(self, step: Value) -> tuple[Value, Value]:
        """The segment and the item at a step of the tile."""
        step = minimum(step, self.segments + self.count)
        low, high = maximum(step - self.count, 0), minimum(step, self.segments)
        segment = binary_search(low, high, lambda k: self.end(k) >= step - k)
        return segment, step - segment

    def locate(self, first: Value, k: int, wanted: Value) -> tuple[Value, Value, Value]:
        """The edge and the row of item `first + k`, and whether it is still wanted."""
        in_turn = self.first_item + first + k
        if not self._rows:
            return in_turn, in_turn, wanted
        row = self._rows.offset(first).load(k)
        edge = self._edges.offset(first).load(k) if self._edges else row if self._source.order else in_turn
        return edge, row if self._source.is_indirect else in_turn, wanted & (row >= 0)

    def weight(self, item: Value) -> State | None:
        return self._weights[item] if self._weights else None


class SegmentedRows(NamedTuple):
    source: Source  # by row and column
    sink: Sink  # by segment and column
    path: MergePath
    columns: Int32
    lanes: Int32  # of a team
    strips: Int32
    team_steps: Int32 = 0
    tree: Tree = ANY_TREE


@Kernel
def reduce_segment_rows(tune: Tuning, arguments: SegmentedRows) -> None:
    source, sink, path, columns, lanes, strips, team_steps, tree = arguments
    monoid, held, most_lanes = columns_of(tune, source.ring)
    look_back, block = LookBack(tree, monoid, tune.radix_bits), Block.of(tune.threads, None, lanes, most_lanes)
    number, sequence = block_index() // strips, block_index() % strips
    strip = Strip.in_block(tune, monoid, columns, block, sequence)
    steps = (team_steps * (tune.threads >> ptx.lowest_bit(lanes))).to(int64)
    path.check_ends(block)
    tile = _Tile(source, path, block, number * steps, steps, tune.steps)

    def add_rows(total: Var, first: Value, count: Value) -> None:
        edges, rows, wanted = zip(*[tile.locate(first, k, count > k) for k in range(held)])
        loaded = strip.load(source.x, rows, wanted)
        weights = strip.load(source.weights, edges, wanted) if source.weights and not source.weights_by_edge else None
        for k in range(held):
            with when(wanted[k]):
                own = weights[k] if weights else [tile.weight(first + k)] * monoid.count
                position = source.position(edges[k], rows[k])
                columns = zip(strip.to_lift(source, True), loaded[k], own)
                states = [source.lifted(on, item, position, weight) for on, item, weight in columns]
                total.value = monoid.add(total.value, monoid.join(states))

    first_segment, first_item = tile.cut(row_lane(block) * team_steps)
    last_segment, last_item = tile.cut((row_lane(block) + 1) * team_steps)
    segment, item = Var(first_segment), Var(first_item)
    total, first_total = Var(monoid.zero()), Var(monoid.zero())
    for _ in repeat(lambda: (item.value < last_item) | (segment.value < last_segment)):
        ends_here = segment.value < last_segment
        end = where(ends_here, minimum(tile.end(segment.value), last_item), last_item)
        stop = clamp(end, item.value, item.value + held)
        add_rows(total, item.value, stop - item.value)
        item.value = stop
        with when(ends_here & (stop >= end)):
            first_total.value = where(segment.value == first_segment, total.value, first_total.value)
            with when(segment.value != first_segment):
                strip.write(sink, tile.low + segment.value, total.value)
            segment.value, total.value = segment.value + 1, monoid.zero()

    has_end = last_segment > first_segment
    (before,), whole = blocks.scan(Segmented(monoid), [(has_end, *total.value)], block, exclusive=True)
    with when(block.warp == block.warps - 1):
        look_back.publish(block, sequence, number, whole[1:], path.first_piece(tile.high, steps, number))
    with when(tile.segments > 0):
        earlier = look_back.prefix(block, sequence, number, path.first_piece(tile.low, steps, number))
        with when(has_end):
            carried = Segmented(monoid).after(earlier, before)
            strip.write(sink, tile.low + first_segment, monoid.add(carried, first_total.value))


def reduce(queue: Queue, items: Items, offsets: View, results: Results) -> None:
    tune, (monoid, _, most_lanes) = tuning.SEGMENT_ROWS, columns_of(tuning.SEGMENT_ROWS, items.ring)
    is_small = monoid.count * items.ring.words * most_lanes <= _SMALL_ROW_WORDS
    source = items.by_rows(_MORE_WEIGHT_BYTES if is_small else _SHARED_WEIGHT_BYTES)
    if any(each.indirection for each in items.weights) and any(any(each.strides[1:]) for each in items.weights):
        tune = tuning.SEGMENT_ROWS_LOOKED_UP  # each row in flight needs the addresses of its weights too
    if items.ring.input_words > max(tuning.WIDE_ITEM_WORDS, items.ring.words):
        tune = tuning.SEGMENT_ROWS_WIDE
    elif items.ring.words >= tuning.HEAVY_STATE * items.ring.input_words:
        tune = tuning.SEGMENT_ROWS_HEAVY
    if items.columns % monoid.count or not source.x.has_vectors(monoid.count):
        tune = tuning.SEGMENT_ROWS_NARROW if items.columns <= ptx.WARP else tuning.SEGMENT_ROWS_SPREAD
        tune = tune._replace(vector=1) if items.columns == 2 else tune  # so that a team still has two lanes
        monoid, _, most_lanes = columns_of(tune, items.ring)
    if items.columns <= tuning.FEW_COLUMNS and not (items.order or items.gather or items.mask or items.window):
        tune = tune._replace(steps=tuning.UNLISTED_STEPS)
    lanes, strips = lanes_for(items.columns, monoid.count, most_lanes)
    sink, path = results.sink(queue, (0,), items.column_axes), MergePath.of(items, offsets, queue.reporter())
    tune = knowing_alignment(tune, items.columns, source, sink)
    arguments = SegmentedRows(source, sink, path, items.columns, lanes, strips)
    teams, steps = tune.threads // lanes, items.edges + path.segments
    resident = queue.resident_blocks(reduce_segment_rows, tune, arguments)
    is_large = items.edges * items.columns * sum([dtype.size for dtype in items.ring.inputs]) > tuning.ONE_WAVE_BYTES
    team_steps = ceil_div(steps * strips, teams * resident * (tune.waves if is_large else 1))
    team_steps = clamp(team_steps, tuning.FEWEST_STEPS_PER_TEAM, tune.steps // teams)
    tiles = ceil_div(steps, teams * team_steps)
    tree = queue.look_back(monoid.dtypes, tune.radix_bits, tiles, strips * lanes)
    queue.launch(reduce_segment_rows, tune, tiles * strips, arguments._replace(team_steps=team_steps, tree=tree))
