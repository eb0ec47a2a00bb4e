"""Runs the real kernels without a GPU: their LLVM IR is compiled for the host, and their threads are coroutines."""

import functools

import numba
import numpy as np
from numba.cuda.compiler import _compile_pyfunc_with_fixup

from coopkit._compiler import gpu as gpu_compiler

from .device import ARCH, EmulatedArray, run, to_device
from .retarget import HostKernel

__all__ = ["EmulatedArray", "launch", "to_device"]


@functools.cache
def _compile(function, signature, options):
    with gpu_compiler._without_asking_the_device():
        library, _ = _compile_pyfunc_with_fixup(
            function, signature, device=False, abi="numba", cc=divmod(ARCH, 10), **dict(options)
        )
    return HostKernel(library.llvm_strs, library._entry_name)


def _words(value):
    if isinstance(value, np.ndarray):
        return [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
    return [int.from_bytes(np.asarray(value).tobytes(), "little", signed=True)]


def launch(function, grid, block, *arguments, **options):
    """As `cuda.jit(**options)(function)[grid, block](*arguments)`."""
    values = [each.array if isinstance(each, EmulatedArray) else each for each in arguments]
    kernel = _compile(
        function, tuple(numba.cuda.typing.typeof.typeof(value) for value in values), tuple(options.items())
    )
    run(kernel, np.atleast_1d(grid), np.atleast_1d(block), [word for value in values for word in _words(value)])
