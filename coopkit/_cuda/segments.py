"""Segmented reduce with one value for each item, which SpMV with a vector and narrow plans are too.

A block walks a few tiles of the merge path. In each it marks where segments end, scans the items with those
marks as resets, and reads every segment's total from the scan.
"""

from __future__ import annotations

import functools
import operator

from .._arrays.array import Array, Arrays
from .._coop import block as blocks
from .._coop import ptx, warp
from .._coop.block import Block, SharedStates
from .._coop.monoids import Segmented
from .._coop.ptx import WARP
from .._coop.warp import Runs, Team
from .._dtypes import UNSIGNED, DType, int32, int64, uint8
from .._operands import Items, ItemTypes, StagedItems, addresses, load, store
from .._ring import BoundRing
from .._stage import Memory, State, Value, Var, as_value, ceil_div, choose, clamp, loop, maximum, minimum, when, where
from .._stage.function import Arguments
from . import tuning
from .faults import Reporter, is_within
from .kernel import Kernel
from .mailbox import LookBack
from .memory import Fields, all_aligned, load_runs
from .merge_path import MergePath
from .queue import Queue
from .tiles import block_index, count_up_to, runs_of
from .tuning import Tuning

_SEARCH_LANES = 16
_OFFSETS_IN_FLIGHT = 4
_LONGEST_RUN = 8  # so that a run's marks fit one load


def _geometry(tune: Tuning, ring: BoundRing, types: ItemTypes) -> tuple[int, int]:
    streamed = (int32,) if types.is_ordered or types.gather else ring.inputs
    run, runs = runs_of(tune, streamed, max(ring.words, ring.input_words))
    return min(run, _LONGEST_RUN), runs * max(1, run // _LONGEST_RUN)


class _Window:
    """The items of one tile, from an aligned `base`. Those outside the tile are real items, and go unused."""

    def __init__(self, tune: Tuning, ring: BoundRing, items: StagedItems, block: Block) -> None:
        self._tune, self._ring, self._items, self._block = tune, ring, items, block
        self.run, self.runs = _geometry(tune, ring, items.types)
        self.size = tune.threads * self.run * self.runs
        self.offsets = [self._offset(k) for k in range(self.runs)]

    def _offset(self, run_number: Value | int) -> Value:
        return ((self._block.warp * self.runs + run_number) * WARP + self._block.team.lane) * self.run

    def streamed(self) -> Fields:
        items = self._items
        return [items.order] if items.order else [items.gather, *items.weights] if items.gather else [*items.x, *items.weights]

    def states(self, base: Value, count: Value, reporter: Reporter) -> Runs:
        items, ring, arrays = self._items, self._ring, self.streamed()
        starts, counts = [base + each for each in self.offsets], [count - each for each in self.offsets]
        is_whole = all_aligned(arrays, self.run) & (base + self.size <= items.count)
        loaded = sum(load_runs(arrays, starts, counts, self.run, is_whole, self._tune.load_hint), [])
        edges = [start + k for start in starts for k in range(self.run)]
        wanted = [left > k for left in counts for k in range(self.run)]
        # Each step issues all its loads before the next needs any of them.
        if items.order:
            edges = [each[0] for each in loaded]
            wanted = [each & is_within(edge, items.count) for each, edge in zip(wanted, edges)]
            by_edge = [items.gather, *items.weights] if items.gather else [*items.x, *items.weights]
            loaded = [tuple(array.load(edge, each) for array in by_edge) for edge, each in zip(edges, wanted)]
        first_weight = 1 if items.gather else len(items.x)
        rows, values = edges, [each[:first_weight] for each in loaded]
        if items.gather:
            rows = [each[0] for each in loaded]
            is_good = [is_within(row, items.rows) for row in rows]
            is_bad = functools.reduce(operator.or_, [each & ~good for each, good in zip(wanted, is_good)])
            wanted = list(map(operator.and_, wanted, is_good))
            values = [tuple(array.load(row, each) for array in items.x) for row, each in zip(rows, wanted)]
            with when(is_bad, likely=False):
                self._report(base, count, reporter)
        states = [
            ring.lift(value, items.position(edge, row), each[first_weight:] or None)
            for value, edge, row, each in zip(values, edges, rows, loaded)
        ]
        if items.gather:
            states = [where(each, state, ring.zero()) for each, state in zip(wanted, states)]
        return [states[k : k + self.run] for k in range(0, len(states), self.run)]

    def _report(self, base: Value, count: Value, reporter: Reporter) -> None:
        items = self._items
        for number in loop(0, self.run * self.runs):
            offset = self._offset(number // self.run) + number % self.run
            edge = items.order.load(base + offset, offset < count) if items.order else base + offset
            with when((offset < count) & is_within(edge, items.count)):
                reporter.check_index(items.types.gather_fault, edge, items.gather.load(edge), items.rows)


def _scan_between_marks(ring: BoundRing, window: _Window, states: Runs, marks: Memory, totals: SharedStates, block: Block) -> None:
    """Leaves in `totals`, at each mark, the total of the items since the mark before. Clears the marks."""
    monoid, packed = Segmented(ring), marks.view(UNSIGNED[window.run])
    words = [packed.load(offset // window.run) for offset in window.offsets]
    has_marks = ptx.ballot(functools.reduce(operator.or_, words) != 0) != 0
    flagged = [[((word >> 8 * k & 1) != 0, *state) for k, state in enumerate(run)] for word, run in zip(words, states)]
    scanned = [[Var(monoid.zero()) for _ in run] for run in states]

    def scan() -> State:
        runs, total = warp.scan(monoid, flagged, block.team, exclusive=True)
        for offset, slots, run in zip(window.offsets, scanned, runs):
            packed.store(offset // window.run, 0)
            for slot, state in zip(slots, run):
                slot.value = state
        return total

    # In a long segment most warps see no mark, and only their total matters.
    total = choose(has_marks, scan, lambda: (as_value(False), *warp.reduce_runs(ring, states, block.team)))
    before, _ = blocks.scan_warps(monoid, total, block)
    with when(has_marks):
        for offset, slots in zip(window.offsets, scanned):
            for k, slot in enumerate(slots):
                totals[offset + k] = monoid.add(before, slot.value)[1:]


@Kernel
def reduce_segments(
    arguments: Arguments, tune: Tuning, ring: BoundRing, types: ItemTypes, offsets: DType, accumulate: bool
) -> None:
    items = StagedItems(arguments, ring, types)
    path, out = MergePath(arguments, offsets, items.count, types.is_ordered), arguments.arrays(ring.outputs)
    tiles, look_back = arguments.integer(int32), LookBack(arguments, ring, tune.radix_bits)
    block, span = Block.of(tune.threads), block_index()
    window = _Window(tune, ring, items, block)
    steps = window.size - window.run  # leaves room to align the window, and for a mark after the last item
    cuts = Memory.shared(int64, tune.threads // _SEARCH_LANES)
    marks, totals = Memory.shared(uint8, window.size), SharedStates(ring.dtypes, window.size)

    def step_at(tile: Value) -> Value:
        return path.clip((span.to(int64) * tiles + tile) * steps)

    def write(segment: Value, total: State) -> None:
        store(out, segment, ring.finish(ring.add(ring.cast(load(out, segment)), total) if accumulate else total))

    team, cut = Team.of(block.thread, _SEARCH_LANES), block.thread // _SEARCH_LANES
    with when(block.warp * (WARP // _SEARCH_LANES) <= tiles):
        found = path.segment_at(team, step_at(minimum(cut, tiles)))
        with when(team.leads):
            cuts.store(cut, found)
    for offset in window.offsets:
        marks.view(UNSIGNED[window.run]).store(offset // window.run, 0)
    path.check_first((span == 0) & (block.thread == 0))
    ptx.barrier()

    # Thread 0 keeps the segment that is open between tiles, and the span's first, which may start before it.
    open_total, first_total = Var(ring.zero()), Var(ring.zero())
    for tile in loop(0, tiles):
        low, high = cuts.load(tile), cuts.load(tile + 1)
        first_item = step_at(tile) - low
        base = first_item & -window.run
        start = (first_item - base).to(int32)
        stop = maximum(count_up_to(step_at(tile + 1) - high - base, window.size - 1), start)
        states = window.states(base, stop, path.reporter)
        if tune.prefetch:
            with when((block.thread == 0) & (tile + 1 < tiles)):
                following = cuts.load(tile + 2)
                path.offsets.prefetch(high, following)
                for array in window.streamed():
                    array.prefetch(step_at(tile + 1) - high, step_at(tile + 2) - following)

        def place(offset: Value, base: Value = base, start: Value = start, stop: Value = stop) -> Value:
            return clamp(offset - base, start, stop).to(int32)  # type: ignore[no-any-return]

        def total_between(begin: Value, end: Value) -> State:
            return where(end > begin, totals[end], ring.zero())  # type: ignore[no-any-return]

        with when(block.thread == 0):
            marks.store(start, 1)
            marks.store(stop, 1)
        for first in loop(low + block.thread, high, _OFFSETS_IN_FLIGHT * tune.threads):
            numbers = [first + k * tune.threads for k in range(_OFFSETS_IN_FLIGHT)]
            for end in [path.offset(number + 1, number < high) for number in numbers]:
                marks.store(place(end), 1)
        ptx.barrier()
        _scan_between_marks(ring, window, states, marks, totals, block)
        ptx.barrier()

        for segment in loop(low + block.thread, high, tune.threads):
            begin, end = path.offset(segment), path.offset(segment + 1)
            path.check(segment, begin, end)
            total = Var(total_between(place(begin), place(end)))
            with when(segment == low):
                total.value, open_total.value = ring.add(open_total.value, total.value), ring.zero()
            is_first = segment == cuts.load(0)
            first_total.value = where(is_first, total.value, first_total.value)
            with when(~is_first):
                write(segment, total.value)
        with when(block.thread == 0):
            open_total.value = ring.add(open_total.value, total_between(place(path.offset(high)), stop))

    first_segment, last_segment = cuts.load(0), cuts.load(tiles)
    span_steps = tiles.to(int64) * steps
    with when(block.warp == 0):
        look_back.publish(block, 0, span, open_total.value, path.first_piece(last_segment, span_steps, span))
    with when(last_segment > first_segment):
        earlier = look_back.prefix(block, 0, span, path.first_piece(first_segment, span_steps, span))
        with when(block.thread == 0):
            write(first_segment, ring.add(earlier, first_total.value))


def reduce(queue: Queue, ring: BoundRing, items: Items, offsets: Array, out: Arrays, accumulate: bool) -> None:
    tune, types, segments = tuning.SEGMENTS, items.types, offsets.shape[0] - 1
    function = reduce_segments(queue.device, tune, ring, types, offsets.dtype, accumulate)
    run, runs = _geometry(tune, ring, types)
    tiles = ceil_div(items.count + segments, (tune.threads * runs - 1) * run)
    each = min(ceil_div(tiles, function.resident_blocks * tune.waves), tune.threads // _SEARCH_LANES - 1)
    spans = ceil_div(tiles, each)
    words = [*items.words, offsets.address, segments, queue.reporter(), *addresses(out), each]
    queue.launch(function, spans, [*words, *queue.look_back(ring.dtypes, tune.radix_bits, spans)])
