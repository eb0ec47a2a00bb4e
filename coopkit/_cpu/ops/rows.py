"""What the CPU loops share: segment bounds, rows of items, and rows of running totals."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._dtypes import DTypes, int64
from ..._operands.fields import Field, field_of, load, store
from ..._operands.source import Source
from ..._operands.views import Arrangement, Axes, View
from ..._ring import StagedRing
from ..._ring.facts import NATIVE
from ..._stage import Bool, Int, Memory, State, Value, Var, as_value, binary_search, loop, minimum, when
from ..._stage.records import Int64

# Totals restart this often and are then added up themselves, which keeps long float sums accurate.
ROWS_PER_SUBTOTAL = 512
COLUMNS_PER_TASK = 1024
CACHE_LINE = 64


def is_one_instruction(ring: StagedRing) -> bool:
    """Whether `add` is that on each field. A CPU takes several for the minimum or the maximum of floats."""
    return all(name == "add" or (name and dtype.kind != "f") for name, dtype in zip(ring.native, ring.dtypes))


def add(ring: StagedRing, a: State, b: State) -> State:
    """`ring.add`, without Numba's detour through 64 bits, which lengthens every step and keeps sums out of vectors."""
    if all(name and dtype.is_integer for name, dtype in zip(ring.native, ring.dtypes)):
        return tuple(NATIVE[str(name)](x, y) for name, x, y in zip(ring.native, a, b))
    return ring.add(a, b)


def local_arrays(dtypes: DTypes, count: int) -> list[Memory]:
    """On the stack. Reading back a vector that straddles two cache lines would stall."""
    arrays = [Memory.local(dtype, count) for dtype in dtypes]
    for array in arrays:
        array.pointer.align = CACHE_LINE
    return arrays


def local_states(ring: StagedRing, count: int) -> list[Memory]:
    return local_arrays(ring.dtypes, count)


class Segments(NamedTuple):
    """Segments from `offsets`, or without them, all of one `length`. Items are numbered through all of them."""

    offsets: Field | None
    length: Int64
    number: Int64

    @classmethod
    def of(cls, offsets: View) -> Segments:
        return cls(field_of(offsets), None, offsets.shape[0] - 1)

    def start(self, segment: Value) -> Value:
        return self.offsets.load(segment).to(int64) if self.offsets else segment * self.length

    def rows(self, source: Source, segment: Value) -> Rows:
        """Without offsets, the segment is the source's first coordinate."""
        return Rows(source) if self.offsets else Rows(source.at(segment), segment * self.length)


def first_segment_where(segments: Any, is_past: Callable[[Value], Value]) -> Value:
    """The first segment for which `is_past` holds, or else their number."""
    return binary_search(as_value(0, int64), segments.number, is_past)


def coordinates(axes: Arrangement) -> tuple[Axes, ...]:
    """A loop has a coordinate for the column only if there are several."""
    return axes if axes.inner else axes[:2]


class Totals:
    """A state for each column of a task, or a single one in registers if the rows have one column."""

    def __init__(self, ring: StagedRing, width: Value | None) -> None:
        self._ring = ring
        self._single = Var(ring.zero())
        self._row = [] if width is None else local_states(ring, COLUMNS_PER_TASK)

    def __getitem__(self, k: Int) -> State:
        return load(self._row, k) if self._row else self._single.value

    def __setitem__(self, k: Int, state: State) -> None:
        if self._row:
            store(self._row, k, state)
        else:
            self._single.value = state

    def add(self, k: Int, state: State) -> None:
        self[k] = add(self._ring, self[k], state)


class Columns:
    """The columns of one task: a block of them, or all if `block` is None. `k` counts from the first."""

    def __init__(self, ring: StagedRing, total: Value | None, block: Value | None) -> None:
        """`total` is None if the rows have one column."""
        self._ring = ring
        self.total: Int = 1 if total is None else total
        self.first: Int = 0
        self.width: Int = total
        if total is not None and block is not None:
            self.first = block * COLUMNS_PER_TASK
            self.width = minimum(self.total - self.first, COLUMNS_PER_TASK)

    def __iter__(self) -> Any:
        return iter([0]) if self.width is None else loop(0, self.width)

    def place(self, row: Int, k: Int) -> Any:
        """In a source or a sink."""
        return row if self.width is None else (row, self.first + k)

    def index(self, row: Int, k: Int) -> Int:
        """In scratch memory."""
        return row * self.total + self.first + k

    def totals(self) -> Totals:
        return Totals(self._ring, self.width)

    def prefetch(self, fields: Sequence[Field], row: Value) -> None:
        """The hardware cannot foresee which row an index leads to, but follows once it has the row's start."""
        for field in (each for each in fields if each.is_consecutive):
            for k in loop(0, minimum(self.width, 512 // field.dtype.size), CACHE_LINE // field.dtype.size):
                field.data.prefetch(field.offset(self.place(row, k)))


class Rows:
    """A source, read a row at a time. Item `base` is its first row."""

    def __init__(self, source: Source, base: Int = 0) -> None:
        self.source, self.base = source, base
        self.is_indirect = source.is_indirect

    def direct_item(self, item: Value, columns: Columns, k: Int) -> State:
        return load(self.source.direct, columns.place(item - self.base, k))

    def direct_state(self, item: Value, columns: Columns, k: Int) -> State:
        return self.source.state(self.direct_item(item, columns, k), item - self.base)

    def states(self, item: Value, columns: Columns) -> Iterator[Callable[[Int], State]]:
        """Yields a function from a column to the item's state there, unless the whole row is masked."""
        source, index = self.source, item - self.base
        if source.is_direct:
            yield functools.partial(self.direct_state, item, columns)
            return
        (entry,) = source.trace([index], [True], is_checked=True)

        def state(k: Int) -> State:
            weight = entry.weight or load(source.weights, columns.place(entry.edge, k)) or None
            loaded = entry.item or load(source.x, columns.place(entry.row, k))
            return source.ring.lift(loaded, source.position(entry.edge, entry.row), weight)

        with when(entry.is_kept):
            yield state

    def visit(self, item: Value, columns: Columns, use: Callable[[Int, State], None]) -> None:
        """Calls `use(k, state)` for the item's state in each column."""
        for state in self.states(item, columns):
            for k in columns:
                use(k, state(k))

    def prefetch(self, item: Value, columns: Columns) -> None:
        if self.is_indirect:
            with when(item < self.source.edges):
                columns.prefetch(self.source.x, self.source.trace([item], [True], is_checked=True)[0].row.to(int64))

    def has_no_gaps(self, width: Value) -> Bool:
        """Whether the rows of `width` columns can be read as one long row."""
        source = self.source
        if source.mask or source.weights or self.is_indirect or source.positions:
            return False
        if not all(field.is_consecutive and field.walks[0].is_even for field in source.x):
            return False
        return functools.reduce(operator.and_, [field.walks[0].stride.to(int64) == width for field in source.x])
