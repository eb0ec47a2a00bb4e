"""Runs the code of the manual and the tutorial as it is written."""

import linecache

from numba import cuda

from coopkit.testing import emulate


def run_snippet(source, name, namespace):
    """Numba and tracebacks both look for the source by its name."""
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace)


def emulate_kernels(monkeypatch):
    """Makes launches and `cuda.to_device` use the emulator."""
    from . import emulator

    def configure(kernel, shape):
        return lambda *arguments: emulate(kernel)[shape](*emulator.on_host(arguments))

    monkeypatch.setattr(cuda.dispatcher.CUDADispatcher, "__getitem__", configure)
    monkeypatch.setattr(cuda, "to_device", emulator.to_device)
