"""From a coordinate to a distance in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._dtypes import int32, int64, uint32, uint64
from .._stage import Int, Value, as_value, is_within, where
from .._stage.records import Fixed, Int32, Int64, Narrow
from .views import INT32_LIMIT, Axes, Shape

_STILL, _UNIT = Fixed(0), Fixed(1)


class Divisor(NamedTuple):
    """Numbers below 2^31 are divided by a multiplication and a shift, which is many times quicker than a division."""

    value: Int64
    multiplier: Any = None
    shift: Int32 = None

    @classmethod
    def of(cls, value: int, largest_dividend: int) -> Divisor:
        if largest_dividend > INT32_LIMIT or value > INT32_LIMIT:
            return cls(value)
        shift = 31 + (value - 1).bit_length()
        return cls(Narrow.of(value), Narrow.of((1 << shift) // value + 1), shift)

    def divmod(self, number: Int) -> tuple[Value, Value]:
        if self.multiplier is None:
            return as_value(number, int64) // self.value, as_value(number, int64) % self.value
        narrow = as_value(number, uint32)
        quotient = (narrow.to(uint64) * self.multiplier.to(uint64) >> self.shift.to(uint64)).to(uint32)
        return quotient.to(int32), (narrow - quotient * self.value).to(int32)


class Lookup(NamedTuple):
    """In place of a stride, for an axis that is read through an index. It never leads out of the array."""

    entries: Any  # a `Field`
    length: Int64  # of the index
    rows: Int64
    stride: Any

    def offset(self, place: Int) -> Int:
        row = self.entries.load(place, is_within(as_value(place), self.length))
        return times(where(is_within(row, self.rows), row, 0), self.stride)


def as_stride(stride: Any) -> Any:
    return Narrow.of(stride) if type(stride) is not Lookup and 0 <= stride <= INT32_LIMIT else stride


def times(index: Int, stride: Any) -> Int:
    if type(stride) is Lookup:
        return stride.offset(index)
    if isinstance(stride, int):
        return index if stride else 0
    if isinstance(index, Value) and index.dtype is int32 and stride.dtype is uint32:
        index = index.to(uint32)  # as unsigned, two 32-bit factors take one instruction
    return as_value(index, int64) * stride.to(int64)


def plus(a: Int, b: Int) -> Int:
    return b if type(a) is int and not a else a if type(b) is int and not b else a + b


class Walk(NamedTuple):
    """How far, in items, one coordinate leads. Axes that follow each other in memory count as one."""

    stride: Any  # of the slowest axis
    faster: tuple[tuple[Divisor, Any], ...] = ()  # the length and the stride of each other axis, the fastest first

    @property
    def step(self) -> Any:
        """The distance between neighbours. In the last coordinate, 0 and 1 are known at compile time."""
        return self.faster[0][1] if self.faster else self.stride

    @property
    def is_even(self) -> bool:
        """Whether all neighbours are equally far apart."""
        return not self.faster and type(self.stride) is not Lookup

    def offset(self, index: Int) -> Int:
        total: Int = 0
        for length, stride in self.faster:
            index, digit = length.divmod(index)
            total = plus(total, times(digit, stride))
        return plus(total, times(index, self.stride))


def merged_axes(shape: Shape, strides: Sequence[Any], axes: Axes) -> list[tuple[int, Any]]:
    """The lengths and the strides of `axes`, the fastest first, once neighbours in memory are joined."""
    merged: list[tuple[int, Any]] = []
    for axis in reversed(axes):
        length, stride = shape[axis], strides[axis]
        if type(stride) is Lookup:
            merged.append((length, stride))
        elif length <= 1:
            continue
        elif merged and type(merged[-1][1]) is not Lookup and stride == merged[-1][0] * merged[-1][1]:
            merged[-1] = merged[-1][0] * length, merged[-1][1]
        else:
            merged.append((length, stride))
    return merged


def walk_of(merged: list[tuple[int, Any]], is_last: bool = False) -> Walk:
    strides: list[Any] = [as_stride(stride) for _, stride in merged]
    if is_last and (not merged or merged[0][1] in (0, 1)):
        strides[:1] = [_STILL if merged and not merged[0][1] else _UNIT]
    if len(merged) <= 1:
        return Walk(strides[0] if strides else Narrow(0))
    count = math.prod([length for length, _ in merged])
    return Walk(strides[-1], tuple([(Divisor.of(each[0], count), step) for each, step in zip(merged[:-1], strides)]))
