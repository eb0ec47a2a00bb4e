"""Pairs of a 64-bit word and a row, which a stable radix sort puts in the order of the words.

Whether they are in order already, and which digits differ between them, is only known where the sort runs. So the
passes are all planned, and each finds out for itself whether it has work.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._dtypes import int32, int64, uint64
from .._stage import Value, where
from .._stage.records import Int32, Int64


class Pairs(NamedTuple):
    """The arrays have two sides of `capacity` each, between which the passes move the pairs."""

    words: Any
    rows: Any
    capacity: Int64
    # These each point to one integer.
    length: Any  # the capacity, or 0 if they are in order
    side: Any  # where the pairs are now
    differences: Any  # the bits that are not the same in all words, which the first pass finds

    def on(self, side: Value) -> tuple[Any, Any]:
        start = side.to(int64) * self.capacity
        return self.words.from_item(start), self.rows.from_item(start)

    def current(self) -> tuple[Any, Any]:
        return self.on(self.side.load(0))


class Pass(NamedTuple):
    pairs: Pairs
    table: Any  # the back end's counts of the digits
    spans: Int32  # how many blocks or tasks share the pairs
    next_side: Any = None  # takes the place of `pairs.side` afterwards, since other threads are still reading that
    shift: Int32 = 0

    @property
    def after(self) -> Pairs:
        return self.pairs._replace(side=self.next_side)

    def digit(self, word: Value, bits: int) -> Value:
        return (word >> self.shift.to(uint64)).to(int32) & (1 << bits) - 1

    def moves(self, bits: int) -> Value:
        return self.digit(self.pairs.differences.load(0), bits) != 0

    def length(self, has_work: Value) -> Value:
        return where(has_work, self.pairs.length.load(0), 0).to(int64)  # type: ignore[no-any-return]


def passes(backend: Any, first: Pass, bits: int, digit_bits: int) -> list[Pass]:
    """Those for words of so many bits. Each finds the pairs where the one before has left them."""
    planned = [first._replace(next_side=backend.scratch(int32, (1,)).data)]
    for shift in range(digit_bits, bits, digit_bits):
        planned.append(
            first._replace(pairs=planned[-1].after, next_side=backend.scratch(int32, (1,)).data, shift=shift)
        )
    return planned
