"""A rolling total by time: that of the last hour, of ticks that come at random."""

import numpy as np

import coopkit
from benches._benchmark import Axis, Point
from benches._workload import Candidate, Workload, impl, ring_axis
from benches.peers.libraries import in_numpy_or_cupy, require, require_add
from benches.workloads._common import SCALE, scaled

TICKS = 2**23
HOUR = 3600 * 10**6
_WALKING_BACK = """
float largest = x[i];
for (long long j = i - 1; j >= 0 && times[j] > times[i] - window; j--) largest = fmaxf(largest, x[j]);
out = largest;
"""


class RollingByTime(Workload):
    name = "rolling_by_time"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [Axis("Ticks", (1030, 16)), SCALE, ring_axis("max")]

    def set_up(self, point: Point) -> None:
        count = scaled(TICKS, point["Scale"], self.machine)
        times = np.random.default_rng(1).exponential(HOUR / point["Ticks"], count).cumsum().astype(np.int64)
        x = self.subject.items((count,), span=2 * point["Ticks"])
        self.x, self.times = self.put(x), self.put(times)
        self.expect(self.oracle.ranges(x, np.searchsorted(times, times - HOUR, "right")), x, times)

    @impl("coopkit")
    def ours(self) -> Candidate:
        options = {"by": self.times, "out": self.out, "stream": self.machine.stream, "check": False}
        return Candidate(lambda: coopkit.rolling(self.x, HOUR, self.ring, **options))

    @impl("cupy", cpu=False)
    def cupy(self) -> Candidate:
        require_add("CuPy", self.subject, np.maximum)
        cupy, x, times, out = in_numpy_or_cupy(self.machine, self.x, self.times, self.out)
        kernel = cupy.ElementwiseKernel("raw float32 x, raw int64 times, int64 window", "float32 out", _WALKING_BACK)
        return Candidate(lambda: kernel(x, times, HOUR, out))

    def _method(self, peer: str) -> str:
        return "sum" if require_add(peer, self.subject, np.add, np.maximum) is np.add else "max"

    @impl("pandas", gpu=False)
    def pandas(self) -> Candidate:
        method, x = self._method("pandas"), require("pandas").Series(self.x, self.times.view("M8[us]"))
        return Candidate(lambda: getattr(x.rolling("1h"), method)(), result=lambda totals: np.array(totals))

    @impl("polars", gpu=False)
    def polars(self) -> Candidate:
        method, series = self._method("Polars"), require("polars").Series
        roll, times = getattr(series(self.x), f"rolling_{method}_by"), series(self.times.view("M8[us]"))
        return Candidate(lambda: roll(times, "1h"), result=lambda totals: totals.to_numpy(writable=True))
