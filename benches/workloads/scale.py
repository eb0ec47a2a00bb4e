"""`ring.mul(alpha, x[i])` for every item."""

from typing import Any

import numpy as np

import coopkit
from benches._arrays import each
from benches._workload import Axis, Point, Skip, Trial, Workload, impl
from benches.peers.libraries import in_numpy_or_cupy, in_torch, require_add
from benches.workloads import _user_kernels
from benches.workloads._common import copy_trial, dense_axes, require_mul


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
    def ours(self) -> Trial:
        return Trial(lambda: coopkit.scale(self.x, self.alpha, self.ring, out=self.out, stream=self.machine.stream))

    @impl(_user_kernels.NAME, cpu=False)
    def user_kernel(self) -> Trial:
        return _user_kernels.scale(self.ring, self.x, self.alpha, self.out, self.machine.stream)

    @impl("copy")
    def copy(self) -> Trial:
        return copy_trial(self.machine, self.x, self.out, self.host_x)

    @impl("torch")
    def torch(self) -> Trial:
        require_add("torch", self.subject, np.add)
        torch, x, out = in_torch(self.machine, self.x, self.out)
        alpha = self.alpha.item()
        return Trial(lambda: torch.mul(x, alpha, out=out))

    @impl("cupy", cpu=False)
    def cupy(self) -> Trial:
        return self._ufunc("CuPy")

    @impl("numpy", gpu=False)
    def numpy(self) -> Trial:
        return self._ufunc("NumPy")

    def _ufunc(self, peer: str) -> Trial:
        if not self.subject.mul:
            raise Skip(f"{peer} cannot express the ring")
        library, x, out = in_numpy_or_cupy(self.machine, self.x, self.out)
        mul = getattr(library, self.subject.mul.__name__)
        return Trial(lambda: mul(self.alpha, x, out=out))


def _factor(dtype: np.dtype) -> Any:
    """Neither a zero nor a one. As a 64-bit mask it keeps bits of both words."""
    return dtype.type(0x0F0F_0F0F_0F0F_0F0F if dtype == np.uint64 else 3)
