"""Which library an object belongs to."""

from __future__ import annotations

import functools
import sys
from typing import Any

from .._compiler.numba_arrays import is_of_mlir
from .array import Array, Library
from .device import CudaArrayInterface, CuPy, DeviceDLPack
from .host import NUMPY
from .jax_arrays import DeviceJax, HostJax, Traced
from .tensors import Torch

_DLPACK_HOST, _DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED = 1, 2, 3, 13
_INTERFACE, _MLIR, _DLPACK = CudaArrayInterface(), CudaArrayInterface(is_mlir=True), DeviceDLPack()
_TRACED = Traced()

by_type: dict[type, Library] = {}


@functools.cache
def _adapter(kind: Any, module: Any) -> Library:
    return kind(module)


def _find(value: Any, name: str) -> Library:
    for module_name, class_name, kind in (
        ("torch", "Tensor", Torch),
        ("cupy", "ndarray", CuPy),
        ("numpy", "ndarray", None),
    ):
        module = sys.modules.get(module_name)
        if module is not None and isinstance(value, getattr(module, class_name)):
            return by_type.setdefault(type(value), _adapter(kind, module) if kind else NUMPY)
    if (core := sys.modules.get("jax.core")) is not None and isinstance(value, core.Tracer):
        return _TRACED
    if is_of_mlir(value):
        return _MLIR
    # One type, such as JAX's, may live on either side, so the rest are asked each time.
    if hasattr(value, "__dlpack_device__"):
        place = value.__dlpack_device__()[0]
        if place not in (_DLPACK_HOST, _DLPACK_PINNED, _DLPACK_CUDA, _DLPACK_MANAGED):
            raise TypeError(f"{name} is on a device that is neither the host nor a CUDA GPU (DLPack type {place})")
        is_on_host, jax = place in (_DLPACK_HOST, _DLPACK_PINNED), sys.modules.get("jax")
        if jax is not None and isinstance(value, jax.Array):
            return _adapter(HostJax if is_on_host else DeviceJax, jax)
        return NUMPY if is_on_host else _DLPACK
    is_device_array = hasattr(type(value), "__cuda_array_interface__") or hasattr(value, "__cuda_array_interface__")
    return _INTERFACE if is_device_array else NUMPY


def library_of(value: Any, name: str) -> Library:
    return by_type.get(type(value)) or _find(value, name)


def view(value: Any, name: str, stream: int | None = None) -> Array:
    """`name` is the argument's, for error messages."""
    return library_of(value, name).view(value, name, stream)
