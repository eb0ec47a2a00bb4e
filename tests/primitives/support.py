"""What the tests of primitives share: the groups of a block, and compiling without a card."""

from numba import cuda

from benches._mlir import under_mlir
from coopkit._compiler.user_kernels import without_asking_the_device

from ..support.emulator.mlir import signature_for, without_a_card


def groups_of(threads, width):
    """The threads of each logical warp."""
    return [
        slice(first, min(first + width, warp + 32, threads))
        for warp in range(0, threads, 32)
        for first in range(warp, min(warp + 32, threads), width)
    ]


def compile_kernel(function, *types):
    with without_asking_the_device():
        return cuda.compile_ptx(function, types, cc=(9, 0))[0]


def compile_under_mlir(function, *arguments, arch="sm_90a", **options):
    """The cubin of a kernel for arguments like these."""
    with without_a_card(arch):
        return under_mlir(function, **options).compile(signature_for(arguments)).metadata["cubin"]
