"""torch, CuPy and Numba behind one face, each imported only when a test asks for it."""

import functools

import numpy as np
import pytest

_SPIN = 'extern "C" __global__ void spin(long long n) { long long start = clock64(); while (clock64() - start < n); }'
_CYCLES = 100_000_000


class Torch:
    def __init__(self):
        self.module = pytest.importorskip("torch")
        if not self.module.cuda.is_available():
            pytest.skip("this torch has no CUDA")
        self.kind, self.out_of_memory = self.module.Tensor, self.module.cuda.OutOfMemoryError

    def to(self, array):
        return self.module.tensor(array, device="cuda")

    def back(self, array):
        return array.cpu().numpy()

    def new_stream(self):
        """One that the default stream does not wait for."""
        return self.module.cuda.Stream()

    def using(self, stream):
        return self.module.cuda.stream(stream)

    def handle(self, stream):
        return stream.cuda_stream

    def fill_late(self, array, value):
        """Keeps the current stream busy first, so that work on any other stream sees the old contents."""
        self.module.cuda._sleep(_CYCLES)
        array.fill_(value)

    def bytes_in_use(self):
        return self.module.cuda.memory_allocated()

    def on_device(self, ordinal):
        return self.module.cuda.device(ordinal)

    def device_of(self, array):
        return array.device.index


class CuPy:
    def __init__(self):
        self.module = pytest.importorskip("cupy")
        self.kind, self.out_of_memory = self.module.ndarray, MemoryError

    def to(self, array):
        return self.module.asarray(array)

    def back(self, array):
        return array.get()

    def new_stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    def using(self, stream):
        return stream

    def handle(self, stream):
        return stream.ptr

    @functools.cached_property
    def _spin(self):
        return self.module.RawKernel(_SPIN, "spin")

    def fill_late(self, array, value):
        self._spin((1,), (1,), (np.int64(_CYCLES),))
        array.fill(value)

    def bytes_in_use(self):
        return self.module.get_default_memory_pool().used_bytes()

    def on_device(self, ordinal):
        return self.module.cuda.Device(ordinal)

    def device_of(self, array):
        return array.device.id


class Numba:
    def __init__(self):
        from numba import cuda
        from numba.cuda.cudadrv.devicearray import DeviceNDArray

        self.module, self.kind = cuda, DeviceNDArray

    def to(self, array):
        return self.module.to_device(array)

    def back(self, array):
        return array.copy_to_host()
