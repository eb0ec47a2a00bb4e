"""A scatter into few groups, by a ring whose `add` is an instruction on each field, such as that of a histogram.

Each block adds its items into a table in shared memory with atomics, and the blocks' tables are then reduced. The
order of the items is lost, so no field may be a sum of floats.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from operator import or_
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.atomic import reduce_at
from ..._coop.load_store import VECTOR_BYTES, load_runs
from ..._coop.monoids import fold
from ..._coop.ptx import WARP
from ..._dtypes import DType, int32, int64, uint32
from ..._operands.faults import Fault
from ..._operands.fields import all_allow, field_of, load, store
from ..._operands.source import Items, Source
from ..._operands.views import View, Views
from ..._ring import StagedRing
from ..._stage import (
    Bool,
    State,
    Value,
    ceil_div,
    from_words,
    is_within,
    loop,
    plain_loop,
    to_words,
    when,
    where,
)
from ..._stage.records import Int32, Int64
from .. import tuning
from ..grid.reporter import Reporter
from ..grid.tiles import block_index, power_of_two_above, power_of_two_below
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

_TABLE_BYTES, _FEWEST_ENTRIES = 32 << 10, 256  # each number of entries is compiled on its own


class _Totals:
    """One field of a table."""

    def __init__(self, dtype: DType, operator: str, slots: int) -> None:
        self._dtype, self._operator = dtype, operator
        # Shared memory has instructions for 32 bits, and would loop over a compare-and-swap for more.
        is_split = dtype.size == 8 and operator in ("add", "and", "or", "xor")
        own = dtype if dtype.size >= 4 and not is_split else int32 if dtype.kind == "i" and not is_split else uint32
        self._words = [ptx.shared(own, slots) for _ in range(1 + is_split)]

    def _parts(self, value: Value) -> list[Value]:
        return to_words([value]) if len(self._words) > 1 else [value.to(self._words[0].dtype)]

    def store(self, slot: Value, value: Value) -> None:
        for words, part in zip(self._words, self._parts(value)):
            words.store(slot, part)

    def load(self, slot: Value) -> Value:
        parts = [words.load(slot) for words in self._words]
        return from_words(parts, (self._dtype,))[0] if len(parts) > 1 else parts[0].to(self._dtype)

    def add(self, slots: Sequence[Value], values: Sequence[Value]) -> None:
        pairs = list(zip(slots, map(self._parts, values)))
        if len(self._words) == 1 or self._operator != "add":
            for slot, parts in pairs:
                for words, part in zip(self._words, parts):
                    reduce_at("shared", words.offset(slot).address, self._operator, (part,))
            return
        olds = [self._words[0].update("add", slot, low) for slot, (low, _) in pairs]
        highs = [high + (old + low < low).to(uint32) for old, (_, (low, high)) in zip(olds, pairs)]
        with when(_any([each != 0 for each in highs])):
            for slot, high in zip(slots, highs):
                self._words[1].update("add", slot, high)


def _any(flags: Sequence[Bool]) -> Bool:
    return functools.reduce(or_, flags)


class Tallies(NamedTuple):
    source: Source
    keys: Any
    edges: Int64
    size: Int32
    totals: Any  # by block and group
    reporter: Reporter


def _copies(ring: StagedRing, entries: int) -> int:
    """Of each entry, so that the lanes of a warp meet at few addresses and in few banks."""
    return min(WARP, _TABLE_BYTES // (4 * ring.words * entries))


@Kernel
def tally_items(tune: Tuning, arguments: Tallies) -> None:
    source, keys, edges, size, totals, reporter = arguments
    ring, thread, copies = source.ring, ptx.special("tid.x"), power_of_two_below(_copies(source.ring, tune.steps))
    table = [_Totals(dtype, str(own), (tune.steps + 1) * copies) for dtype, own in zip(ring.dtypes, ring.native)]
    for slot in loop(thread, size * copies, tune.threads):
        for field, value in zip(table, ring.zero()):
            field.store(slot, value)
    ptx.barrier()

    def tally(places: Sequence[Value], entries: Sequence[State]) -> None:
        """An item that does not count goes to a spare entry, so that the atomics follow each other without a branch."""
        are_good = [is_within(key, size) for key, *_ in entries]
        states = [source.state(item[1:], edge) for edge, item in zip(places, entries)]
        groups = [where(is_good, item[0].to(int32), tune.steps) for is_good, item in zip(are_good, entries)]
        for field, values in zip(table, zip(*states)):
            with when(_any([each != 0 for each in values]) if ring.can_fail and field is table[-1] else True):
                field.add([group * copies + (thread & copies - 1) for group in groups], values)
        are_bad = [~is_good & (item[-1] if source.mask else True) for is_good, item in zip(are_good, entries)]
        with when(_any(are_bad), likely=False):
            found = list(zip(are_bad, places, [item[0] for item in entries]))
            _, edge, key = functools.reduce(lambda later, own: where(own[0], own, later), found[::-1])
            reporter.report(Fault.INDEX, edge, key, size.to(int64))

    run = min(4, VECTOR_BYTES // max([each.size for each in ring.inputs]))
    arrays, tile = [keys, *source.direct], tune.threads * tune.registers
    is_aligned = all_allow(arrays, run)
    whole = edges // tile * tile
    for first in loop(block_index().to(int64) * tile, whole, ptx.special("nctaid.x").to(int64) * tile):
        starts = [first + (k * tune.threads + thread) * run for k in range(tune.registers // run)]
        runs = load_runs(arrays, starts, [run] * len(starts), run, is_aligned)
        tally([start + k for start in starts for k in range(run)], [*itertools.chain(*runs)])
    with when(block_index() == ptx.special("nctaid.x") - 1):
        for edge in plain_loop(whole + thread, edges, tune.threads):
            tally([edge], [load(arrays, edge)])
    ptx.barrier()
    for group in loop(thread, size, tune.threads):
        # Each thread starts at another copy, and so in another bank.
        states = [
            tuple(field.load(group * copies + (thread + k & copies - 1)) for field in table) for k in range(copies)
        ]
        store(totals, block_index().to(int64) * size + group, fold(ring, states))


def suits(items: Items, size: int) -> bool:
    ring = items.ring
    fields = zip(ring.dtypes, ring.native)
    is_orderless = all(own and dtype.kind != "c" and (dtype.kind != "f" or own != "add") for dtype, own in fields)
    is_large = items.columns == 1 and items.edges >= tuning.SHARED_TABLE_ITEMS
    return is_orderless and is_large and size > 0 and _copies(ring, _entries(size)) > 0


def _entries(size: int) -> int:
    return power_of_two_above(max(size, _FEWEST_ENTRIES))


def total_blocks(queue: Queue, items: Items, index: View, size: int) -> Views:
    """Each field of the totals, by block and group."""
    ring, tune = items.ring, tuning.SHARED_TABLES._replace(steps=int(_entries(size)))
    source = items._replace(x=[each.without(items.column_axes) for each in items.x]).direct((0,))
    nothing = tuple([queue.program.nothing(dtype) for dtype in ring.dtypes])
    arguments = Tallies(source, field_of(index), items.edges, size, nothing, queue.reporter())
    tiles = ceil_div(items.edges, max(tune.threads * tune.registers, tuning.ITEMS_PER_TABLE_ENTRY * size))
    blocks = min(tiles, queue.resident_blocks(tally_items, tune, arguments))
    totals = [queue.scratch(dtype, (blocks, size)) for dtype in ring.dtypes]
    queue.launch(tally_items, tune, blocks, arguments._replace(totals=tuple([each.data for each in totals])))
    return totals
