"""Launches the kernels of `benches.kernels` on a workload's arrays."""

import functools
import math
import warnings
from typing import Any

import coopkit
from benches._arrays import Arrays, fields
from benches._workload import Candidate

NAME = "coopkit-kernel"
_THREADS, _SUM_THREADS = 256, 512
# How many bytes of input each thread takes.
_SCALE_BYTES, _SUM_BYTES, _SCAN_BYTES = 16, 64, 128
_VECTOR = 4

_made: dict[tuple[str, int, int], tuple[Any, Any]] = {}


def _kernel(maker: str, ring: Any, threads: int, items: int) -> Any:
    """A ring need not be hashable. Holding on to it keeps its id from being reused."""
    from benches import kernels

    if (key := (maker, id(ring), items)) not in _made:
        _made[key] = ring, getattr(kernels, maker)(ring, threads, items)
    return _made[key][1]


def _bound(kernel: Any, threads: int, items: int, array: Arrays, stream: Any) -> tuple[Any, int]:
    """The kernel with a grid that covers `array`, and the blocks in that."""
    blocks = max(1, math.ceil(fields(array)[0].size / (threads * items)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # the small cases are meant to be small
        return kernel[blocks, threads, stream], blocks


def _over(maker: str, size: int, ring: Any, x: Arrays, stream: Any, threads: int = _THREADS) -> tuple[Any, int]:
    items = max(1, size // sum(field.dtype.itemsize for field in fields(x)))
    return _bound(_kernel(maker, ring, threads, items), threads, items, x, stream)


def scale(ring: Any, x: Arrays, alpha: Any, out: Arrays, stream: Any) -> Candidate:
    return Candidate(functools.partial(_over("make_scale", _SCALE_BYTES, ring, x, stream)[0], x, alpha, out))


def reduce(ring: Any, x: Arrays, out: Arrays, stream: Any) -> Candidate:
    launch, blocks = _over("make_sum", _SUM_BYTES, ring, x, stream, _SUM_THREADS)
    return Candidate(functools.partial(launch, coopkit.grid.workspace(ring, blocks, like=x), x, out))


def scan(ring: Any, x: Arrays, out: Arrays, stream: Any) -> Candidate:
    launch, blocks = _over("make_scan", _SCAN_BYTES, ring, x, stream)
    return Candidate(functools.partial(launch, coopkit.grid.workspace(ring, blocks, like=x), x, out))


def scatter_add(ring: Any, x: Any, index: Any, out: Any, stream: Any) -> Candidate:
    width = x.shape[1]
    items = math.gcd(width, _VECTOR)
    clear_kernel, scatter_kernel = _kernel("make_scatter_add", ring, _THREADS, items)
    clear, _ = _bound(clear_kernel, _THREADS, _VECTOR, out, stream)
    scatter, _ = _bound(scatter_kernel, _THREADS, items, x, stream)

    def launch() -> None:
        clear(out)
        scatter(x, index, width, out)

    return Candidate(launch)
