"""The key of a row as a few 64-bit words, which are equal when the keys are, and sort as they do."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._coop.codes import is_nan, ordered_bits
from .._dtypes import UNSIGNED, DType, bool_, uint64
from .._stage import Bool, State, Value, as_value, bitcast, constant, where
from .fields import field_of
from .views import View

_NOT_A_TIME = -(2**63)


class Column(NamedTuple):
    values: Any
    nulls: Any  # None, or a bool for each row
    is_date: bool

    @classmethod
    def of(cls, values: View, nulls: View | None, is_date: bool) -> Column:
        return cls(field_of(values), field_of(nulls), is_date)

    @property
    def dtype(self) -> DType:
        return self.values.dtype  # type: ignore[no-any-return]

    @property
    def may_miss(self) -> bool:
        return self.nulls is not None or self.is_date or self.dtype.kind == "f"

    def read(self, row: Value, exists: Bool) -> tuple[Value, Value]:
        """A row's code, which is the largest for NaN and NaT, and whether it is missing."""
        value = self.values.load(row, exists)
        if self.is_date:
            return ordered_bits(value) - 1, value == _NOT_A_TIME
        is_missing = self.nulls.load(row, exists) if self.nulls else is_nan(value)
        return where(is_nan(value), -1, ordered_bits(value)), is_missing

    def standard(self, row: Value) -> Value:
        """A row's value, with the same bits in every row that equals it."""
        value = self.values.load(row)
        if self.dtype.kind != "f":
            return value  # type: ignore[no-any-return]
        unsigned = UNSIGNED[self.dtype.size]
        bits, nan = bitcast(value, unsigned), bitcast(constant(math.nan, self.dtype), unsigned)
        return bitcast(where(is_nan(value), nan, where(bits << 1 == 0, 0, bits)), self.dtype)


class Keys(NamedTuple):
    """The rows that are dropped all have one key, which is the last."""

    columns: tuple[Column, ...]
    drops: bool

    @property
    def may_drop(self) -> bool:
        return self.drops and any(each.may_miss for each in self.columns)

    @property
    def _has_flag(self) -> bool:
        """Whether a first bit says that the row is dropped. In a lone column, NaN and NaT are last anyway."""
        return self.may_drop and (len(self.columns) > 1 or self.columns[0].nulls is not None)

    def widths(self) -> list[list[int]]:
        """For each word, the most significant first, the bits of the codes that lie side by side in it."""
        words: list[list[int]] = []
        for bits in [1] * self._has_flag + [1 if each.dtype is bool_ else 8 * each.dtype.size for each in self.columns]:
            if not words or sum(words[-1]) + bits > 64:
                words.append([])
            words[-1].append(bits)
        return words

    def is_dropped(self, row: Value, exists: Bool) -> Value:
        return _any([each.read(row, exists)[1] for each in self.columns if each.may_miss])

    def words(self, row: Value, exists: Bool = True) -> State:
        codes, are_missing = zip(*[each.read(row, exists) for each in self.columns])
        if self._has_flag:
            is_dropped = _any(are_missing)
            codes = is_dropped, *[where(is_dropped, 0, code) for code in codes]
        remaining, words = iter(codes), []
        for widths in self.widths():
            word = next(remaining).to(uint64)
            for bits in widths[1:]:
                word = word << bits | next(remaining).to(uint64)
            words.append(word)
        return tuple(words)

    def differ(self, one: Value, other: Value, exist: Bool) -> Value:
        return _any(list(map(operator.ne, self.words(one, exist), self.words(other, exist))))


def _any(flags: Sequence[Value]) -> Value:
    return functools.reduce(operator.or_, flags, as_value(False))
