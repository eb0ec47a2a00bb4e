"""A task walks a tile of lines, as `_operands/line_tiles.py` says, a few columns at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..._dtypes import DType, int64
from ..._operands.derived import plus
from ..._operands.line_tiles import CHUNK, Cut, LineAxes, Output, Tile, Turn, Varies, total_of
from ..._operands.views import View
from ..._stage import Int, State, Value, Var, as_value, ceil_div, constant, minimum, plain_loop, where
from ..._stage.records import Fixed, Int64
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for

_TILE_ROWS, _MOST_HELD_WORDS = 16, 4


class Array(NamedTuple):
    name: str
    varies: Varies
    fields: Any


class Tiles(NamedTuple):
    turn: Any
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    held: Fixed
    length: Int64
    rows: Int64
    columns: Int64


class _TaskTile(Tile):
    is_unrolled, is_ragged = False, True

    def __init__(self, tiles: Tiles, outer: Value, row: Value, column: Value) -> None:
        self._tiles, self.outer, self.row, self.column = tiles, outer, row, column
        self.held = self.count = tiles.held
        self._start = self.first = self.part = as_value(0, int64)
        self.stop = self.length = tiles.length
        self._totals = {
            each.name: Var((constant(0, each.fields[0].dtype),) * self.held)
            for each in tiles.outputs
            if each.varies is Varies.LINE
        }

    def steps(self, descending: bool) -> Iterator[Int]:
        count = minimum(self.length - self._start, CHUNK)
        for step in plain_loop(0, count):
            yield count - 1 - step if descending else step

    def has_step(self, step: Value) -> bool:
        return True

    def chunks(self, descending: bool, ahead: Callable[[Value], list[State]]) -> Iterator[tuple[Value, list[State]]]:
        for done in plain_loop(0, self.length, CHUNK):
            self._start = (self.length - 1 & -CHUNK) - done if descending else done
            yield self._start, ahead(self._start)
        for array in (each for each in self._tiles.outputs if each.varies is Varies.LINE):
            self.store(array.fields, 0, [(each,) for each in self._totals[array.name].value])

    def read(self, step: Int) -> list[Mapping[str, Value]]:
        by_name = {each.name: self.load(each.fields, self._start + step) for each in self._tiles.inputs}
        return [{name: states[line][0] for name, states in by_name.items()} for line in range(self.held)]

    def write(self, step: Int, outputs: Sequence[Mapping[str, Value]]) -> None:
        at = self._start + step
        for name, varies, fields in self._tiles.outputs:
            values, (field,) = tuple(each[name] for each in outputs), fields
            if varies is Varies.LINE:
                self._totals[name].value = tuple(map(plus, self._totals[name].value, values))
            elif varies is Varies.ITEM:
                self.store(fields, at, [(each,) for each in values])
            elif varies is Varies.ROW:
                _add_into(field, (self.outer, self.row, at, 0), total_of(values), self.column == 0)
            else:
                for line, value in enumerate(values):
                    place = self.outer, self.row // _TILE_ROWS, at, self.column + line
                    _add_into(field, place, value, self.row % _TILE_ROWS == 0)


def _add_into(field: Any, place: tuple[Int, ...], value: Value, is_first: Value) -> None:
    field.store(place, where(is_first, value, plus(field.load(place), value)))


@Loop
def walk_line_tiles(tiles: Tiles) -> Task:
    def task(number: Value) -> None:
        count = ceil_div(tiles.rows, _TILE_ROWS)
        first = number % count * _TILE_ROWS
        for row in plain_loop(first, minimum(first + _TILE_ROWS, tiles.rows)):
            for column in plain_loop(0, tiles.columns, tiles.held):
                tiles.turn.walk(_TaskTile(tiles, number // count, row, column))

    return task


def cut_lines(job: Job, axes: LineAxes, arrays: Sequence[tuple[Varies, DType, bool]], words: int, cost: int) -> Cut:
    columns = axes.size(axes.columns)
    held = next(each for each in (4, 2, 1) if each == 1 or (each * words <= _MOST_HELD_WORDS and not columns % each))
    return Cut(held, _TILE_ROWS, columns, ceil_div(axes.length, CHUNK) * CHUNK, 1)


def walk_lines(
    job: Job, axes: LineAxes, cut: Cut, turn: Turn, inputs: Mapping[str, View], outputs: Sequence[Output]
) -> None:
    outer, rows, columns = map(axes.size, axes[2:])
    arguments = Tiles(
        turn,
        tuple([Array(name, axes.varies(view), axes.fields([view])) for name, view in inputs.items()]),
        tuple([Array(name, varies, axes.fields([view])) for name, varies, view in outputs]),
        Fixed(cut.held),
        axes.length,
        rows,
        columns,
    )
    job.add(
        walk_line_tiles,
        outer * ceil_div(rows, _TILE_ROWS),
        threads_for(outer * rows * columns * axes.length),
        arguments,
    )
