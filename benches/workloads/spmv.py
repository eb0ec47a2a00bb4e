"""A CSR matrix times a vector or a block of columns."""

import functools
import math
import warnings

import numpy as np

import coopkit
from benches._benchmark import Axis, Point, Skip
from benches._threads import for_ranges
from benches._workload import Candidate, Workload, impl, returned, ring_axis
from benches.peers.libraries import in_numpy_or_cupy, in_torch, require
from benches.workloads._common import SCALE, destinations, require_mul, scaled

ROWS, ENTRIES, GRID_POINTS = 2**20, 2**24, 2048 * 2048


def _offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate(([0], np.cumsum(counts))).astype(np.int32)


@functools.lru_cache(maxsize=1)
def random_pattern(rows: int, entries: int, zipf: bool) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and columns of a square matrix whose entries fall in rows as the scatter cases' edges do."""
    counts = np.minimum(np.bincount(destinations(entries, rows, zipf), minlength=rows), rows)
    offsets = _offsets(counts)
    row_of_entry = np.repeat(np.arange(rows, dtype=np.int32), counts)
    columns = np.empty(offsets[-1], np.int32)

    def draw(start: int, stop: int) -> None:
        # A row's k-th entry falls in the k-th of its equal strips, so columns are sorted and distinct.
        row = row_of_entry[start:stop]
        k, strips = np.arange(start, stop) - offsets[row], counts[row]
        columns[start:stop] = np.random.default_rng([3, start]).integers(k * rows // strips, (k + 1) * rows // strips)

    for_ranges(draw, columns.size)
    return offsets, columns


@functools.lru_cache(maxsize=1)
def stencil_pattern(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and columns of the five-point stencil on a square grid."""
    neighbours = np.arange(side * side, dtype=np.int32)[:, None] + np.array([-side, -1, 0, 1, side], np.int32)
    inside = np.ones((side, side, 5), bool)
    inside[0, :, 0] = inside[:, 0, 1] = inside[:, -1, 3] = inside[-1, :, 4] = False
    return _offsets(inside.sum(axis=2).reshape(-1)), neighbours[inside.reshape(-1, 5)]


class Spmv(Workload):
    name = "spmv"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        rings = ring_axis("float32-sum", "min-plus", "bitset")
        return [rings, Axis("Width", (1, 64)), SCALE, Axis("Case", ("uniform", "zipf", "stencil"))]

    def set_up(self, point: Point) -> None:
        require_mul(self.subject)
        if point["Case"] == "stencil":
            points = scaled(5 * GRID_POINTS, point["Scale"], self.machine) // 5
            offsets, columns = stencil_pattern(math.isqrt(points))
        else:
            rows, entries = (scaled(size, point["Scale"], self.machine) for size in (ROWS, ENTRIES))
            offsets, columns = random_pattern(rows, entries, point["Case"] == "zipf")
        self.rows, self.width = offsets.size - 1, point["Width"]
        x = self.subject.items((self.rows,) if self.width == 1 else (self.rows, self.width), span=32)
        # A bitset follows edges and has no use for weights.
        self.pattern = self.subject.name == "bitset"
        values = np.full(columns.size, self.ring.one) if self.pattern else self.subject.items(columns.shape, 32, seed=4)
        self.matrix, self.x = (self.put(offsets), self.put(columns), self.put(values)), self.put(x)
        self.expect(self.oracle.spmv(offsets, columns, values, x), x, offsets, columns, () if self.pattern else values)
        self.elements = columns.size * self.width

    def _require_float_sum(self, peer: str) -> None:
        if self.subject.add is not np.add or self.x.dtype.kind != "f":
            raise Skip(f"{peer} cannot express the ring")

    @impl("coopkit")
    def ours(self) -> Candidate:
        options = {"pattern": self.pattern, "out": self.out, "stream": self.machine.stream, "check": False}
        return Candidate(lambda: coopkit.spmv(self.matrix, self.x, self.ring, **options))

    @impl("torch")
    def torch(self) -> Candidate:
        """On a GPU this is cuSPARSE."""
        self._require_float_sum("torch")
        torch, *csr, x, out = in_torch(self.machine, *self.matrix, self.x, self.out)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # that CSR tensors are in beta
            matrix = torch.sparse_csr_tensor(*csr, size=(self.rows, self.rows), check_invariants=False)
        # Unlike `mv` and `mm`, these do not clear the output first.
        multiply = torch.addmv if self.width == 1 else torch.addmm
        return Candidate(lambda: multiply(out, matrix, x, beta=0, out=out))

    @impl("cupy", cpu=False)
    def cupy(self) -> Candidate:
        """cuSPARSE again, without torch's layers."""
        self._require_float_sum("CuPy")
        if self.width > 1:
            raise Skip("CuPy gives cuSPARSE only column-major blocks")
        _, offsets, columns, values, x, out = in_numpy_or_cupy(self.machine, *self.matrix, self.x, self.out)
        matrix = require("cupyx.scipy.sparse").csr_matrix((values, columns, offsets), shape=(self.rows, self.rows))
        matrix.has_canonical_format = True
        cusparse = require("cupyx.cusparse")
        return Candidate(lambda: cusparse.spmv(matrix, x, y=out))

    @impl("scipy", gpu=False)
    def scipy(self) -> Candidate:
        self._require_float_sum("SciPy")
        matrix = require("scipy.sparse").csr_matrix(self.matrix[::-1], shape=(self.rows, self.rows))
        return Candidate(lambda: matrix @ self.x, result=returned)
