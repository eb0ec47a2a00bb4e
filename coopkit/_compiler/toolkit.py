"""Which compilers make the GPU's code, for the keys of the disk cache."""

from __future__ import annotations

import functools
import os

from .functions import compiler_for


def compiler_version(on_gpu: bool) -> str:
    """That of the package that turns a ring into LLVM IR. Numba's own is part of every key."""
    if not on_gpu:
        return "cpu"
    compiler_for(on_gpu)
    import numba_cuda

    return f"gpu {numba_cuda.__version__}"


@functools.cache
def toolkit() -> str:
    """Names the NVVM and the nvJitLink that this process would use, whether from wheels, conda or the system."""
    version = compiler_version(on_gpu=True)
    from cuda.pathfinder import load_nvidia_dynamic_lib
    from numba.cuda.cudadrv import libs

    paths = libs.get_cudalib("nvvm"), libs.get_libdevice(), load_nvidia_dynamic_lib("nvJitLink").abs_path
    files = [os.stat(path) for path in paths]
    return f"{version} {[(each.st_size, each.st_mtime_ns) for each in files]}"
