"""Arrays of any layout, as arguments of a kernel or a loop.

Staged code names an item by a few *coordinates*, such as a row and a column. Each coordinate counts through a group of
the array's axes in C order. A *run* of items lies along the last coordinate.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._coop.load_store import VECTOR_BYTES
from .._dtypes import DType, int32, int64, uint32, uint64
from .._stage import Bool, Int, State, Value, as_value, constant, where
from .._stage.function import Arguments
from .._stage.records import Fixed, Int32, Int64, Narrow
from .._stage.sizes import gcd
from .views import INT32_LIMIT, Axes, Shape, View, Views

_ANY_RUN = 1 << 30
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


def _times(index: Int, stride: Any) -> Int:
    if isinstance(stride, int):
        return index if stride else 0
    if isinstance(index, Value) and index.dtype is int32 and stride.dtype is uint32:
        index = index.to(uint32)  # as unsigned, two 32-bit factors take one instruction
    return as_value(index, int64) * stride.to(int64)


def _plus(a: Int, b: Int) -> Int:
    return b if type(a) is int and not a else a if type(b) is int and not b else a + b


class Walk(NamedTuple):
    """How far, in items, one coordinate leads. Axes that follow each other in memory count as one."""

    stride: Any  # of the slowest axis
    faster: tuple[tuple[Divisor, Any], ...] = ()  # the length and the stride of each other axis, the fastest first

    @property
    def step(self) -> Any:
        """The distance between neighbours. In the last coordinate, 0 and 1 are known at compile time."""
        return self.faster[0][1] if self.faster else self.stride

    def offset(self, index: Int) -> Int:
        total: Int = 0
        for length, stride in self.faster:
            index, digit = length.divmod(index)
            total = _plus(total, _times(digit, stride))
        return _plus(total, _times(index, self.stride))


def merged_axes(shape: Shape, strides: Sequence[int], axes: Axes) -> list[tuple[int, int]]:
    """The lengths and the strides of `axes`, the fastest first, once neighbours in memory are joined."""
    merged: list[tuple[int, int]] = []
    for axis in reversed(axes):
        length, stride = shape[axis], strides[axis]
        if length <= 1:
            continue
        if merged and stride == merged[-1][0] * merged[-1][1]:
            merged[-1] = merged[-1][0] * length, merged[-1][1]
        else:
            merged.append((length, stride))
    return merged


def walk_of(merged: list[tuple[int, int]], is_last: bool = False) -> Walk:
    strides: list[Any] = [Narrow.of(stride) if 0 <= stride <= INT32_LIMIT else stride for _, stride in merged]
    if is_last and (not merged or merged[0][1] in (0, 1)):
        strides[:1] = [_STILL if merged and not merged[0][1] else _UNIT]
    if len(merged) <= 1:
        return Walk(strides[0] if strides else Narrow(0))
    count = math.prod([length for length, _ in merged])
    return Walk(strides[-1], tuple([(Divisor.of(each[0], count), step) for each, step in zip(merged[:-1], strides)]))


class Field(NamedTuple):
    """One array, or a number. A place in it is a tuple of coordinates, or just the index if there is one."""

    data: Any
    walks: tuple[Walk, ...] = ()
    longest_run: Int32 = None  # that one access may take, from a multiple of its length
    origin: tuple[Any, ...] = ()  # in staged code, the part of a move that could not go into `data`

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def is_number(self) -> bool:
        return not self.walks

    @property
    def is_consecutive(self) -> bool:
        """Whether the last coordinate passes through memory without a gap or a jump."""
        return not self.is_number and not self.walks[-1].faster and _is(self.walks[-1].stride, 1)

    def allows(self, run: int) -> Bool:
        return run == 1 or self.is_number or self.longest_run >= run

    def _coordinates(self, place: Any) -> list[Int]:
        given = place if isinstance(place, tuple) else (place,)
        return list(map(_plus, given, self.origin)) if self.origin else list(given)

    def offset(self, place: Any, skip: int = 0) -> Int:
        *others, last = self._coordinates(place)
        offsets = [walk.offset(index) for walk, index in zip(self.walks, [*others, _plus(last, skip)], strict=True)]
        return functools.reduce(_plus, offsets)

    def at(self, index: Int) -> Field:
        """The items with this first coordinate, which then have one coordinate fewer."""
        if self.is_number:
            return self
        assert not self.origin
        return self._replace(data=self.data.offset(self.walks[0].offset(index)), walks=self.walks[1:])

    def moved(self, place: Any) -> Field:
        """The same array, with places counted from `place`. Its address is worked out once, and not at each access."""
        if self.is_number:
            return self
        pairs = list(zip(self.walks, self._coordinates(place), strict=True))
        offset = functools.reduce(_plus, [0 if walk.faster else walk.offset(index) for walk, index in pairs])
        origin = tuple(index if walk.faster else 0 for walk, index in pairs)
        return self._replace(data=self.data.from_item(offset), origin=origin)

    def load_run(
        self, place: Any, run: int, when: Bool = True, padding: Any = None, skip: int = 0, streams: bool = False
    ) -> State:
        if self.is_number:
            return (where(when, self.data, constant(0 if padding is None else padding, self.dtype)),) * run
        if self.is_consecutive:  # a skip then goes into the instruction
            return self.data.load_run(self.offset(place), run, when, padding, skip, streams)
        step, start = self.walks[-1].step, self.offset(place, skip)
        if _is(step, 1):
            return self.data.load_run(start, run, when, padding, 0, streams)
        if _is(step, 0):
            return self.data.load_run(start, 1, when, padding) * run
        return tuple(self.data.load_run(start + _times(k, step), 1, when, padding)[0] for k in range(run))

    def store_run(self, place: Any, values: Sequence[Value], when: Bool = True, skip: int = 0) -> None:
        if self.is_consecutive:
            return self.data.store_run(self.offset(place), values, when, skip)
        step, start = self.walks[-1].step, self.offset(place, skip)
        if _is(step, 1):
            return self.data.store_run(start, values, when)
        for k, value in enumerate(values):
            self.data.store_run(start + _times(k, step), [value], when)

    def load(self, place: Any, when: Bool = True) -> Value:
        return self.load_run(place, 1, when)[0]

    def store(self, place: Any, value: Int, when: Bool = True) -> None:
        self.store_run(place, [value], when)


def _is(stride: Any, number: int) -> bool:
    return isinstance(stride, int) and stride == number


class Fields(NamedTuple):
    """The arrays of a tuple ring. Most lie alike, and then share their arguments and their address arithmetic."""

    data: tuple[Any, ...]
    layouts: tuple[tuple[Walk, ...], ...]
    choices: tuple[Fixed | None, ...]  # of a layout for each array; None for a number
    longest_run: Int32

    def has_vectors(self, run: int) -> bool:
        """Whether each run of this length takes one access in each array."""
        return self.longest_run >= run and all(type(walks[-1].step) is Fixed for walks in self.layouts)

    def staged(self, arguments: Arguments) -> tuple[Field, ...]:
        return tuple(
            Field(data) if choice is None else Field(data, self.layouts[choice], self.longest_run)
            for data, choice in zip(self.data, self.choices)
        )


def _longest_run(view: View, groups: list[list[tuple[int, int]]]) -> int:
    """A run must not straddle two axes, and if it is a vector, it must be aligned wherever it starts."""
    *others, last = groups
    longest = last[0][0] & -last[0][0] if len(last) > 1 else _ANY_RUN
    if last and last[0][1] != 1:
        return min(longest, _ANY_RUN)
    size = view.dtype.size
    aligned = gcd(view.alignment, *[stride * size for axes in (*others, last[1:]) for _, stride in axes])
    return min(longest, _ANY_RUN if aligned >= VECTOR_BYTES else aligned // size or 1)


def fields_of(views: Views, *groups: Axes) -> Fields:
    """`groups` are the axes of each coordinate."""
    seen: list[tuple[int, ...]] = []  # not a dict, which would pin the strides
    layouts: list[tuple[Walk, ...]] = []
    merged: list[list[list[tuple[int, int]]]] = []
    choices: list[Fixed | None] = []
    longest_run = _ANY_RUN
    for view in views:
        if view.is_number:
            choices.append(None)
            continue
        if view.strides not in seen:
            seen.append(view.strides)
            merged.append(own := [merged_axes(view.shape, view.strides, axes) for axes in groups])
            layouts.append((*map(walk_of, own[:-1]), walk_of(own[-1], is_last=True)))
        choices.append(choice := Fixed(seen.index(view.strides)))
        longest_run = min(longest_run, _longest_run(view, merged[choice]))
    return Fields(tuple([view.data for view in views]), tuple(layouts), tuple(choices), longest_run)


def field_of(view: View | None, *groups: Axes) -> Any:
    """The same for one array that may be absent. Without `groups` it is a vector."""
    if view is None:
        return None
    data, layouts, _, longest_run = fields_of([view], *groups or [(0,)])
    return Field(data[0], layouts[0], longest_run) if layouts else Field(data[0])


def all_allow(fields: Sequence[Field], run: int) -> Bool:
    """Whether runs that start at multiples of `run` can be read or written whole."""
    return functools.reduce(operator.and_, [field.allows(run) for field in fields])


def load(arrays: Sequence[Any], place: Any, when: Bool = True) -> State:
    """One item of an array for each field."""
    return tuple(array.load(place, when) for array in arrays)


def store(arrays: Sequence[Any], place: Any, values: State) -> None:
    for array, value in zip(arrays, values, strict=True):
        array.store(place, value)


def each_at(fields: Sequence[Field], index: Int) -> tuple[Field, ...]:
    return tuple(field.at(index) for field in fields)
