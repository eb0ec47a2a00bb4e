"""A card and an array library on top of `coopkit.testing`, so that the whole-array operations run on it too."""

import contextlib
import functools

import pytest

from coopkit._cuda.runtime import gpu
from coopkit._run import perform

from .device import ARCH, ORDINAL, EmulatedArray, EmulatedDevice, to_device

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
def _emulated(function, options, arch):
    pytest.importorskip("numba_cuda")
    from numba import cuda

    from coopkit.testing._launch import EmulatedKernel

    return EmulatedKernel(cuda.jit(**dict(options))(function), arch)


def on_host(value):
    if type(value) is tuple:
        return tuple(map(on_host, value))
    return value.array if isinstance(value, EmulatedArray) else value


def launch(function, grid, block, *arguments, **options):
    """As `cuda.jit(**options)(function)[grid, block](*arguments)`."""
    _emulated(function, tuple(options.items()), gpu.gpus[ORDINAL].device.arch)[grid, block](*on_host(arguments))
