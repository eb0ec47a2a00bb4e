"""Segmented reduce of whole rows, which plans, grouped scatter and SpMV with a matrix are too.

A block takes one tile of the merge path and a strip of columns. Teams of lanes each walk a piece of the tile,
several rows in flight, and write the segments that lie within it. A block scan joins the pieces, and a
look-back the tiles.
"""

from __future__ import annotations

import enum

from ..._arrays.array import Array, Arrays
from ..._coop import block as blocks
from ..._coop import ptx
from ..._coop.block import Block, SharedStates
from ..._coop.monoids import Segmented
from ..._dtypes import DType, int32, int64, uint16
from ..._operands import Items, ItemTypes, StagedItems, addresses
from ..._ring import BoundRing
from ..._stage import (
    Memory,
    State,
    Value,
    Var,
    binary_search,
    ceil_div,
    clamp,
    is_within,
    loop,
    maximum,
    minimum,
    repeat,
    when,
    where,
)
from ..._stage.function import Arguments
from .. import tuning
from ..grid.mailbox import LookBack
from ..grid.merge_path import MergePath, path_words
from ..grid.tiles import Strip, block_index, columns_of, count_up_to, lanes_for, row_lane
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

_MOST_STEPS = 2048
_FEWEST_STEPS_PER_TEAM = 8
_SKIPPED = -1


class Weighting(enum.Enum):
    """What one weight applies to."""

    NOTHING = enum.auto()
    EDGE = enum.auto()
    HEAD = enum.auto()  # several columns, and all of any one thread's
    COLUMN = enum.auto()


class _Tile:
    """A tile's segment ends, edges and rows, fetched by the whole block so that teams never wait for them."""

    def __init__(
        self,
        ring: BoundRing,
        items: StagedItems,
        weighting: Weighting,
        path: MergePath,
        block: Block,
        first_step: Value,
        steps: Value,
    ) -> None:
        self._items = items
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
        self.count = minimum(self.steps - self.segments, count_up_to(items.count - self.first_item, self.steps))

        # Teams read a little past the last item, which saves them a test.
        size, self._ends = _MOST_STEPS + ptx.WARP, ptx.shared(uint16, _MOST_STEPS + 1)
        has_small_weight = weighting is Weighting.EDGE and sum(dtype.size for dtype in items.types.weights) <= 4
        self._weights = SharedStates(items.types.weights, size) if has_small_weight else None
        self.has_weights = has_small_weight
        needs_edges = ring.definition.lift_takes_position or (items.weights and not has_small_weight)
        self._rows = ptx.shared(int32, size) if items.order or items.gather else None
        self._edges = ptx.shared(int32, size) if items.order and items.gather and needs_edges else None
        for segment in loop(self.low + block.thread, self.high, block.threads):
            end = path.checked_end(segment)
            with when(segment - self.low < self.segments):
                self._ends.store((segment - self.low).to(int32), path.place(end, self.first_item, 0, self.count))
        if self._rows:
            for item in loop(block.thread, self.count, block.threads):
                self._fetch(item, path, self._rows)
        ptx.barrier()

    def _fetch(self, item: Value, path: MergePath, rows: Memory) -> None:
        items = self._items
        row = edge = items.order.load(self.first_item + item) if items.order else self.first_item + item
        is_good = Var(is_within(edge, items.count))  # a plan that dropped bad indices ends in unused entries
        if items.gather:
            row = items.gather.load(edge, is_good.value)
        if self._weights:
            self._weights[item] = tuple(array.load(edge, is_good.value) for array in items.weights)
        if self._edges:
            self._edges.store(item, edge)
        if items.gather:
            with when(is_good.value):
                is_good.value = path.reporter.check_index(items.types.gather_fault, edge, row, items.rows)
        rows.store(item, where(is_good.value, row.to(int32), _SKIPPED))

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
        if not self._rows:
            return self.first_item + first + k, self.first_item + first + k, wanted
        row = self._rows.offset(first).load(k)
        edge = (
            self._edges.offset(first).load(k)
            if self._edges
            else row
            if self._items.order
            else self.first_item + first + k
        )
        return edge, row, wanted & (row >= 0)

    def weight(self, item: Value) -> list[State]:
        return [self._weights[item]] if self._weights else []


@Kernel
def reduce_segment_rows(
    arguments: Arguments,
    tune: Tuning,
    ring: BoundRing,
    types: ItemTypes,
    offsets: DType,
    accumulate: bool,
    weighting: Weighting,
) -> None:
    items = StagedItems(arguments, ring, types)
    path = MergePath(arguments, offsets, items.count, types.is_ordered)
    out = arguments.arrays(ring.outputs)
    lanes, strips, team_steps = arguments.integers(3, int32)
    monoid, held, most_lanes = columns_of(tune, ring)
    look_back = LookBack(arguments, monoid, tune.radix_bits)
    block = Block.of(tune.threads, None, lanes, most_lanes)
    number, sequence = block_index() // strips, block_index() % strips
    strip = Strip(ring, monoid, items.columns, block.slot(sequence))
    steps = (team_steps * (tune.threads >> ptx.lowest_bit(lanes))).to(int64)
    path.check_ends(block)
    tile = _Tile(ring, items, weighting, path, block, number * steps, steps)
    columns = {Weighting.NOTHING: 0, Weighting.COLUMN: monoid.count}.get(weighting, int(not tile.has_weights))
    heads = [strip.column(k) // items.columns_per_head for k in range(columns)]

    def add_rows(total: Var, first: Value, count: Value) -> None:
        edges, rows, wanted = zip(*[tile.locate(first, k, count > k) for k in range(held)])
        loaded = strip.load(items.x, rows, wanted)
        weights = [
            [tuple(array.load(edge.to(int64) * items.heads + head, each) for array in items.weights) for head in heads]
            for edge, each in zip(edges, wanted)
        ]
        for k in range(held):
            with when(wanted[k]):
                state = strip.lift(
                    loaded[k], items.position(edges[k], rows[k]), True, weights[k] or tile.weight(first + k)
                )
                total.value = monoid.add(total.value, state)

    def write(segment: Value, total: State) -> None:
        if accumulate:
            earlier = [ring.cast(each) for each in strip.load(out, [segment], [True])[0]]
            total = monoid.add(monoid.join(earlier), total)
        strip.store(out, [segment], [True], [total])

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
                write(tile.low + segment.value, total.value)
            segment.value, total.value = segment.value + 1, monoid.zero()

    has_end = last_segment > first_segment
    (before,), whole = blocks.scan(Segmented(monoid), [(has_end, *total.value)], block, exclusive=True)
    with when(block.warp == block.warps - 1):
        look_back.publish(block, sequence, number, whole[1:], path.first_piece(tile.high, steps, number))
    with when(tile.segments > 0):
        earlier = look_back.prefix(block, sequence, number, path.first_piece(tile.low, steps, number))
        with when(has_end):
            carried = Segmented(monoid).after(earlier, before)
            write(tile.low + first_segment, monoid.add(carried, first_total.value))


def reduce(queue: Queue, ring: BoundRing, items: Items, offsets: Array, out: Arrays, accumulate: bool) -> None:
    tune, segments = tuning.SEGMENT_ROWS, offsets.shape[0] - 1
    monoid, _, most_lanes = columns_of(tune, ring)
    weighting = Weighting.EDGE if items.weights else Weighting.NOTHING
    if items.heads > 1:
        weighting = Weighting.COLUMN if items.columns // items.heads % monoid.count else Weighting.HEAD
    function = reduce_segment_rows(queue.device, tune, ring, items.types, offsets.dtype, accumulate, weighting)
    lanes, strips = lanes_for(items.columns, monoid.count, most_lanes)
    teams, path = tune.threads // lanes, items.count + segments
    team_steps = ceil_div(path * strips, teams * function.resident_blocks * tune.waves)
    team_steps = clamp(team_steps, _FEWEST_STEPS_PER_TEAM, _MOST_STEPS // teams)
    tiles = ceil_div(path, teams * team_steps)
    words = [*items.words, *path_words(queue, offsets, items.count), *addresses(out), lanes, strips, team_steps]
    queue.launch(
        function, tiles * strips, [*words, *queue.look_back(monoid.dtypes, tune.radix_bits, tiles, strips * lanes)]
    )
