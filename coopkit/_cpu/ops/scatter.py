"""Scatter without atomics: each task has a private table of totals, or a range of destinations to itself."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._dtypes import int64
from ..._operands.fields import Field, field_of, fields_of, load, store
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import View
from ..._stage import Memory, Value, Var, as_value, ceil_div, choose, is_within, loop, minimum, when
from ..._stage.records import Int64
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for
from .rows import Columns, Rows
from .subtotals import Subtotals

_ITEMS_PER_TABLE = 1 << 16
_ROWS_PER_TOTAL = 8  # of a further table, so that merging it costs little beside filling it
_MOST_TABLES = 1024
# Threads gain little from splitting the destinations of narrower rows, so those get a few tables sooner.
_FEWEST_COLUMNS_TO_SPLIT, _FEW_TABLES = 4, 4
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
                for k in columns:
                    store(tables, columns.place(row, k), ring.add(load(tables, columns.place(row, k)), state(k)))
                if subtotals:
                    subtotals.tally(tables, row, columns)

        def scatter_all() -> None:
            for item in loop(table * items_per_table, stop):
                scatter_item(item)

        def scatter_own() -> None:
            for item in loop(table * items_per_table, stop):
                with when(is_within(index.load(item).to(int64) - low, keys)):
                    scatter_item(item)

        def scatter_listed() -> None:
            """Listing this task's items first takes no branch to mispredict, and tells which rows come next."""
            chosen = Memory.local(int64, _ITEMS_PER_LIST)
            for start in loop(table * items_per_table, stop, _ITEMS_PER_LIST):
                count = Var(as_value(0, int64))
                for item in loop(start, minimum(start + _ITEMS_PER_LIST, stop)):
                    chosen.store(count.value, item)
                    count.value += is_within(index.load(item).to(int64) - low, keys).to(int64)
                for place in loop(0, count.value):
                    coming = chosen.load(minimum(place + _PREFETCH_DISTANCE, count.value - 1))
                    columns.prefetch(tables, table * size + index.load(coming).to(int64))
                    scatter_item(chosen.load(place))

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
    slots: Int64  # of each table
    number_of_tables: Int64


@Loop
def merge_tables(arguments: Merging) -> Task:
    tables, sink, slots, number_of_tables = arguments

    def task(number: Value) -> None:
        first, stop = number * _TOTALS_PER_TASK, minimum((number + 1) * _TOTALS_PER_TASK, slots)
        for table in loop(1, number_of_tables):
            for slot in loop(first, stop):
                store(tables, slot, sink.ring.add(load(tables, slot), load(tables, table * slots + slot)))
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
    is_in_out = count == 1 and ring.outputs == ring.dtypes and not (ring.has_finish or ring.can_fail)
    tables = results.out if is_in_out else [job.scratch(dtype, (count * size, *shape[1:])) for dtype in ring.dtypes]
    keys_per_range = ceil_div(size, ceil_div(ranges_for(work, columns), count))
    ranges, items_per_table = ceil_div(size, keys_per_range), ceil_div(edges, count)
    arguments = Scattering(
        items.by_rows(),
        field_of(index),
        fields_of(tables, *items.row_coordinates),
        Subtotals.of(job, ring, count * size, columns, items_per_table),
        columns if columns > 1 else None,
        size,
        items_per_table,
        ranges,
        keys_per_range,
        int(not (is_in_out and results.accumulates)),
    )
    job.add(scatter_items, count * ranges, threads_for(work), arguments)
    if not is_in_out:
        sink, slots = results.sink(job, tuple(range(len(shape)))), size * columns
        merging = Merging(tuple([table.data for table in tables]), sink, slots, count)
        job.add(merge_tables, ceil_div(slots, _TOTALS_PER_TASK), threads_for(count * slots), merging)
