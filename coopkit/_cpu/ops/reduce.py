"""Reductions over segments, which dense axes, plans and sparse rows all are.

The path through items and segment ends is cut into equal spans. A span writes the segments that lie within it,
and leaves its first and last pieces for a second pass. The cuts depend on the sizes alone, never on the number
of threads, so the bits repeat.
"""

from __future__ import annotations

from ..._arrays.array import Array, Arrays
from ..._dtypes import DType
from ..._operands import Items, ItemTypes, Seed, SeedTypes, addresses, load, read_seed, store
from ..._ring import BoundRing
from ..._stage import Value, Var, ceil_div, choose, loop, maximum, minimum, repeat, when
from ..._stage.function import Arguments
from ..runtime.job import Job
from ..runtime.launch import Task, compiled, threads_for
from .fold import fold, fold_simply, longest_simple_run
from .rows import COLUMNS_PER_TASK, ROWS_PER_SUBTOTAL, Columns, Rows, Segments, Totals

_ITEMS_PER_SPAN = 1 << 15
_MOST_SPANS = 1024


@compiled
def reduce_spans(
    arguments: Arguments, ring: BoundRing, types: ItemTypes, offsets: DType | None, seed: SeedTypes, is_wide: bool
) -> Task:
    rows, segments = Rows(arguments, ring, types), Segments(arguments, offsets)
    initial, out = read_seed(arguments, ring, seed), arguments.arrays(ring.outputs)
    heads, (steps, spans, is_second_pass) = arguments.arrays(ring.dtypes), arguments.integers(3)
    tails = [array.offset(spans * rows.columns) for array in heads]

    def task(number: Value) -> None:
        span = number % spans
        columns = Columns(ring, rows.columns, number // spans, is_wide)
        low, high = span * steps, (span + 1) * steps
        first = segments.first_where(lambda s: segments.start(s + 1) + s >= low)
        last = segments.first_where(lambda s: segments.start(s + 1) + s >= high)  # still open at the span's end
        first_span = (segments.start(first) + first) // steps

        def write(segment: Value, totals: Totals) -> None:
            for k in columns:
                index = columns.index(segment, k)
                store(out, index, ring.finish(ring.add(initial(index), totals[k])))

        def reduce_short_segments(segment: Var) -> None:
            """Those that lie within the span need no clipping and no subtotals, which cost more than their items."""

            def is_short() -> Value:
                length = segments.start(minimum(segment.value + 1, last)) - segments.start(segment.value)
                return (segment.value < last) & (length <= longest_simple_run(ring, rows, is_wide))

            for _ in repeat(is_short):
                start = segments.start(segment.value)
                stop = segments.start(segment.value + 1)
                shift = segments.position(segment.value, start) - start
                write(segment.value, fold_simply(ring, rows, columns, start, stop, shift))
                segment.value += 1

        def reduce_segment(segment: Value) -> None:
            start = maximum(segments.start(segment), low - first)
            stop = minimum(segments.start(segment + 1), high - last)
            totals = fold(ring, rows, columns, start, stop, segments.position(segment, start) - start)
            is_open, is_continued = segment == last, (segment == first) & (first_span < span)
            for pieces, applies in ((tails, is_open), (heads, is_continued & ~is_open)):
                with when(applies, likely=False):
                    for k in columns:
                        store(pieces, columns.index(span, k), totals[k])
            with when(~is_open & ~is_continued):
                write(segment, totals)

        def reduce_span() -> None:
            segment = Var(first)
            for _ in repeat(lambda: segment.value < minimum(last + 1, segments.count)):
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


def reduce(
    job: Job, ring: BoundRing, items: Items, bounds: Array | int, segments: int, seed: Seed, out: Arrays
) -> None:
    """`bounds` is the offsets, or the length of every segment."""
    offsets, word = (bounds.dtype, bounds.address) if isinstance(bounds, Array) else (None, bounds)
    path, blocks = items.count + segments, ceil_div(items.columns, COLUMNS_PER_TASK)
    work = path * items.columns
    spans = max(1, min(work // _ITEMS_PER_SPAN // blocks, path // 1024, _MOST_SPANS))
    # Spans of round lengths have round totals, so that counting in float32 stays exact far beyond 2^24.
    steps = ceil_div(path, spans * ROWS_PER_SUBTOTAL) * ROWS_PER_SUBTOTAL
    spans = ceil_div(path, steps)
    pieces = job.states(ring, 2 * spans * items.columns if spans > 1 else 0)
    words = [*items.words, word, segments, *seed.words, *addresses(out), *pieces, steps, spans]
    spans_loop = reduce_spans(ring, items.types, offsets, seed.types, items.columns > 1)
    job.run(spans_loop, spans * blocks, threads_for(work), [*words, False])
    if spans > 1:
        job.run(spans_loop, spans * blocks, 1, [*words, True])
