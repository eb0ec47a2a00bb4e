"""Which compilers make the GPU's code, for the keys of the disk cache."""

from __future__ import annotations

import functools
import os
import site
import sys
from collections.abc import Iterable

from .cache import cached
from .targets import gpu_compiler


def _stamps(paths: Iterable[str]) -> list[tuple[int, int]]:
    return [(each.st_size, each.st_mtime_ns) for each in map(os.stat, paths)]


@functools.cache
def toolkit() -> str:
    """Names the NVVM and the nvJitLink that this process would use, whether from wheels, conda or the system."""
    # Finding them loads them, which takes longer than a whole cached call. So their places are remembered until a
    # package is installed, or anything else changes that the search goes by.
    folders = [*site.getsitepackages(), site.getusersitepackages(), *sys.path[1:], "/etc/ld.so.cache"]
    search = [(each, _stamps([each])) for each in folders if os.path.exists(each)]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("CUDA_", "CONDA_PREFIX", "LD_")))
    try:
        return str(_stamps(cached(f"toolkit {search} {settings}", gpu_compiler().parts)))
    except FileNotFoundError:
        return str(_stamps(gpu_compiler().parts()))
