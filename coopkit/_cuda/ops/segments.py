"""Segmented reduce with one value for each item, which SpMV with a vector and narrow plans are too.

Each warp walks its own piece of the merge path, a window of items at a time. A window in which no segment ends is
a plain reduction. In any other, the warp marks the ends, each lane folds its items between the marks, and a scan
carries what is left over to the next mark. A block scan joins the pieces, and a look-back the blocks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..._coop import block as blocks
from ..._coop import ptx, warp
from ..._coop.block import Block
from ..._coop.monoids import Segmented
from ..._coop.ptx import WARP
from ..._dtypes import int64
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import View
from ..._ring import StagedRing
from ..._stage import Int, State, Value, Var, ceil_div, choose, clamp, loop, maximum, plain_loop, repeat, when, where
from ..._stage.records import Int64
from .. import tuning
from ..grid.item_windows import Windows
from ..grid.mailbox import LookBack, Tree
from ..grid.merge_path import MergePath
from ..grid.segment_ends import Batch, Marks, Piece
from ..grid.tiles import block_index, power_of_two_below
from ..runtime.kernel import Kernel
from ..runtime.queue import ANY_TREE, Queue
from ..tuning import Tuning

_MOST_STEPS = 1 << 18  # of one piece, whose windows are added one after another
_ITEMS_PER_HELD_OFFSET = 4

Write = Callable[[Int, State], None]


def _run(tune: Tuning, ring: StagedRing) -> int:
    """The consecutive items that a lane holds. One word holds their marks."""
    return min(WARP, power_of_two_below(tune.registers // max(ring.words, ring.input_words)))


class _Walk:
    """A warp's way through its piece. It writes the segments that end there, but for the first."""

    def __init__(self, ring: StagedRing, path: MergePath, piece: Piece, block: Block, run: int, write: Write) -> None:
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


class Segmentation(NamedTuple):
    source: Source  # by row
    sink: Sink  # by segment
    path: MergePath
    steps: Int64 = 0  # of each warp
    tree: Tree = ANY_TREE


@Kernel
def reduce_segments(tune: Tuning, arguments: Segmentation) -> None:
    source, sink, path, steps, tree = arguments
    ring, block = source.ring, Block.of(tune.threads)
    run, look_back = _run(tune, ring), LookBack(tree, ring, tune.radix_bits)
    piece = Piece(path, block, steps)
    write = sink.moved(piece.low).write
    walk = _Walk(ring, path, piece, block, run, write)
    path.check_ends(block)
    walk.through(Windows(source, piece, block.team.lane, run))
    # Bad offsets can also give a piece more segments than it has steps, which it then has not looked at.
    with when((ptx.ballot(walk.met_bad_offsets.value) != 0) | (piece.high - piece.low > steps), likely=False):
        for segment in plain_loop(piece.low + block.team.lane, piece.high, WARP):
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


def reduce(queue: Queue, items: Items, offsets: View, results: Results) -> None:
    ring, tune = items.ring, tuning.GATHERED_SEGMENTS if items.order or items.gather else tuning.SEGMENTS
    if ring.words > WARP:  # so that the warps' windows of states fit in shared memory
        tune = tune._replace(threads=128 if ring.words <= 2 * WARP else 64)
    arguments = Segmentation(items.by_rows(), results.sink(queue, (0,)), MergePath.of(items, offsets, queue.reporter()))
    path, warps = items.edges + offsets.shape[0] - 1, tune.threads // WARP
    steps = ceil_div(path, warps * queue.resident_blocks(reduce_segments, tune, arguments) * tune.waves)
    steps = clamp(steps, WARP * max(1, _run(tune, ring) - 1), _MOST_STEPS)  # at least a window, less its alignment
    spans = ceil_div(path, warps * steps)
    tree = queue.look_back(ring.dtypes, tune.radix_bits, spans)
    queue.launch(reduce_segments, tune, spans, arguments._replace(steps=steps, tree=tree))
