"""Scans over segments. A first pass finds what each span of items carries into the next."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

from ..._operands.fields import each_at, load, store
from ..._operands.line_ends import End
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import Axes, View, arrange
from ..._stage import Value, ceil_div, choose, loop, maximum, minimum, plain_loop, when
from ..._stage.records import Int64
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for
from .fold import fold
from .rows import (
    COLUMNS_PER_TASK,
    ROWS_PER_SUBTOTAL,
    Columns,
    Segments,
    add,
    coordinates,
    first_segment_where,
    is_one_instruction,
)

_ITEMS_PER_SPAN = 1 << 16
_FEWEST_ROWS = 1024  # of a span, which leaves a whole row of totals behind
_MOST_SPANS = 256
_ENOUGH_TASKS = 8
_BLOCK = 4  # items of one column that an addition with an instruction of its own takes at a time


class _Mirrored:
    """The same segments, seen from the far end."""

    def __init__(self, segments: Segments, items: Value) -> None:
        self._segments, self._items, self.number = segments, items, segments.number

    def start(self, segment: Value) -> Value:
        return self._items - self._segments.start(self.number - segment)


class Spans(NamedTuple):
    source: Source
    sink: Sink  # by the source's coordinates, with `initial` by segment and column
    segments: Segments
    exclusive: bool
    reverse: bool
    is_partial: bool  # whether some rows may be in no segment
    items: Int64
    columns: Int64  # None for one
    tails: Any  # for each span, the total of its piece of the segment that it leaves open
    length: Int64  # of each span
    spans: Int64
    is_second_pass: Int64 = 1


@Loop
def scan_spans(arguments: Spans) -> Task:
    source, sink, stored_segments, exclusive, reverse, is_partial, items, width, tails, length, spans, _ = arguments
    ring, segments = source.ring, _Mirrored(stored_segments, items) if reverse else stored_segments

    def stored(segment: Value) -> Value:
        return segments.number - 1 - segment if reverse else segment

    def task(number: Value) -> None:
        span = number % spans
        columns = Columns(ring, width, number // spans)
        low, high = span * length, minimum((span + 1) * length, items)
        carried, running = columns.totals(), columns.totals()

        def sweep(segment: Value, writes: bool) -> None:
            """Adds the segment's items within the span to `carried`."""
            stop, rows = minimum(segments.start(segment + 1), high), stored_segments.rows(source, stored(segment))
            last = segments.start(segment + 1) - 1
            own = sink if stored_segments.offsets else sink._replace(out=each_at(sink.out, stored(segment)))

            def advance(first: Value, count: int) -> None:
                """The items are combined among themselves first, so that the next ones wait for one addition only."""
                taken = [items - 1 - (first + k) if reverse else first + k for k in range(count)]
                for k in columns:
                    line = columns.place(stored(segment), k)
                    ends = [End(first + j == last, lambda line=line: [(line, True)]) for j in range(count)]  # type: ignore[misc]
                    loaded = [end.items(sink, [rows.direct_item(item, columns, k)]) for end, item in zip(ends, taken)]
                    totals = [running[k]]
                    states = [rows.source.state(each, item - rows.base) for (each,), item in zip(loaded, taken)]
                    for partial in itertools.accumulate(states, functools.partial(add, ring)):
                        totals.append(add(ring, totals[0], partial))
                    running[k] = totals[-1]
                    for item, end, each, total in zip(taken if writes else (), ends, loaded, totals[not exclusive :]):
                        (result,) = end.results(sink, [add(ring, carried[k], total)], each)
                        own.store(columns.place(item - rows.base, k), result)

            for start in loop(maximum(segments.start(segment), low), stop, ROWS_PER_SUBTOTAL):
                for k in columns:
                    running[k] = ring.zero()
                end, rest = minimum(start + ROWS_PER_SUBTOTAL, stop), start
                if width is None and is_one_instruction(ring):
                    rest = end - (end - start) % _BLOCK
                    for step in plain_loop(start, rest, _BLOCK):
                        advance(step, _BLOCK)
                for step in loop(rest, end):
                    advance(step, 1)
                for k in columns:
                    carried.add(k, running[k])

        def find_tail() -> None:
            segment = first_segment_where(segments, lambda s: segments.start(s + 1) > high)
            with when(segment < segments.number):
                tail = carried
                if ring.commutative and width is None and not ring.revisits:  # a fold reorders, and so fills vectors
                    start = minimum(maximum(segments.start(segment), low), high)
                    first, stop = (items - high, items - start) if reverse else (start, high)
                    tail = fold(ring, stored_segments.rows(source, stored(segment)), columns, first, stop)
                else:
                    for k in columns:
                        carried[k] = ring.zero()
                    sweep(segment, writes=False)
                for k in columns:
                    store(tails, columns.index(span, k), tail[k])

        def fill_outside() -> None:
            before, after = minimum(segments.start(0 * span), high), maximum(segments.start(segments.number), low)
            for first, stop in ((low, before), (after, high)):
                for step in loop(first, stop):
                    for k in columns:
                        place, outside = (
                            columns.place(items - 1 - step if reverse else step, k),
                            End(False, list, False),
                        )
                        loaded = outside.items(sink, [load(source.direct, place)])
                        sink.store(place, *outside.results(sink, [ring.zero()], loaded))

        def scan_span() -> None:
            first = first_segment_where(segments, lambda s: segments.start(s + 1) > low)
            for segment in loop(first, first_segment_where(segments, lambda s: segments.start(s) >= high)):
                for k in columns:
                    carried[k] = sink.seed(columns.place(stored(segment), k))
                with when(segments.start(segment) < low, likely=False):
                    for earlier in loop(segments.start(segment) // length, span):
                        for k in columns:
                            carried[k] = ring.add(carried[k], load(tails, columns.index(earlier, k)))
                sweep(segment, writes=True)
            if is_partial:
                fill_outside()

        choose(arguments.is_second_pass != 0, scan_span, find_tail)

    return task


def scan(
    job: Job, items: Items, results: Results, along: Axes, exclusive: bool, reverse: bool, offsets: View | None = None
) -> None:
    if offsets is None:
        axes = arrange(items.x, along)
        (outer, each, columns), groups = axes.sizes(items.x[0].shape), coordinates(axes)
        segments, count, seed_groups = Segments(None, each, outer), outer * each, (axes.outer, *groups[2:])
    else:
        segments, count, columns = Segments.of(offsets), items.edges, items.columns
        groups = seed_groups = items.row_coordinates
    work, blocks = count * columns, ceil_div(columns, COLUMNS_PER_TASK)
    length = ceil_div(count, max(1, min(work // _ITEMS_PER_SPAN // blocks, count // _FEWEST_ROWS, _MOST_SPANS)))
    # Spans of whole segments carry nothing, which saves reading the input twice.
    is_whole = offsets is None and segments.number * blocks >= _ENOUGH_TASKS
    if is_whole:
        length = ceil_div(length, segments.length) * segments.length
    spans = ceil_div(count, length)
    carries = spans > 1 and not is_whole
    arguments = Spans(
        items._replace(window=None).direct(*groups),
        results.sink(job, *groups, seed_groups=seed_groups),
        segments,
        exclusive,
        reverse,
        items.window is not None,
        count,
        columns if columns > 1 else None,
        job.states(items.ring, spans * columns if carries else 0),
        length,
        spans,
    )
    if carries:
        job.add(scan_spans, spans * blocks, threads_for(work), arguments._replace(is_second_pass=0))
    job.add(scan_spans, spans * blocks, threads_for(work), arguments)
