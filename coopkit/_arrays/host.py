"""NumPy arrays, and whatever NumPy can read without leaving the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._compiler.cpython import api, builtin, fields
from .._dtypes import BY_NAME, DType, bfloat16
from .._stage import Memory, Value
from .array import HOST, Array, Library
from .columns import is_columnar, read_column, without_nulls
from .streams import wait_for_kernels

_DTYPES = {dtype.numpy: dtype for dtype in BY_NAME.values() if dtype is not bfloat16}


def read_dtype(dtype: np.dtype, name: str) -> DType:
    found = _DTYPES.get(dtype) or (bfloat16 if dtype.name == "bfloat16" else None)
    if found is None:
        raise TypeError(f"{name} has dtype {dtype}; the supported ones are {', '.join(BY_NAME)}, in native byte order")
    return found


def numpy_dtype(dtype: DType) -> np.dtype:
    """NumPy knows bfloat16 by name once `ml_dtypes` is imported, as it is if the input had that type."""
    return np.dtype(dtype.name) if dtype is bfloat16 else dtype.numpy


def _data_pointer(constants: Memory, arguments: Memory, count: Value) -> Value:
    return api("PyLong_FromLongLong", fields(arguments.load(0)).load(0))


class NumPy(Library):
    """`signature` reads a plain array itself, so there are no `facts`."""

    has_layouts = True

    def view(self, value: Any, name: str, stream: int | None) -> Array:
        array = value if type(value) is np.ndarray else _convert(value, name)
        if not (array.dtype.isnative and array.flags.aligned) or (array.dtype.kind == "c" and _splits_items(array)):
            array = array.astype(array.dtype.newbyteorder("="))
        flags = array.flags
        # What is written to a column or a masked array could stay hidden behind its nulls.
        is_callers = array is value or (
            isinstance(value, np.ndarray) and not is_columnar(value) and np.may_share_memory(array, value)
        )
        strides = None if flags.c_contiguous else array.strides
        dtype = read_dtype(array.dtype, name)
        return Array(
            array, self, HOST, self.address(array), array.shape, dtype, strides, flags.writeable and is_callers
        )

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int = HOST, stream: int = 0) -> Array:
        array = np.empty(shape, numpy_dtype(dtype))
        return Array(array, self, HOST, self.address(array), shape, dtype)

    @functools.cached_property
    def address(self) -> Callable[[Any], int]:  # type: ignore[override]
        """`array.ctypes.data` takes longer than a small call's work."""
        return builtin(_data_pointer)

    def maker(self, shape: tuple[int, ...], dtype: DType, device: int) -> Callable[[], Any]:
        return functools.partial(np.empty, shape, numpy_dtype(dtype))

    def result(self, value: Any) -> Any:
        return value if value.shape else value[()]


def _splits_items(array: np.ndarray) -> bool:
    """Complex numbers are only aligned as their parts are."""
    return any(stride % array.itemsize for stride in array.strides)


def _exact_integers(value: Any, rounded: np.ndarray, name: str) -> np.ndarray:
    """NumPy reads a list as floats if some of its integers need uint64 and others could be int64."""
    numbers = np.array(value, object)
    if not all(isinstance(each, int | np.integer) for each in numbers.flat):
        return rounded
    if (numbers < 0).any():
        raise ValueError(f"{name} holds integers from {numbers.min()} to {numbers.max()}, which no one dtype can")
    return numbers.astype(np.uint64)


def _convert(value: Any, name: str) -> np.ndarray:
    if is_columnar(value):
        return without_nulls(read_column(value, name), name)
    if isinstance(value, bytes):  # NumPy would take them for one string
        return np.frombuffer(value, np.uint8)
    if hasattr(value, "__dask_graph__"):
        raise TypeError(
            f"{name} is a Dask collection, which this call does not take; compute it, or call coopkit on its chunks"
        )
    if hasattr(type(value), "__cuda_array_interface__") and isinstance(value, np.ndarray):
        wait_for_kernels(value)  # managed or mapped memory, which a kernel may still be using
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array.dtype.kind == "O" and array.ndim == 0:
        raise TypeError(f"{name} must be an array, not {type(value).__name__}")
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and (np.abs(array) >= 2**53).any():
        return _exact_integers(value, array, name)
    return array


NUMPY = NumPy()
