"""`rolling`, a chunk at a time. `_operands/windows.py` has the method.

A narrow window is its own chunk, and has no middle. For a wider one, a first pass totals the chunks.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._operands.fields import each_at, fields_of, load, store
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.stored import stored_of
from ..._operands.views import View, arrange
from ..._operands.windows import roll_chunks, scratch_states
from ..._ring import StagedRing
from ..._stage import Int, Value, as_value, ceil_div, clamp, loop, maximum, minimum, when, where
from ..._stage.records import Int64
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for
from .fold import fold
from .rows import (
    COLUMNS_PER_TASK,
    ROWS_PER_SUBTOTAL,
    Columns,
    Rows,
    Segments,
    add,
    coordinates,
    first_segment_where,
    local_states,
)

_ITEMS_PER_TASK = 1 << 15
_SUFFIX_WORDS = 1 << 16  # on a task's stack, and so in the L2 cache
_FEWEST_SUFFIX_ROWS = 4


class _Stretches:
    """The segments of a line, with one more for the rows before them and one for those after."""

    def __init__(self, segments: Segments, length: Value) -> None:
        self._segments, self._length, self.number = segments, length, segments.number + 2

    def start(self, stretch: Value) -> Value:
        own = self._segments.start(clamp(stretch - 1, 0, self._segments.number))
        return where(stretch == 0, 0, where(stretch == self.number, self._length, own))

    def holding(self, row: Value) -> Value:
        return first_segment_where(self, lambda stretch: self.start(stretch + 1) > row)


class Chunks(NamedTuple):
    source: Source  # by line, row and column
    segments: Segments | None  # which cut every line alike
    length: Int64
    columns: Int64  # None for one
    chunk: Int64
    count: Int64  # of chunks, in all the lines
    span: Int64  # how many of them a task takes
    totals: Any = ()  # by line, chunk and column: of each chunk, or for `roll` of `whole` chunks up to it
    whole: Int64 = None
    window: Int64 = None
    sink: Sink | None = None

    def share_of(self, task: Value) -> Iterator[tuple[Columns, Value, Value, Value]]:
        """A task's columns, with each of its lines and the first and the stop of its chunks there."""
        spans, each = ceil_div(self.count, self.span), ceil_div(self.length, self.chunk)
        columns, first = Columns(self.source.ring, self.columns, task // spans), task % spans * self.span
        stop = minimum(first + self.span, self.count)
        for line in loop(first // each, ceil_div(stop, each)):
            yield columns, line, maximum(first - line * each, 0), minimum(stop - line * each, each)

    def pieces(self, low: Value, high: Value) -> Iterator[tuple[Value, Value, Value]]:
        """For each segment that has some of these rows: where it starts, and the first and the stop of those rows."""
        if self.segments is None:
            yield as_value(0, low.dtype), low, high
            return
        stretches = _Stretches(self.segments, self.length)
        for stretch in loop(stretches.holding(low), stretches.holding(high - 1) + 1):
            start = stretches.start(stretch)
            yield start, maximum(start, low), minimum(stretches.start(stretch + 1), high)


@Loop
def total_chunks(chunks: Chunks) -> Task:
    source, stretches = chunks.source, chunks.segments and _Stretches(chunks.segments, chunks.length)

    def task(number: Value) -> None:
        for columns, line, first, stop in chunks.share_of(number):
            for chunk in loop(first, stop):
                low, high = chunk * chunks.chunk, minimum((chunk + 1) * chunks.chunk, chunks.length)
                start = stretches.start(stretches.holding(high - 1)) if stretches else low
                total = fold(source.ring, Rows(source.at(line)), columns, maximum(start, low), high)
                for k in columns:
                    state = (start >= low, *total[k]) if stretches else total[k]
                    store(each_at(chunks.totals, line), columns.place(chunk, k), state)

    return task


def _most_suffixes(ring: StagedRing) -> int:
    return max(_SUFFIX_WORDS // ring.words, _FEWEST_SUFFIX_ROWS * COLUMNS_PER_TASK)


@Loop
def roll(chunks: Chunks) -> Task:
    ring, size, window, whole = chunks.source.ring, chunks.chunk, chunks.window, chunks.whole
    suffixes = local_states(ring, ROWS_PER_SUBTOTAL if chunks.columns is None else _most_suffixes(ring))

    def roll_chunk(columns: Columns, line: Value, start: Value, top: Value, stop: Value) -> None:
        """The results from row `top`, in a segment that starts at `start`."""
        rows, sink, running = Rows(chunks.source.at(line)), chunks.sink.at(line), columns.totals()  # type: ignore[union-attr]
        far = top - window + 1  # where the first of these windows would start
        skipped = clamp(start - far, 0, size - 1)

        def slot(step: Int, k: Int) -> Int:
            return step if columns.width is None else step * columns.width + k

        def extend_suffix(row: Value, k: Int) -> None:
            running[k] = add(ring, rows.direct_state(row, columns, k), running[k])

        for k in columns:
            running[k] = ring.zero()
        if whole is not None:
            with when(top > start):
                before, loose_stop = top // size - 1, top - whole * size
                for k in columns:
                    running[k] = load(each_at(chunks.totals, line), columns.place(before, k))[-len(ring.dtypes) :]
                for back in loop(0, loose_stop - maximum(far + size - 1, start)):
                    for k in columns:
                        extend_suffix(loose_stop - 1 - back, k)
        for k in columns:
            store(suffixes, slot(size - 1, k), running[k])
        for back in loop(0, size - 1 - skipped):
            for k in columns:
                extend_suffix(far + size - 2 - back, k)
                store(suffixes, slot(size - 2 - back, k), running[k])

        for k in columns:
            running[k] = ring.zero()
        for row in loop(top, stop):
            for k in columns:
                running.add(k, rows.direct_state(row, columns, k))
                suffix = load(suffixes, slot(maximum(row - top, skipped), k))
                sink.store(columns.place(row, k), add(ring, suffix, running[k]))

    def task(number: Value) -> None:
        for columns, line, first, stop in chunks.share_of(number):
            for start, low, high in chunks.pieces(first * size, minimum(stop * size, chunks.length)):
                # Chunks that have totals lie at multiples of their size. Others may start with the segment.
                for top in loop(low if whole is None else low - low % size, high, size):
                    roll_chunk(columns, line, start, maximum(top, low), minimum(top + size, high))

    return task


def rolling(job: Job, items: Items, results: Results, axis: int, window: int, offsets: View | None = None) -> None:
    axes = arrange(items.x, (axis,))
    (lines, length, columns), groups = axes.sizes(items.x[0].shape), coordinates(axes)
    width, blocks = min(columns, COLUMNS_PER_TASK), ceil_div(columns, COLUMNS_PER_TASK)
    # Equal parts of the window leave few loose items.
    chunk = window // ceil_div(window, min(ROWS_PER_SUBTOTAL, _most_suffixes(items.ring) // width))
    each, span = ceil_div(length, chunk), ceil_div(_ITEMS_PER_TASK, chunk * width)
    tasks, threads = ceil_div(lines * each, span) * blocks, threads_for(lines * length * columns)
    segments, source = offsets and Segments.of(offsets), items.direct(*groups)
    chunks = Chunks(source, segments, length, columns if axes.inner else None, chunk, lines * each, span)
    if chunk < window:
        ring, by_chunk = stored_of(items.ring, offsets is not None), ((0,), (1,), (2,))[: len(groups)]
        totals, whole = scratch_states(job, ring, (lines, each, columns)), window // chunk - 1
        job.add(total_chunks, tasks, threads, chunks._replace(totals=fields_of(totals, *by_chunk)))
        chunks = chunks._replace(totals=fields_of(roll_chunks(job, ring, totals, whole), *by_chunk), whole=whole)
    job.add(roll, tasks, threads, chunks._replace(window=window, sink=results.sink(job, *groups)))
