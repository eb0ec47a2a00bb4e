"""CuPy arrays, Numba's device arrays, and those of other libraries that speak the same protocols."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._compiler.numba_arrays import is_freed_after_a_wait, numba_package
from .._dtypes import DType
from .array import Array, Facts, Library, require_aligned, unless_dense
from .host import numpy_dtype, read_dtype
from .streams import LEGACY_STREAM, StreamHandle, stream_handle

_IMMUTABLE = ("jax", "jaxlib", "tensorflow")


class CuPy(Library):
    has_layouts = True

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def view(self, value: Any, name: str, stream: int | None) -> Array:
        memory, strides = value.data, None if value.flags.c_contiguous else value.strides
        array = Array(value, self, memory.device_id, memory.ptr, value.shape, read_dtype(value.dtype, name), strides)
        return require_aligned(array, name)

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int, stream: int) -> Array:
        runtime = self._cupy.cuda
        if runtime.runtime.getDevice() == device and runtime.get_current_stream().ptr == stream:
            array = self._cupy.ndarray(shape, numpy_dtype(dtype))
        else:  # CuPy's pool reuses memory in the order of the stream that it was taken on
            with runtime.Device(device), self._wrap(stream):
                array = self._cupy.ndarray(shape, numpy_dtype(dtype))
        return Array(array, self, device, array.data.ptr, shape, dtype)

    def _wrap(self, stream: int) -> Any:
        runtime = self._cupy.cuda
        if hasattr(runtime.Stream, "from_external"):  # from CuPy 14 on
            return runtime.Stream.from_external(StreamHandle(stream))
        return runtime.ExternalStream(stream)

    def current_stream(self, device: int) -> int:
        return stream_handle(self._cupy.cuda.get_current_stream(device).ptr)

    def facts(self, value: Any) -> Facts | None:
        memory, dtype, strides = value.data, value.dtype, () if value.flags.c_contiguous else value.strides
        if strides and any(stride % dtype.itemsize for stride in strides):
            return None
        return memory.ptr, value.shape, (dtype.num, dtype.isnative, memory.device_id, *strides)

    def address(self, value: Any) -> int:
        return value.data.ptr

    def maker(self, shape: tuple[int, ...], dtype: DType, device: int) -> Callable[[], Any]:
        return functools.partial(self._cupy.ndarray, shape, numpy_dtype(dtype))

    def may_drop(self, array: Array, is_ordered: bool) -> bool:
        return is_ordered

    def pool_stream(self, value: Any) -> int | None:
        return self.current_stream(value.data.device_id)


def _is_immutable(value: Any) -> bool:
    """DLPack before 1.0 has no flag for this, so the libraries whose arrays never change are known by name."""
    return any(kind.__module__.partition(".")[0] in _IMMUTABLE for kind in type(value).__mro__)


def _device_of(address: int) -> int:
    """The device that holds `address`. An empty array has none, and counts as on the current device."""
    from cuda.bindings import driver

    if not address:
        status, current = driver.cuCtxGetDevice()
        return 0 if status else int(current)
    status, device = driver.cuPointerGetAttribute(
        driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
    )
    if status:
        raise ValueError(f"CUDA knows no memory at {address:#x}: {driver.CUresult(status).name}")
    return int(device)


class CudaArrayInterface(Library):
    """Results are device arrays of numba-cuda, or with `is_mlir` of its successor."""

    def __init__(self, is_mlir: bool = False) -> None:
        self._is_mlir = is_mlir

    def view(self, value: Any, name: str, stream: int | None) -> Array:
        interface = value.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError(f"{name} has a mask, which would be ignored")
        declared = getattr(value, "dtype", None)
        dtype = read_dtype(declared if isinstance(declared, np.dtype) else np.dtype(interface["typestr"]), name)
        (address, read_only), shape = interface["data"], tuple(interface["shape"])
        strides = unless_dense(shape, interface.get("strides"), dtype.size)
        address = address or 0
        device = _device_of(address if math.prod(shape) else 0)
        array = Array(value, self, device, address, shape, dtype, strides, not (read_only or _is_immutable(value)))
        return require_aligned(array, name)

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int, stream: int) -> Array:
        cuda = numba_package(self._is_mlir)
        with cuda.gpus[device]:
            # With Numba's 0, the array would name no stream, and other libraries would read it without waiting.
            queue = cuda.external_stream(stream) if stream else cuda.legacy_default_stream()
            array = cuda.device_array(shape, numpy_dtype(dtype), stream=queue)
        return Array(array, self, device, array.__cuda_array_interface__["data"][0] or 0, shape, dtype)

    def stream(self, array: Array) -> int:
        return stream_handle(array.owner.__cuda_array_interface__.get("stream") or 0)

    def may_drop(self, array: Array, is_ordered: bool) -> bool:
        return is_freed_after_a_wait(array.owner)


class DeviceDLPack(CudaArrayInterface):
    """DLPack's consumer names the stream, and the producer makes its data ready there."""

    def view(self, value: Any, name: str, stream: int | None) -> Array:
        from cuda.core.utils import StridedMemoryView

        memory = StridedMemoryView.from_dlpack(value, stream or LEGACY_STREAM)
        dtype, shape = read_dtype(memory.dtype, name), tuple(memory.shape)
        strides = unless_dense(shape, memory.strides and [step * dtype.size for step in memory.strides], dtype.size)
        writable = not (memory.readonly or _is_immutable(value))
        return require_aligned(Array(memory, self, memory.device_id, memory.ptr, shape, dtype, strides, writable), name)

    def stream(self, array: Array) -> int:
        return 0
