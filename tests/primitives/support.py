"""What the tests of primitives share: the groups of a block, and compiling without a card."""

from numba import cuda

from coopkit._compiler.user_kernels import without_asking_the_device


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
