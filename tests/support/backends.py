"""The three places where one grid of cases runs, behind one way of moving arrays there and back."""

import functools
import importlib.util

import numpy as np


@functools.cache
def gpu_count():
    """Asks the driver, which creates no context."""
    from cuda.bindings import driver

    try:
        status, count = driver.cuDeviceGetCount() if not driver.cuInit(0)[0] else (1, 0)
    except Exception:  # without a driver, the class depends on the release of cuda-bindings
        return 0
    return 0 if status else count


class Backend:
    """`to` and `back` copy, and take an array or a tuple of them. Slice what `to` returns to get a view."""

    name = ""
    is_device = True

    def to(self, value):
        if isinstance(value, tuple):
            return tuple(map(self.to, value))
        return None if value is None else self._upload(np.array(value, order="C"))

    def back(self, result):
        return tuple(map(self.back, result)) if isinstance(result, tuple) else self._download(result)

    def can_replay(self, array):
        """Whether calls on what `to` makes of this NumPy array are recorded."""
        return True

    def erase(self, value):
        """Fills an array of this back end with zeros, and leaves anything else alone."""
        raise NotImplementedError

    def _upload(self, array):
        raise NotImplementedError

    def _download(self, array):
        return array.copy_to_host()

    def __repr__(self):
        return self.name


class Cpu(Backend):
    name = "cpu"
    is_device = False

    def erase(self, value):
        if isinstance(value, np.ndarray):
            value[...] = 0

    def _upload(self, array):
        return array

    def _download(self, array):
        assert isinstance(array, np.ndarray | np.generic), f"NumPy arrays gave a {type(array)}"
        return np.array(array)


class Emulator(Backend):
    name, compiler = "emulator", "numba.cuda"

    def launch(self, *arguments, **options):
        from .emulator import launch

        launch(*arguments, **options)

    def erase(self, value):
        CPU.erase(getattr(value, "array", None))

    def _upload(self, array):
        from .emulator import to_device

        return to_device(array)


class MlirEmulator(Emulator):
    compiler = "numba_cuda_mlir.cuda"

    def launch(self, function, grid, block, *arguments, **options):
        from .emulator import mlir, on_host

        mlir.launch(function, grid, block, *on_host(arguments), **options)


class Gpu(Backend):
    """CuPy's arrays if it is installed, or else Numba's. bfloat16 goes through torch, which has always had it."""

    name, compiler = "gpu", "numba.cuda"

    def jit(self, function, **options):
        from numba import cuda

        return cuda.jit(**options)(function)

    def can_replay(self, array):
        """Numba's arrays are never replayed, nor is a mix of torch's and CuPy's."""
        return array.dtype.name != "bfloat16" and bool(importlib.util.find_spec("cupy"))

    def erase(self, value):
        if type(value).__module__.partition(".")[0] in ("cupy", "torch"):
            value[...] = 0

    def _upload(self, array):
        if array.dtype.name == "bfloat16":
            import pytest

            torch = pytest.importorskip("torch")
            return torch.from_numpy(array.view(np.int16)).cuda().view(torch.bfloat16)
        if importlib.util.find_spec("cupy"):
            import cupy

            return cupy.asarray(array)
        from numba import cuda

        return cuda.to_device(array)

    def _download(self, array):
        if hasattr(array, "copy_to_host"):
            return array.copy_to_host()
        if not hasattr(array, "cpu"):
            return array.get()
        import torch

        if array.dtype is not torch.bfloat16:
            return array.cpu().numpy()
        import ml_dtypes

        return array.cpu().view(torch.int16).numpy().view(ml_dtypes.bfloat16)


class NumbaGpu(Gpu):
    """No other library of device arrays has dates."""

    def _upload(self, array):
        from numba import cuda

        return cuda.to_device(array)


class Mlir(Gpu):
    name, compiler = "mlir", "numba_cuda_mlir.cuda"

    def jit(self, function, **options):
        from benches._mlir import under_mlir

        return under_mlir(function, **options)


CPU, EMULATOR, GPU, NUMBA_GPU = Cpu(), Emulator(), Gpu(), NumbaGpu()
MLIR, MLIR_EMULATOR = Mlir(), MlirEmulator()
