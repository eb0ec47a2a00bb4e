"""Scatter by the card's own reduction instructions, for rings whose `add` is one of them.

A *piece* is what one instruction adds: four float32 columns where rows allow it, and otherwise one column.
In a tuning, `registers` is the number of pieces that a thread loads at once.

A float32 total loses more of each item the larger it grows. So in a long scatter one edge in every 2048, picked as if
at random, also *spills*: it takes its group's total so far and leaves 0. The spilled totals are then scattered in turn.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._coop import ptx, warp
from ..._coop.atomic import has_instruction, has_vectors, peek, reduce_at
from ..._coop.load_store import load_runs
from ..._coop.monoids import Columns
from ..._coop.ptx import WARP
from ..._dtypes import DType, float32, int32, int64, uint32
from ..._operands.faults import Fault
from ..._operands.fields import Field, field_of
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import View, fastest_last
from ..._operands.walks import Divisor
from ..._ring import StagedRing
from ..._stage import (
    Bool,
    State,
    Value,
    Var,
    as_value,
    bitcast,
    ceil_div,
    choose,
    clamp,
    is_within,
    loop,
    minimum,
    plain_loop,
    when,
    where,
)
from ..._stage.records import Fixed, Int32, Int64
from .. import tuning
from ..grid.reporter import Reporter
from ..grid.tiles import block_index
from ..runtime.kernel import kernel_that_waits_itself, wait_for_earlier_kernels
from ..runtime.queue import Queue
from ..tuning import Tuning
from . import elementwise

_CACHE_BITS = 11
_FREE, _CLOSED = -1, -2  # in place of a slot's owner
_GOLDEN_RATIO = 0x9E3779B1
_FEWEST_ROWS_TO_MERGE = 2  # with one index, on average over a warp
_MOST_ITEMS_PER_LAUNCH = 2**30  # so that they can be numbered in 32 bits
# A chain of so many float32 additions is off by less than 1e-3 of the sum of magnitudes.
_LONGEST_CHAIN = 1 << 15
_SPILL_BITS = 11


def added_dtype(ring: StagedRing) -> DType:
    """The instructions take 32 or 64 bits, so narrower totals are added in scratch memory and narrowed afterwards."""
    dtype = ring.dtypes[0]
    return dtype if has_instruction(dtype) else int32 if dtype.kind == "i" else uint32


def is_possible(results: Results, deterministic: bool) -> bool:
    ring, (out, *others) = results.ring, results.out
    dtype, operator = ring.dtypes[0], ring.native[0]
    if ring.has_lift and (dtype.kind == "f" or len(ring.inputs) > 1 or ring.lift_takes_position or ring.lift_may_loop):
        return False
    if ring.has_finish or ring.can_fail or others or operator is None or dtype.kind == "c":
        return False
    if dtype.kind == "f" and operator == "add" and (deterministic or out.dtype.is_half):
        return False  # a sum depends on the order, and those of 16-bit floats promise to repeat
    if dtype.kind == "f" and operator != "add" and results.accumulates and out.dtype is dtype:
        return False  # an extreme would overwrite some of the NaNs that `out` holds
    return out.size < 2**31  # pieces are numbered in 32 bits


class Spills(NamedTuple):
    totals: Any  # a row for each spill
    keys: Any
    count: Int32


class Pieces(NamedTuple):
    source: Source  # by item, counted across the rows
    sink: Sink  # the same
    keys: Field
    mask: Field | None  # by row
    size: Int64
    first_edge: Int64  # of this launch
    pieces: Int32
    turns: Int32  # as many as there are pieces in whole bands
    per_row: Divisor
    vector: Fixed  # the columns of a piece
    band: Fixed  # the rows whose pieces take turns, which is more than 1 if the columns of x are contiguous
    reporter: Reporter
    spills: Spills | None
    is_made_earlier: bool  # whether a kernel that may still be running writes the source
    repeats_for_cache: Int32 = 0  # among the indices that a block samples

    def numbered(self, turn: Value) -> Value:
        """The piece that is taken at this turn. Going down a band first lets a warp's loads share sectors."""
        if self.band == 1:
            return turn
        first_row, column = self.per_row.divmod(turn // self.band)
        return (first_row * self.band + turn % self.band) * self.per_row.value.to(int32) + column

    def load(self, piece: Value) -> tuple[Value, Value, Bool, State]:
        """A piece's edge, its index, whether it counts, and its items."""
        edge, exists = self.per_row.divmod(piece)[0], piece < self.pieces
        (run,) = load_runs(self.source.x, [piece * self.vector], [self.vector], self.vector, True, wanted=[exists])
        values = tuple(self.source.ring.lift(item, 0)[0] for item in run)
        return edge, self.keys.load(edge, exists), self.mask.load(edge, exists) if self.mask else exists, values

    def place(self, piece: Value, edge: Value, key: Value, is_kept: Bool, add: Callable[[Value], None]) -> None:
        """Calls `add` with the number of the piece of `out` that this one goes to."""
        with when(is_kept):
            target = piece + (key.to(int32) - edge) * self.per_row.value.to(int32)
            choose(
                is_within(key, self.size),
                lambda: add(target),
                lambda: self.reporter.report(Fault.INDEX, self.first_edge + edge, key, self.size),
            )

    def spill(self, tune: Tuning, first_turn: Value, take: Callable[[Value], State]) -> None:
        """For the edges of a tile that spill, stores what `take` gets from each piece of their rows of `out`."""
        if self.spills is None:
            return
        (totals, keys, count), thread, per_row = self.spills, ptx.special("tid.x"), self.per_row.value.to(int32)
        stop_turn = minimum(first_turn + tune.threads * tune.registers, self.turns)
        with when(thread < per_row):
            first, stop = (self.per_row.divmod(turn)[0] for turn in (first_turn, stop_turn))
            for number in plain_loop(first >> _SPILL_BITS, minimum((stop >> _SPILL_BITS) + 1, count)):
                # The place moves by an irrational step, so that no pattern in the index hides a group from it.
                edge = (number << _SPILL_BITS) + (number.to(uint32) * _GOLDEN_RATIO >> 32 - _SPILL_BITS).to(int32)
                with when((edge >= first) & (edge < stop)):
                    key = self.keys.load(edge)
                    group = where(is_within(key, self.size), key.to(int32), 0)
                    keys.store(number, group, thread == 0)
                    for column in plain_loop(thread, per_row, tune.threads):
                        totals.store_run((number * per_row + column) * self.vector, take(group * per_row + column))

    def take(self, target: Value) -> State:
        (out,) = self.sink.out
        return tuple(_taken("global", out.data.at(out.offset(target * self.vector + k))) for k in range(self.vector))

    def merge_neighbours(self, key: Value, is_kept: Value, values: State) -> tuple[Value, State]:
        """Under a sorted index the lanes of a warp would queue at one address, so they add among themselves first.

        The whole warp calls this. Gives whether this lane still has something to add, and what.
        """
        lane, per_row = ptx.special("tid.x") & (WARP - 1), self.per_row.value.to(int32)
        own = where(is_kept & is_within(key, self.size), key.to(int32), -1)
        heads = ptx.ballot((lane == 0) | (own < 0) | (own != ptx.shuffle("up", (own,), 1)[0]))
        merged = Var((is_kept, *values))
        with when(ptx.count_bits(heads) * minimum(per_row, WARP) <= WARP // _FEWEST_ROWS_TO_MERGE, likely=False):
            leads, totals = warp.segmented_reduce(Columns(self.sink.ring, self.vector), heads, values, lane, per_row)
            merged.value = (is_kept & leads, *totals)
        return merged.value[0], merged.value[1:]

    def sample_repeats(self) -> Value:
        """The whole warp calls this. Of 32 indices from all over, how many also stand in an earlier lane."""
        thread, edges = ptx.special("tid.x"), self.per_row.divmod(self.pieces)[0]
        edge = (thread.to(uint32) * _GOLDEN_RATIO).to(int64) * edges >> 32
        peers = ptx.match_any(self.keys.load(edge).to(int32))
        return ptx.count_bits(ptx.ballot(ptx.lowest_bit(peers) != thread & (WARP - 1)))

    def add(self, target: Value, values: State) -> None:
        (out,), operator = self.sink.out, str(self.sink.ring.native[0])
        address = out.data.at(out.offset(target * len(values)))
        reduce_at("global", address, operator, tuple(value.to(out.dtype) for value in values))


def _taken(space: str, address: Value) -> Value:
    """It leaves -0.0, which changes no sum."""
    bits = as_value(1 << 31, uint32)
    return bitcast(ptx.instruction(f"atom.{space}.exch.b32 $0, [$1], $2;", (uint32,), address, bits)[0], float32)


@kernel_that_waits_itself
def add_pieces(tune: Tuning, pieces: Pieces) -> None:
    """Each thread loads its pieces while the kernel before still fills `out`."""
    first = block_index() * (tune.threads * tune.registers) + ptx.special("tid.x")
    numbers = [pieces.numbered(first + k * tune.threads) for k in range(tune.registers)]
    if pieces.is_made_earlier:
        wait_for_earlier_kernels()
    loaded = [pieces.load(piece) for piece in numbers]
    if not pieces.is_made_earlier:
        wait_for_earlier_kernels()
    for piece, (edge, key, is_kept, values) in zip(numbers, loaded):
        pieces.place(piece, edge, key, is_kept, functools.partial(pieces.add, values=values))
    pieces.spill(tune, block_index() * (tune.threads * tune.registers), pieces.take)


@kernel_that_waits_itself
def add_pieces_through_cache(tune: Tuning, pieces: Pieces) -> None:
    """Atomics on one address take turns, so under skew a few destinations would set the pace.

    Each block lets the first destinations it meets claim a slot in shared memory. The popular ones come early,
    and then cost the block one global atomic in all. Without skew that is slower, so a sample of the index decides.
    """
    ring, vector, thread, slots = pieces.sink.ring, pieces.vector, ptx.special("tid.x"), 1 << _CACHE_BITS
    owners, totals = ptx.shared(int32, slots), ptx.shared(added_dtype(ring), slots * vector)
    # Two popular destinations that shared a slot in every block would set the pace again, so each block hashes in its
    # own way. A small result keeps the golden ratio, which gives consecutive numbers different slots.
    salt = where(pieces.repeats_for_cache > 0, block_index(), 0).to(uint32)
    multiplier = (2 * salt + 1) * _GOLDEN_RATIO

    def slot_of(target: Value) -> Value:
        return (target.to(uint32) * multiplier >> 32 - _CACHE_BITS).to(int32)

    def take(target: Value) -> State:
        slot = slot_of(target)
        return choose(  # type: ignore[no-any-return]
            peek("shared", owners.offset(slot).address, int32, 1)[0] == target,
            lambda: tuple(_taken("shared", totals.offset(k * slots + slot).address) for k in range(vector)),
            lambda: pieces.take(target),
        )

    def add(target: Value, values: State) -> None:
        slot = slot_of(target)
        owner = Var(peek("shared", owners.offset(slot).address, int32, 1)[0])
        with when(owner.value == _FREE, likely=False):
            owner.value = owners.swap(slot, _FREE, target)

        def in_shared() -> None:
            for k, value in enumerate(values):
                reduce_at(
                    "shared", totals.offset(k * slots + slot).address, str(ring.native[0]), (value.to(totals.dtype),)
                )

        choose((owner.value == target) | (owner.value == _FREE), in_shared, lambda: pieces.add(target, values))

    if pieces.is_made_earlier:
        wait_for_earlier_kernels()
    repeats = ptx.shared(int32, tune.threads // WARP)
    own_repeats = pieces.sample_repeats()
    with when(thread & (WARP - 1) == 0):
        repeats.store(thread >> 5, own_repeats)
    ptx.barrier()
    is_skewed = sum(map(repeats.load, range(tune.threads // WARP))) >= pieces.repeats_for_cache
    for slot in loop(thread, slots, tune.threads):
        owners.store(slot, where(is_skewed, _FREE, _CLOSED))
        for k in range(vector):
            totals.store(k * slots + slot, ring.zero()[0])
    wait_for_earlier_kernels()
    ptx.barrier()
    tile = tune.threads * tune.registers
    for first in loop(block_index() * tile, pieces.turns, ptx.special("nctaid.x") * tile):
        numbers = [pieces.numbered(first + thread + k * tune.threads) for k in range(tune.registers)]
        for piece, (edge, key, is_kept, values) in zip(numbers, [pieces.load(piece) for piece in numbers]):
            if pieces.band == 1:
                is_kept, values = pieces.merge_neighbours(key, is_kept, values)
            pieces.place(piece, edge, key, is_kept, functools.partial(add, values=values))
        pieces.spill(tune, first, take)
    ptx.barrier()
    for slot in loop(thread, slots, tune.threads):
        with when(owners.load(slot) >= 0):
            pieces.add(owners.load(slot), tuple(totals.load(k * slots + slot) for k in range(vector)))


def is_transposed(items: Items) -> bool:
    return 1 < items.columns <= _MOST_ITEMS_PER_LAUNCH // tuning.BAND_BYTES // 4 and fastest_last(items.x)[-1:] == (0,)


def scatter(queue: Queue, items: Items, index: View, results: Results, caches: bool) -> None:
    (out,), dtype = results.out, added_dtype(items.ring)
    if out.dtype is dtype:
        return _add_into(queue, items, index, results, caches)
    totals = queue.scratch(dtype, out.shape)
    _add_into(queue, items, index, Results(items.ring, [totals]), caches)
    elementwise.narrow(queue, totals, results)


def _add_into(queue: Queue, items: Items, index: View, results: Results, caches: bool) -> None:
    if results.accumulates:
        queue.start_afresh()  # the kernel reads its input before it waits
    else:
        elementwise.fill(queue, results)
    _add(queue, items, index, results, caches, are_spills=False)


def _add(queue: Queue, items: Items, index: View, results: Results, caches: bool, are_spills: bool) -> None:
    (x,), columns, every_axis, ring = items.x, items.columns, tuple(range(len(items.x[0].shape))), items.ring
    spills = ring.dtypes == (float32,) and ring.native == ("add",) and items.edges > _LONGEST_CHAIN
    spills &= results.out[0].size > 0
    sink, most_edges = (
        Results(items.ring, results.out).sink(queue, every_axis),
        max(1, _MOST_ITEMS_PER_LAUNCH // columns),
    )
    for launch in range(ceil_div(items.edges, most_edges)):
        first = launch * most_edges
        edges = min(most_edges, items.edges - first)
        source = Items(items.ring, [x.rows(first, edges)]).direct(every_axis)
        is_aligned = columns % 4 == 0 and source.x.longest_run >= 4 and sink.out.has_vectors(4)
        vector = 4 if is_aligned and has_vectors(items.ring.dtypes, items.ring.native, queue.device.arch) else 1
        count, mask = edges * columns // vector, field_of(items.mask and items.mask.rows(first, edges))
        band = max(1, tuning.BAND_BYTES // x.dtype.size) if is_transposed(items) else 1
        turns = ceil_div(edges, band) * band * columns // vector
        per_row, size, keys = Divisor.of(columns // vector, turns), results.out[0].shape[0], index.rows(first, edges)
        sizes = size, first, count, turns, per_row, Fixed(vector), Fixed(band)
        spilled, own = edges >> _SPILL_BITS if spills else 0, None
        if spilled:
            totals, groups = queue.scratch(float32, (spilled, *x.shape[1:])), queue.scratch(int32, (spilled,))
            own = Spills(totals.data, groups.data, spilled)
        arguments = Pieces(source, sink, field_of(keys), mask, *sizes, queue.reporter(), own, are_spills)
        if caches:
            tune = tuning.CACHED_ATOMICS
            tiles = ceil_div(turns, tune.threads * tune.registers)
            fewest_blocks = minimum(tiles, queue.device.multiprocessors * tuning.CACHES_PER_MULTIPROCESSOR)
            most_blocks = queue.resident_blocks(add_pieces_through_cache, tune, arguments) * tune.waves
            blocks = clamp(tiles // tuning.TILES_PER_CACHE, fewest_blocks, most_blocks)
            if size * columns // vector > tuning.RESULTS_PER_CACHE << _CACHE_BITS:
                pairs = tune.threads * (WARP - 1) // 2  # of sampled indices that are compared
                arguments = arguments._replace(repeats_for_cache=ceil_div(pairs, tuning.PAIRS_PER_REPEAT))
            queue.launch(add_pieces_through_cache, tune, blocks, arguments)
        else:
            tune = tuning.ATOMICS if turns <= tuning.FEW_PIECES else tuning.MANY_ATOMICS
            queue.launch(add_pieces, tune, ceil_div(turns, tune.threads * tune.registers), arguments)
        if spilled:
            _add(queue, Items(ring, [totals]), groups, results, spilled >= tuning.CACHED_SPILLS, are_spills=True)
