"""Reductions over segments, which dense axes, plans and sparse rows all are.

The path through items and segment ends is cut into equal spans. A span writes the segments that lie within it,
and leaves its first and last pieces for a second pass. The cuts depend on the sizes alone, never on the number
of threads, so the bits repeat.
"""

from __future__ import annotations

from functools import partial

from .._arrays.array import Array, Arrays
from .._dtypes import DType, int64, uint8
from .._operands import Items, ItemTypes, Seed, SeedTypes, addresses, load, read_seed, store
from .._ring import BoundRing
from .._stage import Int, Memory, State, Value, Var, ceil_div, choose, loop, maximum, minimum, repeat, when
from .._stage.function import Arguments
from .launch import Task, compiled, threads_for
from .rows import CACHE_LINE, COLUMNS_PER_TASK, ROWS_PER_SUBTOTAL, Columns, Rows, Segments, Totals, local_states, states

_LANES, _FEW_LANES = 64, 8
_NARROW_ROW = 16
_BYTES_AHEAD = 2048
_PREFETCH_DISTANCE = 8
_ITEMS_PER_SPAN = 1 << 16
_MOST_SPANS = 1024


def _fold_column(ring: BoundRing, rows: Rows, columns: Columns, first: Value, stop: Value, shift: Value) -> State:
    total, done = Var(ring.zero()), Var(first)

    def add_to_total(k: Int, state: State) -> None:
        total.value = ring.add(total.value, state)

    def fold_in_lanes(count: int) -> None:
        """Independent lanes do not wait for each other, and let the compiler use vector instructions."""
        lanes = local_states(ring, count)
        begin, done.value = done.value, stop - (stop - done.value) % count
        for lane in loop(0, count):
            store(lanes, lane, ring.zero())
        for start in loop(begin, done.value, count):
            for array in rows.x if count == _LANES else ():  # the hardware's own prefetch stops at each page
                for offset in range(0, count * array.dtype.size, CACHE_LINE):
                    array.offset(start).view(uint8).prefetch(offset + _BYTES_AHEAD)
            for lane in loop(0, count):
                rows.visit(start + lane, start + lane + shift, columns, partial(_add_to_lane, ring, lanes, lane))
        for start in loop(_FEW_LANES, count, _FEW_LANES):
            for lane in loop(0, _FEW_LANES):
                _add_to_lane(ring, lanes, lane, 0, load(lanes, start + lane))
        for lane in loop(0, _FEW_LANES):
            add_to_total(0, load(lanes, lane))

    if ring.commutative:
        if not (rows.order or rows.gather):
            with when(stop - first >= 4 * _LANES):
                fold_in_lanes(_LANES)
        if len(ring.dtypes) == 1:
            with when(stop - done.value >= 4 * _FEW_LANES):
                fold_in_lanes(_FEW_LANES)
    for item in loop(done.value, stop):
        rows.visit(item, item + shift, columns, add_to_total)
    result: State = total.value
    return result


def _add_to_lane(ring: BoundRing, lanes: list[Memory], lane: Value, k: Int, state: State) -> None:
    store(lanes, lane, ring.add(load(lanes, lane), state))


def _fold_narrow_rows(ring: BoundRing, rows: Rows, totals: Totals, first: Value, stop: Value, shift: Value) -> Value:
    """Takes `_LANES` rows at a time as one long row, which fills the vectors. Returns the first row left over."""
    width, end = rows.columns.to(int64), stop - (stop - first) % _LANES
    lanes = local_states(ring, _LANES * _NARROW_ROW)
    for lane in loop(0, _LANES * width):
        store(lanes, lane, ring.zero())
    for start in loop(first, end, _LANES):
        for lane in loop(0, _LANES * width):
            state = ring.lift(load(rows.x, start * width + lane), start + lane // width + shift)
            _add_to_lane(ring, lanes, lane, 0, state)
    for row in loop(0, _LANES):
        for k in loop(0, width):
            totals[k] = ring.add(totals[k], load(lanes, row * width + k))
    return end


def _fold(ring: BoundRing, rows: Rows, columns: Columns, first: Value, stop: Value, shift: Value) -> Totals:
    """The totals of the items from `first` to `stop`, whose positions are `shift` above their numbers."""
    totals, subtotals = columns.totals(), columns.totals()

    def add_to_subtotal(k: Int, state: State) -> None:
        subtotals[k] = ring.add(subtotals[k], state)

    for k in columns:
        totals[k] = ring.zero()
    done = Var(first)
    if ring.commutative and columns.width is not None and not (rows.order or rows.gather):
        for _ in repeat(lambda: (rows.columns <= _NARROW_ROW) & (stop - done.value >= 4 * _LANES)):
            end = minimum(done.value + _LANES * ROWS_PER_SUBTOTAL, stop)
            done.value = _fold_narrow_rows(ring, rows, totals, done.value, end, shift)
    step = ROWS_PER_SUBTOTAL * (8 if columns.width is None and ring.commutative else 1)
    for start in loop(done.value, stop, step):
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
