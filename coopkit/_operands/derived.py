"""Rings that the library makes itself, in staged code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._compiler.cache import remembered
from .._dtypes import DType, DTypes, int64
from .._ring import StagedRing
from .._stage import Int, State, Value, constant
from .._stage.values import from_parts, parts
from .views import Shape, View


def plus(a: Value, b: Value) -> Value:
    if a.dtype.kind != "c":
        return a + b
    real, imaginary = (x + y for x, y in zip(parts(a), parts(b)))
    return from_parts(real, imaginary, a.dtype)


class Sum(StagedRing):
    """Adds up each field. Subclasses say what they add with a `lift` of their own."""

    commutative = True
    has_finish = False

    def __init__(self, inputs: DTypes, outputs: DTypes) -> None:
        self.key = f"sum {inputs} {outputs}"
        self.inputs, self.outputs, self.has_lift = inputs, outputs, type(self).lift is not Sum.lift
        self.dtypes = self.field_dtypes = tuple(dtype.computed for dtype in outputs)
        self.input_words, self.words = words_of(inputs), words_of(self.dtypes)
        self.zero_numbers = tuple(dtype.numpy.type(0) for dtype in self.dtypes)
        self.native = ("add",) * len(outputs)

    def zero(self) -> State:
        return tuple(constant(0, dtype) for dtype in self.dtypes)

    def cast(self, item: State) -> State:
        return converted(item, self.dtypes)

    def add(self, a: State, b: State) -> State:
        return tuple(map(plus, a, b))

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self.cast(item)

    def finish(self, state: State) -> State:
        return converted(state, self.outputs)


sum_of = remembered(Sum)


class _Copy(Sum):
    """For a map that changes no bit."""

    def __init__(self, dtypes: DTypes) -> None:
        super().__init__(dtypes, dtypes)
        self.key, self.dtypes, self.words = f"copy {dtypes}", dtypes, words_of(dtypes)


copy_of = remembered(_Copy)


def by_row(vector: View, shape: Shape) -> View:
    """An entry for each row, repeated along it."""
    return vector.repeated(tuple(range(1, len(shape))), shape)


def number_like(number: Any, shape: Shape, dtype: DType = int64) -> View:
    """The same number for every item."""
    return View(number, dtype, shape, (0,) * len(shape))


def zeros(dtype: DType, shape: Shape) -> View:
    return number_like(dtype.computed.numpy.type(0), shape, dtype.computed)


def converted(values: Sequence[Value], dtypes: DTypes) -> State:
    return tuple(value.to(dtype) for value, dtype in zip(values, dtypes, strict=True))


def words_of(dtypes: DTypes) -> int:
    return sum(dtype.words for dtype in dtypes)
