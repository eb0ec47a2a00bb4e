"""Loads the GPU's compilers when they are first needed, so that the CPU's works without the CUDA packages."""

from __future__ import annotations

import functools
import importlib
import re
from typing import Any, NamedTuple


@functools.cache
def gpu_compiler() -> Any:
    """The module `gpu` of this package."""
    try:
        return importlib.import_module(".gpu", __package__)
    except Exception as error:  # mismatched binary packages fail with all manner of classes
        raise ImportError(
            f"the CUDA packages do not load ({type(error).__name__}: {error}); `python -m coopkit` says what to install"
        ) from error


class KernelCompiler(NamedTuple):
    """coopkit leans on its internals, which any minor release may change."""

    modules: tuple[str, ...]
    oldest: tuple[int, int, int]
    pythons: tuple[tuple[int, int], ...]

    @property
    def bounds(self) -> str:
        return ">={0}.{1}.{2},<{0}.{next}".format(*self.oldest, next=self.oldest[1] + 1)


KERNEL_COMPILERS = {
    # Without numba-cuda, Numba has an old module of its own under the second name.
    "numba-cuda": KernelCompiler(("numba_cuda", "numba.cuda"), (0, 30, 4), tuple((3, k) for k in range(10, 15))),
    "numba-cuda-mlir": KernelCompiler(
        ("numba_cuda_mlir", "numba_cuda_mlir.cuda"), (0, 6, 1), tuple((3, k) for k in range(11, 16))
    ),
}


@functools.cache
def load_kernel_compiler(name: str, user: str) -> Any:
    """Its module `cuda`, if it is of a release that fits."""
    compiler = KERNEL_COMPILERS[name]
    try:
        package, cuda = map(importlib.import_module, compiler.modules)
        version = tuple(map(int, re.findall(r"\d+", package.__version__)[:3]))
        if version[:2] != compiler.oldest[:2] or version < compiler.oldest:
            raise ImportError(f"coopkit does not work with release {package.__version__}")
    except Exception as error:
        raise ImportError(
            f"{user} needs {name}, which is missing or unfit ({type(error).__name__}: {error}); "
            f"run `pip install '{name}{compiler.bounds}'`"
        ) from error
    return cuda
