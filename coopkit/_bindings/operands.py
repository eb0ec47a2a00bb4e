"""The arguments of a primitive, from Numba's types and values to staged ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numba import TypingError, types

from .. import _compiler
from .._cuda.grid.memory import Global
from .._dtypes import DType, DTypes, as_dtype, int64, uint8
from .._ring import BoundRing
from .._stage import Bool, Int, Memory, State, Value, emitter
from .scopes import trap_if


def is_array(kind: Any) -> bool:
    return isinstance(kind, types.Array)


def is_absent(kind: Any) -> bool:
    return kind is None or isinstance(kind, types.NoneType | types.Omitted)


def signature_types(*kinds: Any) -> list[Any]:
    return [types.none if kind is None else kind for kind in kinds]


def scalar_dtype(kind: Any) -> DType:
    try:
        return as_dtype(types.unliteral(kind))
    except TypeError:
        raise TypingError(f"a coopkit primitive expected a number, not {kind}") from None


def require_count(kind: Any) -> None:
    if not is_absent(kind) and not isinstance(kind, types.Integer):
        raise TypingError(f"the count of valid items must be an integer, not {kind}")


def read_count(llvm: Any, kind: Any) -> Value | None:
    return None if is_absent(kind) else _compiler.from_numba(llvm, kind).to(int64)


class KernelArray:
    """A one-dimensional array of the calling kernel, in any memory space."""

    def __init__(self, context: Any, llvm: Any, kind: Any) -> None:
        data, self.size, stride = _compiler.array_parts(context, kind, llvm)
        self.dtype = scalar_dtype(kind.dtype)
        self.stride: Int = self.dtype.size if stride is None else stride
        self.memory = Memory(data, self.dtype).view(self.dtype)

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


def read_arrays(context: Any, llvm: Any, kind: Any) -> list[KernelArray]:
    if is_array(kind):
        return [KernelArray(context, llvm, kind)]
    return [KernelArray(context, emitter().builder.extract_value(llvm, k), each) for k, each in enumerate(kind)]


class ThreadItems:
    """How a thread passes its items: one value, a tuple of values, or a local array for each field.

    A value is a number or, for a tuple ring, a tuple of them.
    """

    def __init__(self, kind: Any, count: int, is_tuple_ring: bool) -> None:
        self.kind, self._count, self._is_tuple_ring = kind, count, is_tuple_ring
        self.arrays = array_types(kind)
        self._is_sequence = _compiler.is_tuple(kind) and (not is_tuple_ring or _compiler.is_tuple(kind[0]))
        given = count if self.arrays else len(kind) if self._is_sequence else 1
        if given != count:
            raise TypingError(f"this primitive was built for {count} item(s) per thread, but was given {kind}")
        values = [[each.dtype for each in self.arrays]] if self.arrays else list(kind) if self._is_sequence else [kind]
        self.dtypes: list[DTypes] = [
            tuple(map(scalar_dtype, each if isinstance(each, list) or _compiler.is_tuple(each) else [each]))
            for each in values
        ]

    def require_fit(self, ring: BoundRing) -> None:
        """Numba widens arithmetic at every turn, so narrowing is allowed, but not dropping a fraction."""
        for dtypes in self.dtypes:
            if not ring.can_hold(dtypes):
                raise TypingError(f"ring {ring.name} has dt {ring.definition.dtypes}, and cannot take {self.kind}")

    def _local_arrays(self, context: Any, llvm: Any) -> list[KernelArray]:
        arrays = read_arrays(context, llvm, self.kind)
        for array in arrays:
            trap_if(array.size < self._count, f"a thread's array has fewer than its {self._count} items")
        return arrays

    def read(self, context: Any, llvm: Any) -> list[State]:
        if self.arrays:
            arrays = self._local_arrays(context, llvm)
            return [tuple(array.at(k).load(0) for array in arrays) for k in range(self._count)]
        values = _compiler.from_numba(llvm, self.kind)
        return [each if isinstance(each, tuple) else (each,) for each in (values if self._is_sequence else [values])]

    def result_type(self, value_type: Any) -> Any:
        return (
            self.kind if self.arrays else types.UniTuple(value_type, self._count) if self._is_sequence else value_type
        )

    def write(self, context: Any, llvm: Any, items: Sequence[State]) -> Any:
        """Gives items back in the form that they came in. Arrays are overwritten."""
        if self.arrays:
            for array, values in zip(self._local_arrays(context, llvm), zip(*items)):
                for k, value in enumerate(values):
                    array.at(k).store(0, value)
            return llvm
        values = tuple(item if self._is_tuple_ring else item[0] for item in items)
        return values if self._is_sequence else values[0]
