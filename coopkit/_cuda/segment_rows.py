"""Segmented reduce of whole rows, which plans, grouped scatter and SpMV with a matrix are too.

A block takes one tile of the merge path and a strip of columns. Teams of lanes each walk a piece of the tile,
several rows in flight, and write the segments that lie within it. A block scan joins the pieces, and a
look-back the tiles.
"""

from __future__ import annotations

from .._arrays.array import Array, Arrays
from .._coop import block as blocks
from .._coop import ptx
from .._coop.block import Block
from .._coop.monoids import Segmented, fold
from .._coop.warp import Team
from .._dtypes import DType, int32, int64
from .._operands import Items, ItemTypes, StagedItems, addresses
from .._ring import BoundRing
from .._stage import Memory, State, Value, Var, as_value, ceil_div, clamp, loop, maximum, minimum, repeat, when, where
from .._stage.function import Arguments
from . import tuning
from .boundaries import binary_search
from .faults import is_within
from .kernel import Kernel
from .mailbox import LookBack
from .merge_path import MergePath
from .queue import Queue
from .tiles import Strip, block_index, columns_of, count_up_to, lanes_for, row_lane
from .tuning import Tuning

_MOST_STEPS = 2048
_FEWEST_STEPS_PER_TEAM = 8
_SKIPPED = -1


class _Tile:
    """A tile's segment ends, edges and rows, fetched by the whole block so that teams never wait for them."""

    def __init__(self, items: StagedItems, path: MergePath, block: Block, first_step: Value, steps: Value) -> None:
        self._items = items
        cuts, half = Memory.shared(int64, 2), Team.of(block.thread, ptx.WARP // 2)
        with when(block.warp == 0):
            side = block.thread // half.width
            found = path.segment_at(half, path.clip(first_step + side * steps))
            with when(half.leads):
                cuts.store(side, found)
        ptx.barrier()
        self.low, self.high = cuts.load(0), cuts.load(1)
        self.first_item = first_step - self.low
        self.steps = (path.clip(first_step + steps) - first_step).to(int32)
        self.segments = count_up_to(self.high - self.low, self.steps)
        self.count = minimum(self.steps - self.segments, count_up_to(items.count - self.first_item, self.steps))

        self._ends = Memory.shared(int32, _MOST_STEPS)
        self._edges = Memory.shared(int32, _MOST_STEPS) if items.order else None
        self._rows = Memory.shared(int32, _MOST_STEPS) if items.gather else None
        for segment in loop(self.low + block.thread, self.high, block.threads):
            begin, end = path.offset(segment), path.offset(segment + 1)
            path.check(segment, begin, end)
            with when(segment - self.low < self.segments):
                self._ends.store((segment - self.low).to(int32), count_up_to(end - self.first_item, self.count))
        if self._edges or self._rows:
            for item in loop(block.thread, self.count, block.threads):
                self._fetch(item, path)
        ptx.barrier()

    def _fetch(self, item: Value, path: MergePath) -> None:
        items, edge, is_good = self._items, self.first_item + item, Var(True)
        if self._edges:
            edge = items.order.load(edge)
            is_good.value = is_within(edge, items.count)  # a plan that dropped bad indices ends in unused entries
            self._edges.store(item, where(is_good.value, edge, _SKIPPED))
        if self._rows:
            row = items.gather.load(edge, is_good.value)
            with when(is_good.value):
                is_good.value = path.reporter.check_index(items.types.gather_fault, edge, row, items.rows)
            self._rows.store(item, where(is_good.value, row.to(int32), _SKIPPED))

    def end(self, segment: Value) -> Value:
        return self._ends.load(segment)

    def cut(self, step: Value) -> tuple[Value, Value]:
        """The segment and the item at a step of the tile."""
        step = minimum(step, self.segments + self.count)
        low, high = maximum(step - self.count, 0), minimum(step, self.segments)
        segment = binary_search(low, high, lambda k: self.end(k) >= step - k)
        return segment, step - segment

    def locate(self, item: Value, wanted: Value) -> tuple[Value, Value, Value]:
        """An item's edge and row, and whether it is still wanted."""
        slot = where(wanted, item, 0)
        edge = self._edges.load(slot) if self._edges else self.first_item + item
        row = self._rows.load(slot) if self._rows else edge
        return edge, row, wanted & (row != _SKIPPED) if self._edges or self._rows else wanted


@Kernel
def reduce_segment_rows(
    arguments: Arguments, tune: Tuning, ring: BoundRing, types: ItemTypes, offsets: DType, accumulate: bool, splits_heads: bool
) -> None:
    """With `splits_heads`, the neighbouring columns of one thread may have different weights."""
    items = StagedItems(arguments, ring, types)
    path, out = MergePath(arguments, offsets, items.count, types.is_ordered), arguments.arrays(ring.outputs)
    lanes, strips, team_steps = arguments.integers(3, int32)
    monoid, held, most_lanes = columns_of(tune, ring)
    look_back, block = LookBack(arguments, monoid, tune.radix_bits), Block.of(tune.threads, None, lanes, most_lanes)
    number, sequence = block_index() // strips, block_index() % strips
    strip = Strip(ring, monoid, items.columns, block.slot(sequence))
    steps = (team_steps * (tune.threads >> ptx.lowest_bit(lanes))).to(int64)
    path.check_first((block_index() == 0) & (block.thread == 0))
    tile = _Tile(items, path, block, number * steps, steps)
    first_columns = [minimum(strip.first.to(int32) + k, items.columns - 1) for k in range(monoid.count if splits_heads else 1)]
    heads = [column // items.columns_per_head for column in first_columns] if items.weights else []

    def fold_rows(first: Value, stop: Value) -> State:
        edges, rows, wanted = zip(*[tile.locate(first + k, first + k < stop) for k in range(held)])
        loaded = strip.load(items.x, rows, wanted, tune.load_hint)
        weights = [
            [tuple(array.load(edge.to(int64) * items.heads + head, each) for array in items.weights) for head in heads]
            for edge, each in zip(edges, wanted)
        ]
        positions = list(map(items.position, edges, rows))
        return fold(monoid, list(map(strip.lift, loaded, positions, wanted, weights)))

    def write(segment: Value, total: State) -> None:
        if accumulate:
            earlier = [ring.cast(each) for each in strip.load(out, [segment], [True])[0]]
            total = monoid.add(monoid.join(earlier), total)
        strip.store(out, [segment], [True], [total], tune.store_hint)

    first_segment, first_item = tile.cut(row_lane(block) * team_steps)
    last_segment, last_item = tile.cut((row_lane(block) + 1) * team_steps)
    segment, item = Var(first_segment), Var(first_item)
    total, first_total = Var(monoid.zero()), Var(monoid.zero())
    for _ in repeat(lambda: (item.value < last_item) | (segment.value < last_segment)):
        ends_here = segment.value < last_segment
        end = where(ends_here, minimum(tile.end(where(ends_here, segment.value, 0)), last_item), last_item)
        stop = clamp(end, item.value, item.value + held)
        total.value, item.value = monoid.add(total.value, fold_rows(item.value, stop)), stop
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
            carried = Segmented(monoid).add((as_value(False), *earlier), before)[1:]
            write(tile.low + first_segment, monoid.add(carried, first_total.value))


def reduce(queue: Queue, ring: BoundRing, items: Items, offsets: Array, out: Arrays, accumulate: bool) -> None:
    tune, segments = tuning.SEGMENT_ROWS, offsets.shape[0] - 1
    monoid, _, most_lanes = columns_of(tune, ring)
    splits_heads = items.heads > 1 and items.columns // items.heads % monoid.count != 0
    function = reduce_segment_rows(queue.device, tune, ring, items.types, offsets.dtype, accumulate, splits_heads)
    lanes, strips = lanes_for(items.columns, monoid.count, most_lanes)
    teams, path = tune.threads // lanes, items.count + segments
    team_steps = ceil_div(path * strips, teams * function.resident_blocks * tune.waves)
    team_steps = clamp(team_steps, _FEWEST_STEPS_PER_TEAM, _MOST_STEPS // teams)
    tiles = ceil_div(path, teams * team_steps)
    words = [*items.words, offsets.address, segments, queue.reporter(), *addresses(out), lanes, strips, team_steps]
    queue.launch(function, tiles * strips, [*words, *queue.look_back(monoid.dtypes, tune.radix_bits, tiles, strips * lanes)])
