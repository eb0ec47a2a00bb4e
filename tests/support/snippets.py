"""Runs the code of the manual and the tutorial as it is written."""

import linecache

from numba import cuda


def run_snippet(source, name, namespace):
    """Numba and tracebacks both look for the source by its name."""
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace)


def emulate_kernels(monkeypatch):
    """Makes `@cuda.jit` kernels and `cuda.to_device` use the emulator. Device functions compile as ever."""
    from . import emulator

    jit = cuda.jit

    class Kernel:
        def __init__(self, function):
            self._function = function

        def __getitem__(self, shape):
            return lambda *arguments: emulator.launch(self._function, *shape, *arguments)

    def emulated_jit(function=None, **options):
        if options.get("device"):
            return jit(function, **options)
        assert not any(options.values()), f"the emulator would ignore {options}"
        return Kernel if function is None else Kernel(function)

    monkeypatch.setattr(cuda, "jit", emulated_jit)
    monkeypatch.setattr(cuda, "to_device", emulator.to_device)
