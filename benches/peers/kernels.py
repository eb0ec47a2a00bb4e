"""The peers written in CUDA C++, compiled by NVRTC."""

from collections.abc import Callable
from concurrent.futures import Future
from importlib import resources
from typing import Any

import numpy as np

from benches._machine import Gpu, address
from benches.peers.background import job
from benches.peers.libraries import require

_BASELINE_THREADS, _BASELINE_MAX_BLOCKS = 256, 4096


def compile_file(name: str, capability: tuple[int, ...], target: str = "cubin", **options: Any) -> Any:
    from cuda.core import Program, ProgramOptions

    source = resources.files("benches.peers").joinpath(name).read_text()
    settings = ProgramOptions(arch="sm_{}{}".format(*capability), std="c++17", **options)
    return Program(source, "c++", options=settings).compile(target)


def compile_block_or(capability: tuple[int, ...], threads: int) -> Any:
    paths = require("cuda.cccl").get_include_paths()
    # cuda-cccl's headers come first, since the toolkit may have an older CUB of its own.
    headers = [str(paths.cub), str(paths.cuda)]
    return compile_file("block_or.cu", capability, include_path=headers, define_macro=("THREADS", str(threads)))


def start_block_or(machine: Gpu, threads: int) -> Future[Any]:
    return job(compile_block_or, machine.compute_capability, threads)


def block_or(machine: Gpu, threads: int, x: Any, out: Any) -> Callable[[], None]:
    kernel = start_block_or(machine, threads).result().get_kernel("block_or")
    return _launcher(machine, kernel, out.size, threads, address(x), address(out))


def baseline_scatter(machine: Gpu, index: Any, x: Any, out: Any) -> Callable[[], None]:
    module = job(compile_file, "scatter_baseline.cu", machine.compute_capability).result()
    width = x.shape[1]
    name, sizes = ("scatter_64", [x.size // 4]) if width == 64 else ("scatter_any", [x.size, width])
    blocks = min(-(-sizes[0] // _BASELINE_THREADS), _BASELINE_MAX_BLOCKS)
    arguments = address(index), address(x), address(out), *map(np.int64, sizes)
    scatter = _launcher(machine, module.get_kernel(name), blocks, _BASELINE_THREADS, *arguments)

    def launch() -> None:
        machine.fill_bytes(out, 0)
        scatter()

    return launch


def _launcher(machine: Gpu, kernel: Any, blocks: int, threads: int, *arguments: Any) -> Callable[[], None]:
    """cuda.core passes a Python int as a pointer, and a NumPy scalar as its own type."""
    from cuda.core import LaunchConfig, Stream, launch

    stream, config = Stream.from_handle(machine.stream_handle), LaunchConfig(grid=int(blocks), block=threads)
    return lambda: launch(stream, config, kernel, *arguments)
