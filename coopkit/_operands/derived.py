"""Rings that the library makes itself, in staged code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from .._dtypes import DTypes, int64
from .._ring import StagedRing
from .._stage import Int, State, Value, as_value, choose, constant, is_within, where
from .views import Shape, Through, View, Views


class Sum(StagedRing):
    """Adds up each field. Subclasses say what they add with a `lift` of their own."""

    commutative = has_lift = True
    has_finish = False

    def __init__(self, inputs: DTypes, outputs: DTypes) -> None:
        self.key = f"sum {inputs} {outputs}"
        self.inputs, self.outputs = inputs, outputs
        self.dtypes = self.field_dtypes = tuple(dtype.computed for dtype in outputs)
        self.input_words, self.words = words_of(inputs), words_of(self.dtypes)
        self.zero_numbers = tuple(dtype.numpy.type(0) for dtype in self.dtypes)
        self.native = ("add",) * len(outputs)

    def zero(self) -> State:
        return tuple(constant(0, dtype) for dtype in self.dtypes)

    def cast(self, item: State) -> State:
        return converted(item, self.dtypes)

    def add(self, a: State, b: State) -> State:
        return tuple(map(operator.add, a, b))

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self.cast(item)

    def finish(self, state: State) -> State:
        return converted(state, self.outputs)


sum_of = functools.cache(Sum)


class _Copy(Sum):
    """For a map that changes no bit."""

    def __init__(self, dtypes: DTypes) -> None:
        super().__init__(dtypes, dtypes)
        self.key, self.dtypes, self.words = f"copy {dtypes}", dtypes, words_of(dtypes)


copy_of = functools.cache(_Copy)


class _Indexed(StagedRing):
    """`ring` over items that end in a position, and then in `count` pairs of an index and its limit."""

    def __init__(self, ring: StagedRing, count: int) -> None:
        vars(self).update(vars(ring))
        self._ring, self._count, self.key = ring, count, f"indexed {count} {ring.key}"
        self.has_lift, self.lift_takes_position = True, False
        for name in ("zero", "cast", "add", "finish", "error"):
            setattr(self, name, getattr(ring, name))

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        ring, first = self._ring, len(item) - 2 * self._count
        is_found = are_in_range(item[first:])

        def lifted() -> State:
            return ring.lift(item[: first - 1], item[first - 1])

        return choose(is_found, lifted, ring.zero) if ring.lift_may_loop else where(is_found, lifted(), ring.zero())


_indexed = functools.cache(_Indexed)


def by_index(ring: StagedRing, x: Views) -> tuple[StagedRing, list[View]]:
    """A ring and its items, in which a row of `x` that is read through a bad index counts as `zero`."""
    shape, detours = x[0].shape, []
    for each in x:
        if isinstance(each.detour, Through) and each.detour not in detours:
            detours.append(each.detour)
    positions = View.counting(shape, (0,)) if ring.lift_takes_position else number_like(0, shape)
    return _indexed(ring, len(detours)), [*x, positions, *index_checks(detours, shape)]


def index_checks(detours: Sequence[Through], shape: Shape) -> list[View]:
    """The fields that `are_in_range` takes."""
    return [view for index, rows in detours for view in (by_row(index, shape), number_like(rows, shape))]


def are_in_range(pairs: Sequence[Value]) -> Value:
    return functools.reduce(operator.and_, map(is_within, pairs[::2], pairs[1::2]), as_value(True))


def by_row(vector: View, shape: Shape) -> View:
    """An entry for each row, repeated along it."""
    return vector.repeated(tuple(range(1, len(shape))), shape)


def number_like(number: Any, shape: Shape) -> View:
    """An int64 for every item."""
    return View(number, int64, shape, (0,) * len(shape))


def converted(values: Sequence[Value], dtypes: DTypes) -> State:
    return tuple(value.to(dtype) for value, dtype in zip(values, dtypes, strict=True))


def words_of(dtypes: DTypes) -> int:
    return sum(dtype.words for dtype in dtypes)
