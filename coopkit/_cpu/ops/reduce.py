"""Reductions over segments, which dense axes, plans and sparse rows all are.

The path through items and segment ends is cut into equal spans. A span writes the segments that lie within it,
and leaves its first and last pieces for a second pass. The cuts depend on the sizes alone, never on the number
of threads, so the bits repeat.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._operands.fields import load, store
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import Axes, View, arrange
from ..._stage import Value, Var, ceil_div, choose, loop, maximum, minimum, repeat, when
from ..._stage.records import Int64
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for
from .fold import fold, fold_simply, longest_simple_run
from .rows import COLUMNS_PER_TASK, ROWS_PER_SUBTOTAL, Columns, Rows, Segments, Totals, coordinates, first_segment_where

_ITEMS_PER_SPAN = 1 << 15
_MOST_SPANS = 1024
_FEWEST_STEPS = 1024  # of a span, which leaves a whole row of totals behind


class Spans(NamedTuple):
    source: Source
    sink: Sink  # by segment and column
    segments: Segments
    columns: Int64  # None for one
    heads: Any  # for each span, its piece of the segment that it ends
    tails: Any  # and of the one that it leaves open
    steps: Int64  # of each span
    spans: Int64
    is_second_pass: Int64 = 0


@Loop
def reduce_spans(arguments: Spans) -> Task:
    source, sink, segments, width, heads, tails, steps, spans, is_second_pass = arguments
    ring = source.ring
    longest_short = longest_simple_run(ring, Rows(source), width is not None)

    def task(number: Value) -> None:
        span = number % spans
        columns = Columns(ring, width, number // spans)
        low, high = span * steps, (span + 1) * steps
        first = first_segment_where(segments, lambda s: segments.start(s + 1) + s >= low)
        last = first_segment_where(
            segments, lambda s: segments.start(s + 1) + s >= high
        )  # still open at the span's end
        first_span = (segments.start(first) + first) // steps

        def write(segment: Value, totals: Totals) -> None:
            for k in columns:
                sink.write(columns.place(segment, k), totals[k])

        def reduce_short_segments(segment: Var) -> None:
            """Those that lie within the span need no clipping and no subtotals, which cost more than their items."""

            def is_short() -> Value:
                length = segments.start(minimum(segment.value + 1, last)) - segments.start(segment.value)
                return (segment.value < last) & (length <= longest_short)

            for _ in repeat(is_short):
                start = segments.start(segment.value)
                stop = segments.start(segment.value + 1)
                write(segment.value, fold_simply(ring, segments.rows(source, segment.value), columns, start, stop))
                segment.value += 1

        def reduce_segment(segment: Value) -> None:
            start = maximum(segments.start(segment), low - first)
            stop = minimum(segments.start(segment + 1), high - last)
            totals = fold(ring, segments.rows(source, segment), columns, start, stop)
            is_open, is_continued = segment == last, (segment == first) & (first_span < span)
            for pieces, applies in ((tails, is_open), (heads, is_continued & ~is_open)):
                with when(applies, likely=False):
                    for k in columns:
                        store(pieces, columns.index(span, k), totals[k])
            with when(~is_open & ~is_continued):
                write(segment, totals)

        def reduce_span() -> None:
            segment = Var(first)
            for _ in repeat(lambda: segment.value < minimum(last + 1, segments.number)):
                reduce_segment(segment.value)
                segment.value += 1
                with when(segment.value < last):
                    reduce_short_segments(segment)

        def join_pieces() -> None:
            with when((first < last) & (first_span < span)):
                totals = columns.totals()
                for k in columns:
                    total = Var(ring.zero())
                    for earlier in loop(first_span, span):
                        total.value = ring.add(total.value, load(tails, columns.index(earlier, k)))
                    totals[k] = ring.add(total.value, load(heads, columns.index(span, k)))
                write(first, totals)

        choose(is_second_pass != 0, join_pieces, reduce_span)

    return task


def _add_loops(job: Job, source: Source, sink: Sink, segments: Segments, items: int, columns: int) -> None:
    path, blocks = items + segments.number, ceil_div(columns, COLUMNS_PER_TASK)
    work = path * columns
    spans = max(1, min(work // _ITEMS_PER_SPAN // blocks, path // _FEWEST_STEPS, _MOST_SPANS))
    # Spans of round lengths have round totals, so that counting in float32 stays exact far beyond 2^24.
    steps = ceil_div(path, spans * ROWS_PER_SUBTOTAL) * ROWS_PER_SUBTOTAL
    spans = ceil_div(path, steps)
    heads, tails = (job.states(source.ring, spans * columns if spans > 1 else 0) for _ in range(2))
    arguments = Spans(source, sink, segments, columns if columns > 1 else None, heads, tails, steps, spans)
    job.add(reduce_spans, spans * blocks, threads_for(work), arguments)
    if spans > 1:
        job.add(reduce_spans, spans * blocks, 1, arguments._replace(is_second_pass=1))


def reduce(job: Job, items: Items, results: Results, along: Axes) -> None:
    axes = arrange(items.x, along, items.ring.commutative)
    (outer, length, inner), groups = axes.sizes(items.x[0].shape), coordinates(axes)
    source, sink = items.direct(*groups, arrangement=axes), results.sink(job, axes.outer, *groups[2:])
    _add_loops(job, source, sink, Segments(None, length, outer), outer * length, inner)


def segmented_reduce(job: Job, items: Items, offsets: View, results: Results) -> None:
    source, sink = items._replace(window=None).by_rows(), results.sink(job, *items.row_coordinates)
    _add_loops(job, source, sink, Segments.of(offsets), items.edges, items.columns)
