"""Lets a warp move its patch of a matrix in the order of memory, when that is not how its lanes hold the items.

Each lane holds `held` consecutive rows of a strip. That is a poor way to touch a matrix whose columns are contiguous,
or whose rows are much narrower than a warp, so the items change hands in shared memory.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.ptx import WARP
from ..._dtypes import int32, uint32
from ..._operands.fields import Field
from ..._operands.sink import Sink
from ..._operands.source import Source
from ..._stage import Int, State, Value, from_words, minimum, to_words
from .strips import Strip
from .tiles import count_up_to


class Sweep(enum.Enum):
    """The order in which a warp touches memory."""

    AS_HELD = enum.auto()
    ACROSS = enum.auto()  # row by row
    DOWN = enum.auto()  # column by column


class Sweeps(NamedTuple):
    reading: Sweep = Sweep.AS_HELD
    writing: Sweep = Sweep.AS_HELD

    def exchange_area(self, threads: int, held: int) -> Any:
        """This warp's part of a new shared array, if one is needed. A gap after 32 words avoids bank conflicts."""
        if self == Sweeps():
            return None
        size = held * (WARP + 1)
        return ptx.shared(uint32, threads // WARP * size).offset((ptx.special("tid.x") >> 5) * size)


class Patch:
    """A lane's `held` rows from `top`, of a strip that `lanes` lanes share. `may_start_above` allows a `top` below 0.

    Unless `sweeps` are both `AS_HELD`, the strip must be spread, and the whole warp must call.
    """

    def __init__(
        self,
        strip: Strip,
        sweeps: Sweeps,
        area: Any,
        lanes: Int,
        held: int,
        top: Value,
        length: Value,
        may_start_above: bool,
    ) -> None:
        self._strip, self._sweeps, self._area, self._lanes = strip.below(top), sweeps, area, lanes
        self._rows, self._length, self._may_start_above = range(held), length, may_start_above
        self._wanted = list(map(self._row_test(top, held), self._rows))

    def _row_test(self, top: Value, height: int) -> Callable[[Int], Value]:
        """Whether the row that far below `top` exists."""
        high = count_up_to(self._length - top, height)
        if not self._may_start_above:
            return lambda row: high > row
        low = count_up_to(-top, height)
        return lambda row: (row - low).to(uint32) < (high - low).to(uint32)

    def _cells(self, sweep: Sweep, first: Value) -> tuple[tuple[Value, Value], list[Any], list[Value], list[Value]]:
        """The warp's corner; this lane's cells in a sweep, each with whether it exists; their slots; its own slots."""
        lane, held, top = ptx.special("tid.x") & (WARP - 1), len(self._rows), self._strip.top
        lane_bits = ptx.lowest_bit(self._lanes)
        height_bits, own_column = ptx.lowest_bit(held * WARP) - lane_bits, lane & (self._lanes - 1)
        if not isinstance(self._lanes, int):  # the lanes of a warp may hold different rows
            top = minimum(*(ptx.shuffle("idx", (top,), each)[0] for each in (0, WARP - 1)))
        left = first - own_column
        has_row, columns = self._row_test(top, held * WARP), count_up_to(self._strip.width - left, WARP)

        def slot(row: Value, column: Value) -> Value:
            number = (column << height_bits) + row
            return number + (number >> 5)

        numbers = [k * WARP + lane for k in range(held)]
        if sweep is Sweep.DOWN:
            places = [(each & (1 << height_bits) - 1, each >> height_bits) for each in numbers]
            slots = [k * (WARP + 1) + lane for k in range(held)]
        else:
            places = [(each >> lane_bits, own_column) for each in numbers]
            slots = [slot(*place) for place in places]
        cells = [((row, column), has_row(row) & (column < columns)) for row, column in places]
        own = slot((self._strip.top - top).to(int32), own_column)
        return (top, left), cells, slots, [own + k for k in range(held)]

    def _exchange(self, values: Sequence[Value], sources: list[Value], targets: list[Value]) -> list[Value]:
        received = []
        for words in zip(*[to_words([value]) for value in values]):
            ptx.warp_barrier()
            for slot, word in zip(sources, words):
                self._area.store(slot, word)
            ptx.warp_barrier()
            received.append([self._area.load(slot) for slot in targets])
        return [from_words(words, (values[0].dtype,))[0] for words in zip(*received)]

    def load(self, fields: Sequence[Field], padding: Sequence[Any] = ()) -> list[list[State]]:
        """For each row, the item in each column."""
        if self._sweeps.reading is Sweep.AS_HELD:
            return self._strip.load(fields, self._rows, self._wanted, padding)
        sweeps = [self._cells(self._sweeps.reading, first) for first in self._strip.firsts]
        # Every load is on its way before the first exchange waits for one.
        loaded = [
            [
                [own.load_run(place, 1, exists, fill)[0] for place, exists in cells]
                for own, fill in zip_longest([each.moved(corner) for each in fields], padding)
            ]
            for corner, cells, _, _ in sweeps
        ]
        columns = [
            list(zip(*[self._exchange(values, swept, own) for values in by_field]))
            for by_field, (_, _, swept, own) in zip(loaded, sweeps)
        ]
        return list(map(list, zip(*columns)))

    def lift(self, source: Source, loaded: list[list[State]]) -> list[State]:
        return self._strip.lift(source, self._rows, self._wanted, loaded)

    def mapped(self, source: Source, factor: State, loaded: list[list[State]]) -> list[State]:
        strip = self._strip
        return [
            strip.monoid.join([source.mapped(factor, *each) for each in zip(items, strip.to_lift(source, on))])
            for items, on in zip(loaded, self._wanted)
        ]

    def store(self, sink: Sink, states: Sequence[State]) -> None:
        if self._sweeps.writing is Sweep.AS_HELD:
            return self._strip.store(sink, self._rows, self._wanted, states)
        for first, (_, runs) in zip(self._strip.firsts, self._strip.finished(sink, self._wanted, states)):
            corner, cells, swept, own = self._cells(self._sweeps.writing, first)
            for field, values in zip(sink.out, zip(*[item for (item,) in runs])):
                moved = field.moved(corner)
                for (place, exists), value in zip(cells, self._exchange(values, own, swept)):
                    moved.store(place, value, exists)
