"""What the tests of primitives share: the groups of a block, and compiling without a card."""

from unittest import mock

import pytest
from numba import cuda

from benches._mlir import under_mlir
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


def compile_under_mlir(function, *arguments, **options):
    """The cubin of a kernel for arguments like these."""
    tools = pytest.importorskip("numba_cuda_mlir.tools")
    typeof = pytest.importorskip("numba_cuda_mlir.numba_cuda.typing.typeof").typeof
    with mock.patch.object(tools, "get_gpu_compute_capability", lambda form=str: {str: "sm_90a"}.get(form, (9, 0))):
        return under_mlir(function, **options).compile(tuple(map(typeof, arguments))).metadata["cubin"]
