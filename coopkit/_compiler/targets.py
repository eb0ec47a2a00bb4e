"""Loads the compiler of a back end when it is first needed, so that the CPU's works without the CUDA packages."""

from __future__ import annotations

import functools
import importlib
from typing import Any

OLDEST_ARCH = 75


@functools.cache
def target(on_gpu: bool) -> Any:
    """The module `gpu` or `cpu` of this package."""
    if not on_gpu:
        return importlib.import_module(".cpu", __package__)
    try:
        return importlib.import_module(".gpu", __package__)
    except Exception as error:  # mismatched binary packages fail with all manner of classes
        raise ImportError(
            f"the CUDA packages do not load ({type(error).__name__}: {error}); `python -m coopkit` says what to install"
        ) from error
