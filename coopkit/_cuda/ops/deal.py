"""Deals rows into buckets by the high bits of their groups, as one pass of a radix sort would, with their items."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.block import Block
from ..._coop.ptx import WARP
from ..._coop.rank import Ranking, counter_words
from ..._dtypes import int16, int32, int64, uint32
from ..._operands.fields import Field, field_of, fields_of
from ..._operands.sink import Results
from ..._operands.source import Items
from ..._operands.views import View, Views
from ..._ring import bind
from ..._stage import Value, ceil_div, from_words, is_within, loop, to_words, when, where
from ..._stage.records import Int32, Int64
from .. import tuning
from ..grid.tiles import block_index, count_up_to, power_of_two_above
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning
from .scan import scan

MOST_BUCKETS = 1024


class Buckets(NamedTuple):
    """The rows that are dropped go to the first."""

    index: Field
    reverse: bool
    rows: Int64
    size: Int32
    shift: Int32  # from a group to its bucket
    number: Int32
    tiles: Int32
    table: Any  # by bucket and tile, as the rows will lie


class _Tile:
    """A warp holds consecutive rows, 32 at a time."""

    def __init__(self, tune: Tuning, buckets: Buckets) -> None:
        self.block, self._buckets, size = Block.of(tune.threads), buckets, tune.threads * tune.registers
        start, own = block_index().to(int64) * size, self.block.warp * (tune.registers * WARP) + self.block.team.lane
        self.count = count_up_to(buckets.rows - start, size)
        self._first = buckets.rows - 1 - start - own if buckets.reverse else start + own
        self._skips = [-k * WARP if buckets.reverse else k * WARP for k in range(tune.registers)]
        self.exist = [self.count - own > k * WARP for k in range(tune.registers)]
        self.groups = [where(is_within(key, buckets.size), key.to(int32), -1) for key in self.load(buckets.index)]

    def load(self, field: Field) -> list[Value]:
        return [field.load_run(self._first, 1, on, skip=skip)[0] for skip, on in zip(self._skips, self.exist)]

    def store(self, array: Any, k: int, value: Value) -> None:
        array.store_run(self._first, [value], self.exist[k], self._skips[k])

    def bucket(self, group: Value) -> Value:
        return where(group < 0, 0, group >> self._buckets.shift)  # type: ignore[no-any-return]

    def entry(self, bucket: Value) -> Value:
        return bucket * self._buckets.tiles + block_index()


@Kernel
def count_buckets(tune: Tuning, buckets: Buckets) -> None:
    tile, counts = _Tile(tune, buckets), ptx.shared(int32, MOST_BUCKETS)
    for bucket in loop(tile.block.thread, buckets.number, tune.threads):
        counts.store(bucket, 0)
    ptx.barrier()
    for group, exists in zip(tile.groups, tile.exist):
        with when(exists):
            counts.update("add", tile.bucket(group), 1)
    ptx.barrier()
    for bucket in loop(tile.block.thread, buckets.number, tune.threads):
        buckets.table.store(tile.entry(bucket), counts.load(bucket))
    # One entry more, where the exclusive scan leaves the number of rows.
    buckets.table.store(buckets.number * buckets.tiles, 0, (tile.block.thread == 0) & (block_index() == 0))


class Dealing(NamedTuple):
    buckets: Buckets
    fields: Any
    dealt: tuple[Any, ...]  # an array for each field
    keys: Any
    places: Any


@Kernel
def deal_rows(tune: Tuning, arguments: Dealing) -> None:
    """Each array is put in order in shared memory first, so that the items of one bucket leave together."""
    buckets, fields, dealt, keys, row_places = arguments
    tile, held = _Tile(tune, buckets), range(tune.registers)
    block, shifts = tile.block, ptx.shared(int32, tune.steps)
    shared = ptx.shared(uint32, max(counter_words(block, tune.steps), tune.threads * tune.registers))
    ranking = Ranking(block, tune.steps, shared.view(int32))
    starts = [buckets.table.load(tile.entry(each), each < buckets.number) for each in ranking.own_digits]

    def bucket_of(k: int) -> Value:
        """Rows past the end come last in the tile, where they are never stored."""
        return where(tile.exist[k], tile.bucket(tile.groups[k]), tune.steps - 1)  # type: ignore[no-any-return]

    ranks = ranking.count(held, bucket_of, lambda k: True)
    for bucket, start, first in zip(ranking.own_digits, starts, ranking.accumulate()[0]):
        with when(bucket < buckets.number):
            shifts.store(bucket, start - first)
    places, outgoing = ranking.places(held, bucket_of, ranks), [k * tune.threads + block.thread for k in held]
    for k in held:
        tile.store(row_places, k, shifts.load(bucket_of(k)) + places[k])

    def in_order(values: list[Value]) -> list[Value]:
        moved = []
        for words in zip(*[to_words([each]) for each in values]):
            ptx.barrier()
            for place, word in zip(places, words):
                shared.store(place, word)
            ptx.barrier()
            moved.append([shared.load(place) for place in outgoing])
        return [from_words(words, (values[0].dtype,))[0] for words in zip(*moved)]

    targets = []
    for place, group in zip(outgoing, in_order(tile.groups)):
        targets.append(shifts.load(tile.bucket(group)) + place)
        keys.store(targets[-1], where(group < 0, -1, group & (1 << buckets.shift) - 1), place < tile.count)
    for field, array in zip(fields, dealt):
        for place, target, value in zip(outgoing, targets, in_order(tile.load(field))):
            array.store(target, value, place < tile.count)


class Dealt(NamedTuple):
    views: list[View]
    keys: View  # each dealt row's group among those of its bucket, or -1
    starts: View  # of the buckets, with one entry more
    places: View  # where each row went


def deal(queue: Queue, views: Views, index: View, size: int, shift: int, reverse: bool) -> Dealt:
    """The views have one column. A bucket keeps its rows in order, or with `reverse` in the opposite one."""
    rows, number = index.shape[0], ceil_div(size, 1 << shift)
    tune = tuning.DEAL._replace(steps=power_of_two_above(max(number, 2 * WARP)))
    tiles, sums = ceil_div(rows, tune.threads * tune.registers), bind(None, (int32,), True)
    table, keys, places = (
        queue.scratch(int32, (number * tiles + 1,)),
        *(queue.scratch(each, (rows,)) for each in (int16, int32)),
    )
    dealt = [each if each.is_number else queue.scratch(each.dtype, each.shape) for each in views]
    given, arrays = ([each for each in own if not each.is_number] for own in (views, dealt))
    buckets = Buckets(field_of(index), reverse, rows, size, shift, number, tiles, table.data)
    queue.launch(count_buckets, tuning.DEAL, tiles, buckets)
    scan(queue, Items(sums, [table]), Results.starting(sums, [table]), (0,), exclusive=True, reverse=False)
    dealing = Dealing(buckets, fields_of(given, (0,)), tuple([each.data for each in arrays]), keys.data, places.data)
    queue.launch(deal_rows, tune, tiles, dealing)
    return Dealt(dealt, keys, table._replace(shape=(number + 1,), strides=(tiles,)), places)
