"""Scans and reductions of large states. Each thread walks a line in order, or a part of one if the lines are few.

Threads that share their items would add each of them several times, and compile an `add` for each of those. Here a
kernel has one: the first totals each part, the second joins those totals, and a scan then walks its parts again.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.load_store import store_runs
from ..._coop.monoids import Monoid, Segmented
from ..._dtypes import DTypes, bool_, int32, int64
from ..._operands.bundles import scratch_fields
from ..._operands.costs import cost_of_add
from ..._operands.fields import all_allow, fields_of, load, store
from ..._operands.line_ends import End
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import Arrangement, Axes, View, Views, arrange
from ..._operands.walks import Divisor
from ..._ring import StagedRing
from ..._stage import (
    State,
    Value,
    Var,
    as_value,
    binary_search,
    ceil_div,
    constant,
    minimum,
    plain_loop,
    when,
    where,
)
from ..._stage.records import Fixed, Int32, Int64, Pointer
from .. import tuning
from ..grid.coalescing import Coalescer
from ..grid.tiles import power_of_two_above, power_of_two_below, thread_index
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning
from .scan_tile import Direction, Segments

_FORWARDS = Direction(exclusive=False, reverse=False)


class Parts(NamedTuple):
    source: Source  # by line and item
    sink: Sink  # likewise, with `initial` by line and segment
    direction: Direction
    segments: Any
    threads: Int64
    length: Int64
    columns: Divisor  # lines that are neighbours in memory, and so go to neighbouring threads
    parts: Divisor  # of each line
    span: Int64  # the items of each part, a multiple of `held`
    held: Fixed  # the items that a thread loads at once
    unrolled: Fixed  # how many of them have code of their own
    has_rest: bool  # whether the length is no multiple of `held`
    totals: Any  # by line and part, in the scan's order. With segments a flag comes first. None for whole lines.
    writes: bool = False  # if not, this is the pass that finds the totals


class _Place:
    """The segment that a thread is in, which is -1 before the first. A line without segments is its own segment 0."""

    def __init__(self, segments: Any, length: Value, reverse: bool) -> None:
        self._segments, self._length, self._reverse = segments, length, reverse
        self._found = Var((as_value(0, int64),) * 3)  # its number, its first item and its end

    def _search(self, item: Value) -> State:
        offsets, number = self._segments
        later = binary_search(as_value(0, int64), number + 1, lambda k: offsets.load(k).to(int64) > item)
        stop = where(later <= number, offsets.load(later, later <= number).to(int64), self._length)
        return later - 1, offsets.load(later - 1, later > 0).to(int64), stop

    def enter(self, item: Value, start_afresh: Callable[[Value, Value], None]) -> End:
        """At the head of a segment, calls `start_afresh(segment, exists)`."""
        if not self._segments:
            return End(item == (0 if self._reverse else self._length - 1), lambda: [(0, True)])
        with when((item < self._found.value[1]) | (item >= self._found.value[2]), likely=False):
            self._found.value = self._search(item)
        segment, first, stop = self._found.value
        head, last = (stop - 1, first) if self._reverse else (first, stop - 1)
        exists = (segment >= 0) & (segment < self._segments.number)
        with when(item == head, likely=False):
            start_afresh(segment, exists)
        return End(item == last, lambda: [(segment, exists)], exists)


def _in_turns(items: list[State], unrolled: int, step: Callable[[State, Any], State], outputs: DTypes) -> list[State]:
    """`step(item, k)` for each. Items and results shift through registers, so that its code is not repeated."""
    if unrolled >= len(items):
        return list(map(step, items, itertools.count()))
    coming, done = list(map(Var, items)), [Var(tuple(constant(0, each) for each in outputs)) for _ in items]
    for first in plain_loop(0, len(items), unrolled):
        results = [step(each.value, first + k) for k, each in enumerate(coming[:unrolled])]
        for slot, later in zip(coming, coming[unrolled:]):
            slot.value = later.value
        for slot, result in zip(done, [*[each.value for each in done[unrolled:]], *results]):
            slot.value = result
    return [each.value for each in done]


@Kernel
def walk_parts(tune: Tuning, arguments: Parts) -> None:
    whole_source, whole_sink, (exclusive, reverse), segments, threads, length, columns, parts, span, *_ = arguments
    ring, totals, writes = whole_source.ring, arguments.totals, arguments.writes
    is_real = thread_index(tune) < threads  # the others help their warp to load and store
    rest, column = columns.divmod(minimum(thread_index(tune), threads - 1))
    matrix, part = parts.divmod(rest)
    line, count, order = matrix.to(int64) * columns.value + column, parts.value.to(int64), -1 if reverse else 1
    outputs = ring.outputs if writes else ()

    def step(first: Value, item: State, k: Any) -> State:
        index = first + order * k

        def start_afresh(segment: Value, exists: Value) -> None:
            total.value, has_head.value = where(exists, sink.seed(segment, exists), ring.zero()), True

        end = place.enter(index, start_afresh)
        (item,), before = end.items(sink, [item]), total.value
        total.value = ring.absorb(before, item) if ring.revisits else ring.add(before, source.state(item, index))
        if not writes:
            return ()
        return sink.finished([end.results(sink, [before if exclusive else total.value], [item])], [1])[0][0]

    def walk(low: Value, high: Value, most: Value, held: int, source: Source, out: Any) -> None:
        """Every lane takes as many turns as `most` items would."""
        for done in plain_loop(as_value(0, int64), most, held):
            first = low + (most - held - done if reverse else done)
            exists, results = (
                is_real & (first < high),
                [Var(tuple(constant(0, x) for x in outputs)) for _ in range(held)],
            )
            (items,) = source.load([first], counts := [where(exists, held, 0)], held, True)
            with when(exists):
                at = functools.partial(step, first + (held - 1) * reverse)
                found = _in_turns(items[::order], arguments.unrolled, at, outputs)
                for result, own in zip(results, found[::order]):
                    result.value = own
            if writes:
                store_runs(out, [first], counts, [[each.value for each in results]], all_allow(out, held))

    source, sink, place = whole_source.row(line), whole_sink.at(line), _Place(segments, length, reverse)
    total, has_head, slot = Var(ring.zero()), Var(False), line * count + part
    if not segments:
        total.value = where(part == 0, sink.seed(0), total.value)
    if writes and totals:
        with when(part > 0):
            total.value = load(totals, slot - 1)[bool(segments) :]
    low, together = (count - 1 - part if reverse else part.to(int64)) * span, Coalescer(tune.threads)
    high = minimum(low + span, length)
    cut = high - (high - low & arguments.held - 1)
    blocks = low, cut, span, arguments.held, source._replace(x=together.of(source.x)), together.of(sink.out)
    for piece in [blocks, *[(cut, high, high - cut, 1, source, sink.out)] * arguments.has_rest][::order]:
        walk(*piece)
    if not writes:
        with when(is_real):
            if totals:
                store(totals, slot, (*[has_head.value] * bool(segments), *total.value))
            else:
                sink.store(0, total.value)


class Joins(NamedTuple):
    """Every `gap`th total of a line takes part, and its last. A team of `width` threads scans as many of them."""

    ring: StagedRing
    has_heads: bool
    totals: Any
    sink: Sink | None  # A reduction needs only the last total of each team, and writes that of each line.
    lines: Int64
    parts: Int32
    gap: Int32
    width: Int32
    teams: Divisor  # of each line
    hands_down: Int32  # if so, each total gets just the last of the team before


@Kernel
def join_parts(tune: Tuning, arguments: Joins) -> None:
    ring, has_heads, totals, sink, lines, parts, gap, width, teams, hands_down = arguments
    monoid: Monoid = Segmented(ring) if has_heads else ring
    line, team = teams.divmod(thread_index(tune) >> ptx.lowest_bit(width).to(int64))
    rank, count = ptx.special("tid.x") & width - 1, ceil_div(parts, gap)
    own = team.to(int32) * width + rank
    exists, is_last = (line < lines) & (own < count), (own == count - 1) | (rank == width - 1)

    def slot(number: Value) -> Value:
        return line.to(int64) * parts + (minimum((number + 1) * gap, parts) - 1)

    total = Var(load(totals, slot(own), exists))
    for level in plain_loop(0, where(hands_down != 0, 1, ptx.lowest_bit(width))):
        step = as_value(1) << level
        takes = where(hands_down != 0, (team > 0) & ~is_last, rank & step != 0)
        with when(exists & takes & (sink is None or is_last | (rank + 1 & step - 1 == 0))):
            earlier = (own & -where(hands_down != 0, width, step)) - 1
            total.value = monoid.add(load(totals, slot(earlier)), total.value)
            store(totals, slot(own), total.value)
        ptx.barrier()
    if sink:
        with when(exists & is_last & (count <= width)):
            sink.at(line).store(0, total.value)


def _item_sizes(views: Views, along: Axes) -> list[int]:
    """The bytes of an item in each array that changes along the line. A bundle is one array."""
    arrays = fields_of(
        [each for each in views if type(each.data) is Pointer and any(each.strides[k] for k in along)], along
    )
    return [data.dtype.size * (bundle.fields if bundle else 1) for data, bundle in zip(arrays.data, arrays.bundles)]


def _held(tune: Tuning, sizes: list[int]) -> int:
    """Enough items for a long stretch of each array, as far as the registers allow."""
    return power_of_two_below(min(tune.run_bytes // min(sizes), 4 * tune.registers // sum(sizes), tune.steps))


def _pays(ring: StagedRing, is_coalesced: bool, has_many_lines: bool) -> bool:
    """Otherwise the lanes had better share their items, which reads them once, and side by side."""
    if not is_coalesced or ring.revisits:
        most_words = tuning.MOST_SHARED_WORDS if is_coalesced else tuning.MOST_SHARED_WORDS_APART
        return ring.words > most_words or cost_of_add(ring) > tuning.DEAR_INSTRUCTIONS
    is_heavy = ring.words > tuning.MOST_SHARED_WORDS
    return is_heavy or not has_many_lines or cost_of_add(ring) > tuning.MOST_SHARED_INSTRUCTIONS


def _join(queue: Queue, parts: Parts, lines: int, number: int, sink: Sink | None) -> None:
    """Leaves each part with the total up to its end, or with a `sink` writes that of each line."""
    tune, gap, launches = tuning.JOIN_PARTS, 1, []
    while gap < number:
        count = ceil_div(number, gap)
        width = min(power_of_two_above(count), tune.threads)
        teams = Divisor.of(ceil_div(count, width), parts.threads + tune.threads)
        joins = Joins(parts.source.ring, bool(parts.segments), parts.totals, sink, lines, number, gap, width, teams, 0)
        launches.append((ceil_div(lines * ceil_div(count, width) * width, tune.threads), joins))
        gap *= tune.threads
    downwards = [] if sink else [(blocks, joins._replace(hands_down=1)) for blocks, joins in launches[-2::-1]]
    for blocks, joins in launches + downwards:
        queue.launch(join_parts, tune, blocks, joins)


def _try_walk(
    queue: Queue, items: Items, results: Results, axes: Arrangement, direction: Direction | None, offsets: View | None
) -> bool:
    """Without a `direction` it is a reduction."""
    ring, (matrices, length, columns) = items.ring, axes.sizes(items.x[0].shape)
    is_dearer_than_its_bytes = ring.has_lift and None in ring.native and ring.input_words == 1
    is_light = bool(direction) and is_dearer_than_its_bytes and ring.inputs[0].size <= tuning.WALKED_ITEM_BYTES
    if ring.words < tuning.WALKED_STATE_WORDS and not is_light:
        return False
    is_light &= ring.words < tuning.WALKED_STATE_WORDS
    tune = tuning.LIGHT_WALK if is_light else tuning.WALK if direction else tuning.WALK_TO_REDUCE
    read, lines = _item_sizes(items.x, axes.along), matrices * columns
    held = _held(tune, sizes := read + _item_sizes(results.out, axes.along) or [tune.run_bytes])
    is_coalesced = bool(axes.inner) or held * min(sizes) >= tuning.SECTOR_BYTES
    if not (is_coalesced if is_light else _pays(ring, is_coalesced, bool(direction) and lines >= tuning.ENOUGH_WARPS)):
        return False
    # Short stretches would leave the cache before the rest of their lines were used.
    longest = tuning.LONGEST_WALK if is_coalesced else 2 * tuning.SHORTEST_WALK
    coordinates = axes.outer + axes.inner, axes.along
    source, sink = items.direct(*coordinates, arrangement=axes), results.sink(queue, *coordinates)
    wanted = max(tune.waves * tune.threads * queue.device.multiprocessors // lines, ceil_div(length, longest), 1)
    span = ceil_div(max(ceil_div(length, wanted), tuning.SHORTEST_WALK), held) * held
    parts = max(ceil_div(length, span), 1)
    threads, dtypes = lines * parts, (bool_,) * bool(offsets) + ring.dtypes
    arguments = Parts(
        source,
        sink,
        direction or _FORWARDS,
        Segments.of(offsets),
        threads,
        length,
        Divisor.of(columns, threads + tune.threads),
        Divisor.of(parts, threads + tune.threads),
        span,
        Fixed(held),
        Fixed(held if is_light else 4 if sum(read) <= ring.words else 1),  # a small item is usually quick to add
        bool(length % held),
        fields_of(scratch_fields(queue, dtypes, (threads,)), (0,)) if parts > 1 else None,
    )
    if parts > 1 or not direction:
        queue.launch(walk_parts, tune, ceil_div(threads, tune.threads), arguments)
        _join(queue, arguments, lines, parts, None if direction else arguments.sink)
    if direction:
        queue.launch(walk_parts, tune, ceil_div(threads, tune.threads), arguments._replace(writes=True))
    return True


def try_scan(
    queue: Queue, items: Items, results: Results, along: Axes, direction: Direction, offsets: View | None
) -> bool:
    return _try_walk(queue, items, results, arrange(results.out, along)._replace(along=along), direction, offsets)


def try_reduce(queue: Queue, items: Items, results: Results, along: Axes) -> bool:
    return _try_walk(queue, items, results, arrange(items.x, along, items.ring.commutative), None, None)
