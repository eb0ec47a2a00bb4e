"""Which compilers make the GPU's code, for the keys of the disk cache."""

from __future__ import annotations

import functools
import os
import site
import sys
from collections.abc import Iterable

from .cache import cached
from .functions import compiler_for


def compiler_version(on_gpu: bool) -> str:
    """That of the package that turns a ring into LLVM IR. Numba's own is part of every key."""
    if not on_gpu:
        return "cpu"
    compiler_for(on_gpu)
    import numba_cuda

    return f"gpu {numba_cuda.__version__}"


def _find_parts() -> list[str]:
    from cuda.pathfinder import load_nvidia_dynamic_lib
    from numba.cuda.cudadrv import libs

    paths = libs.get_cudalib("nvvm"), libs.get_libdevice(), load_nvidia_dynamic_lib("nvJitLink").abs_path
    return list(map(str, paths))


def _stamps(paths: Iterable[str]) -> list[tuple[int, int]]:
    return [(each.st_size, each.st_mtime_ns) for each in map(os.stat, paths)]


@functools.cache
def toolkit() -> str:
    """Names the NVVM and the nvJitLink that this process would use, whether from wheels, conda or the system."""
    version = compiler_version(on_gpu=True)
    # Finding them loads them, which takes longer than a whole cached call. So their places are remembered until a
    # package is installed, or anything else changes that the search goes by.
    folders = [*site.getsitepackages(), site.getusersitepackages(), *sys.path[1:], "/etc/ld.so.cache"]
    search = [(each, _stamps([each])) for each in folders if os.path.exists(each)]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("CUDA_", "CONDA_PREFIX", "LD_")))
    try:
        return f"{version} {_stamps(cached(f'toolkit {search} {settings}', _find_parts))}"
    except FileNotFoundError:
        return f"{version} {_stamps(_find_parts())}"
