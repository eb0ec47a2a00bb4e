"""`reduce` in one launch: threads fold their items, then warps, then blocks, then one block the others' totals."""

from __future__ import annotations

import itertools
from functools import partial
from typing import NamedTuple

from ..._coop import block as blocks
from ..._coop import ptx, warp
from ..._coop.block import Block
from ..._coop.monoids import Columns, Monoid, fold
from ..._coop.ptx import WARP
from ..._coop.warp import Team
from ..._dtypes import int64
from ..._operands.costs import cost_of_add
from ..._operands.lookups import streaming
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import INT32_LIMIT, Arrangement, Axes, View, Views, arrange
from ..._operands.walks import Divisor
from ..._ring import StagedRing
from ..._stage import Bool, Int, State, Value, Var, as_value, ceil_div, choose, clamp, loop, minimum, when, where
from ..._stage.records import Fixed, Int32, Int64, Pointer
from .. import tuning
from ..grid.coalescing import Coalescer
from ..grid.mailbox import Mailbox, Post
from ..grid.strips import Strip
from ..grid.tiles import (
    block_index,
    columns_of,
    count_up_to,
    is_one_thread_each,
    lanes_for,
    power_of_two_above,
    row_lane,
    runs_of,
    thread_index,
)
from ..runtime.kernel import Kernel
from ..runtime.queue import ANY_POST, Queue
from ..tuning import Tuning
from . import walks


def _join_parts(monoid: Monoid, total: State, block: Block, mailbox: Mailbox, part: Value, parts: Value) -> State:
    """The first of the `parts` blocks that share an axis gets the total of them all, in its leading threads."""
    leads = block.thread < block.team.columns
    first_block = (block_index() - part).to(int64)
    result = Var(total)
    with when(leads & (part > 0)):
        mailbox.post(block.slot(first_block + part), total)
    with when((part == 0) & (parts > 1)):
        share = ceil_div((parts - 1) * block.team.columns, block.threads)
        own = 1 + (block.thread if block.most_columns == 1 else row_lane(block)) * share
        others = mailbox.total(monoid, lambda other: block.slot(first_block + other), own, share, parts)
        result.value = monoid.add(total, blocks.reduce(monoid, others, block))
    return result.value


def _is_packed(ring: StagedRing) -> bool:
    """Whether items arrive several to a register, so that a thread needs more of them to keep the memory busy."""
    return max([dtype.size for dtype in ring.inputs]) <= 2 and ring.words == 1


def _geometry(tune: Tuning, ring: StagedRing) -> tuple[int, int]:
    return runs_of(tune, ring.inputs, max(ring.input_words, ring.words // 2))


def _for_one_thread(source: Source) -> StagedRing:
    """A thread meets its own items in order, unless the axes have changed places."""
    return (source.positions is None and source.ring.in_order) or source.ring


class Rows(NamedTuple):
    """A short row gets `width` lanes. A long one, for which `width` is 0, gets `parts` blocks."""

    source: Source  # by row and item
    sink: Sink  # by row
    rows: Int64
    length: Int64
    streams: bool  # whether the items should leave the cache first
    width: Int32 = 0  # compiled in if it is `Fixed`
    parts: Int32 = 1
    span: Int64 = 0  # the items of each warp, if the ring keeps their order
    post: Post = ANY_POST


@Kernel
def reduce_rows(tune: Tuning, arguments: Rows) -> None:
    """For items that are neighbours in memory."""
    source, sink, rows, length, streams, width, parts, span, post = arguments
    ring, own, block = source.ring, _for_one_thread(source), Block.of(tune.threads)
    run, runs = _geometry(tune, ring)
    # Code of their own spares full chunks a test for each item, and lets a `lift`'s constants fold. All the lanes of a
    # warp must take the same way to a shuffle, which is only sure if there is none.
    has_full_chunks = ring.commutative and (run == 1 or not source.padding or _is_packed(ring))

    def fold_items(team: Team, row: Value, first: Value, stop: Value, step: Int, exists: Bool = True) -> State:
        """The team takes a chunk every `step` items. The total is in its leading lane."""
        total, chunk, items = Var(ring.zero()), team.width * run * runs, source.row(row, exists)
        if team is block.team and not has_full_chunks:
            items = items._replace(x=Coalescer(tune.threads, run).of(items.x))
        offsets = [(k * team.width + team.rank) * run for k in range(runs)]

        def fold_chunk(start: Value, count: Int) -> State:
            counts = [run if count is None else count - each for each in offsets]
            is_whole = count is None or count & (run - 1) == 0
            states = items.read([start + each for each in offsets], counts, run, is_whole, streams)
            # Where order does not matter, lanes need not meet until the end.
            return fold(own, [*itertools.chain(*states)]) if ring.commutative else warp.reduce_runs(ring, states, team)

        for start in loop(first, stop, step):
            count = where(exists, count_up_to(stop - start, chunk), 0)
            is_full = has_full_chunks and count == chunk
            here = choose(is_full, partial(fold_chunk, start, None), partial(fold_chunk, start, count), likely=True)
            total.value = own.add(total.value, here)
        return warp.reduce(ring, total.value, team) if ring.commutative else total.value

    def long_rows() -> None:
        row = choose(rows == 1, lambda: as_value(0), lambda: block_index() // parts)
        part, chunk = block_index() - row * parts, WARP * run * runs
        number = (part * block.warps + block.warp).to(int64)
        if ring.commutative:  # neighbours read neighbouring memory
            total = fold_items(block.team, row, number * chunk, length, parts * (block.warps * chunk))
        else:
            total = fold_items(block.team, row, number * span, minimum((number + 1) * span, length), chunk)
        total = blocks.reduce_warps(ring, total, block)
        total = _join_parts(ring, total, block, Mailbox(post, ring.dtypes), part, parts)
        with when((block.thread == 0) & (part == 0)):
            sink.write(row, total)

    def short_rows() -> None:
        team, row = Team.of(block.thread, width), thread_index(tune) >> ptx.lowest_bit(width)
        total = fold_items(team, row, as_value(0, int64), length, width * (run * runs), row < rows)
        with when(team.leads & (row < rows)):
            sink.write(row, total)

    choose(width == 0, long_rows, short_rows, likely=True)


class Matrices(NamedTuple):
    """A strip of `lanes` threads' columns gets `parts` blocks. With no lanes, each thread has a strip to itself."""

    source: Source  # by matrix, row and column
    sink: Sink  # by matrix and column
    matrices: Int64
    length: Int64
    columns: Int64
    strips: Divisor  # of each matrix
    repeats: tuple[bool, ...]  # for each array of the source, whether it is the same in all the rows
    lanes: Int32 = 0
    parts: Int32 = 1
    span: Int64 = 0  # the rows of each thread, if the ring keeps their order
    post: Post = ANY_POST


@Kernel
def reduce_columns(tune: Tuning, arguments: Matrices) -> None:
    """For items whose neighbours in memory belong to other results."""
    source, sink, matrices, length, columns, strips, repeats, lanes, parts, span, post = arguments
    monoid, held, most_lanes = columns_of(tune, source.ring)
    own = Columns(_for_one_thread(source), monoid.count)

    def fold_rows(strip: Strip, matrix: Value, first: Value, stop: Value, gap: Int) -> State:
        total, items = Var(monoid.zero()), source.at(matrix)
        read = strip.reader(items, repeats, first < stop)

        def fold_batch(start: Value, left: Value | None) -> State:
            rows = [k * gap for k in range(held)]
            return fold(own, read(start, rows, [left is None or left > row for row in rows]))

        for start in loop(first, stop, gap * held):
            left = count_up_to(stop - start, gap * held)
            is_full = not source.padding and left > (held - 1) * gap
            here = choose(is_full, partial(fold_batch, start, None), partial(fold_batch, start, left), likely=True)
            total.value = own.add(total.value, here)
        return total.value

    def by_blocks() -> None:
        block = Block.of(tune.threads, columns=lanes, most_columns=most_lanes)
        sequence, part = block_index() // parts, block_index() % parts
        matrix, number = strips.divmod(sequence)
        strip = Strip.in_block(tune, monoid, columns, block, number)
        sharers = tune.threads // lanes  # threads that hold the same columns
        if monoid.commutative:
            total = fold_rows(strip, matrix, (part * sharers + row_lane(block)).to(int64), length, parts * sharers)
        else:
            first = (part * sharers + row_lane(block)) * span
            total = fold_rows(strip, matrix, first, minimum(first + span, length), 1)
        total = blocks.reduce(monoid, total, block)
        total = _join_parts(monoid, total, block, Mailbox(post, monoid.dtypes), part, parts)
        with when((block.thread < lanes) & (part == 0)):
            strip.write(sink, matrix, total)

    def by_threads() -> None:
        matrix, number = strips.divmod(thread_index(tune))
        strip = Strip.alone(tune, monoid, columns, number, strips.value)
        with when(matrix < matrices):
            strip.write(sink, matrix, fold_rows(strip, matrix, as_value(0, int64), length, 1))

    choose(lanes == 0, by_threads, by_blocks)


def _lanes_of_row(ring: StagedRing, rows: int, loads: int) -> int:
    """For a row that one lane would read in so many `loads`.

    Each lane pays for its set-up, its shuffles and a last load that is partly idle. Where instructions set the pace,
    fewer lanes that each take several turns do less in all.
    """
    lanes = min(WARP, power_of_two_above(loads))
    if cost_of_add(ring) < tuning.SLOW_ADD_INSTRUCTIONS:
        return lanes
    fewer = clamp(power_of_two_above(ceil_div(loads, tuning.TURNS_PER_LANE)), tuning.FEWEST_ROW_LANES, lanes)
    return fewer if rows * fewer >= tuning.BUSY_THREADS else lanes


def _launch_rows(queue: Queue, items: Items, results: Results, axes: Arrangement, rows: int, length: int) -> None:
    items = streaming(items, axes.along)
    ring, source = items.ring, items.direct(axes.outer, axes.along, arrangement=axes)
    tune = tuning.REDUCE_PACKED if _is_packed(ring) else tuning.REDUCE
    if not ring.commutative:
        is_narrow = sum([dtype.size for dtype in ring.inputs]) <= 2 and ring.words > 1
        tune = tuning.REDUCE_PACKED_IN_ORDER if is_narrow else tuning.REDUCE_IN_ORDER
    run, runs = _geometry(tune, ring)
    if ring.commutative and not (source.x.has_vectors(run) and (rows == 1 or length % run == 0)):
        tune = tuning.REDUCE_SHORT_SPREAD if length <= tuning.SHORT_ROW_ITEMS else tuning.REDUCE_SPREAD
        run, runs = _geometry(tune, ring)
    streams = (
        not any(each.indirection for each in items.x)
        and rows * length * sum([dtype.size for dtype in ring.inputs]) <= tuning.STREAMED_BYTES
    )
    # Many single items to a lane would need a register for each one's offset, unless the width is compiled in.
    fix = Fixed if tune is tuning.REDUCE_SPREAD else int
    arguments = Rows(source, results.sink(queue, axes.outer), rows, length, streams, fix(0))
    chunk, warps = WARP * run * runs, tune.threads // WARP
    width = WARP if fix is Fixed else _lanes_of_row(ring, rows, ceil_div(length, run * runs))
    short = arguments._replace(width=fix(width))
    if length <= chunk:
        return queue.launch(reduce_rows, tune, ceil_div(rows * width, tune.threads), short)
    resident = queue.resident_blocks(reduce_rows, tune, arguments)
    if rows >= resident * warps * (1 if length <= tuning.LONG_ROW_CHUNKS * chunk else tuning.LONG_ROWS_PER_WARP):
        return queue.launch(reduce_rows, tune, ceil_div(rows * width, tune.threads), short)
    tiles = ceil_div(length, chunk * warps)
    # Every part gets the same number of tiles, give or take one.
    parts = ceil_div(tiles, ceil_div(tiles, clamp(resident * tune.waves // rows, 1, tiles)))
    queue.mailbox(rows * parts if parts > 1 else 0, ring.dtypes)
    queue.launch(reduce_rows, tune, rows * parts, arguments._replace(parts=parts, span=ceil_div(tiles, parts) * chunk))


def _launch_columns(queue: Queue, items: Items, results: Results, axes: Arrangement) -> None:
    ring, source = items.ring, items.direct(*axes, arrangement=axes)
    matrices, length, columns = axes.sizes(items.x[0].shape)
    tune = tuning.REDUCE_COLUMNS
    monoid, held, most_lanes = columns_of(tune, ring)
    if not (source.x.has_vectors(monoid.count) and columns % monoid.count == 0):
        is_narrow = columns < WARP and matrices > 1
        tune = tuning.REDUCE_NARROW_COLUMNS if is_narrow else tuning.REDUCE_COLUMNS_SPREAD
        tune = tuning.REDUCE_FEW_ROWS if length <= tuning.FEW_ROWS else tune
        monoid, held, most_lanes = columns_of(tune, ring)
    if _pairs(items.x, axes.along, axes.inner):
        monoid, held, most_lanes = columns_of(tune := tuning.REDUCE_PAIRS, ring)
    is_alone = is_one_thread_each(matrices, length, columns, monoid.count)
    lanes, strips = (0, ceil_div(columns, monoid.count)) if is_alone else lanes_for(columns, monoid.count, most_lanes)
    sink, divisor = results.sink(queue, axes.outer, axes.inner), Divisor.of(strips, matrices * strips + tune.threads)
    repeats = [_repeats(each, axes.along) for each in (*items.x, items.mask) if each]
    arguments = Matrices(source, sink, matrices, length, columns, divisor, tuple(repeats))
    if is_alone:
        return queue.launch(reduce_columns, tune, ceil_div(matrices * strips, tune.threads), arguments)
    sharers, sequences = tune.threads // lanes, matrices * strips
    # The first block collects the parts a few at a time, so there must not be too many.
    most_parts = min(ceil_div(length, sharers * held), tuning.PARTS_PER_COLLECTOR * sharers)
    parts = clamp(queue.resident_blocks(reduce_columns, tune, arguments) * tune.waves // sequences, 1, most_parts)
    queue.mailbox(sequences * parts * lanes if parts > 1 else 0, monoid.dtypes)
    arguments = arguments._replace(lanes=lanes, parts=parts, span=ceil_div(length, parts * sharers))
    queue.launch(reduce_columns, tune, sequences * parts, arguments)


def _repeats(view: View, axes: Axes) -> bool:
    return type(view.data) is Pointer and not (view.indirection or any(view.strides[axis] for axis in axes))


def _pairs(x: Views, along: Axes, kept: Axes) -> Views:
    """If each item pairs values of its result with values that all the results share, the fields of the first kind."""
    large = [axis for axis in kept if x[0].shape[axis] >= WARP]
    others = [each for each in x if any(each.strides[axis] for axis in large)]
    return others if len(others) < len(x) and all(_repeats(each, along) for each in others) else ()


def reduce(queue: Queue, items: Items, results: Results, along: Axes) -> None:
    if walks.try_reduce(queue, items, results, along):
        return
    kept = tuple([axis for axis in range(len(items.x[0].shape)) if axis not in along])
    # A thread had better keep the values of its own results, and read those that it shares with its whole warp.
    axes = arrange(_pairs(items.x, along, kept) or items.x, along, items.ring.commutative)
    rows, length, _ = axes.sizes(items.x[0].shape)
    if not axes.inner and length <= tuning.FEW_ROWS and 1 < rows <= INT32_LIMIT:
        axes = Arrangement((), axes.along, axes.outer)  # a thread takes several tiny rows, as if they were columns
    if axes.inner:
        _launch_columns(queue, items, results, axes)
    else:
        _launch_rows(queue, items, results, axes, rows, length)
