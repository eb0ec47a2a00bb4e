"""Numba's types for a small array, and for what works on one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import types
from numba.core.datamodel import models, register_default
from numba.np.numpy_support import from_dtype

MOST_ITEMS = 256
_LONGEST_ROW, _MOST_ROWS = 16, 1 << 12  # of a larger table, whose rows are small arrays


class Small(types.IterableType):  # type: ignore[misc]
    """Its items lie row by row in one LLVM value, as those of a tuple do."""

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = dtype, shape
        super().__init__(f"{dtype}{list(shape)}")

    def __len__(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> Any:
        """The tuple that a loop over it sees."""
        return types.UniTuple(Small(self.dtype, self.shape[1:]) if self.shape[1:] else self.dtype, self.shape[0])

    @property
    def iterator_type(self) -> Any:
        return self.rows.iterator_type

    def unify(self, context: Any, other: Any) -> Any:
        dtype = isinstance(other, Small) and other.shape == self.shape and context.unify_pairs(self.dtype, other.dtype)
        return Small(dtype, self.shape) if dtype else None


class Table(types.Array):  # type: ignore[misc]
    """A constant array. One item or one row of it is read from memory, and anything more makes it a small array."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        super().__init__(from_dtype(array.dtype), array.ndim, "C", True, f"{array.dtype}{list(array.shape)}")

    @property
    def key(self) -> Any:
        return self.name, self.array.tobytes()

    def copy(self, **changes: Any) -> Any:
        """Numba makes a read-only copy of the type of every global array."""
        return self if changes == {"readonly": True} else super().copy(**changes)


class TableValue(np.ndarray):
    """What a ring's code has in place of a constant array that may be a `Table`."""


def as_table(value: Any) -> Any:
    is_number = type(value) is np.ndarray and value.dtype.kind in "biufc" and value.dtype != np.float16
    fits = is_number and value.dtype.isnative and value.ndim in (1, 2) and value.size > 0
    fits = fits and (
        value.size <= MOST_ITEMS or (len(value) <= _MOST_ROWS and value[0].ndim and len(value[0]) <= _LONGEST_ROW)
    )
    return np.ascontiguousarray(value).view(TableValue) if fits else value


class Routine(types.Opaque):  # type: ignore[misc]
    """A function of NumPy or an operator, which is to work on small arrays. It is its own value too."""

    def __init__(self, function: Any) -> None:
        self.typing_key = function
        super().__init__(function.__name__)

    @property
    def key(self) -> Any:
        return self.typing_key


class Vectorized(Routine):
    """What `np.vectorize` makes of a function of numbers, whose type is the `typing_key`."""

    def __init__(self, function: Any) -> None:
        self.typing_key = function
        types.Opaque.__init__(self, f"vectorize({function})")


class Bound(types.BoundFunction):  # type: ignore[misc]
    """A method of an array."""

    def __init__(self, name: str, this: Any) -> None:
        self.typing_key, self.this = name, this
        types.Opaque.__init__(self, f"{this}.{name}")

    @property
    def key(self) -> Any:
        return self.typing_key, self.this

    def unify(self, context: Any, other: Any) -> Any:
        is_same = isinstance(other, Bound) and other.typing_key == self.typing_key
        return (
            Bound(self.typing_key, this) if is_same and (this := context.unify_pairs(self.this, other.this)) else None
        )


def is_array(kind: Any) -> bool:
    return isinstance(kind, Small) or (isinstance(kind, Table) and kind.array.size <= MOST_ITEMS)


def holds_small(kind: Any) -> bool:
    return any(map(holds_small, kind)) if isinstance(kind, types.BaseTuple) else isinstance(kind, Small)


register_default(Small)(models.UniTupleModel)
register_default(Table)(models.ArrayModel)
register_default(Routine)(models.OpaqueModel)
register_default(Vectorized)(models.OpaqueModel)
register_default(Bound)(lambda manager, kind: manager[kind.this])
