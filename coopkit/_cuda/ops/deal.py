"""Deals rows into buckets by the high bits of their groups, as one pass of a radix sort would, with their items."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._coop.block import Block
from ..._coop.ptx import WARP
from ..._dtypes import int16, int32, int64
from ..._operands.fields import Field, field_of, fields_of
from ..._operands.groups import to_starts
from ..._operands.views import View, Views
from ..._stage import Value, ceil_div, is_within, where
from ..._stage.records import Int32, Int64
from .. import tuning
from ..grid.digits import Histogram, Reordering, offset_in_tile
from ..grid.tiles import block_index, count_up_to, power_of_two_above
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

MOST_BUCKETS = 1024


class Buckets(NamedTuple):
    """The rows that are dropped go to the first."""

    groups: Field
    reverse: bool
    rows: Int64
    size: Int32
    shift: Int32  # from a group to its bucket
    number: Int32
    tiles: Int32
    table: Any  # by bucket and tile, as the rows will lie


class _Tile:
    def __init__(self, tune: Tuning, buckets: Buckets) -> None:
        self.block, self._buckets, size = Block.of(tune.threads), buckets, tune.threads * tune.registers
        start, own = block_index().to(int64) * size, offset_in_tile(self.block, tune.registers, 0)
        self.count = count_up_to(buckets.rows - start, size)
        self._first = buckets.rows - 1 - start - own if buckets.reverse else start + own
        self._skips = [-k * WARP if buckets.reverse else k * WARP for k in range(tune.registers)]
        self.exist = [self.count - own > k * WARP for k in range(tune.registers)]
        self.groups = [where(is_within(key, buckets.size), key.to(int32), -1) for key in self.load(buckets.groups)]

    def load(self, field: Field) -> list[Value]:
        return [field.load_run(self._first, 1, on, skip=skip)[0] for skip, on in zip(self._skips, self.exist)]

    def store(self, array: Any, k: int, value: Value) -> None:
        array.store_run(self._first, [value], self.exist[k], self._skips[k])

    def bucket(self, group: Value) -> Value:
        return where(group < 0, 0, group >> self._buckets.shift)  # type: ignore[no-any-return]


@Kernel
def count_buckets(tune: Tuning, buckets: Buckets) -> None:
    tile = _Tile(tune, buckets)
    histogram = Histogram(tile.block, MOST_BUCKETS)
    for group, exists in zip(tile.groups, tile.exist):
        histogram.add(tile.bucket(group), exists)
    histogram.store(buckets.table, buckets.number, block_index(), buckets.tiles)


class Dealing(NamedTuple):
    buckets: Buckets
    fields: Any
    dealt: tuple[Any, ...]  # an array for each field
    keys: Any
    places: Any


@Kernel
def deal_rows(tune: Tuning, arguments: Dealing) -> None:
    buckets, fields, dealt, keys, row_places = arguments
    tile, held = _Tile(tune, buckets), range(tune.registers)
    ordered = Reordering(tile.block, tune.steps, tune.registers)

    def bucket_of(k: int) -> Value:
        """Rows past the end come last in the tile, where they are never stored."""
        return where(tile.exist[k], tile.bucket(tile.groups[k]), tune.steps - 1)  # type: ignore[no-any-return]

    ordered.rank(held, bucket_of, buckets.table, buckets.number, block_index(), buckets.tiles)
    for k in held if row_places else ():
        tile.store(row_places, k, ordered.target(bucket_of(k), ordered.places[k]))
    targets = []
    for place, group in zip(ordered.outgoing, ordered.in_order(tile.groups)):
        targets.append(ordered.target(tile.bucket(group), place))
        keys.store(targets[-1], where(group < 0, -1, group & (1 << buckets.shift) - 1), place < tile.count)
    for field, array in zip(fields, dealt):
        for place, target, value in zip(ordered.outgoing, targets, ordered.in_order(tile.load(field))):
            array.store(target, value, place < tile.count)


class Dealt(NamedTuple):
    views: list[View]
    keys: View  # each dealt row's group among those of its bucket, or -1
    starts: View  # of the buckets, with one entry more


def deal(queue: Queue, views: Views, index: View, size: int, shift: int, reverse: bool, places: View | None) -> Dealt:
    """The views have one column. A bucket keeps its rows in order, or with `reverse` in the opposite one.

    `places` is told where each row went.
    """
    rows, number = index.shape[0], ceil_div(size, 1 << shift)
    tune = tuning.DEAL._replace(steps=power_of_two_above(max(number, 2 * WARP)))
    tiles = ceil_div(rows, tune.threads * tune.registers)
    table = queue.scratch(int32, (number * tiles + 1,))
    keys = queue.scratch(int16, (rows,))
    dealt = [each if each.is_number else queue.scratch(each.dtype, each.shape) for each in views]
    given, arrays = ([each for each in own if not each.is_number] for own in (views, dealt))
    buckets = Buckets(field_of(index), reverse, rows, size, shift, number, tiles, table.data)
    queue.launch(count_buckets, tuning.DEAL, tiles, buckets)
    to_starts(queue, table)
    dealing = Dealing(
        buckets, fields_of(given, (0,)), tuple([each.data for each in arrays]), keys.data, places and places.data
    )
    queue.launch(deal_rows, tune, tiles, dealing)
    return Dealt(dealt, keys, table._replace(shape=(number + 1,), strides=(tiles,)))
