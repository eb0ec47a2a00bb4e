"""How a tile of items is dealt out to threads, given how large the ring's items and states are."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ..._coop import ptx
from ..._coop.block import Block
from ..._coop.monoids import Columns
from ..._dtypes import UNSIGNED, DTypes, int32, int64, uint32
from ..._ring import BoundRing
from ..._stage import Bool, Int, State, Value, ceil_div, clamp, minimum, where
from ..tuning import Tuning
from .memory import VECTOR_BYTES, Fields, all_aligned, load_runs, store_runs

_MOST_VECTOR_WORDS = 16
_MOST_SHARED_ROW_WORDS = 256


def power_of_two_above(number: int) -> int:
    return 1 << (max(number, 1) - 1).bit_length()


def power_of_two_below(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def block_index() -> Value:
    return ptx.special("ctaid.x")


def thread_index(tune: Tuning) -> Value:
    """Across the whole grid."""
    return block_index().to(int64) * tune.threads + ptx.special("tid.x")


def count_up_to(count: Value, most: Int) -> Value:
    """A 64-bit count of remaining items, cut to what matters within a tile."""
    return clamp(count, 0, most).to(int32)


@functools.cache
def runs_of(tune: Tuning, dtypes: DTypes, words: int) -> tuple[int, int]:
    """How many consecutive items make a thread's run, and how many runs it holds, if each takes `words` registers."""
    items = max(1, tune.registers // words)
    run = min(max(1, tune.run_bytes // max(dtype.size for dtype in dtypes)), power_of_two_below(items))
    return run, items // run


@functools.cache
def columns_of(tune: Tuning, ring: BoundRing) -> tuple[Columns, int, int]:
    """A thread's neighbouring columns, how many rows of them it holds, and the most lanes that share a row."""
    vector = VECTOR_BYTES // max(dtype.size for dtype in ring.inputs)
    vector = min(vector, power_of_two_below(_MOST_VECTOR_WORDS // ring.words))
    lanes = min(tune.columns, power_of_two_below(_MOST_SHARED_ROW_WORDS // (vector * ring.words)))
    return Columns(ring, vector), max(1, tune.registers // (vector * ring.words)), lanes


def lanes_for(columns: int, vector: int, most: int) -> tuple[int, int]:
    """The lanes that share a row of `columns`, and how many such strips cover it."""
    vectors = ceil_div(columns, vector)
    lanes = min(most, power_of_two_above(vectors))
    return lanes, ceil_div(vectors, lanes)


def row_lane(block: Block) -> Value:
    """This thread's number among those of the block that hold the same columns."""
    return block.thread >> ptx.lowest_bit(block.team.columns)


def padding(ring: BoundRing) -> Sequence[Any]:
    """The identity, if a load can stand it in for a missing item, which is free."""
    return ring.definition.zero or () if ring.inputs == ring.dtypes and not ring.has_lift else ()


def lift_or_zero(ring: BoundRing, item: State, position: Int, exists: Bool) -> State:
    """For items loaded with `padding`."""
    return where(bool(padding(ring)) or exists, ring.lift(item, position), ring.zero())


class Strip:
    """The few neighbouring columns that one thread holds, in any row of a matrix `width` wide."""

    def __init__(self, ring: BoundRing, monoid: Columns, width: Value, vector_number: Value) -> None:
        self.ring, self.monoid, self.width = ring, monoid, width
        first = vector_number.to(int64) * monoid.count
        # A thread past the edge reads the last columns again, which spares its loads a test, and writes nothing.
        self._exists = first < width
        self._first = minimum(first, (width - 1) & -monoid.count).to(int32)
        self._count = minimum(width - self._first, monoid.count).to(int32)

    def column(self, k: int) -> Value:
        """Columns past the edge repeat the last."""
        return self._first + minimum(k, self._count - 1) if k else self._first

    def _start(self, row: Value) -> Value:
        """As unsigned, two 32-bit factors take one instruction."""
        return row.to(UNSIGNED[row.dtype.size]).to(int64) * self.width.to(uint32).to(int64)

    def _is_whole(self, arrays: Fields) -> Value:
        return all_aligned(arrays, self.monoid.count) & (self.width & (self.monoid.count - 1) == 0)

    def _own(self, arrays: Fields) -> Fields:
        return [array.from_item(self._first) for array in arrays]

    def load(self, arrays: Fields, rows: Sequence[Value], wanted: Sequence[Bool]) -> list[list[State]]:
        starts, counts = list(map(self._start, rows)), [self._count] * len(rows)
        return load_runs(
            self._own(arrays),
            starts,
            counts,
            self.monoid.count,
            self._is_whole(arrays),
            padding(self.ring),
            wanted=wanted,
        )

    def lift(self, items: Sequence[State], position: Value, wanted: Int, weights: Sequence[State] = ()) -> State:
        """`weights` has a weight for each column, or one for all, or none."""
        each_weight = itertools.cycle(weights or [None])
        states = self.monoid.join([self.ring.lift(item, position, weight) for item, weight in zip(items, each_weight)])
        return where(bool(padding(self.ring)) or wanted, states, self.monoid.zero())

    def seed(self, initial: Callable[[Int], State], row: Value) -> State:
        return self.monoid.join([initial(self._start(row) + self.column(k)) for k in range(self.monoid.count)])

    def store(self, arrays: Fields, rows: Sequence[Value], wanted: Sequence[Bool], states: Sequence[State]) -> None:
        finished = [[self.ring.finish(each) for each in self.monoid.split(state)] for state in states]
        counts = [where(self._exists & each, self._count, 0) for each in wanted]
        store_runs(self._own(arrays), list(map(self._start, rows)), counts, finished, self._is_whole(arrays))
