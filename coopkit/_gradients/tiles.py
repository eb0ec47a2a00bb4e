"""One level of a reduction's tree, as steps for either back end. `tree.py` plans them.

A *tile* is some consecutive children of one line: items, or the totals of the level below. It belongs to a team of
lanes, which on the CPU is one. Each lane adds up a run of children in order, and the lanes' totals are added in pairs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._compiler.cache import remembered
from .._coop import ptx
from .._dtypes import DTypes, int32, int64
from .._operands.derived import converted
from .._operands.each import Batch, in_any_lane
from .._operands.fields import Field, each_at, load, store
from .._operands.walks import Divisor
from .._stage import (
    Int,
    Memory,
    State,
    Value,
    Var,
    as_value,
    binary_search,
    clamp,
    constant,
    emitter,
    loop,
    minimum,
    when,
    where,
)
from .._stage.records import Int32, Int64
from .formulas import named
from .step import Step
from .totals import Reading, Totals

LONGEST_RUN = 32
_MOST_STACK_WORDS = 256  # for the totals before the children of a run
_MOST_PAIRINGS = ptx.WARP.bit_length() - 1


class Descent(Totals):
    """The ring of a level, with its derivatives: `step` for a child, and `joining` for two totals.

    The gradients `by_child` are stored for each child, and those `by_tile` are summed over the tile.
    """

    def __init__(
        self, step: Step, joining: Step, reading: Reading, by_child: tuple[str, ...], by_tile: tuple[str, ...]
    ) -> None:
        ring = step.case.ring
        super().__init__(ring, reading, (*named("before", ring.field_dtypes), "has_before"))
        self.key += f" {step.case} {joining.case} {by_child} {by_tile}"
        self.step, self.joining, self.by_child, self.by_tile = step, joining, by_child, by_tile

    def state_of(self, child: State) -> State:
        return self.lift(child, 0) if self.step.case.lifts else child

    def values_of(self, child: State) -> dict[str, Value]:
        return self._reading.values(child) if self.step.case.lifts else _as_operand(self.finish(child))


descent_of = remembered(Descent)


def longest_run(ring: Totals) -> int:
    """A power of two, which is less for a large state since a lane's stack holds one for each child."""
    return clamp(1 << (_MOST_STACK_WORDS // ring.words or 1).bit_length() - 1, 4, LONGEST_RUN)  # type: ignore[no-any-return]


def _as_operand(total: State) -> dict[str, Value]:
    return named("x", total[:-1]) | {"is_kept": total[-1]}


def _as_before(total: State, step: Step, later: State) -> dict[str, Value]:
    cotangents = {f"later{field}": each for field, each in zip(step.live, later)}
    return named("before", total[:-1]) | {"has_before": total[-1]} | cotangents


class Lane(NamedTuple):
    """What one lane has to do."""

    number: Value
    rank: Value  # in its team
    batch: Value  # which of the lines that are summed over it takes
    column: Value  # which of the others
    tile: Value
    segment: Value
    first: Value  # the place of its first child
    children: Value
    slot: Value  # the place of its tile's total
    is_active: Value
    is_root: Value


class Level(NamedTuple):
    """A child covers `2**child_bits` items, a run has `2**run_bits` children, and a team `2**team_bits` lanes.

    A line that fits in one tile has its root there, and no part in the levels above. The totals of any other start at
    slot `2 * (start // items in a tile)`, which leaves room for all of them.
    """

    offsets: Field | None  # of the segments; without them each column is one line
    segments: Int64
    rows: Int64
    child_bits: Int64
    run_bits: Int64
    team_bits: Int32
    inner: Divisor  # the columns that are neighbours in memory, which neighbouring teams take
    tiles: Divisor
    outer: Divisor

    def _offset(self, segment: Int) -> Value:
        """Offsets that are wrong must not lead out of the arrays."""
        assert self.offsets
        return clamp(self.offsets.load(segment).to(int64), 0, self.rows)  # type: ignore[no-any-return]

    def _in_segment(self, tile: Value, bits: Value) -> tuple[Value, Value, Value, Value]:
        """A tile's segment, that segment's start and stop, and which of its tiles this is, or -1 for none.

        The first tiles of all segments come first. Of the others, at most one starts in each tile's worth of rows.
        """
        is_first, cell, segment = tile < self.segments, tile - self.segments + 1, Var(tile)
        with when(~is_first):
            past = binary_search(as_value(1, int64), self.segments, lambda each: self._offset(each) > cell << bits)
            segment.value = past - 1
        start, stop = self._offset(segment.value), self._offset(segment.value + 1)
        own = cell - (start >> bits)
        exists = (own > 0) & (start + (own << bits) < stop)
        return segment.value, start, stop, where(is_first, 0, where(exists, own, -1))

    def lane(self, number: Value, exists: Any, has_items: bool) -> Lane:
        team_bits = self.team_bits.to(int64)
        rank, bits = number & (1 << team_bits) - 1, self.child_bits + self.run_bits + team_bits
        rest, inner = self.inner.divmod(where(exists, number, 0) >> team_bits)
        rest, tile = self.tiles.divmod(rest)
        batch, outer = self.outer.divmod(rest)
        tile, zero = tile.to(int64), as_value(0, int64)
        segment, start, stop, own = self._in_segment(tile, bits) if self.offsets else (zero, zero, self.rows, tile)
        length, skipped = stop - start, ((own << team_bits) + rank) << self.run_bits
        is_active = (own >= 0) & (has_items or length > 1 << self.child_bits) & exists
        children = clamp(((length - 1) >> self.child_bits) + 1 - skipped, 0, 1 << self.run_bits)
        return Lane(
            number,
            rank,
            batch.to(int64),
            outer.to(int64) * self.inner.value.to(int64) + inner,
            tile,
            segment,
            (start if has_items else 2 * (start >> self.child_bits)) + skipped,
            where(is_active, children, 0).to(int32),
            2 * (start >> bits) + own,
            is_active,
            length <= 1 << bits,
        )


class _Stack:
    """States in a lane's own memory."""

    def __init__(self, dtypes: DTypes, depth: int) -> None:
        self._arrays = [Memory.local(dtype, depth) for dtype in dtypes]

    def __setitem__(self, place: Value, state: State) -> None:
        store(self._arrays, place, state)

    def __getitem__(self, place: Value) -> State:
        return load(self._arrays, place)


def _pairings(level: Level) -> Any:
    """Counts the rounds in which a team's totals are added in pairs."""
    return loop(0, level.team_bits) if emitter().on_gpu else ()


def _of_partner(state: State, lane: Lane, round_: Value) -> State:
    return ptx.shuffle("idx", state, (lane.number.to(int32) ^ 1 << round_) & ptx.WARP - 1)


def _is_right(lane: Lane, round_: Value) -> Value:
    return (lane.rank.to(int32) >> round_ & 1) != 0  # type: ignore[no-any-return]


def _pair(total: State, lane: Lane, round_: Value) -> tuple[State, State]:
    other, is_right = _of_partner(total, lane, round_), _is_right(lane, round_)
    return where(is_right, other, total), where(is_right, total, other)


class Upwards(NamedTuple):
    """Its arrays take the coordinates of those in `Downwards`, of which the first is always 0."""

    ring: Descent
    level: Level
    children: Any
    totals: Any


def total_tiles(sweep: Upwards, batch: Batch) -> None:
    ring, level = sweep.ring, sweep.level
    for number, exists in batch:
        lane = level.lane(number, exists, ring.step.case.lifts)
        children, totals = (each_at(each_at(each, 0), lane.column) for each in (sweep.children, sweep.totals))
        is_needed = lane.is_active & ~lane.is_root
        with when(in_any_lane(is_needed)):
            total = Var(ring.zero())
            for k in loop(0, where(is_needed, lane.children, 0)):
                total.value = ring.add(total.value, ring.state_of(load(children, lane.first + k)))
            for round_ in _pairings(level):
                total.value = ring.add(*_pair(total.value, lane, round_))
            with when(is_needed & (lane.rank == 0)):
                store(totals, lane.slot, total.value)


class Downwards(NamedTuple):
    """A team takes `batch_size` of the `summed` lines in turn, and adds up their gradients as it goes.

    The arrays take three coordinates: one of those lines or else a batch of them, the column, and a place.
    """

    ring: Descent
    level: Level
    summed: Int64
    batch_size: Int64
    children: Any
    of_totals: Any  # the cotangents by slot
    of_lines: Any  # the cotangents by segment, which a root takes
    initial: Any
    by_child: Any
    by_tile: Any
    of_initial: Any


def share_tiles(sweep: Downwards, batch: Batch) -> None:
    ring, level = sweep.ring, sweep.level
    for number, exists in batch:
        lane = level.lane(number, exists, ring.step.case.lifts)
        sums = Var(tuple(constant(0, ring.step.gradients[name].dtype) for name in ring.by_tile))
        with when(in_any_lane(lane.is_active)):
            for turn in loop(0, minimum(sweep.batch_size, sweep.summed)):
                _share_tile(sweep, lane, turn, sums)
            for round_ in _pairings(level):
                sums.value = _plus(sums.value, _of_partner(sums.value, lane, round_))
        with when((lane.rank == 0) & exists):
            store(each_at(each_at(sweep.by_tile, lane.batch), lane.column), lane.tile, sums.value)


def _plus(a: Sequence[Value], b: Sequence[Int]) -> State:
    return tuple(x + y for x, y in zip(a, b, strict=True))


def _share_tile(sweep: Downwards, lane: Lane, turn: Value, sums: Var) -> None:
    """Adds the tile up again, and sends its total's cotangent back the same way."""
    ring, step, line = sweep.ring, sweep.ring.step, lane.batch * sweep.batch_size + turn
    children, of_totals, of_lines, initial, of_initial = (
        each_at(each_at(each, line), lane.column)
        for each in (sweep.children, sweep.of_totals, sweep.of_lines, sweep.initial, sweep.of_initial)
    )
    by_child = each_at(each_at(sweep.by_child, lane.batch), lane.column)
    is_on = lane.is_active & (line < sweep.summed)
    count, starts_line = where(is_on, lane.children, 0), is_on & lane.is_root & (lane.rank == 0)

    total, befores = Var(ring.zero()), _Stack(ring.outputs, longest_run(ring))
    if initial:
        with when(starts_line):
            total.value = ring.cast((*load(initial, lane.segment), as_value(True)))
    for k in loop(0, count):
        befores[k] = ring.finish(total.value)
        total.value = ring.add(total.value, ring.state_of(load(children, lane.first + k)))

    dtypes = tuple(ring.field_dtypes[field] for field in step.live)
    of_root = converted(load(of_lines, lane.segment, is_on & lane.is_root), dtypes)
    later = Var(where(lane.is_root, of_root, load(of_totals, lane.slot, is_on & ~lane.is_root)))
    if emitter().on_gpu:
        _share_among_lanes(sweep, lane, total, later, sums)

    formulas = [*step.earlier, *[step.gradients[name] for name in (*ring.by_child, *ring.by_tile)]]
    for back in loop(0, count):
        k = count - 1 - back
        values = ring.values_of(load(children, lane.first + k)) | _as_before(befores[k], step, later.value)
        found = step.evaluate(formulas, values)
        later.value, shares = found[: len(dtypes)], found[len(dtypes) :]
        for array, share in zip(by_child, shares):
            array.store(lane.first + k, share + array.load(lane.first + k, turn > 0).to(share.dtype))
        sums.value = _plus(sums.value, shares[len(by_child) :])
    if of_initial:
        with when(starts_line):
            store(of_initial, lane.segment, later.value)


def _share_among_lanes(sweep: Downwards, lane: Lane, total: Var, later: Var, sums: Var) -> None:
    """From the cotangent of the team's total to that of this lane's. All the lanes of a pair work it out alike."""
    ring, level, joining = sweep.ring, sweep.level, sweep.ring.joining
    lefts, rights = _Stack(ring.outputs, _MOST_PAIRINGS), _Stack(ring.outputs, _MOST_PAIRINGS)
    for round_ in _pairings(level):
        left, right = _pair(total.value, lane, round_)
        lefts[round_], rights[round_], total.value = ring.finish(left), ring.finish(right), ring.add(left, right)

    learnt = [name for name in ring.by_tile if name.startswith("runtime")]
    names = [*[f"x{field}" for field in joining.live], *learnt]
    formulas, count = [*joining.earlier, *[joining.gradients[name] for name in names]], len(joining.live)
    for back in _pairings(level):
        round_ = level.team_bits - 1 - back
        values = _as_operand(rights[round_]) | _as_before(lefts[round_], joining, later.value)
        found = joining.evaluate(formulas, values)
        later.value = where(_is_right(lane, round_), found[count : 2 * count], found[:count])
        shares, leads = dict(zip(learnt, found[2 * count :])), (lane.rank.to(int32) & (2 << round_) - 1) == 0
        sums.value = _plus(
            sums.value, [where(leads, shares[name], 0) if name in shares else 0 for name in ring.by_tile]
        )
