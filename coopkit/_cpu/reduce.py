"""Reductions over segments, which dense axes, plans and sparse rows all are.

The path through items and segment ends is cut into equal spans. A span writes the segments that lie within it,
and leaves its first and last pieces for a second pass. The cuts depend on the sizes alone, never on the number
of threads, so the bits repeat.
"""

from __future__ import annotations

from .._arrays.array import Array, Arrays
from .._dtypes import DType
from .._operands import Items, ItemTypes, Seed, SeedTypes, addresses, load, read_seed, store
from .._ring import BoundRing
from .._stage import Int, Memory, State, Value, Var, ceil_div, choose, loop, maximum, minimum, when
from .._stage.function import Arguments
from .launch import Task, compiled, threads_for
from .rows import COLUMNS_PER_TASK, ROWS_PER_SUBTOTAL, Columns, Rows, Segments, Totals, states

_LANES = 64
_PREFETCH_DISTANCE = 8
_ITEMS_PER_SPAN = 1 << 16
_MOST_SPANS = 1024


def _fold_column(ring: BoundRing, rows: Rows, columns: Columns, first: Value, stop: Value, shift: Value) -> State:
    total, done = Var(ring.zero()), Var(first)

    def add_to_total(k: Int, state: State) -> None:
        total.value = ring.add(total.value, state)

    if ring.commutative and not (rows.order or rows.gather):
        # Independent lanes are what lets the compiler use vector instructions.
        lanes = [Memory.local(dtype, _LANES) for dtype in ring.dtypes]
        with when(stop - first >= 4 * _LANES):
            done.value = stop - (stop - first) % _LANES
            for lane in loop(0, _LANES):
                store(lanes, lane, ring.zero())
            for start in loop(first, done.value, _LANES):
                for lane in loop(0, _LANES):
                    state = ring.lift(load(rows.x, start + lane), start + lane + shift)
                    store(lanes, lane, ring.add(load(lanes, lane), state))
            for lane in loop(0, _LANES):
                add_to_total(0, load(lanes, lane))
    for item in loop(done.value, stop):
        rows.visit(item, item + shift, columns, add_to_total)
    result: State = total.value
    return result


def _fold(ring: BoundRing, rows: Rows, columns: Columns, first: Value, stop: Value, shift: Value) -> Totals:
    """The totals of the items from `first` to `stop`, whose positions are `shift` above their numbers."""
    totals, subtotals = columns.totals(), columns.totals()

    def add_to_subtotal(k: Int, state: State) -> None:
        subtotals[k] = ring.add(subtotals[k], state)

    for k in columns:
        totals[k] = ring.zero()
    step = ROWS_PER_SUBTOTAL * (8 if columns.width is None and ring.commutative else 1)
    for start in loop(first, stop, step):
        end = minimum(start + step, stop)
        if columns.width is None:
            subtotals[0] = _fold_column(ring, rows, columns, start, end, shift)
        else:
            for k in columns:
                subtotals[k] = ring.zero()
            for item in loop(start, end):
                rows.prefetch(item + _PREFETCH_DISTANCE, columns)
                rows.visit(item, item + shift, columns, add_to_subtotal)
        for k in columns:
            totals[k] = ring.add(totals[k], subtotals[k])
    return totals


@compiled
def reduce_spans(
    arguments: Arguments, ring: BoundRing, types: ItemTypes, offsets: DType | None, seed: SeedTypes, is_wide: bool
) -> Task:
    rows, segments = Rows(arguments, ring, types), Segments(arguments, offsets)
    initial, out = read_seed(arguments, ring, seed), arguments.arrays(ring.outputs)
    heads, tails = arguments.arrays(ring.dtypes), arguments.arrays(ring.dtypes)
    steps, spans, is_second_pass = arguments.integers(3)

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

        def reduce_span() -> None:
            for segment in loop(first, minimum(last + 1, segments.count)):
                start = maximum(segments.start(segment), low - first)
                stop = minimum(segments.start(segment + 1), high - last)
                totals = _fold(ring, rows, columns, start, stop, segments.position(segment, start) - start)
                is_open, is_continued = segment == last, (segment == first) & (first_span < span)
                for pieces, applies in ((tails, is_open), (heads, is_continued & ~is_open)):
                    with when(applies, likely=False):
                        for k in columns:
                            store(pieces, columns.index(span, k), totals[k])
                with when(~is_open & ~is_continued):
                    write(segment, totals)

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


def reduce(ring: BoundRing, items: Items, bounds: Array | int, segments: int, seed: Seed, out: Arrays) -> None:
    """`bounds` is the offsets, or the length of every segment."""
    offsets, word = (bounds.dtype, bounds.address) if isinstance(bounds, Array) else (None, bounds)
    path, blocks = items.count + segments, ceil_div(items.columns, COLUMNS_PER_TASK)
    work = path * items.columns
    spans = max(1, min(work // _ITEMS_PER_SPAN // blocks, path // 1024, _MOST_SPANS))
    # Spans of round lengths have round totals, so that counting in float32 stays exact far beyond 2^24.
    steps = ceil_div(path, spans * ROWS_PER_SUBTOTAL) * ROWS_PER_SUBTOTAL
    spans = ceil_div(path, steps)
    slots = spans * items.columns if spans > 1 else 0
    pieces = [*states(ring, slots), *states(ring, slots)]
    words = [*items.words, word, segments, *seed.words, *addresses([*out, *pieces]), steps, spans]
    spans_loop = reduce_spans(ring, items.types, offsets, seed.types, items.columns > 1)
    spans_loop.run(spans * blocks, threads_for(work), [*words, False])
    if spans > 1:
        spans_loop.run(spans * blocks, 1, [*words, True])
