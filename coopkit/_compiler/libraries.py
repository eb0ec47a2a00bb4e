"""Tells the functions and classes of libraries, which go by their names, from users' own."""

from __future__ import annotations

import functools
import sys
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

TARGET = "coopkit"  # as which Numba compiles rings
NUMBAS = {"numba", "numba_cuda", "numba_cuda_mlir"}
# Numba compiles the functions of the first kind, or says that it cannot. Those of the second work on whole arrays.
COMPILED_LIBRARIES = {"builtins", "copy", "math", "cmath", "operator", "_operator", "numpy", *NUMBAS}
ARRAY_LIBRARIES = {"jax", "jaxlib", "torch", "cupy", "tensorflow", "dask", "pandas"}
_IS_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE


def package_of(value: Any) -> str:
    """Where `value` is defined. `functools.wraps` lends a function another's `__module__`, but not its globals."""
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")
    elif isinstance(value, ModuleType):
        module = value.__name__
    else:
        kind = value if isinstance(value, type) else type(value)
        # A class that `exec` made in a namespace without a name says that it is a builtin.
        module = None if kind.__module__ == "builtins" and kind.__flags__ & _IS_MADE_AT_RUN_TIME else kind.__module__
    return str(module).partition(".")[0]


def library_name(value: Any) -> str | None:
    """A name that stands for `value` in any process: one under which its library really has it."""
    paths: list[list[str]]
    if isinstance(value, ModuleType):
        module, paths = value.__name__, [[]]
    elif isinstance(value, np.ufunc):
        module, paths = "numpy", [[value.__name__]]
    elif callable(value) and package_of(value) in COMPILED_LIBRARIES:
        module = getattr(value, "__module__", "")
        paths = [str(getattr(value, each, "?")).split(".") for each in ("__qualname__", "__name__")]
    else:
        return None
    home = sys.modules.get(module) if str(module).partition(".")[0] in COMPILED_LIBRARIES else None
    found = [
        path for path in paths if functools.reduce(lambda owner, name: getattr(owner, name, None), path, home) is value
    ]
    return f"{module} {'.'.join(found[0])}" if found else None


def is_dispatcher(value: Any) -> bool:
    """Of any of Numba's compilers. A wrapper of one may have copied its attributes."""
    return package_of(type(value)) in NUMBAS and hasattr(value, "py_func")
