"""Keeps a scatter's float totals accurate, however many items one group gets.

A running float32 sum loses more of each item the larger it grows. So a row of the table starts afresh every so often,
and what it held moves up to a second table, which in turn spills into a third. Only rows that get that many items
ever touch those two, so the rest of their memory is never even mapped.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._dtypes import int32, int64, uint8, uint32
from ..._operands.fields import load, store
from ..._ring import StagedRing
from ..._stage import Int, Value, loop, when, where
from ..runtime.job import Job
from .rows import ROWS_PER_SUBTOTAL, Columns

# A row's tally counts its items, roughly, in the seven low bits. The eighth says that the row has spilled.
_ITEMS_PER_SPILL = 128
# Counting each item of a narrow row would cost as much as adding it, so one item of each block counts for them all.
_BLOCK_BITS = 5
ITEMS_PER_SAMPLE = 1 << _BLOCK_BITS
_GOLDEN_RATIO = 0x9E3779B9


def sample_of_block(start: Value) -> Value:
    """Its place in the block moves by an irrational step, so that no pattern in the index hides a row from it."""
    return start + ((start >> _BLOCK_BITS).to(uint32) * _GOLDEN_RATIO >> 32 - _BLOCK_BITS).to(int64)


class Subtotals(NamedTuple):
    ring: StagedRing
    tallies: Any
    spills: Any  # how often each row has spilled, once it has
    middle: Any
    upper: Any

    @classmethod
    def of(cls, job: Job, ring: StagedRing, rows: int, columns: int, items_per_table: int) -> Subtotals | None:
        if items_per_table <= ROWS_PER_SUBTOTAL or not any(dtype.kind in "fc" for dtype in ring.dtypes):
            return None
        tallies, spills = (job.scratch(dtype, (rows,)).data for dtype in (uint8, int32))
        return cls(ring, tallies, spills, job.states(ring, rows * columns), job.states(ring, rows * columns))

    def clear(self, first: Value, stop: Value) -> None:
        for row in loop(first, stop):
            self.tallies.store(row, 0)

    def tally(self, tables: Any, row: Value, columns: Columns) -> None:
        """After a block has been added whose sample went to this row."""
        ring, tally = self.ring, self.tallies.load(row) + ITEMS_PER_SAMPLE
        self.tallies.store(row, tally)
        with when(tally & (_ITEMS_PER_SPILL - 1) == 0, likely=False):
            is_first = tally == _ITEMS_PER_SPILL
            spills = where(is_first, 1, self.spills.load(row) + 1)
            self.tallies.store(row, _ITEMS_PER_SPILL)
            self.spills.store(row, spills)
            for k in columns:
                slot: Int = columns.index(row, k)
                with when(is_first):
                    store(self.middle, slot, ring.zero())
                    store(self.upper, slot, ring.zero())
                store(self.middle, slot, ring.add(load(self.middle, slot), load(tables, columns.place(row, k))))
                store(tables, columns.place(row, k), ring.zero())
                with when(spills % ROWS_PER_SUBTOTAL == 0):
                    store(self.upper, slot, ring.add(load(self.upper, slot), load(self.middle, slot)))
                    store(self.middle, slot, ring.zero())

    def gather(self, tables: Any, first: Value, stop: Value, columns: Columns) -> None:
        """Leaves the whole totals in `tables`."""
        for row in loop(first, stop):
            with when(self.tallies.load(row) >= _ITEMS_PER_SPILL, likely=False):
                for k in columns:
                    slot, place = columns.index(row, k), columns.place(row, k)
                    later = self.ring.add(load(self.middle, slot), load(tables, place))
                    store(tables, place, self.ring.add(load(self.upper, slot), later))
