"""`matmul`: a tile of totals stays in the cache, and the loop along each of its rows is left to be vectorised."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._dtypes import int64
from ..._operands.derived import converted
from ..._operands.fields import each_at, fields_of, load, store
from ..._operands.products import Pairs, Product
from ..._operands.sink import Results, Sink
from ..._operands.source import Items
from ..._operands.walks import Divisor
from ..._stage import Value, Var, ceil_div, clamp, loop, minimum, plain_loop, where
from ..._stage.records import Int64
from ..runtime.interrupts import leave_if_interrupted
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for
from .reduce import reduce
from .rows import add, local_arrays

_TILE_ROWS, _TILE_ROW_BYTES, _PANEL_DEPTH = 64, 1024, 32
_VECTOR_ITEMS = 16
# A ring that is so cheap adds several pairs to a total before it stores that again.
_CHEAP_PAIR, _PAIRS_PER_STORE = 24, 4
_PAIRS_PER_TASK = 1 << 15
# With fewer tiles than this, `k` is cut into parts too. The cuts depend on the sizes alone, so the bits repeat.
_ENOUGH_TILES, _SHORTEST_PART = 32, 2048
# A pair takes a small share of the time that an item of a reduction does.
_PAIRS_PER_ITEM = 4


class Tiles(NamedTuple):
    ring: Pairs
    lefts: Any  # by matrix, row and `k`
    rights: Any  # by matrix, `k` and column
    own: Any  # by matrix, row and column
    rows_are_a: bool
    rights_run_along_k: bool
    sink: Sink  # by part, matrix, row and column
    rows: Int64
    columns: Int64
    depth: Int64
    span: Int64  # the depth of each part of `k`
    divisors: tuple[Divisor, ...]  # how many tiles there are across and down, and how many parts
    tiles: Int64
    tiles_per_task: Int64


def _tile_columns(ring: Pairs) -> int:
    size = max(
        sum([each.size for each in dtypes]) for dtypes in (ring.dtypes + ring.own, *map(ring.factors, (True, False)))
    )
    return max(1, _TILE_ROW_BYTES // size // _VECTOR_ITEMS) * _VECTOR_ITEMS


@Loop
def multiply_tiles(arguments: Tiles) -> Task:
    ring, lefts, rights, own, rows_are_a, rights_run_along_k, sink, rows, columns, depth, span, *counts = arguments
    (across, down, parts), tiles, tiles_per_task = counts
    pitch, right_dtypes = _tile_columns(ring), ring.factors(not rows_are_a)
    totals, panel = local_arrays(ring.dtypes, _TILE_ROWS * pitch), local_arrays(right_dtypes, _PANEL_DEPTH * pitch)
    of_results = local_arrays(ring.own, _TILE_ROWS * pitch)
    batch = _PAIRS_PER_STORE if ring.cost <= _CHEAP_PAIR else 1

    def multiply_tile(number: Value) -> None:
        rest, column_tile = across.divmod(number)
        rest, row_tile = down.divmod(rest)
        matrix, part = parts.divmod(rest)
        top, left, first = row_tile.to(int64) * _TILE_ROWS, column_tile.to(int64) * pitch, part * span
        height, width, stop = (
            minimum(rows - top, _TILE_ROWS),
            minimum(columns - left, pitch),
            minimum(first + span, depth),
        )
        own_lefts, own_rights, out = each_at(lefts, matrix), each_at(rights, matrix), sink.at(part).at(matrix)

        def copy_panel(start: Value, count: Value) -> None:
            for slow in plain_loop(0, width if rights_run_along_k else count):
                for fast in plain_loop(0, count) if rights_run_along_k else loop(0, width):
                    k, column = (fast, slow) if rights_run_along_k else (slow, fast)
                    item = load(own_rights, (start + k, left + column))
                    store(panel, k * pitch + column, converted(item, right_dtypes))

        def add_to_row(row: Value, start: Value, steps: list[Value]) -> None:
            factors = [converted(load(own_lefts, (top + row, start + k)), ring.factors(rows_are_a)) for k in steps]
            for column in loop(0, width):
                total = load(totals, row * pitch + column)
                for k, factor in zip(steps, factors):
                    other = load(panel, k * pitch + column)
                    pair = factor + other if rows_are_a else other + factor
                    total = add(ring, total, ring.lift(pair + load(of_results, row * pitch + column), start + k))
                store(totals, row * pitch + column, total)

        is_needed = Var(not ring.redoes)
        for row in plain_loop(0, height):
            for column in loop(0, width):
                store(totals, row * pitch + column, ring.zero())
                item = load(each_at(own, matrix), (top + row, left + column))
                store(of_results, row * pitch + column, converted(item, ring.own))
                is_needed.value |= item[0] if ring.redoes else False
        stop, height = where(is_needed.value, stop, first), where(is_needed.value, height, 0)
        for start in plain_loop(first, stop, _PANEL_DEPTH):
            leave_if_interrupted()
            copy_panel(start, count := minimum(stop - start, _PANEL_DEPTH))
            batched = count - count % batch
            for row in plain_loop(0, height):
                for k in plain_loop(0, batched, batch):
                    add_to_row(row, start, [k + each for each in range(batch)])
                for k in plain_loop(batched, count) if batch > 1 else ():
                    add_to_row(row, start, [k])
        for row in plain_loop(0, height):
            for column in loop(0, width):
                out.write((top + row, left + column), load(totals, row * pitch + column))

    def task(number: Value) -> None:
        for tile in plain_loop(number * tiles_per_task, minimum((number + 1) * tiles_per_task, tiles)):
            multiply_tile(tile)

    return task


def matmul(job: Job, items: Items, results: Results) -> None:
    product = Product.of(items, results)
    if not product.reuses_factors:
        return reduce(job, items, results, product.k_axis)
    if product.columns.length < _VECTOR_ITEMS <= product.rows.length:
        product = product._replace(rows=product.columns, columns=product.rows)
    ring, rows, columns, depth = product.ring, product.rows, product.columns, product.depth
    across, down = ceil_div(columns.length, _tile_columns(ring)), ceil_div(rows.length, _TILE_ROWS)
    tiles, pairs = product.matrices * across * down, product.size * depth
    parts, span = product.cut(min(_ENOUGH_TILES // tiles, depth // _SHORTEST_PART), _PANEL_DEPTH)
    subtotals, tiles = product.subtotals(job, parts), tiles * parts
    tiles_per_task = clamp(_PAIRS_PER_TASK * tiles // pairs, 1, tiles)
    arguments = Tiles(
        ring,
        fields_of(rows.views, product.batch, rows.axes, product.k_axis),
        fields_of(columns.views, product.batch, product.k_axis, columns.axes),
        product.own_fields(),
        rows.is_a,
        columns.runs_along_k,
        product.sink(job, subtotals),
        rows.length,
        columns.length,
        depth,
        span,
        tuple([Divisor.of(each, tiles) for each in (across, down, parts)]),
        tiles,
        tiles_per_task,
    )
    job.add(multiply_tiles, ceil_div(tiles, tiles_per_task), threads_for(pairs // _PAIRS_PER_ITEM), arguments)
    product.join(job, subtotals)
