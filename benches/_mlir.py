"""The text of a `numba.cuda` kernel under numba-cuda-mlir, so that both compilers are given the very same code."""

import functools
from types import CellType, FunctionType
from typing import Any

from benches._arrays import each
from benches.peers.libraries import require


@functools.cache
def under_mlir(kernel: Any, **options: Any) -> Any:
    """As if the file of this function, or of this jitted one, had begun `from numba_cuda_mlir import cuda`."""
    from numba import cuda

    other = require("numba_cuda_mlir.cuda")
    function = getattr(kernel, "py_func", kernel)

    def translated(value: Any) -> Any:
        if isinstance(value, cuda.dispatcher.CUDADispatcher):
            return under_mlir(value, device=True)
        return other if value is cuda else value

    names = function.__globals__
    read = {name: translated(names[name]) for name in function.__code__.co_names if name in names}
    cells = tuple(CellType(translated(cell.cell_contents)) for cell in function.__closure__ or ())
    return other.jit(**options)(FunctionType(function.__code__, names | read, None, function.__defaults__, cells))


def launch_under_mlir(kernel: Any, blocks: int, threads: int, stream: Any) -> Any:
    """In place of `kernel[blocks, threads, stream]`. Neither compiler takes the other's streams or arrays."""
    launch = under_mlir(kernel)[blocks, threads, int(stream.__cuda_stream__()[1])]
    other = require("numba_cuda_mlir.cuda")

    def translated(value: Any) -> Any:
        return other.as_cuda_array(value, sync=False) if hasattr(value, "__cuda_array_interface__") else value

    return lambda *arguments: launch(*(each(translated, argument) for argument in arguments))
