"""Operands that are more than an array, as the API hands them to either back end and as staged code reads them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._arrays.array import Array, Arrays
from ._dtypes import DType, DTypes, int32, int64
from ._faults import Fault
from ._ring import BoundRing
from ._stage import Int, State, Value
from ._stage.function import Arguments


class Shape(NamedTuple):
    """Any array with one chosen axis: the axes before it, the axis, and those after it."""

    outer: int
    length: int
    inner: int


SeedTypes = tuple[DType | None, ...]


class Seed(NamedTuple):
    """A state that combines on the left. Each field is a number (None) or an array with one entry per result."""

    types: SeedTypes
    words: Sequence[int]

    @classmethod
    def zero(cls, ring: BoundRing) -> Seed:
        return cls((None,) * len(ring.dtypes), ring.zero_words)

    @classmethod
    def of_arrays(cls, arrays: Arrays) -> Seed:
        return cls(tuple([array.dtype for array in arrays]), addresses(arrays))


def read_seed(arguments: Arguments, ring: BoundRing, types: SeedTypes) -> Callable[[Int], State]:
    fields = [arguments.array(kind) if kind else arguments.scalar(dtype) for kind, dtype in zip(types, ring.dtypes)]
    return lambda index: ring.cast(tuple(each if isinstance(each, Value) else each.load(index) for each in fields))


class ItemTypes(NamedTuple):
    is_ordered: bool = False
    gather: DType | None = None
    weights: DTypes = ()
    gather_fault: Fault = Fault.GATHER


class Items(NamedTuple):
    """Item `i` is edge `e = order[i]`, which is `mul(weights[e], x[gather[e]])`. All three arrays are optional."""

    x: Arrays
    count: int  # type: ignore[assignment]
    columns: int
    order: Array | None = None
    gather: Array | None = None
    weights: Arrays = ()
    gather_fault: Fault = Fault.GATHER

    @property
    def types(self) -> ItemTypes:
        weights = tuple([each.dtype for each in self.weights])
        return ItemTypes(self.order is not None, self.gather.dtype if self.gather else None, weights, self.gather_fault)

    @property
    def heads(self) -> int:
        """How many weights an edge has."""
        return max(1, math.prod(self.weights[0].shape[1:])) if self.weights else 1

    @property
    def words(self) -> list[int]:
        heads = self.heads
        rows = self.count if self.gather is None else self.x[0].shape[0]
        arrays = [each for each in (*self.x, self.order, self.gather, *self.weights) if each is not None]
        return [*addresses(arrays), self.count, rows, self.columns, heads, max(1, self.columns // heads)]


class StagedItems:
    def __init__(self, arguments: Arguments, ring: BoundRing, types: ItemTypes) -> None:
        self.types = types
        self.x = arguments.arrays(ring.inputs)
        self.order = arguments.array(int32) if types.is_ordered else None
        self.gather = arguments.array(types.gather) if types.gather else None
        self.weights = arguments.arrays(types.weights)
        self.count, self.rows = arguments.integers(2)
        # Each edge has `heads` weights, and each of those serves `columns_per_head` columns.
        self.columns, self.heads, self.columns_per_head = arguments.integers(3, int32)

    def position(self, edge: Value, row: Value) -> Value:
        """What `lift` is told: a matrix entry's column, or else the edge's number."""
        return (row if self.types.gather_fault is Fault.COLUMNS else edge).to(int64)


def addresses(arrays: Arrays) -> list[int]:
    return [array.address for array in arrays]


def load(arrays: Sequence[Any], index: Int) -> State:
    """One item of an array for each field."""
    return tuple(array.load(index) for array in arrays)


def store(arrays: Sequence[Any], index: Int, values: State) -> None:
    for array, value in zip(arrays, values, strict=True):
        array.store(index, value)
