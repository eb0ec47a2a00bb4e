"""Scans and scatters that keep tables of totals, and so read the rows as they lie, as `_operands/groups.py` says.

If the groups are too many for one table, the rows are first dealt into buckets, each of which has few enough.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from ..._coop.ptx import WARP
from ..._dtypes import int32
from ..._operands.derived import copy_of
from ..._operands.fields import field_of
from ..._operands.groups import Grouping
from ..._operands.sink import Results
from ..._operands.source import Items
from ..._operands.stored import stored_of, subtotals_of
from ..._operands.views import View, Views
from ..._operands.walks import Divisor
from ..._ring import StagedRing
from ..._stage import ceil_div
from .. import tuning
from ..grid.tiles import power_of_two_above, power_of_two_below
from ..runtime.queue import Queue
from ..tuning import Tuning
from . import reduce as reductions
from . import segment_rows
from .deal import MOST_BUCKETS, deal
from .elementwise import scale
from .group_spans import BucketSpans, GroupSpans, scan_group_spans
from .scan import scan
from .scan_tile import Direction

_TABLE_BYTES = 32 << 10
_FEWEST_ENTRIES = 16  # of a table, each of whose sizes is compiled on its own
_FORWARDS = Direction(exclusive=False, reverse=False)


class Way(enum.Enum):
    TABLES = enum.auto()
    BUCKETS = enum.auto()


def _room(ring: StagedRing) -> int:
    """The most groups that a table holds."""
    return power_of_two_below(_TABLE_BYTES // sum([dtype.size for dtype in ring.dtypes]))


def way_for(items: Items, size: int) -> Way | None:
    """None if it is better to go through an order of the rows."""
    room, columns = _room(items.ring), items.columns
    is_narrow = columns == 1 or columns * max([each.dtype.size for each in items.x]) < tuning.SECTOR_BYTES
    if 0 < size <= min(room, tuning.TABLE_GROUPS) and is_narrow and items.edges >= tuning.TABLE_ROWS:
        return Way.TABLES
    fits_buckets = 0 < size <= min(MOST_BUCKETS * room, items.edges) and columns == 1
    return Way.BUCKETS if fits_buckets and items.edges >= tuning.DEALT_ROWS else None


class _Rows(NamedTuple):
    items: Items
    groups: View  # of each row
    size: int
    starts: View | None = None  # of buckets, each of which has `size` groups of its own


def _dealt(queue: Queue, rows: _Rows, reverse: bool, places: View | None) -> _Rows:
    items, ring = rows.items, rows.items.ring
    entries = min(power_of_two_above(max(ceil_div(rows.size, tuning.BUCKETS), _FEWEST_ENTRIES)), _room(ring))
    positions = View.counting(rows.groups.shape, (0,)) if ring.lift_takes_position else None
    views = [each for each in (*items.x, items.mask, positions) if each]
    dealt = deal(queue, views, rows.groups, rows.size, entries.bit_length() - 1, reverse, places)
    moved = iter(dealt.views)
    x, mask, positions = [next(moved) for _ in items.x], items.mask and next(moved), positions and next(moved)
    return _Rows(Items(ring, x, mask, positions=positions), dealt.keys, entries, dealt.starts)


class _Spans(NamedTuple):
    tune: Tuning
    arguments: GroupSpans
    totals: Views  # by span, and then by column and group
    offsets: View | None  # each bucket's first span


def _total_spans(queue: Queue, rows: _Rows, results: Results, direction: Direction) -> _Spans:
    """The first pass, which writes no `results`."""
    (items, groups, size, starts), ring = rows, rows.items.ring
    count, columns, coordinates = items.edges, items.columns, (items.column_axes, (0,))
    tune = tuning.GROUP_SPANS._replace(steps=power_of_two_above(max(size, _FEWEST_ENTRIES)))
    offsets = starts and queue.scratch(int32, starts.shape)
    arguments = GroupSpans(
        items.direct(*coordinates),
        results.sink(queue, *coordinates),
        field_of(groups),
        direction._replace(exclusive=False),
        count,
        size,
        Divisor.of(columns, 0),
        0,
        tuple([queue.program.nothing(dtype) for dtype in ring.dtypes]),
        offsets and BucketSpans(field_of(starts), offsets.shape[0] - 1, offsets.data),
        writes=False,
    )
    waves = tuning.BUCKET_WAVES if offsets else tune.waves
    wanted = ceil_div(queue.resident_blocks(scan_group_spans, tune, arguments) * waves, columns)
    wanted *= ceil_div(count, wanted * tuning.LONGEST_TABLE_SPAN)
    whole = WARP * tune.registers  # a multiple of any batch
    length = ceil_div(max(ceil_div(count, wanted), size), whole) * whole
    spans = count // length + offsets.shape[0] - 1 if offsets else ceil_div(count, length)
    totals = [queue.scratch(dtype, (spans, columns * size)) for dtype in ring.dtypes]
    arguments = arguments._replace(length=length, totals=tuple([each.data for each in totals]))
    queue.launch(scan_group_spans, tune, spans * columns, arguments)
    return _Spans(tune, arguments, totals, offsets)


def _scan_rows(queue: Queue, rows: _Rows, results: Results, direction: Direction) -> None:
    (tune, arguments, totals, offsets), states = _total_spans(queue, rows, results, direction), stored_of(results.ring)
    scan(queue, Items(states, totals), Results.starting(states, totals), (0,), True, False, offsets)
    blocks = totals[0].shape[0] * rows.items.columns
    queue.launch(scan_group_spans, tune, blocks, arguments._replace(direction=direction, writes=True))


def scan_groups(queue: Queue, items: Items, results: Results, groups: Grouping, exclusive: bool, reverse: bool) -> None:
    ring, rows, way = items.ring, _Rows(items, groups.keys, groups.size), way_for(items, groups.size)
    if way is None:
        return scan(queue, *groups.as_segments(items, results), (0,), exclusive, reverse, groups.offsets)
    if way is Way.TABLES:
        return _scan_rows(queue, rows, results, Direction(exclusive, reverse))
    places, scanned = (
        queue.scratch(int32, groups.keys.shape),
        [queue.scratch(each, items.x[0].shape) for each in ring.outputs],
    )
    _scan_rows(queue, _dealt(queue, rows, reverse, places), Results(ring, scanned), Direction(exclusive, False))
    copy = copy_of(ring.outputs)
    scale(queue, Items(copy, [each.through(places) for each in scanned]), Results(copy, results.out), ())


def reduce(queue: Queue, way: Way, items: Items, index: View, results: Results) -> None:
    """The rows have one column."""
    ring, size = items.ring, results.out[0].shape[0]
    rows = _Rows(items._replace(x=[each.without(items.column_axes) for each in items.x]), index, size)
    rows = _dealt(queue, rows, False, None) if way is Way.BUCKETS else rows
    _, _, totals, offsets = _total_spans(queue, rows, Results(ring, []), _FORWARDS)
    if offsets:
        by_bucket, states = (
            [queue.scratch(each, (offsets.shape[0] - 1, rows.size)) for each in ring.dtypes],
            stored_of(ring),
        )
        segment_rows.reduce(queue, Items(states, totals), offsets, Results(states, by_bucket))
        totals = [each._replace(shape=(1, size)) for each in by_bucket]
    add_up_tables(queue, items, totals, results)


def add_up_tables(queue: Queue, items: Items, totals: Views, results: Results) -> None:
    """`totals` have a row for each table."""
    ring = items.ring
    out, initial = (
        [each.without(items.column_axes).repeated((0,), totals[0].shape) for each in own] for own in results[1:3]
    )
    reductions.reduce(queue, Items(subtotals_of(ring), totals), Results(ring, out, initial), (0,))
