"""The few columns of a matrix that one thread holds, in any of its rows."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from ..._coop.block import Block
from ..._coop.load_store import load_runs, store_runs
from ..._coop.monoids import Columns
from ..._dtypes import int32, int64
from ..._operands.fields import Field, all_allow
from ..._operands.sink import Sink
from ..._operands.source import Source
from ..._stage import Bool, Int, State, Value, minimum, when, where
from ..tuning import Tuning
from .tiles import columns_of


class _Located:
    """Some rows of a field that is read through an index. All are looked up before the first is waited for."""

    def __init__(self, field: Field, top: Int, rows: Sequence[Int]) -> None:
        self._rows, self._start = {id(row): field.at(top + row) for row in rows}, 0

    def moved(self, place: Any) -> _Located:
        moved = copy.copy(self)
        moved._start = place[1]
        return moved

    def load_run(self, place: Any, *arguments: Any) -> State:
        return self._rows[id(place[0])].load_run(self._start, *arguments)


class Strip:
    """A thread's columns are neighbours, which one vector covers if the rows are aligned.

    With a `spacing` they lie that far apart instead. Neighbouring threads then touch neighbouring items in each access,
    which suits rows that are not aligned.
    """

    def __init__(
        self, monoid: Columns, width: Value, first: Value, spacing: Int | None, is_whole: bool = False
    ) -> None:
        self.monoid, self.width, self._is_surely_whole = monoid, width, is_whole
        self.top: Int = 0
        self._run = monoid.count if spacing is None else 1
        self.firsts = [first] if spacing is None else [first + k * spacing for k in range(monoid.count)]
        # A thread past the edge reads the last columns again, which spares its loads a test, and writes nothing.
        self._starts = [minimum(each, (width - 1) & -self._run).to(int32) for each in self.firsts]
        self._count = minimum(width - self._starts[0], self._run).to(int32) if self._run > 1 else 1

    @classmethod
    def in_block(cls, tune: Tuning, monoid: Columns, width: Value, block: Block, number: Value) -> Strip:
        """The lanes that share a row cover the strip of this `number`."""
        lanes, first = block.team.columns, number.to(int64) * (block.team.columns * monoid.count)
        if tune.spreads:
            return cls(monoid, width, first + block.team.column, lanes)
        return cls(monoid, width, first + block.team.column * monoid.count, None, tune.is_whole)

    @classmethod
    def alone(cls, tune: Tuning, monoid: Columns, width: Value, number: Value, threads: Value) -> Strip:
        """For the thread of this `number`, among as many `threads` as cover a row."""
        if tune.spreads:
            return cls(monoid, width, number.to(int64), threads.to(int64))
        return cls(monoid, width, number.to(int64) * monoid.count, None, tune.is_whole)

    def below(self, top: Value) -> Strip:
        """The same columns, with rows counted from `top`. Small row numbers take fewer instructions."""
        moved = copy.copy(self)
        moved.top = top
        return moved

    def _is_whole(self, fields: Sequence[Field]) -> Bool:
        return self._is_surely_whole or all_allow(fields, self._run) & (self.width & (self._run - 1) == 0)

    def load(
        self, fields: Sequence[Field], rows: Sequence[Int], wanted: Sequence[Bool], padding: Sequence[Any] = ()
    ) -> list[list[State]]:
        """For each row, the item in each column."""
        rows = list(rows)
        places, counts, is_whole = [(row, 0) for row in rows], [self._count] * len(rows), self._is_whole(fields)
        fields = [_Located(each, self.top, rows) if each.has_lookup else each for each in fields]  # type: ignore[misc]
        parts = [
            load_runs(
                [each.moved((self.top, start)) for each in fields],
                places,
                counts,
                self._run,
                is_whole,
                padding,
                False,
                wanted,
            )
            for start in self._starts
        ]
        return [[item for run in runs for item in run] for runs in zip(*parts)]

    def prefetch(self, fields: Sequence[Field], rows: int, length: Value) -> None:
        """Asks for these first rows to be brought to the L2 cache, if all of them exist."""
        with when((self.top >= 1) & (self.top + rows < length)):
            for field in (each for each in fields if not each.is_number):
                moved = field.moved((self.top, self._starts[0]))
                for row in range(rows):
                    moved.touch((row, 0))

    def lift(self, source: Source, rows: Sequence[Int], wanted: Sequence[Bool], loaded: Any) -> list[State]:
        return [
            self.monoid.join(
                [source.state(item, self.top + row, on) for item, on in zip(items, self.to_lift(source, has_row))]
            )
            for row, has_row, items in zip(rows, wanted, loaded)
        ]

    def to_lift(self, source: Source, has_row: Bool) -> list[Bool]:
        """Which columns of a row count. Those past the edge are never stored, so only a loop must be kept from them."""
        return [on for _, on in self.lines(0, has_row)] if source.ring.lift_may_loop else [has_row] * self.monoid.count

    def read(self, source: Source, rows: Sequence[Int], wanted: Sequence[Bool]) -> list[State]:
        """For each row of a direct source, the states of all this thread's columns."""
        return self.lift(source, rows, wanted, self.load(source.direct, rows, wanted, source.padding))

    def reader(self, source: Source, repeats: Sequence[bool], exists: Bool) -> Callable[..., list[State]]:
        """Gives `read` for the rows below any row. An array that `repeats` from row to row is loaded here, once."""
        arrays = [[each for each, does in zip(source.direct, repeats) if does is kind] for kind in (False, True)]
        if source.padding or not all(arrays):
            return lambda top, rows, wanted: self.below(top).read(source, rows, wanted)
        (by_column,) = self.load(arrays[True], [0], [exists])

        def merged(*parts: State) -> State:
            remaining = list(map(iter, parts))
            return tuple(next(remaining[does]) for does in repeats)

        def read(top: Value, rows: Sequence[Int], wanted: Sequence[Bool]) -> list[State]:
            strip = self.below(top)
            loaded = [list(map(merged, row, by_column)) for row in strip.load(arrays[False], rows, wanted)]
            return strip.lift(source, rows, wanted, loaded)

        return read

    def lines(self, row: Int, exists: Bool = True) -> list[tuple[Any, Bool]]:
        """This thread's places in a row of a scan's `initial`, and whether each is there."""
        columns = [first + k for first in self.firsts for k in range(self._run)]
        return [((row, column), (column < self.width) & exists) for column in columns]

    def seed(self, sink: Sink, row: Int, exists: Bool = True) -> State:
        if not sink.initial:
            return self.monoid.zero()
        return self.monoid.join([sink.ring.cast(item) for item in self.load(sink.initial, [row], [exists])[0]])

    def finished(self, sink: Sink, wanted: Sequence[Bool], states: Sequence[State]) -> list[tuple[list[Int], Any]]:
        """For each of this thread's runs of columns, how many items each row has there, and what to store."""
        parts = []
        for k, first in enumerate(self.firsts):
            counts = [where((first < self.width) & each, self._count, 0) for each in wanted]
            runs = [self.monoid.split(state)[k * self._run :][: self._run] for state in states]
            parts.append((counts, sink.finished(runs, counts)))
        return parts

    def store(self, sink: Sink, rows: Sequence[Int], wanted: Sequence[Bool], states: Sequence[State]) -> None:
        for start, (counts, runs) in zip(self._starts, self.finished(sink, wanted, states)):
            own = [each.moved((self.top, start)) for each in sink.out]
            store_runs(own, [(row, 0) for row in rows], counts, runs, self._is_whole(sink.out))

    def write(self, sink: Sink, row: Value, total: State) -> None:
        self.store(sink, [row], [True], [self.monoid.add(self.seed(sink, row), total) if sink.initial else total])


def knowing_alignment(tune: Tuning, columns: int, source: Source, sink: Sink | None) -> Tuning:
    """On the host. Code for single items takes registers and time to compile, even where it never runs."""
    run = columns_of(tune, source.ring)[0].count
    arrays = [
        each for each in (source.x, source.mask, source.weights, *((sink.out, sink.initial) if sink else ())) if each
    ]
    is_whole = not (tune.spreads or columns % run) and all(
        each.longest_run is None or each.longest_run >= run for each in arrays
    )
    return tune._replace(is_whole=is_whole)
