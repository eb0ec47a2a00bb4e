"""Launches the kernels of `benches.kernels` on a workload's arrays."""

import functools
import math
import warnings
from dataclasses import dataclass
from typing import Any

import coopkit
from benches._arrays import Arrays, fields
from benches._mlir import launch_under_mlir
from benches._workload import Candidate

NAME, MLIR_NAME = "coopkit-kernel", "coopkit-mlir"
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


@dataclass(frozen=True)
class Launches:
    ring: Any
    stream: Any
    is_mlir: bool = False

    def _bound(self, kernel: Any, threads: int, items: int, array: Arrays) -> tuple[Any, int]:
        """The kernel with a grid that covers `array`, and the blocks in that."""
        blocks = max(1, math.ceil(fields(array)[0].size / (threads * items)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Grid size")  # the small cases are meant to be small
            grid = blocks, threads, self.stream
            return launch_under_mlir(kernel, *grid) if self.is_mlir else kernel[grid], blocks

    def _over(self, maker: str, size: int, x: Arrays, threads: int = _THREADS) -> tuple[Any, int]:
        items = max(1, size // sum(field.dtype.itemsize for field in fields(x)))
        return self._bound(_kernel(maker, self.ring, threads, items), threads, items, x)

    def scale(self, x: Arrays, alpha: Any, out: Arrays) -> Candidate:
        return Candidate(functools.partial(self._over("make_scale", _SCALE_BYTES, x)[0], x, alpha, out))

    def reduce(self, x: Arrays, out: Arrays) -> Candidate:
        launch, blocks = self._over("make_sum", _SUM_BYTES, x, _SUM_THREADS)
        return Candidate(functools.partial(launch, coopkit.grid.workspace(self.ring, blocks, like=x), x, out))

    def scan(self, x: Arrays, out: Arrays) -> Candidate:
        launch, blocks = self._over("make_scan", _SCAN_BYTES, x)
        return Candidate(functools.partial(launch, coopkit.grid.workspace(self.ring, blocks, like=x), x, out))

    def scatter_add(self, x: Any, index: Any, out: Any) -> Candidate:
        width = x.shape[1]
        items = math.gcd(width, _VECTOR)
        clear_kernel, scatter_kernel = _kernel("make_scatter_add", self.ring, _THREADS, items)
        clear, _ = self._bound(clear_kernel, _THREADS, _VECTOR, out)
        scatter, _ = self._bound(scatter_kernel, _THREADS, items, x)

        def launch() -> None:
            clear(out)
            scatter(x, index, width, out)

        return Candidate(launch)
