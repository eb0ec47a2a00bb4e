"""`matmul`: a team of threads keeps a tile of totals in registers, and brings the factors through shared memory."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.ptx import WARP
from ..._dtypes import int32, int64, uint32
from ..._operands.derived import words_of
from ..._operands.fields import fields_of
from ..._operands.products import Pairs, Product, Side
from ..._operands.sink import Results, Sink
from ..._operands.source import Items
from ..._operands.walks import Divisor
from ..._stage import Int, Value, Var, as_value, ceil_div, choose, clamp, minimum, plain_loop, when
from ..._stage.records import Fixed, Int32, Int64
from .. import tuning
from ..grid.panels import Layout, Operand, Panels, Team, stored_as
from ..grid.tiles import block_index, power_of_two_above, power_of_two_below
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

_MOST_SHARED_BYTES = 48 << 10
_MOST_TEAM_THREADS = 256


class Tiles(NamedTuple):
    ring: Pairs
    rows: Operand
    columns: Operand
    rows_are_a: bool
    sink: Sink  # by part, matrix, row and column
    step: Int32  # the depth of a panel, compiled in
    unroll: Int32  # likewise
    stages: Int32
    depth: Int32
    span: Int32 = 0  # the depth of each part of `k`
    parts: Divisor | None = None
    tiles: Int64 = 0  # of all the parts together


@Kernel
def multiply_tiles(tune: Tuning, arguments: Tiles) -> None:
    ring, rows, columns, rows_are_a, sink, step, unroll, stages, depth, span, parts, tiles = arguments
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
        Panels(rows, ring.factors(rows_are_a), team, row_lane, matrix, row_tile, step, stages),
        Panels(columns, ring.factors(not rows_are_a), team, column_lane, matrix, column_tile, step, stages),
    ]
    totals = [[Var(ring.zero()) for _ in range(columns.layout.held)] for _ in range(rows.layout.held)]
    first = part.to(int32) * span
    length = minimum(depth - first, span)

    def multiply(stage: Int, start: Value, count: Int, unroll: int) -> None:
        for k in plain_loop(0, count, unroll=unroll):
            lefts, rights = (side.read(stage, k) for side in sides)
            position = (start + k).to(uint32)
            for left, row in zip(lefts, totals):
                for right, total in zip(rights, row):
                    pair = left + right if rows_are_a else right + left
                    total.value = ring.add(total.value, ring.lift(pair, position))

    for side in sides:
        side.fetch(first, length)
    for turn in plain_loop(0, (span - 1) // step + 1):
        stage, start, left = turn & (stages - 1), first + turn * step, length - turn * step
        if stages == 1:
            barrier()
        for side in sides:
            side.store(stage)
        barrier()
        for side in sides:
            side.fetch(start.to(int64) + step, left - step)
        in_part = functools.partial(multiply, stage, start, minimum(left, step), 1)
        choose(unroll > 1 and left >= step, functools.partial(multiply, stage, start, step, unroll), in_part, True)

    own, (down, across) = sink.at(part).at(matrix), sides
    lines = [(top + k, left > k) for top, left in down.groups for k in range(down.vector)]
    counts = [left for _, left in across.groups]
    for (row, exists), states in zip(lines, totals):
        with when(exists & (number < tiles)):
            target, runs = own.at(row), [[] for _ in counts]
            for k, total in enumerate(states):
                (column, left), run, skip = (
                    across.groups[k // across.vector],
                    runs[k // across.vector],
                    k % across.vector,
                )
                run.append(
                    ring.add(target.seed(column + skip, left > skip), total.value) if own.initial else total.value
                )
            target.store_runs([each for each, _ in across.groups], counts, runs, columns.lines % across.vector == 0)


class Shape(NamedTuple):
    tune: Tuning
    rows: Layout
    columns: Layout
    step: int
    unroll: int


@functools.cache
def _shape_for(tune: Tuning, ring: Pairs, sides: Any, depth: int, *_: Any) -> Shape | None:
    (rows, rows_along_k, rows_are_a), (columns, columns_along_k, _) = sides
    dtypes = [ring.factors(rows_are_a), ring.factors(not rows_are_a)]
    most = min(
        tune.registers // ring.words,
        max(1, tuning.MATMUL_UNROLLED // ring.cost),
        rows * tune.waves,
        columns * tune.waves,
    )
    held = min(power_of_two_below(most), rows * columns)
    while rows * columns > held * _MOST_TEAM_THREADS:
        rows, columns = (rows // 2, columns) if rows >= columns else (rows, columns // 2)
    held_columns = clamp(1 << held.bit_length() // 2, held // rows, columns)
    layouts = [
        Layout(Fixed(lines // each), Fixed(each), is_along_k)
        for lines, each, is_along_k in (
            (rows, held // held_columns, rows_along_k),
            (columns, held_columns, columns_along_k),
        )
    ]
    team = rows * columns // held
    threads = team if team > WARP else tune.threads
    words = rows * words_of(dtypes[0]) + columns * words_of(dtypes[1])

    def shared_bytes(step: int) -> int:
        return sum(
            layout.room(own, step * tuning.MATMUL_STAGES, threads // team) * 4 * words_of(own) * (threads // team)
            for layout, own in zip(layouts, dtypes)
        )

    step = min(depth, power_of_two_below(tune.vector * team // words))
    while shared_bytes(step) > _MOST_SHARED_BYTES:
        if step == 1:
            return None
        step //= 2
    unroll = min(step, power_of_two_below(tuning.MATMUL_UNROLLED * 2 // (held * ring.cost)))
    tune = tune._replace(threads=threads, resident=max(1, tune.threads * tune.resident // threads))
    return Shape(tune, *layouts, step, unroll)


def _operand(product: Product, side: Side, layout: Layout, step: int, run_bytes: int, most_tiles: int) -> Operand:
    groups = (side.axes, product.k_axis) if layout.is_along_k else (product.k_axis, side.axes)
    fields = fields_of(side.views, product.batch, *groups)
    largest = max(stored_as(each).size for each in product.ring.factors(side.is_a))
    run = min(max(1, run_bytes // largest), step if layout.is_along_k else layout.lines)
    is_whole = fields.has_vectors(run) and (product.depth if layout.is_along_k else side.length) % run == 0
    tiles = Divisor.of(ceil_div(side.length, layout.lines), most_tiles)
    return Operand(fields, layout._replace(run=Fixed(run if is_whole else 1)), side.length, tiles)


def matmul(queue: Queue, items: Items, results: Results) -> None:
    product = Product.of(items, results)
    ring, depth, sides = product.ring, product.depth, (product.rows, product.columns)
    shape = None
    if depth and (tuning.MATMUL_MODE == 2 or all(side.length > 1 for side in sides)) and tuning.MATMUL_MODE != 1:
        outline = tuple(
            (int(min(most, power_of_two_above(side.length))), side.runs_along_k, side.is_a)
            for side, most in zip(sides, tuning.MATMUL_SIDES)
        )
        deepest = int(min(tuning.MATMUL_DEPTH, power_of_two_above(depth)))
        shape = _shape_for(tuning.MATMUL, ring, outline, deepest, tuning.MATMUL_STAGES, tuning.MATMUL_UNROLLED)
    if shape is None:
        return queue.reduce(items, results, product.k_axis)
    tune, step, layouts = shape.tune, shape.step, (shape.rows, shape.columns)
    teams = tune.threads // (shape.rows.lanes * shape.columns.lanes)
    tiles = (
        product.matrices * ceil_div(sides[0].length, shape.rows.lines) * ceil_div(sides[1].length, shape.columns.lines)
    )
    resident = queue.device.multiprocessors * tune.resident * teams
    parts, span = product.cut(tuning.MATMUL_PARTS or min(resident // tiles, depth // (8 * step)), step)
    subtotals, tiles = product.subtotals(queue, parts), tiles * parts
    rows, columns = (_operand(product, *each, step, tune.run_bytes, tiles) for each in zip(sides, layouts))
    sink, divisor = product.sink(queue, subtotals), Divisor.of(parts, tiles)
    arguments = Tiles(
        ring,
        rows,
        columns,
        sides[0].is_a,
        sink,
        Fixed(step),
        Fixed(shape.unroll),
        Fixed(tuning.MATMUL_STAGES),
        depth,
        span,
        divisor,
        tiles,
    )
    queue.launch(multiply_tiles, tune, ceil_div(tiles, teams), arguments)
    product.join(queue, subtotals)
