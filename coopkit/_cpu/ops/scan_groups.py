"""A scan within a plan's groups. Unless the rows are wide, each task walks a span of them with a table of totals."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._dtypes import DTypes, int32, int64, uint8
from ..._operands.fields import Field, field_of, load, store
from ..._operands.groups import Grouping
from ..._operands.line_ends import End
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.stored import stored_of
from ..._ring import StagedRing
from ..._stage import Int, Memory, State, Value, as_value, ceil_div, choose, is_within, loop, minimum, when
from ..._stage.records import Int64
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for
from .rows import ROWS_PER_SUBTOTAL, Columns, add
from .scan import scan

_MOST_COLUMNS = 15  # a wider row fills the lines of the cache wherever it lies
_ITEMS_PER_SPAN = 1 << 16
_ROWS_PER_TOTAL = 8  # of a span, so that its table costs little beside its rows
_FEWEST_SPANS, _MOST_SPANS = 4, 256  # with fewer, threads would not make up for reading the rows twice
_PREFETCH_DISTANCE = 32


def _entry_dtypes(ring: StagedRing) -> DTypes:
    """A total. With floats, then also the total of the latest rows and their count, which keeps long sums accurate."""
    return ring.dtypes * 2 + (int32,) if any(dtype.kind in "fc" for dtype in ring.dtypes) else ring.dtypes


def _entry_bytes(ring: StagedRing) -> int:
    sizes = [dtype.size for dtype in _entry_dtypes(ring)]
    return int(ceil_div(sum(sizes), max(sizes)) * max(sizes))


class _Entry:
    """One group's running total in one column. Its fields lie together, so that they miss the cache only once."""

    def __init__(self, ring: StagedRing, tables: Memory, slot: Int) -> None:
        self._ring, self.start, dtypes = ring, tables.offset(slot * _entry_bytes(ring)), _entry_dtypes(ring)
        places, place = {}, 0
        for k in sorted(range(len(dtypes)), key=lambda k: -dtypes[k].size):
            places[k], place = place, place + dtypes[k].size
        fields, count = [self.start.offset(places[k]).view(dtype) for k, dtype in enumerate(dtypes)], len(ring.dtypes)
        self._settled, self._latest = fields[:count], fields[count:]

    def reset(self, total: State) -> None:
        store(self._settled, 0, total)
        if self._latest:
            store(self._latest, 0, (*self._ring.zero(), as_value(0)))

    def total(self) -> State:
        settled = load(self._settled, 0)
        return self._ring.add(settled, load(self._latest[:-1], 0)) if self._latest else settled

    def add(self, state: State) -> State:
        """Gives the new total."""
        ring, settled = self._ring, load(self._settled, 0)
        if not self._latest:
            store(self._settled, 0, total := add(ring, settled, state))
            return total
        latest, count = ring.add(load(self._latest[:-1], 0), state), self._latest[-1].load(0) + 1
        store(self._latest, 0, (*latest, count))
        total = ring.add(settled, latest)
        with when(count == ROWS_PER_SUBTOTAL, likely=False):
            self.reset(total)
        return total


class GroupSpans(NamedTuple):
    source: Source  # by row and column
    sink: Sink  # the same
    groups: Field  # of each row
    exclusive: bool
    reverse: bool
    rows: Int64
    size: Int64
    columns: Int64  # None for one
    length: Int64  # of each span
    tables: Any  # by span, group and column
    totals: Any  # the same, between the passes
    writes: bool = True  # if not, this is the pass that finds the totals


@Loop
def scan_group_spans(arguments: GroupSpans) -> Task:
    source, sink, index, exclusive, reverse, rows, size, width, length, tables, totals, writes = arguments
    ring = source.ring

    def task(span: Value) -> None:
        columns = Columns(ring, width, None)
        slots, stop = size * columns.total, minimum((span + 1) * length, rows)

        def entry(slot: Int) -> _Entry:
            return _Entry(ring, tables, span * slots + slot)

        def row_at(step: Value) -> Value:
            return rows - 1 - step if reverse else step

        def take(row: Value, group: Value | None) -> None:
            """`group` is None for a row that is dropped."""
            end = End(False, list, group is not None)
            for k in columns if writes or group is not None else ():
                item, shown = end.items(sink, [load(source.direct, columns.place(row, k))]), ring.zero()
                if group is not None:
                    own = entry(columns.index(group, k))
                    before, after = own.total(), own.add(source.state(item[0], row))
                    shown = before if exclusive else after
                if writes:
                    sink.store(columns.place(row, k), *end.results(sink, [shown], item))

        for slot in loop(0, slots):
            carries = (span > 0) & writes
            entry(slot).reset(choose(carries, lambda slot=slot: load(totals, span * slots + slot), ring.zero))  # type: ignore[misc]
        for step in loop(span * length, stop):
            coming = index.load(row_at(minimum(step + _PREFETCH_DISTANCE, stop - 1))).to(int64)
            with when(is_within(coming, size), likely=True):
                entry(columns.index(coming, 0)).start.prefetch(0)
            row = row_at(step)
            group = index.load(row).to(int64)
            choose(is_within(group, size), lambda: take(row, group), lambda: take(row, None), likely=True)  # noqa: B023
        if not writes:
            for slot in loop(0, slots):
                store(totals, span * slots + slot, entry(slot).total())

    return task


def scan_groups(job: Job, items: Items, results: Results, groups: Grouping, exclusive: bool, reverse: bool) -> None:
    ring, rows, columns, size = items.ring, items.edges, items.columns, groups.size
    if not (0 < size <= rows and columns <= _MOST_COLUMNS):
        return scan(job, *groups.as_segments(items, results), (0,), exclusive, reverse, groups.offsets)
    work = rows * columns
    wanted = min(work // _ITEMS_PER_SPAN, rows // (_ROWS_PER_TOTAL * size), _MOST_SPANS)
    length = ceil_div(rows, wanted) if wanted >= _FEWEST_SPANS else rows
    spans, states = ceil_div(rows, length), stored_of(ring)
    totals = [job.scratch(dtype, (spans if spans > 1 else 0, size * columns)) for dtype in ring.dtypes]
    arguments = GroupSpans(
        items.direct(*items.row_coordinates),
        results.sink(job, *items.row_coordinates),
        field_of(groups.keys),
        exclusive,
        reverse,
        rows,
        size,
        columns if columns > 1 else None,
        length,
        job.scratch(uint8, (spans * size * columns * _entry_bytes(ring),)).data,
        tuple([each.data for each in totals]),
    )
    if spans > 1:
        job.add(scan_group_spans, spans, threads_for(work), arguments._replace(exclusive=False, writes=False))
        scan(job, Items(states, totals), Results.starting(states, totals), (0,), exclusive=True, reverse=False)
    job.add(scan_group_spans, spans, threads_for(work), arguments)
