"""A rolling total of a vector, for narrow and for wide windows."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import coopkit
from benches._benchmark import Axis, Point, Skip
from benches._workload import Candidate, Workload, impl, returned, ring_axis
from benches.peers.libraries import compiled, in_numpy_or_cupy, in_torch, require, require_add
from benches.workloads._common import SCALE, scaled

ITEMS = 2**26
_WIDEST_FOR_A_LOOP = 1024  # A peer that reads each window whole would take seconds beyond this.


class Rolling(Workload):
    name = "rolling"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [Axis("Window", (16, 1000, 100_000)), SCALE, ring_axis("max")]

    def set_up(self, point: Point) -> None:
        self.window = point["Window"]
        x = self.subject.items((scaled(ITEMS, point["Scale"], self.machine),), span=self.window)
        self.x = self.put(x)
        self.expect(self.oracle.rolling(x, self.window), x)

    @impl("coopkit")
    def ours(self) -> Candidate:
        options = {"out": self.out, "stream": self.machine.stream, "check": False}
        return Candidate(lambda: coopkit.rolling(self.x, self.window, self.ring, **options))

    def _require_a_maximum(self, peer: str, reads_each_window: bool) -> None:
        require_add(peer, self.subject, np.maximum)
        if reads_each_window and self.window > _WIDEST_FOR_A_LOOP:
            raise Skip(f"{peer} reads each window whole")

    def _in_torch(self, wrap: Callable[[Any, Any], Any], maxima: Callable[[Any, Any], Any]) -> Candidate:
        self._require_a_maximum("torch", reads_each_window=True)
        torch, x = in_torch(self.machine, self.x)

        def padded(x: Any) -> Any:
            return maxima(torch, torch.nn.functional.pad(x, (self.window - 1, 0), value=-np.inf))

        return Candidate(functools.partial(wrap(torch, padded), x), result=returned)

    @impl("torch")
    def torch(self) -> Candidate:
        return self._in_torch(
            lambda torch, function: function, lambda torch, x: torch.max_pool1d(x[None], self.window, 1)
        )

    @impl("torch-compile", cpu=False)
    def torch_compile(self) -> Candidate:
        return self._in_torch(compiled, lambda torch, x: x.unfold(0, self.window, 1).amax(1))

    @impl("cupy", cpu=False)
    def cupy(self) -> Candidate:
        self._require_a_maximum("CuPy", reads_each_window=True)
        return self._filter("cupyx.scipy.ndimage")

    @impl("scipy", gpu=False)
    def scipy(self) -> Candidate:
        self._require_a_maximum("SciPy", reads_each_window=False)
        return self._filter("scipy.ndimage")

    def _filter(self, module: str) -> Candidate:
        (_, x, out), maxima = in_numpy_or_cupy(self.machine, self.x, self.out), require(module).maximum_filter1d
        return Candidate(lambda: maxima(x, self.window, output=out, mode="nearest", origin=(self.window - 1) // 2))

    @impl("pandas", gpu=False)
    def pandas(self) -> Candidate:
        name = "sum" if require_add("pandas", self.subject, np.add, np.maximum) is np.add else "max"
        windows = require("pandas").Series(self.x).rolling(self.window, min_periods=1)
        return Candidate(getattr(windows, name), result=lambda totals: np.array(totals))
