"""Kernels that numba-cuda-mlir compiled, on the emulated machine. Only the linker's part is left to a card."""

import functools
import re
from unittest import mock

import numpy as np
import pytest

from benches._mlir import under_mlir
from coopkit.testing._arguments import leaves, pack
from coopkit.testing._host_kernel import HostKernel, machine_lock
from coopkit.testing._retarget.module import compile_for_host


def without_a_card(arch="sm_90a"):
    tools, pair = pytest.importorskip("numba_cuda_mlir.tools"), divmod(int(arch.strip("sm_a")), 10)
    return mock.patch.object(tools, "get_gpu_compute_capability", lambda form=str: arch if form is str else pair)


def signature_for(arguments):
    return tuple(map(pytest.importorskip("numba_cuda_mlir.numba_cuda.typing.typeof").typeof, arguments))


@functools.cache
def _loaded(kernel, signature):
    with without_a_card():
        compiled, text = kernel.compile(signature), kernel.inspect_llvm(signature)
    calls = [item._data for item in compiled.metadata["linked_external_link_items"]]
    modules = [
        re.sub(r"(?m)^@llvm\.used.*|\bptx_kernel\b", "", text),
        *(text for each in calls for text in each.modules),
    ]
    with machine_lock:
        return HostKernel(*compile_for_host(modules, compiled.metadata["func_name"]))


def _words(value):
    """An array is its address twice, an offset, its shape, and its strides in items."""
    if not isinstance(value, np.ndarray):
        return pack([value])[0]
    return [value.ctypes.data, value.ctypes.data, 0, *value.shape, *(each // value.itemsize for each in value.strides)]


def launch(function, grid, block, *arguments, **options):
    if options.get("debug"):
        pytest.skip("the emulator cannot read this compiler's debug information")
    kernel, values = (
        _loaded(under_mlir(function, **options), signature_for(arguments)),
        list(leaves(arguments, "a kernel")),
    )
    grid, block = ([*np.atleast_1d(each).tolist(), 1, 1][:3] for each in (grid, block))
    kernel.run(grid, block, [word for each in values for word in _words(each)], pack(values)[1], seed=0)
