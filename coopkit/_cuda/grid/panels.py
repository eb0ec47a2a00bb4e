"""One operand of a product of matrices, on its way from global memory through shared memory into registers.

A *line* is a row of the left operand or a column of the right one. A *panel* is a tile's lines, a few `k` deep.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.load_store import VECTOR_BYTES
from ..._dtypes import DType, DTypes, int32, int64
from ..._operands.derived import converted
from ..._operands.fields import each_at
from ..._operands.walks import Divisor
from ..._stage import Bool, Int, State, Value, Var, constant, minimum, when
from ..._stage.records import Int32

_BANK_BYTES = 128


def stored_as(dtype: DType) -> DType:
    """In shared memory a narrow factor takes a word, so that nothing has to be unpacked for each `k`."""
    return dtype if dtype.size >= 4 else int32


class Layout(NamedTuple):
    """How one side of a tile is dealt out. All of it is compiled in."""

    lanes: Int32  # threads along this side
    held: Int32  # lines of each
    is_along_k: bool  # whether neighbours in global memory differ in `k`
    run: Int32 = 1  # items that one load from there takes

    @property
    def lines(self) -> int:
        return int(self.lanes * self.held)

    def vector(self, dtypes: DTypes) -> int:
        """A thread's lines come in groups of so many neighbours, which one load from shared memory takes."""
        return int(min(self.held, VECTOR_BYTES // max(stored_as(each).size for each in dtypes)))

    def pitch(self, dtypes: DTypes) -> int:
        """Between one `k` and the next in shared memory. Threads that store different ones must miss each other."""
        return self.lines + self.vector(dtypes) * self.is_along_k

    def room(self, dtypes: DTypes, depth: int, teams: int) -> int:
        """The items of shared memory for one team. Those of a warp start where the banks of the one before end."""
        items, banks = depth * self.pitch(dtypes), _BANK_BYTES // max(stored_as(each).size for each in dtypes)
        return int(items + (self.lanes * self.vector(dtypes) - items) % banks * (teams > 1))


class Operand(NamedTuple):
    fields: Any  # by matrix, and then by line and `k`, whichever is nearer in memory last
    layout: Layout
    lines: Int32
    tiles: Divisor


class Team(NamedTuple):
    """The threads that share a tile."""

    size: int
    rank: Value
    number: Value  # within the block
    per_block: int


class Panels:
    """A line past the edge repeats the last one, and no `k` past the end is read, so the ring never meets padding."""

    def __init__(
        self,
        operand: Operand,
        dtypes: DTypes,
        team: Team,
        lane: Value,
        matrix: Value,
        tile: Value,
        depth: int,
        stages: int,
    ) -> None:
        self._layout, self._dtypes, self._depth = operand.layout, dtypes, depth
        layout, run = operand.layout, operand.layout.run
        self.vector, self._pitch = layout.vector(dtypes), layout.pitch(dtypes)
        room = layout.room(dtypes, depth * stages, team.per_block)
        self._shared = [
            ptx.shared(stored_as(each), room * team.per_block).offset(team.number * room) for each in dtypes
        ]
        self._fields, top = each_at(operand.fields, matrix), tile.to(int32) * layout.lines
        self._own = lane * self.vector
        self._skips = range(0, layout.lines, layout.lanes * self.vector)
        # The first line of each of this thread's groups, and how many there are from it on.
        self.groups = [(top + self._own + skip, operand.lines - top - self._own - skip) for skip in self._skips]

        across, runs = (depth if layout.is_along_k else layout.lines) // run, depth * layout.lines // run
        self._takes_part: Bool = runs >= team.size or team.rank < runs
        last = operand.lines - top - (1 if layout.is_along_k else run)
        self._runs = []
        for first in range(0, runs, team.size):
            slow, fast = team.rank // across + first // across, (team.rank % across + first % across) * run
            line, k = (slow, fast) if layout.is_along_k else (fast, slow)
            arriving = Var(tuple(constant(0, field.dtype) for field in self._fields for _ in range(run)))
            self._runs.append((top + minimum(line, last), k, k * self._pitch + line, arriving))

    def held(self) -> list[Value]:
        """This thread's lines."""
        return [first + minimum(left - 1, k) for first, left in self.groups for k in range(self.vector)]

    def _place(self, line: Int, k: Int) -> tuple[Int, Int]:
        return (line, k) if self._layout.is_along_k else (k, line)

    def fetch(self, start: Value, count: Value) -> None:
        """Starts to load the panel that has `count` items in each line, from `start` on."""
        fields, run = [each.moved(self._place(0, start.to(int64))) for each in self._fields], self._layout.run
        for line, k, _, arriving in self._runs:
            with when((k < count) & self._takes_part):
                arriving.value = tuple(item for each in fields for item in each.load_run(self._place(line, k), run))

    def store(self, stage: Int) -> None:
        """Puts what was fetched into shared memory."""
        run = self._layout.run
        with when(self._takes_part):
            for _, _, place, arriving in self._runs:
                for number, (shared, dtype) in enumerate(zip(self._shared, self._dtypes)):
                    items = [each.to(dtype) for each in arriving.value[number * run :][:run]]
                    target = shared.offset(stage * (self._depth * self._pitch)).offset(place)
                    if self._layout.is_along_k:
                        for k, item in enumerate(items):
                            target.store(k * self._pitch, item)
                    else:
                        target.store_run(0, items)

    def read(self, stage: Int, k: Value) -> list[State]:
        """The factor in each of this thread's lines."""
        starts = [each.offset(stage * (self._depth * self._pitch) + self._own) for each in self._shared]
        groups = [[each.offset(k * self._pitch).load_run(skip, self.vector) for each in starts] for skip in self._skips]
        return [converted(item, self._dtypes) for fields in groups for item in zip(*fields)]
