"""Which rows are the first of their line, as a bit for each, when lines are laid end to end."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._coop.atomic import reduce_at
from ..._dtypes import uint32, uint64
from ..._operands.walks import Divisor
from ..._stage import Value, ceil_div, clamp, minimum, where
from ..._stage.records import Int32

BITS = 31  # how many rows one question covers


def every(length: int) -> int:
    """A bit at each multiple of `length` below `BITS`."""
    return ((1 << ceil_div(BITS, length) * length) - 1) // ((1 << length) - 1) if length < BITS else 1


class EvenHeads(NamedTuple):
    """Of lines that all have one length."""

    length: Divisor
    pattern: Int32

    @classmethod
    def of(cls, length: int, rows: int) -> EvenHeads:
        return cls(Divisor.of(length, rows), every(length))

    def bits_from(self, row: Value) -> Value:
        position = self.length.divmod(row)[1]
        gap = where(position == 0, 0, self.length.value.to(position.dtype) - position)
        return self.pattern.to(uint32) << minimum(gap, BITS).to(uint32)


class MarkedHeads(NamedTuple):
    """Of segments. The words cover the rows, one row more, and then another word."""

    words: Any

    @staticmethod
    def words_for(rows: int) -> int:
        return (rows >> 5) + 2

    def mark(self, row: Value) -> None:
        reduce_at("global", self.words.at(row >> 5), "or", (1 << (row & 31).to(uint32),))

    def bits_from(self, row: Value) -> Value:
        low, high = (self.words.load_run(row >> 5, 1, skip=k)[0].to(uint64) for k in range(2))
        return ((high << 32 | low) >> (row & 31).to(uint64)).to(uint32)


def head_bits(heads: EvenHeads | MarkedHeads, first: Value, rows: Value) -> Value:
    """Bit `k` is for row `first + k`. It means nothing if there is no such row."""
    return heads.bits_from(clamp(first, 0, rows)) << clamp(-first, 0, BITS).to(uint32)
