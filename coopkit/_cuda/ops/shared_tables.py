"""A scatter into few groups, by a ring whose `add` is an instruction on each field, such as that of a histogram.

Each block adds its items into a table in shared memory with atomics, and the blocks' tables are then reduced. The
order of the items is lost, so no field may be a sum of floats.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.atomic import reduce_at
from ..._coop.load_store import VECTOR_BYTES, load_runs
from ..._coop.monoids import fold
from ..._coop.ptx import WARP
from ..._dtypes import DType, int32, int64, uint32
from ..._operands.faults import Fault
from ..._operands.fields import field_of, load, store
from ..._operands.source import Items, Source
from ..._operands.views import View, Views
from ..._ring import StagedRing
from ..._stage import Value, ceil_div, choose, from_words, is_within, loop, plain_loop, to_words, when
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

    def add(self, slot: Value, value: Value) -> None:
        parts = self._parts(value)
        if len(parts) > 1 and self._operator == "add":
            high = parts[1] + (self._words[0].update("add", slot, parts[0]) + parts[0] < parts[0]).to(uint32)
            with when(high != 0):
                self._words[1].update("add", slot, high)
            return
        for words, part in zip(self._words, parts):
            reduce_at("shared", words.offset(slot).address, self._operator, (part,))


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
    table = [_Totals(dtype, str(own), tune.steps * copies) for dtype, own in zip(ring.dtypes, ring.native)]
    for slot in loop(thread, size * copies, tune.threads):
        for field, value in zip(table, ring.zero()):
            field.store(slot, value)
    ptx.barrier()

    def tally(edge: Value, key: Value, item: Any) -> None:
        def add() -> None:
            for field, value in zip(table, source.state(item, edge)):
                with when(value != 0 if ring.can_fail and field is table[-1] else True):
                    field.add(key.to(int32) * copies + (thread & copies - 1), value)

        with when(item[-1] if source.mask else True):
            choose(
                is_within(key, size), add, lambda: reporter.report(Fault.INDEX, edge, key, size.to(int64)), likely=True
            )

    run = min(4, VECTOR_BYTES // max([each.size for each in ring.inputs]))
    arrays, tile = [keys, *source.direct], tune.threads * tune.registers
    is_aligned = functools.reduce(lambda both, each: both & each.allows(run), arrays, True)
    whole = edges // tile * tile
    for first in loop(block_index().to(int64) * tile, whole, ptx.special("nctaid.x").to(int64) * tile):
        starts = [first + (k * tune.threads + thread) * run for k in range(tune.registers // run)]
        for start, items in zip(starts, load_runs(arrays, starts, [run] * len(starts), run, is_aligned)):
            for k, (key, *item) in enumerate(items):
                tally(start + k, key, tuple(item))
    with when(block_index() == 0):
        for edge in plain_loop(whole + thread, edges, tune.threads):
            key, *item = load(arrays, edge)
            tally(edge, key, tuple(item))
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
