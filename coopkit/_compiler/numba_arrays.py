"""What only the insides of a Numba device array can tell."""

from __future__ import annotations

from typing import Any

from .targets import load_kernel_compiler


def is_of_mlir(array: Any) -> bool:
    return type(array).__module__.startswith("numba_cuda_mlir.")


def numba_package(is_mlir: bool) -> Any:
    """The module `cuda` that makes device arrays."""
    return load_kernel_compiler("numba-cuda-mlir" if is_mlir else "numba-cuda", "a new array beside one of this kind")


def is_freed_after_a_wait(array: Any) -> bool:
    """Numba frees its own allocations with `cuMemFree`, which waits for the device, as its own kernels need too.

    An array that wraps another library's memory, or a pool's, has another owner.
    """
    owner = getattr(getattr(array, "gpu_data", None), "owner", None)
    return any(kind.__name__ == "AutoFreePointer" for kind in type(owner).__mro__)
