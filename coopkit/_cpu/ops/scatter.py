"""Scatter without atomics: each task has a private table of totals, or a range of destinations to itself."""

from __future__ import annotations

import numpy as np

from ..._arrays.array import Array, Arrays
from ..._arrays.host import NUMPY, as_numpy
from ..._dtypes import DType, int32, int64
from ..._operands import Items, ItemTypes, Seed, SeedTypes, addresses, load, read_seed, store
from ..._ring import BoundRing
from ..._stage import Int, Memory, State, Value, Var, as_value, ceil_div, choose, is_within, loop, minimum, when
from ..._stage.function import Arguments
from ..runtime.job import Job
from ..runtime.launch import Task, compiled, threads_for
from .reduce import reduce
from .rows import Columns, Rows

_ITEMS_PER_TABLE = 1 << 16
_MOST_TABLES = 1024
# Threads gain little from splitting the destinations of narrower rows, so those get a few tables sooner.
_FEWEST_COLUMNS_TO_SPLIT, _FEW_TABLES = 4, 4
_LONGEST_FLOAT_SUM = 1 << 23  # a running float32 sum stops growing at twice this many ones
_TOTALS_PER_TASK = 1 << 12
_TOTALS_IN_CACHE = 1 << 16
_ITEMS_PER_LIST = 2048
_PREFETCH_DISTANCE = 16


@compiled
def scatter_items(arguments: Arguments, ring: BoundRing, index_type: DType, is_wide: bool) -> Task:
    rows = Rows(arguments, ring, ItemTypes())
    index = arguments.array(index_type)
    tables = arguments.arrays(ring.dtypes)
    size, items_per_table, ranges, keys_per_range, clears = arguments.integers(5)

    def task(number: Value) -> None:
        table, low = number // ranges, number % ranges * keys_per_range
        keys = minimum(keys_per_range, size - low)
        columns = Columns(ring, rows.columns, None, is_wide)
        with when(clears != 0):
            for slot in loop(columns.index(table * size + low, 0), columns.index(table * size + low + keys, 0)):
                store(tables, slot, ring.zero())
        stop = minimum((table + 1) * items_per_table, rows.count)

        def scatter_item(item: Value) -> None:
            row = table * size + index.load(item).to(int64)

            def add(k: Int, state: State) -> None:
                store(tables, columns.index(row, k), ring.add(load(tables, columns.index(row, k)), state))

            rows.visit(item, item, columns, add)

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

        if is_wide:
            choose((ranges == 1) & (size * columns.total <= _TOTALS_IN_CACHE), scatter_all, scatter_listed)
        else:
            choose(ranges == 1, scatter_all, scatter_own)

    return task


@compiled
def merge_tables(arguments: Arguments, ring: BoundRing, seed: SeedTypes) -> Task:
    tables, out = arguments.arrays(ring.dtypes), arguments.arrays(ring.outputs)
    initial, (slots, count) = read_seed(arguments, ring, seed), arguments.integers(2)

    def task(number: Value) -> None:
        first, stop = number * _TOTALS_PER_TASK, minimum((number + 1) * _TOTALS_PER_TASK, slots)
        for table in loop(1, count):
            for slot in loop(first, stop):
                store(tables, slot, ring.add(load(tables, slot), load(tables, table * slots + slot)))
        for slot in loop(first, stop):
            store(out, slot, ring.finish(ring.add(initial(slot), load(tables, slot))))

    return task


@compiled
def count_or_place(arguments: Arguments, index_type: DType, places: bool) -> Task:
    """Advances the cursor of each item's key and, if `places`, records the item where the cursor stood."""
    index = arguments.array(index_type)
    cursors = arguments.array(int32)
    order = arguments.array(int32)
    count, keys_per_range = arguments.integers(2)

    def task(number: Value) -> None:
        for item in loop(0, count):
            key = index.load(item).to(int64)
            with when(is_within(key - number * keys_per_range, keys_per_range)):
                cursor = cursors.load(key)
                cursors.store(key, cursor + 1)
                if places:
                    order.store(cursor, item)

    return task


def _ranges_for(work: int, columns: int) -> int:
    """Every range reads the whole index and mispredicts its test, which few threads on narrow rows never repay."""
    threads = threads_for(work)
    return threads if threads * columns >= 8 else 1


def group(index: Array, order: Array, offsets: Array) -> None:
    """A stable counting sort."""
    count, size = index.shape[0], offsets.shape[0] - 1
    ranges, bounds = _ranges_for(count, 1), as_numpy(offsets)
    words = [index.address, offsets.address + int32.size, order.address, count, ceil_div(size, ranges)]
    bounds.fill(0)
    count_or_place(index.dtype, False).run(ranges, ranges, words)
    # Each cursor starts one entry to the right of its offset, and so ends as the next offset.
    bounds[1:] = np.cumsum(bounds[:-1], dtype=np.int32)
    count_or_place(index.dtype, True).run(ranges, ranges, words)


def scatter(job: Job, ring: BoundRing, items: Items, index: Array, seed: Seed, out: Arrays, accumulate: bool) -> None:
    size, work = out[0].shape[0], items.count * items.columns
    slots, threads = size * items.columns, threads_for(work)
    count = max(1, min(work // _ITEMS_PER_TABLE, items.count // (8 * size), _MOST_TABLES))
    if items.columns < _FEWEST_COLUMNS_TO_SPLIT and work >= _FEW_TABLES * _ITEMS_PER_TABLE:
        count = max(count, min(items.count // (2 * size), _FEW_TABLES))
    if items.count // count > _LONGEST_FLOAT_SUM and any(
        dtype.size == 4 and dtype.kind == "f" for dtype in ring.dtypes
    ):
        order, offsets = NUMPY.empty(index.shape, int32), NUMPY.empty((size + 1,), int32)
        job.is_repeatable = False
        group(index, order, offsets)
        return reduce(job, ring, items._replace(order=order), offsets, size, seed, out)

    is_direct = count == 1 and ring.outputs == ring.dtypes and not ring.has_finish
    tables = addresses(out) if is_direct else job.states(ring, count * slots)
    keys_per_range = ceil_div(size, ceil_div(_ranges_for(work, items.columns), count))
    ranges = ceil_div(size, keys_per_range)
    sizes = [size, ceil_div(items.count, count), ranges, keys_per_range, not (is_direct and accumulate)]
    words = [*items.words, index.address, *tables, *sizes]
    job.run(scatter_items(ring, index.dtype, items.columns > 1), count * ranges, threads, words)
    if not is_direct:
        words = [*tables, *addresses(out), *seed.words, slots, count]
        job.run(merge_tables(ring, seed.types), ceil_div(slots, _TOTALS_PER_TASK), threads_for(count * slots), words)
