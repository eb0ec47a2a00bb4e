"""Where numba-cuda is not installed, a test skips as it first uses `numba.cuda`, and all the others run."""

import importlib.util
import sys
from types import ModuleType

import numba
import pytest

IS_INSTALLED = bool(importlib.util.find_spec("numba_cuda"))


class _Absent(ModuleType):
    """In place of the old module that Numba has under that name."""

    def __getattr__(self, name):
        if name.startswith("__") and name != "__path__":
            raise AttributeError(name)
        pytest.skip("needs numba-cuda", allow_module_level=True)


def install():
    if not IS_INSTALLED:
        sys.modules["numba.cuda"] = numba.cuda = _Absent("numba.cuda")


def device_function(function):
    """Of whichever compiler of kernels there is."""
    return pytest.importorskip("numba.cuda" if IS_INSTALLED else "numba_cuda_mlir.cuda").jit(device=True)(function)
