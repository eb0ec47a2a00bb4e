"""JAX's arrays, which give JAX's arrays. The module is handed in by whoever passed one.

Without x64, JAX holds no 64-bit numbers. Positions and counts then become int32, once they are known to fit.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._dtypes import DType, DTypes, int32, int64, uint32, uint64
from .array import Array, Library
from .device import DeviceDLPack
from .host import NumPy, numpy_dtype


class _Jax(Library):
    has_layouts = False

    def __init__(self, jax: Any) -> None:
        self._jax = jax

    def holds(self, dtype: DType) -> bool:
        return bool(self._jax.dtypes.canonicalize_dtype(numpy_dtype(dtype)) == numpy_dtype(dtype))

    def sum_dtypes(self) -> DTypes:
        return (int64, uint64) if self.holds(int64) else (int32, uint32)

    def _require_fit(self, fits: Any) -> None:
        if not fits:
            raise OverflowError("an int64 result does not fit the int32 that JAX has without jax_enable_x64")


class Traced(Library):
    """A tracer gets here only in a call that JAX cannot trace."""

    def view(self, value: Any, name: str, stream: int | None) -> Array:
        raise TypeError(
            f"{name} is traced by JAX, so it has no memory yet. Leave out `out` and `stream`, and use the result; "
            "make a plan from keys, whose size depends on them, outside jit, grad and vmap"
        )

    def may_replay(self) -> bool:
        return False


class HostJax(_Jax, NumPy):
    def result(self, value: Any) -> Any:
        if value.dtype == np.int64 and not self.holds(int64):
            self._require_fit(np.array_equal(narrow := value.astype(np.int32), value))
            value = narrow
        with self._jax.ensure_compile_time_eval(), self._jax.default_device(self._jax.local_devices(backend="cpu")[0]):
            return self._jax.device_put(value)


class _Unfinished(NamedTuple):
    flat: Any
    shape: tuple[int, ...]
    has_halves: bool  # whether each item is an int64, as two int32


class DeviceJax(_Jax, DeviceDLPack):
    """JAX cannot be told of our streams, so a call waits for the arrays that it allocates, and then for its kernels."""

    needs_finished_results = True

    def for_kernels(self) -> Library:
        return DeviceDLPack()

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int, stream: int) -> Array:
        place = next(each for each in self._jax.local_devices(backend="cuda") if each.local_hardware_id == device)
        has_halves = dtype is int64 and not self.holds(int64)
        # JAX may share the memory of a scalar constant, but not that of an array which it had to fill.
        own_shape, own_dtype = ((*shape, 2), int32) if has_halves else (shape or (1,), dtype)
        with self._jax.ensure_compile_time_eval():  # the call may be on constants of a function that is being traced
            array = self._jax.numpy.zeros(own_shape, numpy_dtype(own_dtype), device=place).block_until_ready()
        return Array(_Unfinished(array, shape, has_halves), self, device, array.unsafe_buffer_pointer(), shape, dtype)

    def result(self, value: _Unfinished) -> Any:
        with self._jax.ensure_compile_time_eval():
            if not value.has_halves:
                return value.flat if value.shape else value.flat[0]
            low, high = value.flat[..., 0], value.flat[..., 1]
            self._require_fit((high == low >> 31).all())
            return low
