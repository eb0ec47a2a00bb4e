"""What only the insides of a Numba device array can tell."""

from __future__ import annotations

from typing import Any


def is_freed_after_a_wait(array: Any) -> bool:
    """Numba frees its own allocations with `cuMemFree`, which waits for the device, as its own kernels need too.

    An array that wraps another library's memory, or a pool's, has another owner.
    """
    from numba.cuda.cudadrv.driver import AutoFreePointer

    return isinstance(getattr(getattr(array, "gpu_data", None), "owner", None), AutoFreePointer)
