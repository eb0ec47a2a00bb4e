"""`matmul`: a team of threads keeps a tile of totals in registers, and brings the factors through shared memory."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

from ..._compiler.cache import remembered
from ..._coop import ptx
from ..._coop.load_store import VECTOR_BYTES
from ..._coop.ptx import WARP
from ..._dtypes import int32, int64, uint32
from ..._operands.derived import converted, words_of
from ..._operands.fields import each_at, fields_of, load
from ..._operands.products import Pairs, Product, Side
from ..._operands.sink import Results, Sink
from ..._operands.source import Items
from ..._operands.walks import Divisor
from ..._stage import Int, State, Value, Var, as_value, ceil_div, choose, clamp, minimum, plain_loop, when, where
from ..._stage.records import Fixed, Int32, Int64
from .. import tuning
from ..grid.panels import Layout, Operand, Panels, Team, stored_as
from ..grid.tiles import block_index, power_of_two_above, power_of_two_below
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning
from .reduce import reduce

_MOST_SHARED_BYTES = 48 << 10
_MOST_TEAM_THREADS = 256
_STAGES = 2  # panels in shared memory, so that one barrier serves each
_FEWEST_PANELS = 8  # of a part of `k`


class Tiles(NamedTuple):
    ring: Pairs
    rows: Operand
    columns: Operand
    own: Any  # by matrix, row and column
    rows_are_a: bool
    sink: Sink  # by part, matrix, row and column
    step: Int32  # the depth of a panel, compiled in
    unroll: Int32  # likewise
    depth: Int32
    span: Int32  # the depth of each part of `k`
    parts: Divisor
    tiles: Int64  # of all the parts together


@Kernel
def multiply_tiles(tune: Tuning, arguments: Tiles) -> None:
    ring, rows, columns, own, rows_are_a, sink, step, unroll, depth, span, parts, tiles = arguments
    size, thread = rows.layout.lanes * columns.layout.lanes, ptx.special("tid.x")
    team = Team(size, thread % size, thread // size if size < tune.threads else as_value(0), tune.threads // size)
    barrier = ptx.warp_barrier if size <= WARP else ptx.barrier
    number = block_index().to(int64) * team.per_block + team.number
    # A team past the last tile repeats that, since it shares a warp's barriers, and writes nothing.
    rest, column_tile = columns.tiles.divmod(minimum(number, tiles - 1))
    rest, row_tile = rows.tiles.divmod(rest)
    matrix, part = parts.divmod(rest)
    row_lane, column_lane = team.rank // columns.layout.lanes, team.rank % columns.layout.lanes
    sides = [
        Panels(rows, ring.factors(rows_are_a), team, row_lane, matrix, row_tile, step, _STAGES),
        Panels(columns, ring.factors(not rows_are_a), team, column_lane, matrix, column_tile, step, _STAGES),
    ]
    totals = [[Var(ring.zero()) for _ in range(columns.layout.held)] for _ in range(rows.layout.held)]
    own = each_at(own, matrix)
    of_results = [
        [converted(load(own, (row, column)), ring.own) for column in sides[1].held()] for row in sides[0].held()
    ]
    first, is_needed = part.to(int32) * span, as_value(True)
    if ring.redoes:
        is_flagged = functools.reduce(operator.or_, [each[0] for row in of_results for each in row])
        is_needed = ptx.ballot(is_flagged) != 0 if size <= WARP else ptx.barrier_or(is_flagged)
    length = minimum(depth - first, span)

    def multiply(stage: Int, start: Value, count: Int, unroll: int) -> None:
        for k in plain_loop(0, count, unroll=unroll):
            lefts, rights = (side.read(stage, k) for side in sides)
            position = (start + k).to(uint32)
            for left, row, of_row in zip(lefts, totals, of_results):
                for right, total, of_result in zip(rights, row, of_row):
                    pair = left + right if rows_are_a else right + left
                    total.value = ring.add(total.value, ring.lift(pair + of_result, position))

    for side in sides:
        side.fetch(first, length)
    for turn in plain_loop(0, where(is_needed, (span - 1) // step + 1, 0)):
        stage, start, left = turn % _STAGES, first + turn * step, length - turn * step
        for side in sides:
            side.store(stage)
        barrier()
        for side in sides:
            side.fetch(start.to(int64) + step, left - step)
        in_part = functools.partial(multiply, stage, start, minimum(left, step), 1)
        choose(unroll > 1 and left >= step, functools.partial(multiply, stage, start, step, unroll), in_part, True)

    with when((number < tiles) & is_needed):
        _store(sink.at(part).at(matrix), sides, [[each.value for each in row] for row in totals], columns.lines)


def _store(sink: Sink, sides: list[Panels], totals: list[list[State]], columns: Value) -> None:
    down, across = sides
    rows = [(top + k, left > k) for top, left in down.groups for k in range(down.vector)]
    starts, counts = zip(*across.groups)
    for (row, exists), states in zip(rows, totals):
        with when(exists):
            own, runs = sink.at(row), [states[k : k + across.vector] for k in range(0, len(states), across.vector)]
            if sink.initial:
                runs = [
                    [sink.ring.add(own.seed(start + k, count > k), total) for k, total in enumerate(run)]
                    for start, count, run in zip(starts, counts, runs)
                ]
            own.store_runs(starts, counts, runs, columns % across.vector == 0)


class Outline(NamedTuple):
    """As much of one side as chooses the code."""

    lines: int  # the most that a tile has use for
    is_along_k: bool
    is_a: bool


class Shape(NamedTuple):
    tune: Tuning
    layouts: tuple[Layout, Layout]
    step: int
    unroll: int


def _layouts(tune: Tuning, ring: Pairs, down: Outline, across: Outline) -> tuple[Layout, Layout]:
    """A thread holds a square of totals, or nearly. It is smaller for a large state, or for a ring with much code."""
    rows, columns = down.lines, across.lines
    held = power_of_two_below(
        min(
            tune.registers // (ring.words + words_of(ring.own)), tuning.PRODUCT_INSTRUCTIONS // ring.cost, rows, columns
        )
    )
    while rows * columns > held * _MOST_TEAM_THREADS:
        rows, columns = (rows // 2, columns) if rows >= columns else (rows, columns // 2)
    width = clamp(1 << held.bit_length() // 2, held // rows, columns)
    height = held // width
    return (
        Layout(Fixed(rows // height), Fixed(height), down.is_along_k),
        Layout(Fixed(columns // width), Fixed(width), across.is_along_k),
    )


@remembered
def _shape_for(tune: Tuning, ring: Pairs, outlines: tuple[Outline, ...], depth: int) -> Shape | None:
    """None if not even one `k` of the factors fits in shared memory."""
    layouts = rows, columns = _layouts(tune, ring, *outlines)
    sides, team = [(each, ring.factors(own.is_a)) for each, own in zip(layouts, outlines)], rows.lanes * columns.lanes
    threads = team if team > WARP else tune.threads

    def shared_bytes(step: int) -> int:
        teams = threads // team
        return 4 * teams * sum(each.room(dtypes, step * _STAGES, teams) * words_of(dtypes) for each, dtypes in sides)

    words = sum(each.lines * words_of(dtypes) for each, dtypes in sides)
    step = min(depth, power_of_two_below(tune.vector * team // words))
    while shared_bytes(step) > _MOST_SHARED_BYTES:
        if step == 1:
            return None
        step //= 2
    unroll = min(step, power_of_two_below(2 * tuning.PRODUCT_INSTRUCTIONS // (rows.held * columns.held * ring.cost)))
    tune = tune._replace(threads=threads, resident=max(1, tune.threads * tune.resident // threads))
    return Shape(tune, layouts, step, unroll)


def _operand(product: Product, side: Side, layout: Layout, step: int, most_tiles: int) -> Operand:
    groups = (side.axes, product.k_axis) if layout.is_along_k else (product.k_axis, side.axes)
    fields = fields_of(side.views, product.batch, *groups)
    largest = max(stored_as(each).size for each in product.ring.factors(side.is_a))
    run = min(VECTOR_BYTES // largest, step if layout.is_along_k else layout.lines)
    is_whole = fields.has_vectors(run) and (product.depth if layout.is_along_k else side.length) % run == 0
    tiles = Divisor.of(ceil_div(side.length, layout.lines), most_tiles)
    return Operand(fields, layout._replace(run=Fixed(run if is_whole else 1)), side.length, tiles)


def matmul(queue: Queue, items: Items, results: Results) -> None:
    product = Product.of(items, results)
    ring, depth, sides = product.ring, product.depth, (product.rows, product.columns)
    lengths = sides[0].length, sides[1].length, depth
    *lines, deepest = [int(min(most, power_of_two_above(own))) for most, own in zip(tuning.PRODUCT_TILE, lengths)]
    outlines = tuple([Outline(own, side.runs_along_k, side.is_a) for own, side in zip(lines, sides)])
    if not (product.reuses_factors and (shape := _shape_for(tuning.MATMUL, ring, outlines, deepest))):
        return reduce(queue, items, results, product.k_axis)
    tune, layouts, step, unroll = shape
    teams = tune.threads // math.prod([each.lanes for each in layouts])
    tiles = product.matrices * math.prod([ceil_div(side.length, each.lines) for side, each in zip(sides, layouts)])
    resident = queue.device.multiprocessors * tune.resident * teams
    parts, span = product.cut(min(resident // tiles, depth // (_FEWEST_PANELS * step)), step)
    subtotals, tiles = product.subtotals(queue, parts), tiles * parts
    rows, columns = (_operand(product, *each, step, tiles) for each in zip(sides, layouts))
    sizes = Fixed(step), Fixed(unroll), depth, span, Divisor.of(parts, tiles), tiles
    arguments = Tiles(ring, rows, columns, product.own_fields(), sides[0].is_a, product.sink(queue, subtotals), *sizes)
    queue.launch(multiply_tiles, tune, ceil_div(tiles, teams), arguments)
    product.join(queue, subtotals)
