"""Each warp walks a span of the rows in order, with a running total for each of a few groups in shared memory."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

from ..._coop import ptx, warp
from ..._coop.block import SharedStates
from ..._coop.monoids import Monoid
from ..._coop.ptx import WARP
from ..._dtypes import int32, int64, uint32
from ..._operands.fields import Field, load, store
from ..._operands.line_ends import End
from ..._operands.sink import Sink
from ..._operands.source import Source
from ..._operands.walks import Divisor
from ..._stage import (
    Bool,
    State,
    Value,
    Var,
    as_value,
    clamp,
    is_within,
    loop,
    maximum,
    minimum,
    repeat,
    when,
    where,
)
from ..._stage.records import Int32, Int64
from ..grid.tiles import block_index, count_up_to, power_of_two_below
from ..runtime.kernel import Kernel
from ..tuning import Tuning
from .scan_tile import Direction


class BucketSpans(NamedTuple):
    """Rows that have been dealt are cut into spans at the start of each bucket too."""

    starts: Field
    number: Int64
    offsets: Any  # each bucket's first span, which the first pass notes for the scan that follows

    def span(self, span: Value, length: Value, notes: bool) -> tuple[Value, Value]:
        def first_span(bucket: Value, is_asked: Bool = True) -> Value:
            return self.starts.load(bucket, is_asked).to(int64) // length + bucket

        team = warp.Team.of(ptx.special("tid.x"))
        later = warp.search(team, as_value(1, int64), self.number, lambda *asked: first_span(*asked) > span)
        if notes:
            self.offsets.store(0, 0, team.leads & (span == 0))
            self.offsets.store(later, span + 1, team.leads & (first_span(later) == span + 1))
        low = (span - (later - 1)) * length
        return maximum(low, self.starts.load(later - 1)), minimum(low + length, self.starts.load(later))


class GroupSpans(NamedTuple):
    """A block is one warp, and takes one column of one span."""

    source: Source  # by column and row
    sink: Sink  # the same
    groups: Field  # of each row
    direction: Direction
    rows: Int64
    size: Int32
    columns: Divisor
    length: Int64  # of each span
    totals: Any  # by span, column and group
    buckets: BucketSpans | None = None
    writes: bool = True  # if not, this is the pass that finds the totals


class _Peers:
    """Finds the lanes that have a lane's group. They meet in a word of shared memory, and vote on any further bits."""

    def __init__(self, lane: Value, bits: int, most_bits_of_a_word: int) -> None:
        self._own, self._low = as_value(1, uint32) << lane.to(uint32), min(bits, most_bits_of_a_word)
        self._high, self._words = bits - self._low, ptx.shared(uint32, 1 << self._low)
        for slot in loop(lane, 1 << self._low, WARP):
            self._words.store(slot, 0)
        ptx.warp_barrier()

    def __call__(self, group: Value, is_kept: Value) -> Value:
        slot = group & (1 << self._low) - 1
        self._words.update("or", slot, where(is_kept, self._own, 0))
        ptx.warp_barrier()
        found = self._words.load(slot)
        ptx.warp_barrier()
        self._words.store(slot, 0)
        ptx.warp_barrier()
        return where(is_kept, found & ptx.lanes_with_same_bits(group >> self._low, self._high), 0)  # type: ignore[no-any-return]


def _scan_peers(monoid: Monoid, states: list[State], earlier: list[Value]) -> list[State]:
    """Each state after those of the lanes that `earlier` leads back through, up to a -1. Each turn doubles a hop."""
    totals, hops = [Var(state) for state in states], [Var(lane) for lane in earlier]
    for _ in repeat(lambda: ptx.ballot(functools.reduce(operator.and_, [each.value for each in hops]) >= 0) != 0):
        for total, hop in zip(totals, hops):
            further, *before = ptx.shuffle("idx", (hop.value, *total.value), hop.value & (WARP - 1))
            total.value = where(hop.value >= 0, monoid.add(tuple(before), total.value), total.value)
            hop.value = where(hop.value >= 0, further, -1)
    return [total.value for total in totals]


@Kernel
def scan_group_spans(tune: Tuning, arguments: GroupSpans) -> None:
    source, sink, index, (exclusive, reverse), rows, size, columns, length, totals, buckets, writes = arguments
    ring, lane, (span, column) = source.ring, ptx.special("tid.x"), columns.divmod(block_index())
    source, sink = source.at(column), sink.at(column)
    table, first_total = SharedStates(ring.dtypes, tune.steps), block_index().to(int64) * size
    for group in loop(lane, size, WARP):
        table[group] = load(totals, first_total + group) if writes else ring.zero()
    peers_of = _Peers(lane, (tune.steps - 1).bit_length(), tune.radix_bits)
    held = power_of_two_below(tune.registers // (max(ring.words, ring.input_words) + ring.revisits * ring.words + 1))
    batch, lanes_below = WARP * held, (as_value(1, uint32) << lane.to(uint32)) - 1
    low, high = (
        buckets.span(span, length, not writes) if buckets else (span * length, minimum((span + 1) * length, rows))
    )
    for start in loop(low, high, batch):
        count, first = count_up_to(high - start, batch), rows - 1 - start - lane if reverse else start + lane
        skips = [-k * WARP if reverse else k * WARP for k in range(held)]
        exist = [count - lane > k * WARP for k in range(held)]
        keys = [index.load_run(first, 1, on, skip=skip)[0] for skip, on in zip(skips, exist)]
        loaded = [
            tuple(each.load_run(first, 1, on, skip=skip)[0] for each in source.direct) for skip, on in zip(skips, exist)
        ]
        with when(tune.prefetch > 0 and lane == 0):
            ahead = start + tune.prefetch * batch
            ahead = rows - batch - ahead if reverse else ahead
            for field in (index, *source.direct):
                field.prefetch(clamp(ahead, 0, rows), clamp(ahead + batch, 0, rows))
        ptx.warp_barrier()  # or the assembler puts some loads off until they are needed

        kept = [is_within(key, size) & on for key, on in zip(keys, exist)]
        groups = [where(on, key.to(int32), 0) for key, on in zip(keys, kept)]
        peers = [peers_of(group, on) for group, on in zip(groups, kept)]
        earlier = [ptx.highest_bit_or_none(each & lanes_below) for each in peers]
        if source.mask:
            loaded = [(*item[:-1], item[-1] & on) for item, on in zip(loaded, kept)]
        ends = [End(False, list, on) for on in kept]
        items = [end.items(sink, [item])[0] for end, item in zip(ends, loaded)]
        states = [source.state(item, first + skip, on) for item, skip, on in zip(items, skips, kept)]
        results = []
        for k, within in enumerate(_scan_peers(ring, states, earlier)):
            before = table[groups[k]]
            after = ring.add(before, within)
            ptx.warp_barrier()
            with when(peers[k] >> lane.to(uint32) == 1):
                table[groups[k]] = after
            ptx.warp_barrier()
            if writes and exclusive:
                after = where(earlier[k] >= 0, ptx.shuffle("idx", after, earlier[k] & (WARP - 1)), before)
            results.append(ends[k].results(sink, [where(kept[k], after, ring.zero())], [items[k]]))
        if writes:
            counts = [on.to(int32) for on in exist]
            for (result,), skip, on in zip(sink.finished(results, counts), skips, exist):
                for field, value in zip(sink.out, result, strict=True):
                    field.store_run(first, [value], on, skip)
    if not writes:
        for group in loop(lane, size, WARP):
            store(totals, first_total + group, table[group])
