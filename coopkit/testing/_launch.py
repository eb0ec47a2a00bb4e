"""What `emulate` gives: a kernel with the launch syntax of Numba's."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import numbers
from collections.abc import Callable
from typing import Any

from .._compiler.user_kernels import KernelSource
from ._arguments import leaves, pack
from ._host_kernel import HostKernel, machine_lock
from ._machine.threads import MOST_THREADS
from ._retarget.module import compile_for_host

_LARGEST_GRID, _LARGEST_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)


def _sides(shape: Any, name: str, largest: tuple[int, ...]) -> list[int]:
    sides = list(shape) if isinstance(shape, tuple | list) else [shape]
    if not 1 <= len(sides) <= 3 or not all(isinstance(side, numbers.Integral) for side in sides):
        raise TypeError(f"the {name} must be an integer or a tuple of 1 to 3 of them, not {shape!r}")
    if not all(1 <= side <= most for side, most in zip(sides, largest)):
        raise ValueError(f"the sides of a {name} must be from 1 to {largest}, not {shape}")
    return [*map(int, sides), 1, 1][:3]


class EmulatedKernel:
    def __init__(self, kernel: Any, arch: int = 90) -> None:
        self._source, self._arch = KernelSource(kernel), arch
        self._names = list(inspect.signature(kernel.py_func).parameters)
        self._loaded: dict[tuple[Any, ...], tuple[HostKernel, Any]] = {}
        self._seeds = itertools.count()

    def __repr__(self) -> str:
        return f"emulate({self._source.name})"

    def __call__(self, *arguments: Any) -> None:
        raise TypeError(f"a kernel needs a grid and a block: {self}[grid, block](...)")

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        """`[grid, block, stream, bytes of dynamic shared memory]`. The last two are optional, and the stream idle."""
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise TypeError(f"a launch takes [grid, block], then a stream and shared bytes, not {configuration!r}")
        grid, block, _, shared_bytes = (*configuration, 0, 0)[:4]
        grid, block = _sides(grid, "grid", _LARGEST_GRID), _sides(block, "block", _LARGEST_BLOCK)
        if math.prod(block) > (most := self._source.most_threads or MOST_THREADS):
            raise ValueError(f"a block of this kernel has at most {most} threads, not {math.prod(block)}")
        if not isinstance(shared_bytes, numbers.Integral) or int(shared_bytes) < 0:
            raise ValueError(f"dynamic shared memory takes a number of bytes, not {shared_bytes!r}")
        return functools.partial(self._launch, grid, block, int(shared_bytes))

    def _launch(self, grid: list[int], block: list[int], shared_bytes: int, *arguments: Any) -> None:
        if len(arguments) != len(self._names):
            raise TypeError(f"{self._source.name} takes {len(self._names)} arguments, not {len(arguments)}")
        values = [leaf for argument, name in zip(arguments, self._names) for leaf in leaves(argument, name)]
        signature = self._source.signature_for(arguments)
        if signature not in self._loaded:
            modules, entry, exception_for = self._source.lower(signature, self._arch)
            with machine_lock:
                self._loaded[signature] = HostKernel(*compile_for_host(modules, entry, has_status=True)), exception_for
        kernel, exception_for = self._loaded[signature]
        kernel.run(grid, block, *pack(values), next(self._seeds), shared_bytes, exception_for)
