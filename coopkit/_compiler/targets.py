"""Loads the GPU's compilers when they are first needed, so that the CPU's works without the CUDA packages."""

from __future__ import annotations

import functools
import importlib
from typing import Any


@functools.cache
def gpu_compiler() -> Any:
    """The module `gpu` of this package."""
    try:
        return importlib.import_module(".gpu", __package__)
    except Exception as error:  # mismatched binary packages fail with all manner of classes
        raise ImportError(
            f"the CUDA packages do not load ({type(error).__name__}: {error}); `python -m coopkit` says what to install"
        ) from error


def require_numba_cuda(what: str) -> Any:
    """The module `numba.cuda`. Without numba-cuda, Numba has an old one of its own under that name."""
    try:
        return importlib.import_module("numba_cuda") and importlib.import_module("numba.cuda")
    except Exception as error:
        raise ImportError(
            f"{what} needs numba-cuda, which does not load ({type(error).__name__}: {error}); "
            "run `pip install numba-cuda`, or `python -m coopkit` for the release that fits"
        ) from error
