"""A chunk of steps of a tile's rows, or of its columns, on its way between global and shared memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.load_store import VECTOR_BYTES
from ..._operands.fields import field_of
from ..._operands.line_tiles import CHUNK, LineAxes
from ..._operands.views import Axes, View
from ..._stage import Bool, Int, State, Value, ceil_div, when
from ..._stage.records import Fixed
from ..._stage.values import pack_run, unpack_run
from .tiles import power_of_two_below

_LONGEST_RUN = 4


class Panel(NamedTuple):
    """It is `width` rows or columns wide. A thread moves runs of it, which lie along the steps if the array does."""

    field: Any  # by outer place and tile, and then by its slower and its faster side
    width: Fixed
    threads: Fixed
    run: Fixed
    is_along_steps: bool

    @classmethod
    def of(cls, view: View, axes: LineAxes, own: Axes, other: Axes, width: int, threads: int) -> Panel:
        """`own` are the axes across it. Along the `other` ones the array has an entry for each tile, or repeats."""
        sides, across = [(axes.axis,), own], [abs(view.strides[k]) for k in own if view.shape[k] > 1]
        is_along_steps = not across or abs(view.strides[axes.axis]) < min(across)
        field = field_of(view, axes.outer, other, *sides[:: -1 if is_along_steps else 1])
        extent, side = (axes.length, CHUNK) if is_along_steps else (axes.size(own), width)
        run = power_of_two_below(min(_LONGEST_RUN, CHUNK * width // threads, side, VECTOR_BYTES // view.dtype.size))
        while extent % run or field.longest_run < run:
            run //= 2
        return cls(field, Fixed(width), Fixed(threads), Fixed(run), is_along_steps)

    def runs(self) -> Iterator[tuple[Value, Value, Bool]]:
        """For each of this thread's, its first step, its first place across, and whether the panel has it."""
        side, count = CHUNK if self.is_along_steps else self.width, CHUNK * self.width // self.run
        for turn in range(ceil_div(count, self.threads)):
            number = ptx.special("tid.x") + turn * self.threads
            slow, fast = number * self.run // side, number * self.run % side
            step, across = (fast, slow) if self.is_along_steps else (slow, fast)
            yield step, across, (turn + 1) * self.threads <= count or number < count

    def items(self, step: Value, across: Value) -> list[tuple[Value, Value]]:
        return [(step + k, across) if self.is_along_steps else (step, across + k) for k in range(self.run)]

    def at(self, outer: Value, tile: Int, first: Int, extent: Int, length: Value) -> Placed:
        return Placed(self, self.field.at(outer).at(tile), first, extent, length)


class Placed(NamedTuple):
    """The panel of one tile, whose first row or column is `first` of `extent`."""

    panel: Panel
    field: Any
    first: Int
    extent: Int
    length: Value

    def _runs(self, start: Value) -> Iterator[tuple[Any, Bool, list[tuple[Value, Value]], Bool]]:
        for step, across, is_in_panel in self.panel.runs():
            place = start + step, across + self.first
            exists = (place[0] < self.length) & (place[1] < self.extent) & is_in_panel
            yield place[:: -1 if self.panel.is_along_steps else 1], exists, self.panel.items(step, across), is_in_panel

    def fetch(self, start: Value, is_wanted: Bool) -> Callable[[], Iterator[tuple[list[Any], State, Bool]]]:
        """Starts to load a chunk. What it returns gives each run's places and values, and if the panel has it."""
        runs, size = list(self._runs(start)), self.panel.run
        loaded = [pack_run(self.field.load_run(place, size, exists & is_wanted)) for place, exists, *_ in runs]

        def arrive() -> Iterator[tuple[list[Any], State, Bool]]:
            for (_, _, items, is_in_panel), words in zip(runs, loaded):
                # Unpacking them any sooner would wait for the memory.
                values = unpack_run(list(map(ptx.computed_here, words)), self.field.dtype, size)
                yield items, tuple(each.to(each.dtype.computed) for each in values), is_in_panel

        return arrive

    def store(self, start: Value, value_at: Callable[[Value, Value], Value]) -> None:
        for place, exists, items, is_in_panel in self._runs(start):
            with when(is_in_panel):
                self.field.store_run(place, [value_at(*each).to(self.field.dtype) for each in items], exists)
