"""Lines that are walked side by side, while some of what they give is summed across them. No item's state is stored.

Each line has a *row* and a *column*. The columns are the axes that a scan's results are summed over, and the rows are
other axes along which some field repeats. A *tile* of rows and columns is walked a *chunk* of steps at a time, so a
value that its lines share is read once, and a sum across it needs no memory. A `Turn` says what each step does.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .._coop.load_store import load_runs, store_runs
from .._dtypes import DTypes
from .._stage import Bool, Int, Memory, State, Value, plain_loop, where
from .._stage.records import Pointer
from .derived import plus
from .fields import Fields, fields_of
from .views import Axes, Shape, View, Views, fastest_last

CHUNK = 16


class Varies(enum.Enum):
    """What a field's values differ by, within a tile."""

    LINE = enum.auto()  # not by the step
    STEP = enum.auto()
    ROW = enum.auto()  # by the step and the row
    COLUMN = enum.auto()
    ITEM = enum.auto()  # by all three


class LineAxes(NamedTuple):
    shape: Shape
    axis: int
    outer: Axes
    rows: Axes
    columns: Axes

    @classmethod
    def of(cls, x: Views, axis: int, summed: Axes) -> LineAxes:
        shape = x[0].shape
        kept = tuple([each for each in fastest_last(x) if each != axis and each not in summed])
        streamed = [each for each in x if type(each.data) is Pointer and each.strides[axis]]
        choices = [
            tuple([k for k in kept if not each.strides[k]]) for each in streamed if any(each.strides[k] for k in summed)
        ]
        rows = max(choices, key=lambda own: math.prod([shape[k] for k in own]), default=()) or kept
        return cls(shape, axis, tuple([k for k in kept if k not in rows]), rows, summed)

    def size(self, axes: Axes) -> int:
        return math.prod([self.shape[k] for k in axes])

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    def varies(self, view: View) -> Varies:
        def along(axes: Axes) -> bool:
            return not view.is_number and any(view.shape[k] > 1 and view.strides[k] for k in axes)

        if not along((self.axis,)):
            return Varies.LINE
        by_row, by_column = along(self.rows), along(self.columns)
        return (Varies.ITEM if by_row else Varies.COLUMN) if by_column else Varies.ROW if by_row else Varies.STEP

    def with_length(self, length: int) -> Shape:
        return (*self.shape[: self.axis], length, *self.shape[self.axis + 1 :])

    def fields(self, views: Views) -> Fields:
        """By outer place, row, step and column. In place of the step they may have a chunk, a part or a segment."""
        return fields_of(views, self.outer, self.rows, (self.axis,), self.columns)


class Cut(NamedTuple):
    """How a back end shares the lines out."""

    held: int  # the columns that one thread takes at once
    rows: int  # of a tile
    columns: int
    span: int  # the steps of a part of a line, a multiple of a chunk
    parts: int
    is_unrolled: bool = False


class Output(NamedTuple):
    """Its `view` has an entry for each tile along the group that it is summed over, or for each part along the axis."""

    name: str
    varies: Varies
    view: View


class Turn(Protocol):
    """A record of a kernel's arguments."""

    def walk(self, tile: Tile) -> None: ...


def total_of(values: Iterable[Value]) -> Value:
    return functools.reduce(plus, values)


class Stack:
    """A state for each step of a chunk, for each of a thread's lines. It is in registers if the steps are unrolled."""

    def __init__(self, dtypes: DTypes, lines: int, is_unrolled: bool) -> None:
        self._held: dict[int, list[State]] = {}
        self._arrays = [] if is_unrolled else [[Memory.local(each, CHUNK) for each in dtypes] for _ in range(lines)]

    def __setitem__(self, step: Int, states: list[State]) -> None:
        if not self._arrays:
            self._held[step] = states
        for arrays, state in zip(self._arrays, states):
            for array, value in zip(arrays, state):
                array.store(step, value)

    def __getitem__(self, step: Int) -> list[State]:
        return [tuple(each.load(step) for each in arrays) for arrays in self._arrays] or self._held[step]


class Tile:
    """One thread's lines, which are `held` neighbouring columns of one row, over one part of their length.

    Each back end says how the items reach it, and how its outputs are summed.
    """

    held: int
    is_unrolled: bool
    is_ragged: bool  # whether the length is no multiple of a chunk
    length: Value
    first: Value  # the steps of its part
    stop: Value
    part: Value
    outer: Value
    row: Value
    column: Value  # its first
    count: Int  # of its lines that exist

    def exists(self, line: int) -> Bool:
        return self.count > line

    def has_step(self, step: Value) -> Bool:
        return step < self.length if self.is_ragged else True

    def _is_whole(self, fields: Sequence[Any]) -> Bool:
        """Whether its lines' entries may be accessed as vectors."""
        return False

    def load(self, fields: Sequence[Any], index: Int, when: Bool = True) -> list[State]:
        """From arrays that `LineAxes.fields` has made, a state for each line."""
        if not fields:
            return [()] * self.held
        place, count = (self.outer, self.row, index, self.column), where(when, self.count, 0)
        return load_runs(fields, [place], [count], self.held, self._is_whole(fields))[0]

    def store(self, fields: Sequence[Any], index: Int, states: Sequence[State], when: Bool = True) -> None:
        if fields:
            place, count = (self.outer, self.row, index, self.column), where(when, self.count, 0)
            store_runs(fields, [place], [count], [states], self._is_whole(fields))

    def steps(self, descending: bool) -> Iterator[Int]:
        """Those of a chunk, counted from its start."""
        for step in range(CHUNK) if self.is_unrolled else plain_loop(0, CHUNK):
            yield CHUNK - 1 - step if descending else step

    def chunks(self, descending: bool, ahead: Callable[[Value], list[State]]) -> Iterator[tuple[Value, list[State]]]:
        """The first step of each chunk of its part, and `ahead` of that, which may be loaded a chunk earlier."""
        raise NotImplementedError

    def read(self, step: Int) -> list[Mapping[str, Value]]:
        """The inputs of each line."""
        raise NotImplementedError

    def write(self, step: Int, outputs: Sequence[Mapping[str, Value]]) -> None:
        """Those of each line, once for every step. What a line or a step that does not exist gives is dropped."""
        raise NotImplementedError
