"""Products of dense matrices over a ring."""

import functools
import math
from typing import Any

import numpy as np

import coopkit
from benches._arrays import Arrays, each
from benches._benchmark import Axis, Point, Skip
from benches._workload import Candidate, Workload, impl, returned, ring_axis
from benches.peers.libraries import compiled, in_numpy_or_cupy, in_torch
from benches.workloads._common import SCALE, require_mul

# Matrices, rows, depth and columns: on a GPU, and on the CPU. `Scale` multiplies the first of the largest.
CASES = {
    "square": ((1, 4096, 4096, 4096), (1, 512, 512, 512)),
    "batch": ((8192, 64, 64, 64), (128, 64, 64, 64)),
    "odd": ((1, 4095, 4093, 4091), (1, 511, 509, 507)),
    "tiny": ((2**20, 4, 4, 4), (2**14, 4, 4, 4)),
    "vector": ((1, 8192, 8192, 1), (1, 1024, 1024, 1)),
    "long": ((1, 16, 2**20, 16), (1, 16, 2**14, 16)),
}
# Matrices, rows and columns are drawn from so many distinct ones, which lets the oracle check every result in time.
_DISTINCT_MATRICES, _DISTINCT_LINES = 61, 127
# The products that an eager peer holds at once. On the CPU they then stay in the cache.
_PRODUCTS_ON_GPU, _PRODUCTS_ON_CPU = 2**30, 2**18
_TORCH_NAMES = {np.minimum: "amin", np.maximum: "amax"}


class Matmul(Workload):
    name = "matmul"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [ring_axis("min-plus"), SCALE, Axis("Case", ("square", "batch"), tuple(CASES))]

    def set_up(self, point: Point) -> None:
        require_mul(self.subject)
        sizes = list(CASES[point["Case"]][not self.machine.on_gpu])
        sizes[sizes.index(max(sizes))] *= point["Scale"]
        self.sizes = matrices, rows, depth, columns = sizes
        count, height, width = min(matrices, _DISTINCT_MATRICES), *(min(n, _DISTINCT_LINES) for n in (rows, columns))
        a = self.subject.items((count, height, depth), span=depth)
        b = self.subject.items((count, depth, width), span=depth, seed=4)
        rng = np.random.default_rng(5)
        which, down, across = (rng.permutation(n) % m for n, m in ((matrices, count), (rows, height), (columns, width)))
        expected = each(lambda c: c[:, down].take(across, axis=2)[which], self._answer(a, b, count, height, depth))
        a, b = each(lambda x: x[:, down].take(which, axis=0), a), each(lambda x: x.take(across, axis=2)[which], b)
        self.a, self.b = self.put(a), self.put(b)
        self.expect(expected, a, b)
        self.elements = math.prod(sizes)

    def _answer(self, a: Arrays, b: Arrays, count: int, height: int, depth: int) -> Arrays:
        """The matrices of `a` lie along the diagonal of one sparse matrix."""
        offsets = np.arange(count * height + 1) * depth
        columns = np.arange(count * depth).reshape(count, depth).repeat(height, axis=0).ravel()
        flat = self.oracle.spmv(offsets, columns, each(np.ravel, a), each(lambda x: x.reshape(count * depth, -1), b))
        return each(lambda c: c.reshape(count, height, -1), flat)

    @impl("coopkit")
    def ours(self) -> Candidate:
        options = {"out": self.out, "stream": self.machine.stream, "check": False}
        return Candidate(lambda: coopkit.matmul(self.a, self.b, self.ring, **options))

    def _operators(self, peer: str) -> tuple[str, str] | None:
        """The names of the reduction and of the product, or None for plus and times."""
        add, mul = self.subject.add, self.subject.mul
        if add is np.add and self.a.dtype.kind == "f":
            return None
        if add not in _TORCH_NAMES or mul is None:
            raise Skip(f"{peer} cannot express the ring")
        return _TORCH_NAMES[add], mul.__name__

    def _eager(self, peer: str, library: Any, a: Any, b: Any, out: Any) -> Candidate:
        """Broadcasts and reduces, in pieces, since all the products together would not fit in memory."""
        if (names := self._operators(peer)) is None:
            return Candidate(lambda: library.matmul(a, b, out=out))
        total, mul = (getattr(library, name) for name in names)
        matrices, rows, depth, columns = self.sizes
        height = max(1, (_PRODUCTS_ON_GPU if self.machine.on_gpu else _PRODUCTS_ON_CPU) // (depth * columns))
        count = max(1, height // rows)

        def launch() -> None:
            for first in range(0, matrices, count):
                for top in range(0, rows, height):
                    piece = np.s_[first : first + count, top : top + height]
                    products = mul(a[piece][..., None], b[piece[0], None])
                    if peer == "CuPy":  # whose `amin` takes `out` for a dtype
                        out[piece] = total(products, 2)
                    else:
                        total(products, 2, out=out[piece])
                    del products  # so that the next piece takes its memory

        return Candidate(launch)

    @impl("torch")
    def torch(self) -> Candidate:
        self._operators("torch")
        return self._eager("torch", *in_torch(self.machine, self.a, self.b, self.out))

    @impl("torch-compile", cpu=False)
    def torch_compile(self) -> Candidate:
        if (names := self._operators("torch")) is None:
            raise Skip("compiled, this is torch's own product")
        torch, a, b = in_torch(self.machine, self.a, self.b)
        total, mul = (getattr(torch, name) for name in names)
        product = compiled(torch, lambda a, b: total(mul(a[..., None], b[:, None]), 2))
        return Candidate(functools.partial(product, a, b), result=returned)

    @impl("cupy", cpu=False)
    def cupy(self) -> Candidate:
        self._operators("CuPy")
        return self._eager("CuPy", *in_numpy_or_cupy(self.machine, self.a, self.b, self.out))

    @impl("numpy", gpu=False)
    def numpy(self) -> Candidate:
        return self._eager("NumPy", np, self.a, self.b, self.out)
