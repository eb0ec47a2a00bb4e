"""Scans over segments. A first pass finds what each span of items carries into the next."""

from __future__ import annotations

from ..._arrays.array import Array, Arrays
from ..._dtypes import DType
from ..._operands import Items, ItemTypes, Seed, SeedTypes, addresses, load, read_seed, store
from ..._ring import BoundRing
from ..._stage import Int, State, Value, ceil_div, choose, loop, maximum, minimum, when
from ..._stage.function import Arguments
from ..runtime.job import Job
from ..runtime.launch import Task, compiled, threads_for
from .fold import fold
from .rows import COLUMNS_PER_TASK, ROWS_PER_SUBTOTAL, Columns, Rows, Segments, add

_ITEMS_PER_SPAN = 1 << 16
_MOST_SPANS = 256


class _Mirrored(Segments):
    """The same segments, seen from the far end."""

    def __init__(self, arguments: Arguments, offsets: DType | None, items: Value) -> None:
        super().__init__(arguments, offsets)
        self._items = items

    def start(self, segment: Value) -> Value:
        return self._items - super().start(self.count - segment)


@compiled
def scan_spans(
    arguments: Arguments,
    ring: BoundRing,
    offsets: DType | None,
    seed: SeedTypes,
    exclusive: bool,
    reverse: bool,
    is_wide: bool,
) -> Task:
    rows = Rows(arguments, ring, ItemTypes())
    segments = _Mirrored(arguments, offsets, rows.count) if reverse else Segments(arguments, offsets)
    initial, out = read_seed(arguments, ring, seed), arguments.arrays(ring.outputs)
    tails = arguments.arrays(ring.dtypes)
    length, spans, is_second_pass = arguments.integers(3)

    def stored(segment: Value) -> Value:
        return segments.count - 1 - segment if reverse else segment

    def task(number: Value) -> None:
        span = number % spans
        columns = Columns(ring, rows.columns, number // spans, is_wide)
        low, high = span * length, minimum((span + 1) * length, rows.count)
        carried, running = columns.totals(), columns.totals()

        def sweep(segment: Value, writes: bool) -> None:
            """Adds the segment's items within the span to `carried`."""
            stop = minimum(segments.start(segment + 1), high)
            for start in loop(maximum(segments.start(segment), low), stop, ROWS_PER_SUBTOTAL):
                for k in columns:
                    running[k] = ring.zero()
                for step in loop(start, minimum(start + ROWS_PER_SUBTOTAL, stop)):
                    item = rows.count - 1 - step if reverse else step

                    def advance(k: Int, state: State, item: Value = item) -> None:
                        before = running[k]
                        running.add(k, state)
                        if writes:
                            total = add(ring, carried[k], before if exclusive else running[k])
                            store(out, columns.index(item, k), ring.finish(total))

                    rows.visit(item, segments.position(stored(segment), item), columns, advance)
                for k in columns:
                    carried.add(k, running[k])

        def find_tail() -> None:
            with when(high < rows.count):
                segment = segments.first_where(lambda s: segments.start(s + 1) > high)
                tail = carried
                if ring.commutative and not is_wide:  # a fold reorders, and so fills vectors
                    start = maximum(segments.start(segment), low)
                    first, stop = (rows.count - high, rows.count - start) if reverse else (start, high)
                    tail = fold(ring, rows, columns, first, stop, segments.position(stored(segment), first) - first)
                else:
                    for k in columns:
                        carried[k] = ring.zero()
                    sweep(segment, writes=False)
                for k in columns:
                    store(tails, columns.index(span, k), tail[k])

        def scan_span() -> None:
            first = segments.first_where(lambda s: segments.start(s + 1) > low)
            for segment in loop(first, segments.first_where(lambda s: segments.start(s) >= high)):
                for k in columns:
                    carried[k] = initial(columns.index(stored(segment), k))
                with when(segments.start(segment) < low, likely=False):
                    for earlier in loop(segments.start(segment) // length, span):
                        for k in columns:
                            carried[k] = ring.add(carried[k], load(tails, columns.index(earlier, k)))
                sweep(segment, writes=True)

        choose(is_second_pass != 0, scan_span, find_tail)

    return task


def scan(
    job: Job,
    ring: BoundRing,
    items: Items,
    bounds: Array | int,
    segments: int,
    seed: Seed,
    out: Arrays,
    exclusive: bool,
    reverse: bool,
) -> None:
    """`bounds` is the offsets, or the length of every segment."""
    offsets, word = (bounds.dtype, bounds.address) if isinstance(bounds, Array) else (None, bounds)
    work, blocks = items.count * items.columns, ceil_div(items.columns, COLUMNS_PER_TASK)
    length = ceil_div(items.count, max(1, min(work // _ITEMS_PER_SPAN // blocks, items.count // 1024, _MOST_SPANS)))
    # Spans of whole segments carry nothing, which saves reading the input twice.
    is_whole = offsets is None and segments * blocks >= 8
    if is_whole:
        length = ceil_div(length, word) * word
    spans = ceil_div(items.count, length)
    carries = spans > 1 and not is_whole
    tails = job.states(ring, spans * items.columns if carries else 0)
    words = [*items.words, word, segments, *seed.words, *addresses(out), *tails, length, spans]
    spans_loop = scan_spans(ring, offsets, seed.types, exclusive, reverse, items.columns > 1)
    for is_second_pass in (False, True) if carries else (True,):
        job.run(spans_loop, spans * blocks, threads_for(work), [*words, is_second_pass])
