"""What a tile of lines does at each step of a scan whose results are summed: forwards, and then backwards.

The forward pass leaves a *checkpoint* at the start of each chunk. The backward pass works a chunk's states out again
from that, and then goes through them the other way. Lines that are cut into parts first total each part: its state
forwards, and backwards its map of cotangents.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._coop.monoids import Segmented
from .._dtypes import int64
from .._operands.derived import converted
from .._operands.each import Batch
from .._operands.line_tiles import CHUNK, Stack, Tile
from .._ring import BoundRing
from .._stage import Bool, Int, State, Value, Var, as_value, binary_search, choose, invert, when, where
from .formulas import named
from .rings import Backwards
from .walking import Walking

FIRST_OF_SEGMENT, LAST_OF_SEGMENT, MARK_BITS = 1, 2, 2  # above them a row's mark has its segment, plus one


class _Moment(NamedTuple):
    """One step of a thread's lines. Without segments, heads and ends are dealt with outside the loop."""

    at: Value
    exists: Bool
    items: list[Mapping[str, Value]]
    is_head: Bool = False
    closes: Bool = False
    is_inside: Bool = True
    segment: Int = 0

    @classmethod
    def of(cls, tile: Tile, start: Value, step: Int, reverse: bool) -> _Moment:
        at, items = start + step, tile.read(step)
        if (mark := items[0].get("mark")) is None:
            return cls(at, tile.has_step(at), items)
        ends = [mark & each != 0 for each in (FIRST_OF_SEGMENT, LAST_OF_SEGMENT)][:: -1 if reverse else 1]
        return cls(at, tile.has_step(at), items, ends[0], ends[1], mark >> MARK_BITS != 0, (mark >> MARK_BITS) - 1)

    def is_kept(self, line: int) -> Bool:
        return self.items[line].get("mask", True) & self.is_inside & self.exists


def _at_an_end(condition: Bool, slots: Sequence[Var], fields: Sequence[Any], states: Callable[[], list[State]]) -> None:
    """Gives the slots new states. That takes a branch only if they are loaded from memory."""
    if condition is False:
        return
    with when(all(each.is_number for each in fields) or condition, likely=False):
        for slot, state in zip(slots, states()):
            slot.value = where(condition, state, slot.value)


def _if_real(may_loop: bool, is_real: Bool, work: Callable[[], State], otherwise: State) -> State:
    """Doing it anyway is quicker than a branch, but a loop might never end on padding."""
    return choose(is_real, work, lambda: otherwise) if may_loop else where(is_real, work(), otherwise)  # type: ignore[no-any-return]


def _is_at_edge(tile: Tile, is_end: bool) -> Value:
    """Whether its part is the last in memory, or the first."""
    return tile.stop == tile.length if is_end else tile.first == 0


class Forwards(NamedTuple):
    """Its inputs are `x`, `mask` and `mark`, and its outputs `result`. `fields` are those of the checkpoints."""

    ring: BoundRing
    exclusive: bool
    reverse: bool
    has_segments: bool
    initial: Any  # these two are by segment
    finals: Any = ()
    fields: tuple[str, ...] = ()
    checkpoints: Any = ()
    results: Any = ()  # the dtypes that they are summed in
    faults: Any = None
    earlier: Any = ()  # by part, the total of those before it. With segments a flag comes first.
    totals: Any = ()  # likewise, to store the total of each part

    def _seeds(self, tile: Tile, segment: Int, exists: Bool = True) -> list[State]:
        ring = self.ring
        return [where(exists, ring.cast(each), ring.zero()) for each in tile.load(self.initial, segment, exists)]

    def walk(self, tile: Tile) -> None:
        ring, is_first = self.ring, _is_at_edge(tile, self.reverse)
        starts = [ring.zero()] * tile.held
        if self.earlier:
            starts = [each[self.has_segments :] for each in tile.load(self.earlier, tile.part)]
        if not self.has_segments:
            starts = [where(is_first, *pair) for pair in zip(self._seeds(tile, 0), starts)]
        states, has_head = list(map(Var, starts)), Var(False)
        for start, _ in tile.chunks(self.reverse, lambda start: []):
            if self.checkpoints:
                wholes = [named("before", ring.final(each.value)) for each in states]
                tile.store(
                    self.checkpoints, start // CHUNK, [tuple(own[name] for name in self.fields) for own in wholes]
                )
            for step in tile.steps(self.reverse):
                now = _Moment.of(tile, start, step, self.reverse)
                has_head.value |= now.is_head
                self._step(tile, step, now, states)
        if not self.has_segments and self.finals:
            self._close(tile, 0, states, _is_at_edge(tile, not self.reverse))
        tile.store(self.totals, tile.part, [(*[has_head.value] * self.has_segments, *each.value) for each in states])

    def _close(self, tile: Tile, segment: Int, states: list[Var], closes: Bool) -> None:
        with when(closes, likely=False):
            for line, each in enumerate(states if self.ring.can_fail else ()):
                self._report(each.value[-1], tile.exists(line))
            tile.store(self.finals, segment, [self.ring.final(each.value) for each in states])

    def _report(self, code: Value, is_real: Bool) -> None:
        with when((code != 0) & is_real, likely=False):
            self.faults.report_failure(code)

    def _step(self, tile: Tile, step: Int, now: _Moment, states: list[Var]) -> None:
        ring, outputs = self.ring, []
        _at_an_end(now.is_head, states, self.initial, lambda: self._seeds(tile, now.segment, now.is_inside))
        for line, (state, values) in enumerate(zip(states, now.items)):
            x, before = tuple(values[f"x{k}"] for k in range(len(ring.inputs))), state.value
            is_real = tile.exists(line) & now.exists
            is_kept = now.is_kept(line) & (is_real if ring.lift_may_loop else True)
            state.value = _if_real(ring.lift_may_loop, is_kept, lambda: ring.add(before, ring.lift(x, now.at)), before)  # noqa: B023
            if self.results:
                total = before if self.exclusive else state.value
                found = choose(not ring.lift_may_loop or is_real, lambda: ring.finished(total, x), ring.no_results)  # noqa: B023
                if ring.can_fail:
                    self._report(found[-1], is_real)
                outputs.append(named("result", converted(found[: len(self.results)], self.results)))
        if outputs:
            tile.write(step, outputs)
        if self.finals and self.has_segments:
            self._close(tile, now.segment, states, now.closes & now.is_inside)


class Reversing(NamedTuple):
    """Its inputs are the values that `step.py` lists, `mark`, and with a mask `earlier`, a count of items.

    Its outputs are the gradients that the ring's step has. With `totals`, it stores the map of each part instead.
    """

    ring: Backwards
    formulas: Walking
    reverse: bool
    has_segments: bool
    checkpoints: Any
    of_finals: Any  # these two are by segment, with the live fields
    of_initial: Any = ()
    later: Any = ()  # by part, the map of those after it. With segments a flag comes first.
    totals: Any = ()

    def _values(self, tile: Tile, step: Int, now: _Moment, line: int, before: State) -> tuple[Walking, dict[str, Any]]:
        """The formulas that serve, and their values. Most steps are known to have an item before them."""
        ring, values = self.ring, dict(now.items[line]) | dict(zip(self.formulas.carried, before))
        may_be_first = tile.is_ragged or not isinstance(step, int) or step == (CHUNK - 1) * self.reverse
        if "earlier" in values:
            has_before = values["earlier"] != 0
        elif self.has_segments:
            has_before = invert(now.is_head) | ring.step.case.has_initial
        else:
            has_before = (
                ring.step.case.has_initial or not may_be_first or now.at != (tile.length - 1) * int(self.reverse)
            )
        flags = {"position": now.at, "is_kept": now.is_kept(line), "has_before": has_before & now.is_inside}
        formulas = self.formulas.after_first if flags["has_before"] is True else self.formulas
        return formulas, values | {name: as_value(each) for name, each in flags.items()}

    def _walk_on(self, tile: Tile, step: Int, now: _Moment, states: list[Var], seeds: Any) -> list[State]:
        """Gives the states before this step."""
        _at_an_end(now.is_head, states, seeds, lambda: self._starts(tile, now, seeds))
        befores = [each.value for each in states]
        for line, (state, before) in enumerate(zip(states, befores)):
            formulas, values = self._values(tile, step, now, line, before)
            is_real = now.exists & (tile.exists(line) if self.ring.lift_may_loop else True)
            state.value = _if_real(self.ring.lift_may_loop, is_real, lambda: formulas.carry(values), before)  # noqa: B023
        return befores

    def _starts(self, tile: Tile, now: _Moment, seeds: Any) -> list[State]:
        zero = self.formulas.zero()
        loaded = tile.load(seeds, now.segment, now.is_inside)
        return [where(now.is_inside, converted(each, tuple([x.dtype for x in zero])), zero) for each in loaded]

    def _last_cotangents(self, tile: Tile, segment: Int, exists: Bool = True) -> list[State]:
        dtypes = self.ring.dtypes[self.ring.entry_count :]
        return [converted(each, dtypes) for each in tile.load(self.of_finals, segment, exists)]

    def walk(self, tile: Tile) -> None:
        (self._total if self.totals else self._pull_back)(tile, *self.checkpoints)

    def _total(self, tile: Tile, checkpoints: Any, seeds: Any) -> None:
        """The maps are composed as the states come, so each new one goes on the left."""
        ring = self.ring
        monoid: Any = Segmented(ring) if self.has_segments else ring
        origin = tile.stop - 1 if self.reverse else tile.first
        states = list(map(Var, tile.load(checkpoints, origin // CHUNK)))
        totals = [Var(monoid.zero()) for _ in states]
        for start, _ in tile.chunks(self.reverse, lambda start: []):
            for step in tile.steps(self.reverse):
                now, maps = _Moment.of(tile, start, step, self.reverse), list[Var]()
                for line, before in enumerate(self._walk_on(tile, step, now, states, seeds)):
                    values = self._values(tile, step, now, line, before)[1]
                    is_real = now.exists & (tile.exists(line) if ring.lift_may_loop else True)
                    maps.append(Var(_if_real(ring.lift_may_loop, is_real, lambda: ring.map_of(values), ring.zero())))  # noqa: B023
                if self.has_segments and not all(each.is_number for each in self.of_finals):
                    with when(now.closes, likely=False):
                        for own, last in zip(maps, self._last_cotangents(tile, now.segment, now.is_inside)):
                            own.value = ring.add((*ring.zero()[: ring.entry_count], *last), own.value)
                for total, own in zip(totals, maps):
                    total.value = monoid.add((*[now.closes] * self.has_segments, *own.value), total.value)
        tile.store(self.totals, tile.part, [each.value for each in totals])

    def _pull_back(self, tile: Tile, checkpoints: Any, seeds: Any) -> None:
        count = len(self.of_finals)
        coming = [each[-count:] for each in tile.load(self.later, tile.part)] if self.later else None
        cotangents = list(map(Var, coming or self._last_cotangents(tile, 0, not self.has_segments)))
        stack = Stack(tuple([each.dtype for each in checkpoints]), tile.held, tile.is_unrolled)
        for start, loaded in tile.chunks(not self.reverse, lambda start: tile.load(checkpoints, start // CHUNK)):
            states = list(map(Var, loaded))
            for step in tile.steps(self.reverse):
                stack[step] = self._walk_on(tile, step, _Moment.of(tile, start, step, self.reverse), states, seeds)
            for step in tile.steps(not self.reverse):
                now, afters = _Moment.of(tile, start, step, self.reverse), [each.value for each in states]
                self._step_back(tile, step, now, list(zip(befores := stack[step], afters)), cotangents)
                for state, before in zip(states, befores):
                    state.value = before
        if not self.has_segments:
            tile.store(self.of_initial, 0, [each.value for each in cotangents], _is_at_edge(tile, self.reverse))

    def _step_back(
        self, tile: Tile, step: Int, now: _Moment, states: list[tuple[State, State]], cotangents: list[Var]
    ) -> None:
        """`states` has each line's before and after this step."""
        ring, terms = self.ring, []
        _at_an_end(
            now.closes, cotangents, self.of_finals, lambda: self._last_cotangents(tile, now.segment, now.is_inside)
        )
        for line, ((before, after), cotangent) in enumerate(zip(states, cotangents)):
            (formulas, values), later = self._values(tile, step, now, line, before), cotangent.value
            is_real = not ring.lift_may_loop or now.exists & tile.exists(line)
            found = choose(is_real, functools.partial(formulas.turn_back, values, after, later), formulas.nothing)
            cotangent.value = where(now.exists, found[: len(formulas.step.live)] or later, later)
            terms.append(found[len(formulas.step.live) :])
        tile.write(step, formulas.joined(values, terms, list(map(tile.exists, range(tile.held)))))
        if self.of_initial and self.has_segments:
            with when(now.is_head & now.is_inside, likely=False):
                tile.store(self.of_initial, now.segment, [each.value for each in cotangents])


class Marking(NamedTuple):
    offsets: Any
    segments: Any
    marks: Any


def mark_rows(arguments: Marking, batch: Batch) -> None:
    """A row in no segment is marked as a segment of its own."""
    offsets, segments, marks = arguments
    for row, exists in batch:
        later = binary_search(as_value(0, int64), segments + 1, lambda k: offsets.load(k).to(int64) > row)  # noqa: B023
        is_inside = (later > 0) & (later <= segments)
        first, stop = (offsets.load(each, is_inside).to(int64) for each in (later - 1, later))
        ends = where(row == first, FIRST_OF_SEGMENT, 0) | where(row == stop - 1, LAST_OF_SEGMENT, 0)
        marks.store(row, where(is_inside, later << MARK_BITS | ends, FIRST_OF_SEGMENT | LAST_OF_SEGMENT), exists)
