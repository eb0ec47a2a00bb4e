"""A whole vector reduced to one value."""

import numpy as np

import coopkit
from benches._benchmark import Axis, Point
from benches._machine import Machine
from benches._rings import Subject
from benches._workload import Candidate, Workload, impl, returned
from benches.peers import compute
from benches.peers.libraries import in_numpy_or_cupy, in_torch, require_add
from benches.workloads import _user_kernels
from benches.workloads._common import dense_axes


class Reduce(Workload):
    name = "reduce"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return dense_axes(on_gpu)

    @classmethod
    def start_compiling(cls, machine: Machine, point: Point, subject: Subject) -> None:
        compute.start_compiling(machine, "reduce_into", point, subject)

    def set_up(self, point: Point) -> None:
        x = self.subject.items((point["Elements"],), span=point["Elements"])
        self.x = self.put(x)
        self.expect(self.oracle.reduce(x), x)

    @impl("coopkit")
    def ours(self) -> Candidate:
        return Candidate(lambda: coopkit.reduce(self.x, self.ring, out=self.out, stream=self.machine.stream))

    @impl(_user_kernels.NAME, cpu=False)
    def user_kernel(self, is_mlir: bool = False) -> Candidate:
        return _user_kernels.Launches(self.ring, self.machine.stream, is_mlir).reduce(self.x, self.out)

    @impl(_user_kernels.MLIR_NAME, cpu=False)
    def user_kernel_under_mlir(self) -> Candidate:
        return self.user_kernel(is_mlir=True)

    @impl(compute.NAME, cpu=False)
    def cub(self) -> Candidate:
        bind = compute.prepare(self.machine, "reduce_into", self.subject)
        return Candidate(bind(d_in=self.x, d_out=self.out, num_items=self.elements))

    @impl("torch")
    def torch(self) -> Candidate:
        require_add("torch", self.subject, np.add)
        torch, x, out = in_torch(self.machine, self.x, self.out)
        return Candidate(lambda: torch.sum(x, 0, keepdim=True, dtype=x.dtype, out=out))

    @impl("cupy", cpu=False)
    def cupy(self) -> Candidate:
        require_add("CuPy", self.subject, np.add)
        _, x = in_numpy_or_cupy(self.machine, self.x)
        # Given `out`, CuPy would reduce into a new array all the same, and then copy.
        return Candidate(lambda: x.sum(dtype=x.dtype), result=returned)

    @impl("numpy", gpu=False)
    def numpy(self) -> Candidate:
        add = require_add("NumPy", self.subject, np.add, np.bitwise_or, np.maximum, np.minimum)
        return Candidate(lambda: add.reduce(self.x, dtype=self.x.dtype, keepdims=True, out=self.out))
