"""States, items and results that have small arrays in them. Past a ring's border each number is a field of its own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._compiler.named_tuples import is_named, named
from .._dtypes import DType, DTypes, as_dtype

T = TypeVar("T")
Shape = tuple[int, ...]
# For each field, the axes of its small array. Fields past the end are numbers, so without any array it is `()`.
Trailing = tuple[Shape, ...]


def with_axes(by_field: Sequence[T], trailing: Trailing) -> list[tuple[T, Shape]]:
    return list(zip(by_field, itertools.chain(trailing, itertools.repeat(()))))


def spread(by_field: Sequence[T], trailing: Trailing) -> tuple[T, ...]:
    """What each field has, once for each of its numbers."""
    return tuple([each for each, shape in with_axes(by_field, trailing) for _ in range(math.prod(shape))])


def for_each_field(by_number: Sequence[T], trailing: Trailing) -> tuple[T, ...]:
    """The reverse of `spread`."""
    starts = list(itertools.accumulate(map(math.prod, trailing), initial=0))
    return *[by_number[start] for start in starts[:-1]], *by_number[starts[-1] :]


class Layout(NamedTuple):
    """The fields as the user wrote them. The shape of a number is `()`."""

    shapes: tuple[Shape, ...]
    is_tuple: bool
    names: Any = None  # a class of named tuples

    @property
    def has_arrays(self) -> bool:
        return any(self.shapes)

    @property
    def counts(self) -> list[int]:
        return list(map(math.prod, self.shapes))

    def label(self, k: int) -> str:
        """What follows the name of the whole, to name a field."""
        return f".{self.names._fields[k]}" if self.names else f"[{k}]" * self.is_tuple

    def grouped(self, by_number: Sequence[T]) -> list[Sequence[T]]:
        ends = list(itertools.accumulate(self.counts, initial=0))
        return [by_number[start:stop] for start, stop in itertools.pairwise(ends)]

    @property
    def trailing(self) -> Trailing:
        return self.shapes if self.has_arrays else ()

    def packed(self, fields: Sequence[T]) -> Any:
        return named(self.names, fields) if self.is_tuple else fields[0]

    def require_trailing_axes(self, k: int, shape: Sequence[int], name: str) -> None:
        if (own := self.shapes[k]) and tuple(shape[-len(own) :]) != own:
            raise ValueError(f"{name}{self.label(k)} has shape {tuple(shape)}, which must end in the field's {own}")


def side_by_side(layouts: Sequence[Layout]) -> Layout:
    return Layout(tuple([shape for each in layouts for shape in each.shapes]), True)


def _field(spec: Any) -> tuple[DType, Shape]:
    if not (isinstance(spec, np.dtype) and spec.shape):
        return as_dtype(spec), ()
    if len(spec.shape) > 2 or not all(spec.shape):
        raise TypeError(f"a field has one or two axes, of which none is empty, and not shape {spec.shape}")
    return as_dtype(spec.base), spec.shape


def read_layout(dt: Any) -> tuple[Layout, DTypes]:
    """With the dtype of each number. Raises TypeError for what is not written like a `dt`."""
    is_tuple = isinstance(dt, tuple | list)
    fields = [_field(each) for each in (dt if is_tuple else [dt])]
    layout = Layout(tuple(shape for _, shape in fields), is_tuple, type(dt) if is_named(type(dt)) else None)
    return layout, spread([dtype for dtype, _ in fields], layout.shapes)


def trailing_of(layout: Layout | None) -> Trailing:
    return layout.trailing if layout else ()


def with_finals(results: Layout, state: Any, arrays: Iterable[T]) -> tuple[Any, Any]:
    """What a scan returns, given the arrays of its results and then those of its last states."""
    own, count = tuple(arrays), len(results.shapes)
    return results.packed(own[:count]), state.packed(own[count:])
