"""The attributes that a ring names in `runtime`. Only their kinds are compiled in, and each call reads their values."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import numpy as np

from .._compiler.copies import Kind
from .._compiler.guards import MISSING, Guards
from .._compiler.runtime_reads import runtime_names
from .._compiler.runtime_types import fields_of
from .._dtypes import DType, DTypes, as_dtype, bool_, complex128, float64, int64
from .._stage import emitter
from .._stage.function import Arguments, from_scalar_words
from .stand_ins import Placeholder

NUMBERS = (int, float, complex, np.generic)


def guarded_names(ring: Any, guards: Guards) -> tuple[str, ...]:
    """An ordinary attribute called `runtime` may change as often as it likes."""
    if not hasattr(type(ring), "__getattr__") and inspect.getattr_static(ring, "runtime", MISSING) is MISSING:
        guards.attribute(ring, "runtime")  # the quickest guard, for nearly every ring
        return ()
    names: tuple[str, ...] = guards.outcome(runtime_names, ring)
    return names


def outline(ring: Any, name: str) -> Any:
    """Equal for two values of one kind."""
    value = getattr(ring, name)
    return type(value) if isinstance(value, NUMBERS) else (type(value), value.dtype, len(value.shape))


def kind_of(ring: Any, name: str, dt: DTypes, guards: Guards) -> Kind:
    """Raises TypeError with the rest of a sentence about the value."""
    value = getattr(ring, name, MISSING)
    if isinstance(value, Placeholder):
        return kind_of(value.source, name, dt, guards)
    if value is MISSING:
        raise TypeError("is missing")
    if not (isinstance(value, NUMBERS) or (hasattr(value, "shape") and hasattr(value, "dtype"))):
        raise TypeError(f"must be a number or an array, not {type(value).__name__}")
    guards.outcome(outline, ring, name)
    if not hasattr(value, "dtype"):
        floats = next((each.computed for each in dt if each.kind == "f"), float64)
        choices = (bool, bool_), (int, int64), (float, floats), (complex, complex128)
        return Kind(name, next(dtype for kind, dtype in choices if isinstance(value, kind)), 0)
    if (rank := len(value.shape)) > 2:
        raise TypeError(f"must have at most two dimensions, not shape {tuple(value.shape)}")
    try:
        dtype = as_dtype(value.dtype)
    except TypeError:
        raise TypeError(f"has dtype {value.dtype}, which is not supported") from None
    if rank == 2 and dtype.is_half:
        raise TypeError(f"has two dimensions, which a table of {dtype} cannot have; convert it to float32")
    return Kind(name, dtype if rank else dtype.computed, rank)


def leave_unknown(arguments: Arguments, kinds: tuple[Kind, ...]) -> None:
    """For a proof, which must hold for every value."""
    loaded = [tuple(array.load(0) for array in arguments.arrays(fields_of(kind))) for kind in kinds]
    emitter().runtime = tuple(each if kind.is_table else each[0] for kind, each in zip(kinds, loaded))


class Number(NamedTuple):
    words: tuple[Any, ...]
    dtype: DType

    def staged(self, arguments: Arguments) -> Any:
        return from_scalar_words(self.words, self.dtype)


class Cell(NamedTuple):
    """An array of shape `()`."""

    data: Any

    def staged(self, arguments: Arguments) -> Any:
        return self.data.load(0).to(self.data.dtype.computed)


class Table(NamedTuple):
    data: Any
    axes: tuple[Any, ...]  # a length and a step for each

    def staged(self, arguments: Arguments) -> Any:
        return self.data.address, *self.axes


class WithValues(NamedTuple):
    """A launch's own record, behind a `Number`, a `Cell` or a `Table` for each name. Kernels see only their own."""

    values: tuple[Any, ...]
    record: Any

    def staged(self, arguments: Arguments) -> Any:
        emitter().runtime = self.values
        return self.record
