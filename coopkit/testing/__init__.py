"""Runs a `@cuda.jit` kernel without a GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._compiler import load_kernel_compiler

if TYPE_CHECKING:
    from ._launch import EmulatedKernel

__all__ = ["emulate"]


def emulate(kernel: Any) -> EmulatedKernel:
    """`emulate(kernel)[grid, block](*arguments)` runs a `@cuda.jit` kernel on NumPy arrays, in place, on the CPU.

    An access out of bounds, a barrier that some threads miss, a trap and a wait that cannot end each raise a
    `RuntimeError` that names the block and the thread.
    """
    load_kernel_compiler("numba-cuda", "emulate")
    from ._launch import EmulatedKernel  # so that `import coopkit` does not pay for the emulator

    # The kernel keeps it, so that it is compiled once for each signature and goes when the kernel does.
    if getattr(kernel, "_coopkit_emulated", None) is None:
        kernel._coopkit_emulated = EmulatedKernel(kernel)
    return kernel._coopkit_emulated  # type: ignore[no-any-return]
