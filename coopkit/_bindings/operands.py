"""The arguments of a primitive, by their Numba types and as staged values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numba import TypingError, types

from .. import _compiler
from .._compiler import ArrayValue
from .._cuda.grid.memory import Global
from .._dtypes import DTypes, int64, uint8
from .._ring import BoundRing
from .._stage import Bool, Int, Memory, State, Value
from .forms import Form, scalar_dtype
from .scopes import trap_if

_NUMBER = Form(is_tuple=False)


def is_array(kind: Any) -> bool:
    return isinstance(kind, types.Array)


def require_count(kind: Any) -> None:
    if kind is not None and not isinstance(kind, types.Integer):
        raise TypingError(f"the count of valid items must be an integer, not {kind}")


def read_count(value: Value | None) -> Value | None:
    return None if value is None else value.to(int64)


class KernelArray:
    """A one-dimensional array of the calling kernel, in any memory space."""

    def __init__(self, array: ArrayValue) -> None:
        self.size, self.dtype = array.size, scalar_dtype(array.kind.dtype)
        self.stride: Int = self.dtype.size if array.kind.layout == "C" else array.strides[0]
        self.memory = Memory(array.data, self.dtype).view(self.dtype)

    def at(self, index: Int) -> Memory:
        if isinstance(self.stride, int):
            return self.memory.offset(index)
        return self.memory.view(uint8).offset(self.stride * index).view(self.dtype)

    def load_run(
        self, index: Int, run: int, when: Bool = True, padding: Any = None, skip: int = 0, streams: bool = False
    ) -> State:
        """Only an array in global memory `streams`."""
        if streams:
            return Global(self.at(index + skip).address, self.dtype).load_run(0, run, when, padding, streams=True)
        return self.at(index + skip).load_run(0, run, when, padding)

    def store_run(self, index: Int, values: Sequence[Value], when: Bool = True, skip: int = 0) -> None:
        self.at(index + skip).store_run(0, values, when)


def array_types(kind: Any) -> list[Any]:
    """The arrays of `kind`, if it is one array or a tuple of them."""
    kinds = list(kind) if _compiler.is_tuple(kind) else [kind]
    if not all(map(is_array, kinds)):
        return []
    if any(each.ndim != 1 and each.layout != "C" for each in kinds):
        raise TypingError(f"a coopkit primitive takes one-dimensional or contiguous arrays, not {kind}")
    return kinds


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def read_arrays(value: Any) -> list[KernelArray]:
    return list(map(KernelArray, as_tuple(value)))


class ThreadItems:
    """How a thread passes its items: one value, a tuple of values, or a local array for each field.

    A value is written in some `Form`.
    """

    def __init__(self, kind: Any, count: int, form: Form = _NUMBER) -> None:
        self.kind, self._count, self._form = kind, count, form
        self.arrays = [] if form.is_as_written(kind) else array_types(kind)
        self._is_sequence = not form.is_one_value(kind)
        given = count if self.arrays else len(kind) if self._is_sequence else 1
        if given != count:
            raise TypingError(f"this primitive was built for {count} item(s) per thread, but was given {kind}")
        self._kinds = list(kind) if self._is_sequence else [kind]
        self.dtypes: list[DTypes] = (
            [tuple([scalar_dtype(each.dtype) for each in self.arrays])]
            if self.arrays
            else list(map(form.dtypes, self._kinds))
        )

    def require_fit(self, ring: BoundRing) -> None:
        """Numba widens arithmetic at every turn, so narrowing is allowed, but not dropping a fraction."""
        for dtypes in self.dtypes:
            if not ring.can_hold(dtypes):
                raise TypingError(f"ring {ring.name} has dt {ring.definition.dtypes}, and cannot take {self.kind}")

    def _local_arrays(self, given: Any) -> list[KernelArray]:
        arrays = read_arrays(given)
        for array in arrays:
            trap_if(array.size < self._count, f"a thread's array has fewer than its {self._count} items")
        return arrays

    def read(self, given: Any) -> list[State]:
        if self.arrays:
            arrays = self._local_arrays(given)
            return [tuple(array.at(k).load(0) for array in arrays) for k in range(self._count)]
        return list(map(self._form.numbers, given if self._is_sequence else [given], self._kinds))

    def result_type(self, value_type: Any) -> Any:
        return (
            self.kind if self.arrays else types.UniTuple(value_type, self._count) if self._is_sequence else value_type
        )

    def write(self, given: Any, items: Sequence[State]) -> Any:
        """Gives items back in the form that they came in. Arrays are overwritten."""
        if self.arrays:
            for array, values in zip(self._local_arrays(given), zip(*items)):
                for k, value in enumerate(values):
                    array.at(k).store(0, value)
            return given
        values = tuple(map(self._form.value, items))
        return values if self._is_sequence else values[0]
