"""Inclusive scans: of a vector, and along the middle axis of a batch of sequences."""

import numpy as np

import coopkit
from benches._arrays import interleave
from benches._benchmark import Axis, Point
from benches._machine import Machine
from benches._rings import Subject
from benches._workload import Candidate, Workload, impl, ring_axis
from benches.peers import compute
from benches.peers.libraries import in_numpy_or_cupy, in_torch, require_add
from benches.workloads import _user_kernels
from benches.workloads._common import SCALE, dense_axes, plain_copy, scaled

# (batch, steps, channels)
SHAPES = {"wide": (8, 4096, 1024), "long": (1, 2**20, 16)}


class _AlongAxis(Workload):
    axis: int

    def _set_up(self, shape: tuple[int, ...]) -> None:
        self.host_x = self.subject.items(shape, span=shape[self.axis])
        self.x = self.put(self.host_x)
        self.expect(self.oracle.scan(self.host_x, self.axis), self.host_x)

    @impl("coopkit")
    def ours(self) -> Candidate:
        return Candidate(
            lambda: coopkit.scan(self.x, self.ring, axis=self.axis, out=self.out, stream=self.machine.stream)
        )

    @impl("torch")
    def torch(self) -> Candidate:
        require_add("torch", self.subject, np.add)
        torch, x, out = in_torch(self.machine, self.x, self.out)
        return Candidate(lambda: torch.cumsum(x, self.axis, dtype=x.dtype, out=out))

    @impl("cupy", cpu=False)
    def cupy(self) -> Candidate:
        require_add("CuPy", self.subject, np.add)
        cupy, x, out = in_numpy_or_cupy(self.machine, self.x, self.out)
        # Only the flattening form reaches CUB.
        axis = self.axis if x.ndim > 1 else None
        return Candidate(lambda: cupy.cumsum(x, axis=axis, dtype=x.dtype, out=out))

    @impl("numpy", gpu=False)
    def numpy(self) -> Candidate:
        add = require_add("NumPy", self.subject, np.add, np.bitwise_or, np.maximum, np.minimum)
        return Candidate(lambda: add.accumulate(self.x, self.axis, dtype=self.x.dtype, out=self.out))


class Scan(_AlongAxis):
    name = "scan"
    axis = 0

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return dense_axes(on_gpu)

    @classmethod
    def start_compiling(cls, machine: Machine, point: Point, subject: Subject) -> None:
        compute.start_compiling(machine, "inclusive_scan", point, subject)

    def set_up(self, point: Point) -> None:
        self._set_up((point["Elements"],))

    @impl(_user_kernels.NAME, cpu=False)
    def user_kernel(self, is_mlir: bool = False) -> Candidate:
        return _user_kernels.Launches(self.ring, self.machine.stream, is_mlir).scan(self.x, self.out)

    @impl(_user_kernels.MLIR_NAME, cpu=False)
    def user_kernel_under_mlir(self) -> Candidate:
        return self.user_kernel(is_mlir=True)

    @impl(compute.NAME, cpu=False)
    def cub(self) -> Candidate:
        bind = compute.prepare(self.machine, "inclusive_scan", self.subject)
        if not isinstance(self.x, tuple):
            return Candidate(bind(d_in=self.x, d_out=self.out, num_items=self.elements))
        x, out = self.put(interleave(*self.host_x)), self.machine.empty((self.elements,), np.uint64)
        # Compared as floats, since the sign of a zero depends on the order of evaluation.
        return Candidate(
            bind(d_in=x, d_out=out, num_items=self.elements),
            result=lambda _: out.view(np.float32),
            expected=interleave(*self.expected).view(np.float32),
        )


class ScanMiddleAxis(_AlongAxis):
    name = "scan_middle_axis"
    axis = 1

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [SCALE, Axis("Case", tuple(SHAPES)), ring_axis("affine", "float32-sum")]

    def set_up(self, point: Point) -> None:
        batch, steps, channels = SHAPES[point["Case"]]
        self._set_up((batch, scaled(steps, point["Scale"], self.machine), channels))

    @impl("copy")
    def copy(self) -> Candidate:
        return plain_copy(self.machine, self.x, self.out, self.host_x)
