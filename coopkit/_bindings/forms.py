"""How a kernel writes one value of a ring: a number, a tuple that may have names, and nested tuples for arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from numba import TypingError, types

from .. import _compiler
from .._compiler import ArrayValue
from .._dtypes import DType, DTypes, as_dtype, uint8
from .._ring import BoundRing, Definition
from .._ring.layouts import Layout, Shape
from .._stage import Memory, State
from .scopes import trap_if


def scalar_dtype(kind: Any) -> DType:
    try:
        return as_dtype(kind)
    except TypeError:
        raise TypingError(f"a coopkit primitive expected a number, not {kind}") from None


def _nested(numbers: Iterator[Any], shape: Shape, join: Callable[[list[Any]], Any]) -> Any:
    return join([_nested(numbers, shape[1:], join) for _ in range(shape[0])]) if shape else next(numbers)


def _has_shape(kind: Any, shape: Shape) -> bool:
    """The lengths of a kernel's array are known only when it runs."""
    if isinstance(kind, types.Array):
        return bool(kind.ndim == len(shape))
    if not _compiler.is_tuple(kind):
        return not shape
    return bool(shape) and len(kind) == shape[0] and all(_has_shape(each, shape[1:]) for each in kind)


def _dtypes(kind: Any, shape: Shape) -> list[DType]:
    if isinstance(kind, types.Array):
        return [scalar_dtype(kind.dtype) for _ in itertools.product(*map(range, shape))]
    return [own for each in kind for own in _dtypes(each, shape[1:])] if shape else [scalar_dtype(kind)]


def _numbers(value: Any, shape: Shape) -> State:
    if not isinstance(value, ArrayValue):
        return tuple(own for each in value for own in _numbers(each, shape[1:])) if shape else (value,)
    for length, wanted in zip(value.shape, shape):
        trap_if(length != wanted, f"an array that stands for a small array of shape {shape} has another shape")
    dtype, start = scalar_dtype(value.kind.dtype), Memory(value.data, uint8).view(uint8)
    offsets = [
        sum(k * step for k, step in zip(place, value.strides)) for place in itertools.product(*map(range, shape))
    ]
    return tuple(start.offset(each).view(dtype).load(0) for each in offsets)


class Form(NamedTuple):
    is_tuple: bool  # of its numbers, which a kernel may always pass as one flat tuple
    layout: Layout | None = None

    @classmethod
    def of(cls, ring: Definition, layout: Layout | None, is_tuple: bool) -> Form:
        """Numba cannot keep a named and a plain tuple in one variable, so most built-in rings give plain ones."""
        if layout and ring.is_plain_in_kernels:
            layout = layout._replace(names=None)
        return cls(is_tuple, layout if layout and (layout.names or layout.has_arrays) else None)

    @classmethod
    def of_states(cls, ring: BoundRing) -> Form:
        return cls.of(ring.definition, ring.definition.layout, ring.definition.is_tuple)

    def _with_shapes(self, value: Any) -> list[tuple[Any, Shape]]:
        assert self.layout is not None
        return list(zip(value if self.layout.is_tuple else [value], self.layout.shapes))

    def is_as_written(self, kind: Any) -> bool:
        """Whether this is the type of one value that has its small arrays in their shapes."""
        if not (layout := self.layout) or not layout.has_arrays:
            return False
        fits = not layout.is_tuple or (_compiler.is_tuple(kind) and len(kind) == len(layout.shapes))
        return fits and all(itertools.starmap(_has_shape, self._with_shapes(kind)))

    def is_one_value(self, kind: Any) -> bool:
        is_flat = not _compiler.is_tuple(kind) or (self.is_tuple and not _compiler.is_tuple(kind[0]))
        return self.is_as_written(kind) or (is_flat and not (_compiler.is_tuple(kind) and self.is_as_written(kind[0])))

    def dtypes(self, kind: Any) -> DTypes:
        if self.is_as_written(kind):
            return tuple([each for field in self._with_shapes(kind) for each in _dtypes(*field)])
        return tuple(map(scalar_dtype, kind if _compiler.is_tuple(kind) else [kind]))

    def numbers(self, value: Any, kind: Any) -> State:
        if self.is_as_written(kind):
            return tuple(each for field in self._with_shapes(value) for each in _numbers(*field))
        return value if isinstance(value, tuple) else (value,)

    def _written(self, numbers: Sequence[Any], join: Callable[..., Any], *names: Any) -> Any:
        if self.layout is None:
            return join(list(numbers)) if self.is_tuple else numbers[0]
        remaining = iter(numbers)
        fields = [_nested(remaining, shape, join) for shape in self.layout.shapes]
        return join(fields, *names) if self.layout.is_tuple else fields[0]

    def kind(self, dtypes: DTypes) -> Any:
        names = self.layout and self.layout.names
        return self._written(list(map(_compiler.type_of, dtypes)), types.BaseTuple.from_types, names)

    def value(self, numbers: State) -> Any:
        return self._written(numbers, tuple)
