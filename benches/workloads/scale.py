"""`ring.mul(alpha, x[i])` for every item."""

from typing import Any

import numpy as np

import coopkit
from benches._arrays import each
from benches._benchmark import Axis, Point, Skip
from benches._workload import Candidate, Workload, impl
from benches.peers.libraries import in_numpy_or_cupy, in_torch, require_add
from benches.workloads import _user_kernels
from benches.workloads._common import dense_axes, plain_copy, require_mul


class Scale(Workload):
    name = "scale"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return dense_axes(on_gpu)

    def set_up(self, point: Point) -> None:
        require_mul(self.subject)
        self.alpha = each(_factor, self.subject.dt)
        self.host_x = self.subject.items((point["Elements"],), span=32)
        self.x = self.put(self.host_x)
        self.expect(self.oracle.scale(self.host_x, self.alpha), self.host_x)

    @impl("coopkit")
    def ours(self) -> Candidate:
        return Candidate(lambda: coopkit.scale(self.x, self.alpha, self.ring, out=self.out, stream=self.machine.stream))

    @impl(_user_kernels.NAME, cpu=False)
    def user_kernel(self, is_mlir: bool = False) -> Candidate:
        return _user_kernels.Launches(self.ring, self.machine.stream, is_mlir).scale(self.x, self.alpha, self.out)

    @impl(_user_kernels.MLIR_NAME, cpu=False)
    def user_kernel_under_mlir(self) -> Candidate:
        return self.user_kernel(is_mlir=True)

    @impl("copy")
    def copy(self) -> Candidate:
        return plain_copy(self.machine, self.x, self.out, self.host_x)

    @impl("torch")
    def torch(self) -> Candidate:
        require_add("torch", self.subject, np.add)
        torch, x, out = in_torch(self.machine, self.x, self.out)
        alpha = self.alpha.item()
        return Candidate(lambda: torch.mul(x, alpha, out=out))

    @impl("cupy", cpu=False)
    def cupy(self) -> Candidate:
        return self._ufunc("CuPy")

    @impl("numpy", gpu=False)
    def numpy(self) -> Candidate:
        return self._ufunc("NumPy")

    def _ufunc(self, peer: str) -> Candidate:
        if not self.subject.mul:
            raise Skip(f"{peer} cannot express the ring")
        library, x, out = in_numpy_or_cupy(self.machine, self.x, self.out)
        mul = getattr(library, self.subject.mul.__name__)
        return Candidate(lambda: mul(self.alpha, x, out=out))


def _factor(dtype: np.dtype) -> Any:
    """Neither a zero nor a one. As a 64-bit mask it keeps bits of both words."""
    return dtype.type(0x0F0F_0F0F_0F0F_0F0F if dtype == np.uint64 else 3)
