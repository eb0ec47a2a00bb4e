"""One call's arrays: they agree on a device, and nothing is written before all of them have been checked."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._arrays import HOST, Array, Arrays, view
from .._cpu.backend import CpuBackend
from .._cuda.backend import CudaBackend
from .._dtypes import DType, DTypes, fit
from .._operands import Seed
from .._ring import BoundRing
from .._stage.function import scalar_words

INT32_LIMIT = 2**31 - 1


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.generic) or (type(value) is np.ndarray and value.ndim == 0)


def whole_number(value: Any, name: str) -> int:
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name} must be an integer, not {value!r}")


def fields(value: Any, name: str) -> list[Array]:
    """A tuple of arrays is one array for each field of a ring. A tuple of numbers is just an array."""
    if type(value) is not tuple or not value or _is_number(value[0]):
        return [view(value, name)]
    arrays = [view(each, f"{name}[{k}]") for k, each in enumerate(value)]
    if any(array.shape != arrays[0].shape for array in arrays):
        raise ValueError(f"the arrays of {name} must have one shape, not {[array.shape for array in arrays]}")
    return arrays


def index_array(value: Any, name: str) -> Array:
    array = view(np.empty(0, np.int64) if isinstance(value, list | tuple) and not value else value, name)
    if not array.dtype.is_integer:
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    if len(array.shape) != 1:
        raise ValueError(f"{name} must have one dimension, not shape {array.shape}")
    return array


class Call:
    """A context manager. The first array picks the back end, the stream and the kind of the result."""

    __slots__ = ("_first", "_first_name", "_inputs", "backend", "given")

    def __init__(
        self, first: Array, name: str, stream: Any, check: bool = False, given: list[Array] | None = None
    ) -> None:
        """`given` are the arrays of `out`."""
        self.given = given
        self._first, self._first_name = first, name
        self._inputs: list[tuple[str, Array]] = []
        self.backend: CpuBackend | CudaBackend
        if first.device != HOST:
            self.backend = CudaBackend(first, stream, check)
        elif stream is None:
            self.backend = CpuBackend(first)
        else:
            raise ValueError(f"stream is for device arrays, but {name} is on the host")

    def __enter__(self) -> Call:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.backend.close(succeeded=kind is None)

    def _admit(self, array: Array, name: str) -> None:
        first = self._first
        if array.device != first.device and (array.size or HOST in (array.device, first.device)):
            raise TypeError(f"{self._first_name} is on {first.place} but {name} is on {array.place}; move one of them")
        self.backend.follow(array)

    def input(self, array: Array, name: str) -> Array:
        """The array without gaps: itself, or else a packed copy on its own device."""
        if array is not self._first:
            self._admit(array, name)
        self._inputs.append((name, array))
        return array if array.strides is None else self.backend.pack(array)

    def inputs(self, arrays: Arrays, name: str) -> list[Array]:
        return [self.input(array, name) for array in arrays]

    def outputs(self, shape: tuple[int, ...], dtypes: DTypes, in_place: bool = False) -> list[Array]:
        """The arrays of `out`, checked, or else new ones. `in_place` lets them be exactly those of `x`."""
        given = self.given
        if given is None:
            return [self.backend.empty(shape, dtype) for dtype in dtypes]
        if len(given) != len(dtypes):
            raise TypeError(f"the result has {len(dtypes)} field(s), so out must have as many arrays, not {len(given)}")
        for array, dtype in zip(given, dtypes):
            self._admit(array, "out")
            if array.dtype is not dtype:
                raise TypeError(f"out has dtype {array.dtype}, but the result has {dtype}")
            if array.shape != shape and (shape or array.shape != (1,)):
                raise ValueError(f"out has shape {array.shape}, but the result has {shape}")
            if not array.writable or array.strides is not None:
                raise ValueError("out must be a writable array in C order, without gaps and in native byte order")
            self._refuse_overlap(array, in_place)
            self._inputs.append(("another array of out", array))
        return given

    def _refuse_overlap(self, out: Array, in_place: bool) -> None:
        start, stop = extent = out.extent()
        for name, other in self._inputs:
            low, high = other.extent()
            is_in_place = in_place and name == "x" and (low, high) == extent and other.strides is None
            if max(start, low) < min(stop, high) and not is_in_place:
                raise ValueError(f"out overlaps {name}")

    def seed(self, value: Any, name: str, ring: BoundRing, shape: tuple[int, ...]) -> Seed:
        """`initial` or `alpha`: for each field a number, or an array that broadcasts to `shape`."""
        dtypes = ring.definition.dtypes
        if ring.definition.is_tuple and not (isinstance(value, tuple) and len(value) == len(dtypes)):
            raise TypeError(f"{name} must be a tuple of {len(dtypes)}, like the dt of ring {ring.name}")
        types: list[DType | None] = []
        words: list[int] = []
        for field, dtype in zip(value if ring.definition.is_tuple else [value], dtypes):
            array = None if _is_number(field) else view(field, name)
            if array is None:
                try:
                    words += scalar_words(fit(field, dtype))
                except ValueError as error:
                    raise ValueError(f"{name} = {error}, the dt of ring {ring.name}") from None
            else:
                if isinstance(field, list):  # plain numbers have no dtype to keep
                    numbers = [fit(each, dtype) for each in array.owner.flat]
                    array = view(np.array(numbers, dtype.computed.numpy).reshape(array.shape), name)
                ring.require_field_castable(array.dtype, dtype.computed, name)
                spread = array.broadcast(shape)
                if spread is None:
                    raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to {shape}")
                words.append(self.input(spread, name).address)
            types.append(array.dtype if array else None)
        return Seed(tuple(types), words)
