"""Segmented reduce with one value for each item, which SpMV with a vector and narrow plans are too.

Each warp walks its own piece of the merge path, a window of items at a time. A window in which no segment ends is
a plain reduction. In any other, the warp marks the ends, each lane folds its items between the marks, and a scan
carries what is left over to the next mark. A block scan joins the pieces, and a look-back the blocks.
"""

from __future__ import annotations

from collections.abc import Callable

from ..._arrays.array import Array, Arrays
from ..._coop import block as blocks
from ..._coop import ptx, warp
from ..._coop.block import Block
from ..._coop.monoids import Segmented
from ..._coop.ptx import WARP
from ..._dtypes import DType, int64
from ..._operands import Items, ItemTypes, StagedItems, addresses, load, store
from ..._ring import BoundRing
from ..._stage import Int, State, Value, Var, ceil_div, choose, clamp, loop, maximum, repeat, when, where
from ..._stage.function import Arguments
from .. import tuning
from ..grid.item_windows import Windows
from ..grid.mailbox import LookBack
from ..grid.merge_path import MergePath, path_words
from ..grid.segment_ends import Batch, Marks, Piece
from ..grid.tiles import block_index, power_of_two_below
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

_MOST_STEPS = 1 << 18  # of one piece, whose windows are added one after another
_ITEMS_PER_HELD_OFFSET = 4

Write = Callable[[Int, State], None]


def _run(tune: Tuning, ring: BoundRing) -> int:
    """The consecutive items that a lane holds. One word holds their marks."""
    return min(WARP, power_of_two_below(tune.registers // max(ring.words, ring.input_words)))


class _Walk:
    """A warp's way through its piece. It writes the segments that end there, but for the first."""

    def __init__(self, ring: BoundRing, path: MergePath, piece: Piece, block: Block, run: int, write: Write) -> None:
        self._ring, self._path, self._piece, self._team, self._write = ring, path, piece, block.team, write
        self._window, self._marks = WARP * run, Marks(ring, block, run)
        self._batch = Batch(path, piece, block.team.lane, max(1, run // _ITEMS_PER_HELD_OFFSET))
        self._ended = Var(0)
        self.first_total, self.open_total = Var(ring.zero()), Var(ring.zero())  # both in the leading lane
        self.met_bad_offsets = Var(False)

    def through(self, windows: Windows) -> None:
        for origin in loop(0, self._piece.stop + 1, self._window):
            self._take(origin, windows)

    def _take(self, origin: Value, windows: Windows) -> None:
        ring, loaded, first = self._ring, windows.load(origin), self._ended.value
        self._mark_ends(origin)
        states = windows.states(origin, loaded, self._path.reporter)

        def with_ends() -> State:
            rest = self._marks.fold(self.open_total.value, states)
            self._write_totals(origin, first)
            return rest

        def without_ends() -> State:
            return ring.add(self.open_total.value, warp.reduce_runs(ring, [states], self._team))

        self.open_total.value = choose(self._ended.value > first, with_ends, without_ends)

    def _mark_ends(self, origin: Value) -> None:
        batch, ended, limit = self._batch, self._ended, origin + self._window
        has_more = Var(ptx.ballot(batch.places()[0] < limit) != 0)
        for _ in repeat(lambda: has_more.value):
            batch.move_to(first := ended.value)
            for place in batch.places():
                with when(place < limit):
                    self._marks.set(maximum(place - origin, 0))
                ended.value += ptx.count_bits(ptx.ballot(place < limit))
            has_more.value = (ended.value == first + batch.size) & (batch.next_place() < limit)

    def _write_totals(self, origin: Value, first: Value) -> None:
        batch, path, stop = self._batch, self._path, self._ended.value
        for start in loop(first, stop, batch.size):
            batch.move_to(start)
            for number, begin, end in batch.segments():
                with when(number < stop):
                    self.met_bad_offsets.value |= path.is_bad(begin, end)
                    total = self._marks.total_before(path.place(end, self._piece.base + origin, 0, self._window - 1))
                    total = where(end > begin, total, self._ring.zero())
                    self.first_total.value = where(number == 0, total, self.first_total.value)
                    with when(number > 0):
                        self._write(number, total)
        batch.move_to(stop)


@Kernel
def reduce_segments(
    arguments: Arguments, tune: Tuning, ring: BoundRing, types: ItemTypes, offsets: DType, accumulate: bool
) -> None:
    items = StagedItems(arguments, ring, types)
    path = MergePath(arguments, offsets, items.count, types.is_ordered)
    whole_out = arguments.arrays(ring.outputs)
    steps, look_back = arguments.integer(), LookBack(arguments, ring, tune.radix_bits)
    block, run = Block.of(tune.threads), _run(tune, ring)
    piece = Piece(path, block, steps)
    out = [array.from_item(piece.low) for array in whole_out]

    def write(number: Int, total: State) -> None:
        store(out, number, ring.finish(ring.add(ring.cast(load(out, number)), total) if accumulate else total))

    walk = _Walk(ring, path, piece, block, run, write)
    path.check_ends(block)
    walk.through(Windows(ring, items, piece, block.team.lane, run))
    # Bad offsets can also give a piece more segments than it has steps, which it then has not looked at.
    with when((ptx.ballot(walk.met_bad_offsets.value) != 0) | (piece.high - piece.low > steps), likely=False):
        for segment in loop(piece.low + block.team.lane, piece.high, WARP):
            path.checked_end(segment)

    low, span, span_steps = ptx.shared(int64, 1), block_index(), steps * block.warps
    with when(block.thread == 0):
        low.store(0, piece.low)
    before, whole = blocks.scan_warps(Segmented(ring), (piece.ends > 0, *walk.open_total.value), block)
    with when(block.warp == block.warps - 1):
        look_back.publish(block, 0, span, whole[1:], path.first_piece(piece.high, span_steps, span))
    with when(whole[0]):
        earlier = look_back.prefix(block, 0, span, path.first_piece(low.load(0), span_steps, span))
        with when(block.team.leads & (piece.ends > 0)):
            write(0, ring.add(Segmented(ring).after(earlier, before), walk.first_total.value))


def reduce(queue: Queue, ring: BoundRing, items: Items, offsets: Array, out: Arrays, accumulate: bool) -> None:
    types, segments = items.types, offsets.shape[0] - 1
    tune = tuning.GATHERED_SEGMENTS if types.is_ordered or types.gather else tuning.SEGMENTS
    if ring.words > WARP:  # so that the warps' windows of states fit in shared memory
        tune = tune._replace(threads=128)
    function = reduce_segments(queue.device, tune, ring, types, offsets.dtype, accumulate)
    path, warps = items.count + segments, tune.threads // WARP
    steps = ceil_div(path, warps * function.resident_blocks * tune.waves)
    steps = clamp(steps, WARP * max(1, _run(tune, ring) - 1), _MOST_STEPS)  # at least a window, less its alignment
    spans = ceil_div(path, warps * steps)
    words = [*items.words, *path_words(queue, offsets, items.count), *addresses(out), steps]
    queue.launch(function, spans, [*words, *queue.look_back(ring.dtypes, tune.radix_bits, spans)])
