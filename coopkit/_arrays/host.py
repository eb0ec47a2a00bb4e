"""NumPy arrays, and whatever NumPy can read without leaving the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._dtypes import BY_NAME, DType, bfloat16
from .array import HOST, Array, Library

_DTYPES = {dtype.numpy: dtype for dtype in BY_NAME.values() if dtype is not bfloat16}


def read_dtype(dtype: np.dtype, name: str) -> DType:
    found = _DTYPES.get(dtype) or (bfloat16 if dtype.name == "bfloat16" else None)
    if found is None:
        raise TypeError(f"{name} has dtype {dtype}; the supported ones are {', '.join(BY_NAME)}, in native byte order")
    return found


def numpy_dtype(dtype: DType) -> np.dtype:
    """NumPy knows bfloat16 by name once `ml_dtypes` is imported, as it is if the input had that type."""
    return np.dtype(dtype.name) if dtype is bfloat16 else dtype.numpy


def as_numpy(array: Array) -> np.ndarray:
    """Any host array's memory, without a copy. bfloat16 appears as its bits."""
    typestr = "<u2" if array.dtype is bfloat16 else array.dtype.numpy.str
    interface = {"version": 3, "shape": array.shape, "typestr": typestr, "strides": array.strides}
    if not array.size:
        return np.empty(array.shape, typestr)
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"data": (array.address, False)}, owner=array))


class NumPy(Library):
    can_replay = True

    def view(self, value: Any, name: str, stream: int | None) -> Array:
        array = value if type(value) is np.ndarray else _convert(value, name)
        if not (array.dtype.isnative and array.flags.aligned):
            array = array.astype(array.dtype.newbyteorder("="))
        flags = array.flags
        is_callers = isinstance(value, np.ndarray) and (array is value or np.may_share_memory(array, value))
        strides = None if flags.c_contiguous else array.strides
        dtype = read_dtype(array.dtype, name)
        return Array(array, self, HOST, array.ctypes.data, array.shape, dtype, strides, flags.writeable and is_callers)

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int = HOST, stream: int = 0) -> Array:
        array = np.empty(shape, numpy_dtype(dtype))
        return Array(array, self, HOST, array.ctypes.data, shape, dtype)

    def facts(self, value: Any) -> tuple[Any, ...] | None:
        flags = value.flags
        return (value.shape, value.dtype, flags.num) if type(value) is np.ndarray and flags.c_contiguous else None

    def address(self, value: Any) -> int:
        return value.ctypes.data

    def maker(self, shape: tuple[int, ...], dtype: DType, device: int) -> Callable[[], Any]:
        return functools.partial(np.empty, shape, numpy_dtype(dtype))

    def result(self, value: Any) -> Any:
        return value if value.shape else value[()]


def _convert(value: Any, name: str) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; pass {name}.filled(ring.zero)")
    if hasattr(value, "__dask_graph__"):
        raise TypeError(f"{name} is a Dask collection; call coopkit on its chunks")
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array.dtype.kind == "O" and array.ndim == 0:
        raise TypeError(f"{name} must be an array, not {type(value).__name__}")
    return array


NUMPY = NumPy()
