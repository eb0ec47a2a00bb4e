"""Runs the real kernels without a GPU: their LLVM IR is compiled for the host, and their threads are coroutines."""

import contextlib
import functools

import numba
import numpy as np
from numba.cuda.compiler import _compile_pyfunc_with_fixup

from coopkit._api import perform
from coopkit._compiler import gpu as gpu_compiler
from coopkit._cuda.runtime import gpu

from .device import ARCH, ORDINAL, EmulatedArray, EmulatedDevice, run, to_device
from .retarget import HostKernel, compile_for_host

__all__ = ["EmulatedArray", "architecture", "launch", "to_device"]

_gpus = {ARCH: gpu.gpus[ORDINAL]}


@contextlib.contextmanager
def architecture(arch):
    """Inside, the emulated card is another one, of this architecture."""

    def switch_to(card):
        gpu.gpus[ORDINAL] = card
        perform.recordings.clear()  # they would launch the other card's kernels

    if arch not in _gpus:
        device = EmulatedDevice()
        device.arch = arch
        _gpus[arch] = gpu.Gpu(device)
    before = gpu.gpus[ORDINAL]
    switch_to(_gpus[arch])
    try:
        yield
    finally:
        switch_to(before)


@functools.cache
def _compile(function, signature, options, arch):
    with gpu_compiler._without_asking_the_device():
        library, _ = _compile_pyfunc_with_fixup(
            function, signature, device=False, abi="numba", cc=divmod(arch, 10), **dict(options)
        )
    return HostKernel(*compile_for_host(library.llvm_strs, library._entry_name))


def _plain(value):
    return tuple(map(_plain, value)) if isinstance(value, tuple) else getattr(value, "array", value)


def _words(value):
    if isinstance(value, tuple):
        return [word for each in value for word in _words(each)]
    if isinstance(value, np.ndarray):
        return [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
    return [int.from_bytes(np.asarray(value).tobytes(), "little", signed=True)]


def launch(function, grid, block, *arguments, **options):
    """As `cuda.jit(**options)(function)[grid, block](*arguments)`."""
    values = _plain(arguments)
    signature = tuple(numba.cuda.typing.typeof.typeof(value) for value in values)
    kernel = _compile(function, signature, tuple(options.items()), gpu.gpus[ORDINAL].device.arch)
    run(kernel, np.atleast_1d(grid), np.atleast_1d(block), [word for value in values for word in _words(value)])
