"""Where a benchmark's arrays live: on the host, or on one GPU."""

import contextlib
import gc
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from benches._threads import for_ranges

# Far from every right answer, in every dtype: 1.3e36 as a float32.
POISON = 0x7B
_STAGING_BYTES = 1 << 27


class Host:
    """The CPU back end. Results may be NumPy arrays or CPU tensors."""

    on_gpu = False
    stream: Any = None

    def put(self, array: np.ndarray) -> Any:
        return array

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return np.empty(shape, dtype)

    def copy(self, source: Any, target: Any) -> None:
        np.copyto(target, source)

    def poison(self, array: Any) -> None:
        np.asarray(array).reshape(-1).view(np.uint8).fill(POISON)

    def read(self, array: Any) -> Iterator[np.ndarray]:
        """The array's items in order, in flat pieces that last until the next one is asked for."""
        yield np.asarray(array).reshape(-1)

    def synchronize(self) -> None:
        """Host calls have finished by the time they return."""


class Gpu:
    """Numba device arrays and one stream. Results may be any contiguous `__cuda_array_interface__` array."""

    on_gpu = True

    def __init__(self, device: int) -> None:
        from cuda.bindings import driver
        from numba import cuda

        self._cuda, self._driver = cuda, driver
        self.device = device
        self.compute_capability = tuple(cuda.select_device(device).compute_capability)
        # One stream for the whole run, since torch, CuPy and coopkit all pool memory by stream.
        self.stream = cuda.stream()
        self.stream_handle = int(self.stream.__cuda_stream__()[1])
        # Pageable copies run on one core, at a fraction of the bus's speed.
        self._staging = np.asarray(cuda.pinned_array(_STAGING_BYTES, np.uint8))

    def put(self, array: np.ndarray) -> Any:
        result = self.empty(array.shape, array.dtype)
        source = array.reshape(-1).view(np.uint8)
        for start in range(0, source.size, _STAGING_BYTES):
            piece = source[start : start + _STAGING_BYTES]
            for_ranges(lambda a, b: np.copyto(self._staging[a:b], piece[a:b]), piece.size, 1 << 22)  # noqa: B023
            self._call("cuMemcpyHtoD", address(result) + start, self._staging.ctypes.data, piece.size)
        return result

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return self._cuda.device_array(shape, dtype)

    def copy(self, source: Any, target: Any) -> None:
        self._call("cuMemcpyDtoDAsync", address(target), address(source), source.nbytes, self.stream_handle)

    def fill_bytes(self, array: Any, byte: int) -> None:
        self._call("cuMemsetD8Async", address(array), byte, _layout(array)[1], self.stream_handle)

    def poison(self, array: Any) -> None:
        self.fill_bytes(array, POISON)

    def read(self, array: Any) -> Iterator[np.ndarray]:
        dtype, size = _layout(array)
        self.synchronize()
        for start in range(0, size, _STAGING_BYTES):
            piece = self._staging[: size - start]
            self._call("cuMemcpyDtoH", piece.ctypes.data, address(array) + start, piece.size)
            yield piece.view(dtype)

    def synchronize(self) -> None:
        self._call("cuCtxSynchronize")

    def free_bytes(self) -> int:
        return int(self._cuda.current_context().get_memory_info().free)

    @contextlib.contextmanager
    def deferring_frees(self) -> Iterator[None]:
        gc.disable()
        try:
            with self._cuda.defer_cleanup():
                yield
        finally:
            gc.enable()

    def _call(self, name: str, *args: int) -> None:
        (status,) = getattr(self._driver, name)(*args)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{name} failed with {status!r}")


Machine = Host | Gpu


def address(array: Any) -> int:
    return int(array.__cuda_array_interface__["data"][0])


def _layout(array: Any) -> tuple[np.dtype, int]:
    interface = array.__cuda_array_interface__
    dtype = np.dtype(interface["typestr"])
    return dtype, math.prod(interface["shape"]) * dtype.itemsize


def why_no_gpu() -> str | None:
    """None if there is a GPU to run on."""
    try:
        from numba import cuda

        return None if cuda.is_available() else "No GPU found"
    except Exception as error:  # packages that do not match each other fail in many ways
        return f"The CUDA packages do not load ({type(error).__name__}: {error}; see `python -m coopkit`)"
