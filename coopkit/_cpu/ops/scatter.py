"""Scatter without atomics: each task has a private table of totals, or a range of destinations to itself."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._dtypes import int64
from ..._operands.fields import Field, field_of, fields_of, load, store
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import View
from ..._stage import Memory, Value, Var, as_value, ceil_div, choose, is_within, loop, minimum, repeat, when
from ..._stage.records import Fixed, Int64
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for
from .rows import CACHE_LINE, Columns, Rows
from .subtotals import ITEMS_PER_SAMPLE, Subtotals, sample_of_block

_ITEMS_PER_TABLE = 1 << 16
_ROWS_PER_TOTAL = 8  # of a further table, so that merging it costs little beside filling it
_MOST_TABLES = 1024
# Threads gain little from splitting the destinations of narrower rows, so those get a few tables sooner.
_FEWEST_COLUMNS_TO_SPLIT, _FEW_TABLES = 4, 4
_MOST_FIXED_COLUMNS = 4  # setting up a loop over so few takes longer than adding them
_TOTALS_PER_TASK = 1 << 12
_TOTALS_IN_CACHE = 1 << 16
_ITEMS_PER_LIST = 2048
_PREFETCH_DISTANCE = 16


class Scattering(NamedTuple):
    source: Source
    keys: Field
    tables: Any  # by row and column, one table after another
    subtotals: Subtotals | None
    columns: Int64  # None for one
    size: Int64
    items_per_table: Int64
    ranges: Int64  # of destinations, in each table
    keys_per_range: Int64
    clears: Int64


@Loop
def scatter_items(arguments: Scattering) -> Task:
    source, index, tables, subtotals, width, size, items_per_table, ranges, keys_per_range, clears = arguments
    ring, rows = source.ring, Rows(source)

    def task(number: Value) -> None:
        table, low = number // ranges, number % ranges * keys_per_range
        keys, columns = minimum(keys_per_range, size - low), Columns(ring, width, None)
        first_row, stop = table * size + low, minimum((table + 1) * items_per_table, source.edges)
        with when(clears != 0):
            for row in loop(first_row, first_row + keys):
                for k in columns:
                    store(tables, columns.place(row, k), ring.zero())
        if subtotals:
            subtotals.clear(first_row, first_row + keys)

        def scatter_item(item: Value) -> None:
            row = table * size + index.load(item).to(int64)
            for state in rows.states(item, columns):
                # With all its loads before its stores, a short row takes one vector, whatever may overlap.
                for run in [range(width)] if isinstance(width, int) else ([k] for k in columns):
                    totals = [ring.add(load(tables, columns.place(row, k)), state(k)) for k in run]
                    for k, total in zip(run, totals):
                        store(tables, columns.place(row, k), total)

        def is_own(item: Value) -> Value:
            return is_within(index.load(item).to(int64) - low, keys)

        def blocks(first: Value, end: Value) -> Iterator[tuple[Value, Value]]:
            """Each is tallied once it has been added, at the same items however the destinations are shared out."""
            for start in loop(first, end, ITEMS_PER_SAMPLE):
                yield start, minimum(start + ITEMS_PER_SAMPLE, end)
                if subtotals:
                    with when(is_own(sample := minimum(sample_of_block(start), end - 1))):
                        subtotals.tally(tables, table * size + index.load(sample).to(int64), columns)

        def scatter_all() -> None:
            for block in blocks(table * items_per_table, stop):
                for item in loop(*block):
                    scatter_item(item)

        def scatter_own() -> None:
            for block in blocks(table * items_per_table, stop):
                for item in loop(*block):
                    with when(is_own(item)):
                        scatter_item(item)

        def scatter_listed() -> None:
            """Listing this task's items first takes no branch to mispredict, and tells which rows come next."""
            chosen = Memory.local(int64, _ITEMS_PER_LIST + 1)

            def is_before(place: Var, item: Value) -> Value:
                return chosen.load(place.value) < item

            for start in loop(table * items_per_table, stop, _ITEMS_PER_LIST):
                end, count, place = minimum(start + _ITEMS_PER_LIST, stop), *(Var(as_value(0, int64)) for _ in range(2))
                for item in loop(start, end):
                    chosen.store(count.value, item)
                    count.value += is_own(item).to(int64)
                chosen.store(count.value, end)
                for _, block_end in blocks(start, end):
                    for _ in repeat(functools.partial(is_before, place, block_end)):
                        coming = chosen.load(minimum(place.value + _PREFETCH_DISTANCE, count.value - 1))
                        columns.prefetch(tables, table * size + index.load(coming).to(int64))
                        scatter_item(chosen.load(place.value))
                        place.value += 1

        if width is None:
            choose(ranges == 1, scatter_all, scatter_own)
        else:
            choose((ranges == 1) & (size * width <= _TOTALS_IN_CACHE), scatter_all, scatter_listed)
        if subtotals:
            subtotals.gather(tables, first_row, first_row + keys, columns)

    return task


class Merging(NamedTuple):
    tables: Any
    sink: Sink  # by slot, counted across the rows
    slots: Int64
    pitch: Int64  # from one table to the next
    number_of_tables: Int64


@Loop
def merge_tables(arguments: Merging) -> Task:
    tables, sink, slots, pitch, number_of_tables = arguments

    def task(number: Value) -> None:
        first, stop = number * _TOTALS_PER_TASK, minimum((number + 1) * _TOTALS_PER_TASK, slots)
        for table in loop(1, number_of_tables):
            for slot in loop(first, stop):
                store(tables, slot, sink.ring.add(load(tables, slot), load(tables, table * pitch + slot)))
        for slot in loop(first, stop):
            sink.write(slot, load(tables, slot))

    return task


def ranges_for(work: int, columns: int) -> int:
    """Every range reads the whole index and mispredicts its test, which few threads on narrow rows never repay."""
    threads = threads_for(work)
    return threads if threads * columns >= 8 else 1


def scatter(job: Job, items: Items, index: View, results: Results, deterministic: bool) -> None:
    ring, edges, columns, shape = items.ring, items.edges, items.columns, results.out[0].shape
    size, work = shape[0], edges * columns
    count = max(1, min(work // _ITEMS_PER_TABLE, edges // (_ROWS_PER_TOTAL * size), _MOST_TABLES))
    if columns < _FEWEST_COLUMNS_TO_SPLIT and work >= _FEW_TABLES * _ITEMS_PER_TABLE:
        count = max(count, min(edges // (2 * size), _FEW_TABLES))
    slots = size * columns
    if count > 1 and columns < _FEWEST_COLUMNS_TO_SPLIT:
        size = max(size, CACHE_LINE)  # or else threads would fight over the lines that their tiny tables share
    is_in_out = count == 1 and ring.outputs == ring.dtypes and not (ring.has_finish or ring.can_fail)
    tables = results.out if is_in_out else [job.scratch(dtype, (count * size, *shape[1:])) for dtype in ring.dtypes]
    keys_per_range = ceil_div(size, ceil_div(ranges_for(work, columns), count))
    ranges, items_per_table = ceil_div(size, keys_per_range), ceil_div(edges, count)
    arguments = Scattering(
        items.by_rows(),
        field_of(index),
        fields_of(tables, *items.row_coordinates),
        Subtotals.of(job, ring, count * size, columns, items_per_table),
        None if columns == 1 else Fixed(columns) if columns <= _MOST_FIXED_COLUMNS else columns,
        size,
        items_per_table,
        ranges,
        keys_per_range,
        int(not (is_in_out and results.accumulates)),
    )
    job.add(scatter_items, count * ranges, threads_for(work), arguments)
    if not is_in_out:
        sink = results.sink(job, tuple(range(len(shape))))
        merging = Merging(tuple([table.data for table in tables]), sink, slots, size * columns, count)
        job.add(merge_tables, ceil_div(slots, _TOTALS_PER_TASK), threads_for(count * slots), merging)
