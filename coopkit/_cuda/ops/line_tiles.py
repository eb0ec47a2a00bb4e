"""A block walks a tile of lines, as `_operands/line_tiles.py` says. A few neighbouring lanes share a row.

While a chunk is walked, the next one's inputs are on their way to shared memory. Outputs are summed across the lanes
by halves, so that each shuffle also halves what a lane has left to sum, and leave through shared memory too.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.ptx import WARP
from ..._dtypes import DType, int32, int64
from ..._operands.derived import plus
from ..._operands.fields import all_allow
from ..._operands.line_tiles import CHUNK, Cut, LineAxes, Output, Tile, Turn, Varies, total_of
from ..._operands.views import View
from ..._operands.walks import Divisor
from ..._stage import (
    Bool,
    Int,
    State,
    Value,
    Var,
    as_value,
    ceil_div,
    clamp,
    constant,
    doubling,
    minimum,
    plain_loop,
    when,
    where,
)
from ..._stage.records import Fixed, Int64
from .. import tuning
from ..grid.step_panels import Panel, Placed
from ..grid.tiles import block_index, count_up_to, power_of_two_above, power_of_two_below
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

_SHARED_BYTES = 47 << 10
_VECTOR = 4  # the values of 32 bits that one access to shared memory takes
_PITCH = CHUNK + _VECTOR  # of a row's steps there, which keeps neighbouring rows in different banks


class Array(NamedTuple):
    name: str
    varies: Varies
    access: Any  # a `Panel`, or else `Fields` that each thread accesses itself


class Tiles(NamedTuple):
    turn: Any
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    held: Fixed
    lanes: Fixed  # that share a row
    is_unrolled: bool
    ragged: tuple[bool, bool, bool]  # whether the last tile is cut short in its steps, its rows and its columns
    length: Int64
    rows: Int64
    columns: Int64
    span: Int64
    divisors: tuple[Divisor, ...]  # how many tiles of columns, tiles of rows and parts there are


def _summed_across(values: list[Value], masks: Sequence[int]) -> tuple[list[Value], Int, Bool]:
    """Over the lanes that differ in these bits. Gives this lane's share, its first place, and if it is to store it."""
    lane, first, stores = ptx.special("tid.x") & WARP - 1, as_value(0), True
    for mask in masks:
        is_upper, half = lane & mask != 0, len(values) // 2
        kept = sent = tuple(values)
        if len(values) % 2:
            stores = ~is_upper & stores
        else:
            low, high = kept[:half], kept[half:]
            (kept, sent), first = where(is_upper, (high, low), (low, high)), first + where(is_upper, half, 0)
        values = list(map(plus, kept, ptx.shuffle("bfly", sent, mask)))
    return values, first, stores


class _Input:
    """A panel in shared memory. That of rows has each row's steps side by side, and that of columns each step's."""

    def __init__(self, placed: Placed, by_column: bool) -> None:
        self.placed, self._by_column, self._width = placed, by_column, placed.panel.width
        self._values = ptx.shared(placed.field.dtype.computed, self._width * (CHUNK if by_column else _PITCH))
        self._has_vectors = self._values.dtype.size == 4

    def _slot(self, step: Int, across: Int) -> Int:
        return step * self._width + across if self._by_column else across * _PITCH + step

    def put(self, runs: Iterator[tuple[list[Any], State, Bool]]) -> None:
        for items, values, exists in runs:
            if self._has_vectors and self.placed.panel.is_along_steps != self._by_column:
                self._values.store_run(self._slot(*items[0]), values, exists)
                continue
            with when(exists):
                for item, value in zip(items, values):
                    self._values.store(self._slot(*item), value)

    def run(self, step: Int, across: Int, count: int) -> State:
        slot, size = self._slot(step, across), min(count, _VECTOR) if self._has_vectors else 1
        return tuple(each for k in range(0, count, size) for each in self._values.load_run(slot + k, size))


class _Sums:
    """The outputs of one dtype that are summed over a tile's columns, or over its rows, side by side."""

    def __init__(self, tile: _BlockTile, arrays: list[Array], dtype: DType) -> None:
        self._tile, self._arrays, self._by_column = tile, arrays, arrays[0].varies is Varies.COLUMN
        self._pending: list[tuple[Int, list[Value]]] = []
        fields = len(arrays)
        self._pitch = tile.tile_columns * fields if self._by_column else CHUNK * fields + 1
        self._values = ptx.shared(dtype, self._pitch * (CHUNK * tile.warps if self._by_column else tile.tile_rows))
        self._batch = power_of_two_below(tile.lanes // (fields & -fields)) if tile.is_unrolled else 1

    def _put(self, start: Int, values: list[Value], masks: Sequence[int]) -> None:
        share, first, stores = _summed_across(values, masks)
        with when(stores):
            for k, value in enumerate(share):
                self._values.store(first + start + k, value)

    def write(self, step: Int, outputs: Sequence[Mapping[str, Value]]) -> None:
        tile, names = self._tile, [each.name for each in self._arrays]
        if self._by_column:
            start = ((ptx.special("tid.x") >> 5) * CHUNK + step) * self._pitch + tile.own_column * len(names)
            return self._put(start, [each[name] for each in outputs for name in names], [*doubling(tile.lanes, WARP)])
        self._pending.append((step, [total_of([each[name] for each in outputs]) for name in names]))
        if len(self._pending) == self._batch:
            steps, values = zip(
                *(sorted(self._pending, key=lambda each: each[0]) if self._batch > 1 else self._pending)
            )
            start, self._pending = tile.own_row * self._pitch + steps[0] * len(names), []
            self._put(start, [*itertools.chain(*values)], [*doubling(1, tile.lanes)])

    def flush(self, start: Value) -> None:
        tile, count = self._tile, len(self._arrays)
        for k, array in enumerate(self._arrays):

            def value_at(step: Value, across: Value, k: int = k) -> Value:
                if not self._by_column:
                    return self._values.load(across * self._pitch + step * count + k)
                slots = [(step + warp * CHUNK) * self._pitch + across * count + k for warp in range(tile.warps)]
                return total_of(map(self._values.load, slots))

            tile.placed(array, tile.row_tile if self._by_column else tile.column_tile).store(start, value_at)


class _BlockTile(Tile):
    def __init__(self, tune: Tuning, tiles: Tiles) -> None:
        self._tiles, thread = tiles, ptx.special("tid.x")
        self.held, self.lanes, self.is_unrolled, self.length = tiles.held, tiles.lanes, tiles.is_unrolled, tiles.length
        self.warps, self.tile_rows, self.tile_columns = (
            tune.threads // WARP,
            tune.threads // self.lanes,
            self.lanes * self.held,
        )
        rest, self.column_tile = tiles.divisors[0].divmod(block_index())
        rest, self.row_tile = tiles.divisors[1].divmod(rest)
        self.outer, self.part = tiles.divisors[2].divmod(rest)
        self.own_row, self.own_column = thread // self.lanes, thread % self.lanes * self.held
        self.row = self.row_tile.to(int64) * self.tile_rows + self.own_row
        self.column = self.column_tile.to(int32) * self.tile_columns + self.own_column
        self.is_ragged, has_spare_rows, has_spare_columns = tiles.ragged
        self.count = count_up_to(tiles.columns - self.column, self.held) if has_spare_columns else self.held
        self.count = where(self.row < tiles.rows, self.count, 0) if has_spare_rows else self.count
        self._has_whole_runs = not has_spare_columns
        self.first = self.part.to(int64) * tiles.span
        self.stop = minimum(self.first + tiles.span, self.length)

        self._start, self._of_steps = self.first, dict[tuple[str, int], State]()
        self._panels = {
            each.name: _Input(self.placed(each, 0), each.varies is Varies.COLUMN)
            for each in tiles.inputs
            if type(each.access) is Panel
        }
        self._constants = {each.name: self.load(each.access, 0) for each in tiles.inputs if each.varies is Varies.LINE}
        self._totals = {
            each.name: Var((constant(0, each.access[0].dtype.computed),) * self.held)
            for each in tiles.outputs
            if each.varies is Varies.LINE
        }
        alike: dict[tuple[Varies, DType], list[Array]] = {}
        for each in (each for each in tiles.outputs if type(each.access) is Panel):
            alike.setdefault((each.varies, each.access.field.dtype.computed), []).append(each)
        self._sums = [_Sums(self, arrays, dtype) for (_, dtype), arrays in alike.items()]

    def _is_whole(self, fields: Sequence[Any]) -> Bool:
        return self._has_whole_runs and all_allow(fields, self.held)

    def placed(self, array: Array, tile: Int) -> Placed:
        first, extent = {
            Varies.STEP: (0, 1),
            Varies.ROW: (self.row - self.own_row, self._tiles.rows),
            Varies.COLUMN: (self.column - self.own_column, self._tiles.columns),
        }[array.varies]
        placed: Placed = array.access.at(self.outer, tile, first, extent, self.length)
        return placed

    def steps(self, descending: bool) -> Iterator[Int]:
        # Without this, a second pass over a chunk would keep all that the first has read in registers.
        ptx.warp_barrier()
        self._of_steps.clear()
        return super().steps(descending)

    def chunks(self, descending: bool, ahead: Callable[[Value], list[State]]) -> Iterator[tuple[Value, list[State]]]:
        count, step = ceil_div(self.stop - self.first, CHUNK), -CHUNK if descending else CHUNK
        origin = self.first + (count - 1) * CHUNK if descending else self.first

        def fetch(start: Value, is_wanted: Bool) -> Callable[[], None]:
            arrivals = [each.placed.fetch(start, is_wanted) for each in self._panels.values()]

            def put() -> None:
                for panel, arrive in zip(self._panels.values(), arrivals):
                    panel.put(arrive())
                ptx.barrier()

            return put

        put, early = fetch(origin, True), list(map(Var, ahead(origin)))
        put()
        for number in plain_loop(as_value(0, int64), count):
            self._start, is_followed = origin + number * step, number + 1 < count
            following = where(is_followed, self._start + step, self._start)
            put, loaded = fetch(following, is_followed), ahead(following)
            yield self._start, [each.value for each in early]
            ptx.barrier()
            for sums in self._sums:
                sums.flush(self._start)
            for slot, state in zip(early, loaded):
                slot.value = state
            put()
        for array in (each for each in self._tiles.outputs if each.varies is Varies.LINE):
            self.store(array.access, self.part, [(each,) for each in self._totals[array.name].value])

    def _values_of(self, array: Array, step: Int) -> Sequence[Value]:
        name, panel = array.name, self._panels.get(array.name)
        if panel is None:
            at = self._start + step
            states = self._constants.get(name) or self.load(array.access, at, self.has_step(at))
            return [value for (value,) in states]
        if array.varies is Varies.COLUMN:
            return panel.run(step, self.own_column, self.held)
        row = self.own_row if array.varies is Varies.ROW else 0
        if not isinstance(step, int):
            return panel.run(step, row, 1) * self.held
        if (key := (name, step - step % _VECTOR)) not in self._of_steps:
            self._of_steps[key] = panel.run(key[1], row, _VECTOR)
        return [self._of_steps[key][step % _VECTOR]] * self.held

    def read(self, step: Int) -> list[Mapping[str, Value]]:
        by_name = {each.name: self._values_of(each, step) for each in self._tiles.inputs}
        return [{name: values[line] for name, values in by_name.items()} for line in range(self.held)]

    def write(self, step: Int, outputs: Sequence[Mapping[str, Value]]) -> None:
        has_step = self.has_step(at := self._start + step)
        for array in self._tiles.outputs:
            values = tuple(each[array.name] for each in outputs)
            if total := self._totals.get(array.name):
                total.value = where(has_step, tuple(map(plus, total.value, values)), total.value)
            elif array.varies is Varies.ITEM:
                self.store(array.access, at, [(each,) for each in values], has_step)
        real = [
            {name: where(self.exists(line), value, constant(0, value.dtype)) for name, value in each.items()}
            for line, each in enumerate(outputs)
        ]
        for sums in self._sums:
            sums.write(step, real)


@Kernel
def walk_line_tiles(tune: Tuning, tiles: Tiles) -> None:
    tiles.turn.walk(_BlockTile(tune, tiles))


def _shared_bytes(arrays: Sequence[tuple[Varies, DType, bool]], rows: int, columns: int, warps: int) -> int:
    """Each array comes with whether it is an output."""
    counts = {Varies.STEP: _PITCH, Varies.ROW: rows * _PITCH, Varies.COLUMN: CHUNK * columns}
    return sum(
        counts.get(varies, 0) * dtype.computed.size * (warps if is_output and varies is Varies.COLUMN else 1)
        for varies, dtype, is_output in arrays
    )


def cut_lines(queue: Queue, axes: LineAxes, arrays: Sequence[tuple[Varies, DType, bool]], words: int, cost: int) -> Cut:
    """A line carries a state of so many `words`, and one step of it takes about `cost` instructions."""
    tune, (outer, rows, columns) = tuning.LINE_TILES, map(axes.size, axes[2:])
    is_unrolled = cost <= tuning.UNROLLED_STEP_INSTRUCTIONS and words <= tune.vector
    most_held = power_of_two_below(min(tune.vector // words, columns, tuning.UNROLLED_STEP_INSTRUCTIONS // cost))
    enough, chunks = tuning.LINE_TILE_WARPS * queue.device.multiprocessors, ceil_div(axes.length, CHUNK)
    # Where that fills the card, twice the threads take less time than a further pass over parts.
    if (
        most_held > 1
        and 2 * outer * rows * columns <= enough * WARP * most_held < tuning.FEWEST_PARTS * outer * rows * columns
    ):
        most_held //= 2
    fewest_lanes = min(power_of_two_above(ceil_div(columns, most_held)), tune.columns)
    for held, lanes, threads in itertools.product(
        [*doubling(1, most_held + 1)][::-1],
        doubling(int(fewest_lanes), tune.columns + 1),
        [*doubling(WARP, tune.threads + 1)][::-1],
    ):
        is_filled = threads == WARP or threads < 2 * rows * lanes
        if is_filled and _shared_bytes(arrays, threads // lanes, held * lanes, threads // WARP) <= _SHARED_BYTES:
            break
    else:
        raise ValueError(f"a scan with sum_over has too many fields and gradients for a GPU: {len(arrays)}")
    warps = outer * ceil_div(rows, threads // lanes) * ceil_div(columns, held * lanes) * (threads // WARP)
    # Parts take a further pass, which pays only if there are several.
    parts = (
        1 if warps * tuning.FEWEST_PARTS > enough else clamp(enough // warps, 1, chunks // tuning.SHORTEST_PART_CHUNKS)
    )
    span = ceil_div(chunks, max(parts, 1)) * CHUNK
    return Cut(int(held), threads // lanes, int(held * lanes), span, ceil_div(axes.length, span), is_unrolled)


def walk_lines(
    queue: Queue, axes: LineAxes, cut: Cut, turn: Turn, inputs: Mapping[str, View], outputs: Sequence[Output]
) -> None:
    lanes, (outer, rows, columns) = cut.columns // cut.held, map(axes.size, axes[2:])
    tune = tuning.LINE_TILES._replace(threads=cut.rows * lanes)
    sides = {
        Varies.STEP: ((), (), 1),
        Varies.ROW: (axes.rows, axes.columns, cut.rows),
        Varies.COLUMN: (axes.columns, axes.rows, cut.columns),
    }

    def array(name: str, varies: Varies, view: View) -> Array:
        side = sides.get(varies)
        return Array(name, varies, Panel.of(view, axes, *side, tune.threads) if side else axes.fields([view]))

    counts = ceil_div(columns, cut.columns), ceil_div(rows, cut.rows), cut.parts
    blocks = outer * counts[0] * counts[1] * counts[2]
    arguments = Tiles(
        turn,
        tuple([array(name, axes.varies(view), view) for name, view in inputs.items()]),
        tuple(itertools.starmap(array, outputs)),
        Fixed(cut.held),
        Fixed(lanes),
        cut.is_unrolled,
        (bool(axes.length % CHUNK), bool(rows % cut.rows), bool(columns % cut.columns)),
        axes.length,
        rows,
        columns,
        cut.span,
        tuple([Divisor.of(each, blocks) for each in counts]),
    )
    queue.launch(walk_line_tiles, tune._replace(is_capped=cut.is_unrolled), blocks, arguments)
