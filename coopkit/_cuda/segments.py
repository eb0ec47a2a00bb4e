"""Segmented reduce with one value for each item, which SpMV with a vector and narrow plans are too.

A block walks a few tiles of the merge path. In each it marks where segments end, every thread folds its run of
items between the marks, and a block scan carries what is left over to the next mark. Segments that cross tiles
are joined at the end, and those that cross blocks by a look-back.
"""

from __future__ import annotations

from .._arrays.array import Array, Arrays
from .._coop import block as blocks
from .._coop import ptx, warp
from .._coop.block import Block, SharedStates
from .._coop.monoids import Segmented
from .._coop.ptx import WARP
from .._coop.warp import Team
from .._dtypes import DType, int32, int64, uint16, uint32
from .._operands import Items, ItemTypes, StagedItems, addresses, load, store
from .._ring import BoundRing
from .._stage import State, Value, Var, ceil_div, choose, loop, maximum, minimum, when, where
from .._stage.function import Arguments
from . import tuning
from .item_runs import load_states, streamed
from .kernel import Kernel
from .mailbox import LookBack
from .merge_path import MergePath
from .queue import Queue
from .tiles import block_index, count_up_to, power_of_two_below
from .tuning import Tuning

_SEARCH_LANES = 16
_OFFSETS_IN_FLIGHT = 4


def _run(tune: Tuning, ring: BoundRing) -> int:
    """The consecutive items that a thread holds. One word holds their marks."""
    return min(WARP, power_of_two_below(tune.registers // max(ring.words, ring.input_words)))


class _Tiles:
    """The block's tiles, worked out once. A tile's items are those from `start` to `stop` of an aligned window."""

    def __init__(self, path: MergePath, block: Block, count: Value, run: int) -> None:
        self.window = block.threads * run
        self.steps = self.window - run  # leaves room to align the window, and for a mark after the last item
        most = block.threads // _SEARCH_LANES
        self._cuts, self._bases, self._sizes = (
            ptx.shared(*each) for each in ((int64, most), (int64, most), (int32, 4 * most))
        )

        def step_at(tile: Value) -> Value:
            return path.clip((block_index().to(int64) * count + tile) * self.steps)

        team, cut = Team.of(block.thread, _SEARCH_LANES), block.thread // _SEARCH_LANES
        with when(block.warp * (WARP // _SEARCH_LANES) <= count):
            found = path.segment_at(team, step_at(minimum(cut, count)))
            with when(team.leads):
                self._cuts.store(cut, found)
        ptx.barrier()
        tile = block.thread
        with when(tile < count):
            low, high = self.first_segment(tile), self.first_segment(tile + 1)
            base = (step_at(tile) - low) & -run
            start = (step_at(tile) - low - base).to(int32)
            stop = maximum(count_up_to(step_at(tile + 1) - high - base, self.window - 1), start)
            self._bases.store(tile, base)
            self._sizes.store_run(4 * tile, [start, stop, count_up_to(high - low, self.steps), stop])
        ptx.barrier()

    def first_segment(self, tile: Value | int) -> Value:
        return self._cuts.load(tile)

    def base(self, tile: Value) -> Value:
        return self._bases.load(tile)

    def sizes(self, tile: Value) -> State:
        """`start`, `stop`, and how many segments end in the tile."""
        return self._sizes.load_run(4 * tile, 4)[:3]


class _Marks:
    """Where segments end in a window, and the total of the items between each mark and the one before."""

    def __init__(self, ring: BoundRing, block: Block, run: int) -> None:
        self._ring, self._block, self._run = ring, block, run
        self._bits = ptx.shared(uint32, block.threads)
        # A row for each place in a run keeps the threads in different banks, and the padding the readers.
        self._pitch = block.threads + 2
        self._totals = SharedStates(ring.dtypes, run * self._pitch)
        self._bits.store(block.thread, 0)

    def set(self, place: Value) -> None:
        self._bits.update("or", place // self._run, 1 << (place % self._run).to(uint32))

    def total_before(self, place: Value) -> State:
        return self._totals[place % self._run * self._pitch + place // self._run]

    def fold(self, states: list[State]) -> None:
        """Takes each thread's run of items, and clears the marks."""
        ring, block = self._ring, self._block
        bits, running = self._bits.load(block.thread), Var(ring.zero())
        self._bits.store(block.thread, 0)
        for k, state in enumerate(states):
            with when(bits & 1 << k != 0):
                self._totals[k * self._pitch + block.thread], running.value = running.value, ring.zero()
            running.value = ring.add(running.value, state)
        carried, total = warp.segmented_scan(ring, bits != 0, running.value, block.team)
        before, _ = blocks.scan_warps(Segmented(ring), total, block)
        with when(bits != 0):
            first = ptx.lowest_bit(bits) * self._pitch + block.thread
            self._totals[first] = ring.add(Segmented(ring).add(before, carried)[1:], self._totals[first])


@Kernel
def reduce_segments(
    arguments: Arguments, tune: Tuning, ring: BoundRing, types: ItemTypes, offsets: DType, accumulate: bool
) -> None:
    items = StagedItems(arguments, ring, types)
    path = MergePath(arguments, offsets, items.count, types.is_ordered)
    out = arguments.arrays(ring.outputs)
    count, look_back = arguments.integer(int32), LookBack(arguments, ring, tune.radix_bits)
    block, span, run = Block.of(tune.threads), block_index(), _run(tune, ring)
    marks = _Marks(ring, block, run)
    tiles = _Tiles(path, block, count, run)
    places = ptx.shared(uint16, tiles.window + 1)  # `start`, the end of each segment, and `stop`
    # For each tile, the part of its first segment and the part of the one that stays open.
    parts = SharedStates(ring.dtypes, 2 * tune.threads // _SEARCH_LANES)
    path.check_ends(block)

    def write(segment: Value, total: State) -> None:
        store(out, segment, ring.finish(ring.add(ring.cast(load(out, segment)), total) if accumulate else total))

    def record(number: Value | int, place: Value) -> None:
        places.store(number, place)
        marks.set(place)

    for tile in loop(0, count):
        low = tiles.first_segment(tile)
        base = tiles.base(tile)
        start, stop, ends = tiles.sizes(tile)
        own = block.thread * run
        states = load_states(
            ring, items, base + own, stop - own, run, base + tiles.window <= items.count, path.reporter
        )
        with when(block.thread == tune.threads - 1):
            record(0, start)
            record(ends + 1, stop)
            with when(bool(tune.prefetch) and tile + 1 < count):
                path.offsets.prefetch(low + ends, tiles.first_segment(tile + 2))
                for array in streamed(items):
                    array.prefetch(tiles.base(tile + 1), tiles.base(tile + 1) + tiles.sizes(tile + 1)[1])
        for first in loop(block.thread, ends, _OFFSETS_IN_FLIGHT * tune.threads):
            numbers = [first + k * tune.threads for k in range(_OFFSETS_IN_FLIGHT)]
            bounds = [path.bounds(low + first, number < ends, k * tune.threads) for k, number in enumerate(numbers)]
            for number, (begin, end) in zip(numbers, bounds):
                with when(number < ends):
                    path.check(low + number, begin, end)
                    record(number + 1, path.place(end, base, start, stop))
        with when(ends == tiles.steps, likely=False):
            path.check_all(block, low + ends, tiles.first_segment(tile + 1))
        ptx.barrier()
        marks.fold(states)
        ptx.barrier()
        for number in loop(block.thread, ends + 1, tune.threads):
            begin, end = places.load(number).to(int32), places.load(number + 1).to(int32)
            total = where(end > begin, marks.total_before(end), ring.zero())

            def keep(number: Value = number, total: State = total, tile: Value = tile, ends: Value = ends) -> None:
                parts[2 * tile + (number == ends).to(int32)] = total

            choose((number > 0) & (number < ends), lambda: write(low + number, total), keep)  # noqa: B023
        ptx.barrier()

    # Lane k of the first warp finishes the first segment of tile k.
    mine = minimum(block.team.lane, count - 1)
    is_mine = block.thread < count
    has_end = is_mine & (tiles.sizes(mine)[2] > 0)
    first_total = parts[2 * mine]
    carried = Var(Segmented(ring).zero())
    first_segment, span_steps = tiles.first_segment(0), count.to(int64) * tiles.steps
    with when(block.warp == 0):
        carried.value, total = warp.segmented_scan(
            ring, has_end, where(is_mine, parts[2 * mine + 1], ring.zero()), block.team
        )
        look_back.publish(block, 0, span, total[1:], path.first_piece(tiles.first_segment(count), span_steps, span))
    with when(tiles.first_segment(count) > first_segment):
        earlier = look_back.prefix(block, 0, span, path.first_piece(first_segment, span_steps, span))
        with when(has_end):
            before = where(carried.value[0], carried.value[1:], ring.add(earlier, carried.value[1:]))
            write(tiles.first_segment(mine), ring.add(before, first_total))


def reduce(queue: Queue, ring: BoundRing, items: Items, offsets: Array, out: Arrays, accumulate: bool) -> None:
    types, segments = items.types, offsets.shape[0] - 1
    tune = tuning.GATHERED_SEGMENTS if types.is_ordered or types.gather else tuning.SEGMENTS
    if ring.words > WARP:  # so that a tile of states fits in shared memory
        tune = tune._replace(threads=128)
    function = reduce_segments(queue.device, tune, ring, types, offsets.dtype, accumulate)
    tiles = ceil_div(items.count + segments, (tune.threads - 1) * _run(tune, ring))
    each = min(ceil_div(tiles, function.resident_blocks * tune.waves), tune.threads // _SEARCH_LANES - 1)
    spans = ceil_div(tiles, each)
    words = [*items.words, offsets.address, segments, queue.reporter(), *addresses(out), each]
    queue.launch(function, spans, [*words, *queue.look_back(ring.dtypes, tune.radix_bits, spans)])
