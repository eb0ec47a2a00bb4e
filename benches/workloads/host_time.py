"""The wall-clock time for which a small, warm call keeps Python busy, allocating its result included."""

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import coopkit
from benches._benchmark import Axis, Skip, Trial
from benches._workload import Candidate, impl, returned
from benches.peers.libraries import in_torch
from benches.workloads._small_calls import SmallCall

# A batch stays well inside the driver's queue of launches, so that the host never waits for room.
CALLS_PER_BATCH = 50
# On the CPU a call does the work itself, and so takes far longer.
GPU_BATCHES, CPU_BATCHES = 41, 9
_HAVE_CHECK = ("scatter_add", "segmented_reduce")


class HostTime(SmallCall):
    name = "host_time"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [Axis("Call", ("scatter_add", "segmented_reduce", "reduce", "scan", "scale"))]

    @property
    def _batches(self) -> int:
        return GPU_BATCHES if self.machine.on_gpu else CPU_BATCHES

    def trial(self, candidate: Candidate) -> Trial:
        return replace(super().trial(candidate), clock=self._seconds_a_call)

    def _seconds_a_call(self, launch: Callable[[], None]) -> list[float]:
        samples = []
        for _ in range(self._batches):
            start = time.perf_counter()
            for _ in range(CALLS_PER_BATCH):
                launch()
            samples.append((time.perf_counter() - start) / CALLS_PER_BATCH)
            self.machine.synchronize()
        return samples

    def _placed(self, argument: Any) -> Any:
        """Arrays are torch's where it is installed, so that both sides start from the same objects."""
        if not isinstance(argument, np.ndarray):
            return argument
        array = self.put(argument)
        try:
            return in_torch(self.machine, array)[1]
        except Skip:
            return array

    def _ours(self, **options: bool) -> Candidate:
        call = functools.partial(getattr(coopkit, self.call), *map(self._placed, self.arguments), **options)
        return Candidate(call, result=returned)

    @impl("coopkit")
    def unchecked(self) -> Candidate:
        return self._ours(check=False) if self.call in _HAVE_CHECK else self._ours()

    @impl("coopkit-check")
    def with_check(self) -> Candidate:
        if self.call not in _HAVE_CHECK:
            raise Skip("the call has no indices to check")
        return self._ours(check=True)

    @impl("coopkit-new-shape")
    def on_new_shapes(self) -> Candidate:
        """Each call has one row more than the one before. The last has them all, and is the one that is checked."""
        function, options = getattr(coopkit, self.call), {"check": False} if self.call in _HAVE_CHECK else {}
        placed, counts = [*map(self._placed, self.arguments)], range(CALLS_PER_BATCH * self._batches, -1, -1)
        calls = iter([functools.partial(function, *self._without_rows(placed, count), **options) for count in counts])
        return Candidate(lambda: next(calls)(), result=returned)

    def _without_rows(self, placed: list[Any], count: int) -> list[Any]:
        x, *rest = placed
        rows = len(x) - count
        if self.call == "scatter_add":
            rest[0] = rest[0][:rows]
        elif self.call == "segmented_reduce":
            rest[0] = self._placed(np.asarray(self.arguments[1]).clip(max=rows))
        return [x[:rows], *rest]

    @impl("torch")
    def torch(self) -> Candidate:
        (torch,) = in_torch(self.machine)
        x, *rest = map(self._placed, self.arguments)
        device = x.device
        calls = {
            "scatter_add": lambda: torch.zeros(self.expected.shape, device=device).index_add_(0, rest[0], x),
            "segmented_reduce": lambda: torch.segment_reduce(x, "sum", offsets=rest[0], unsafe=True),
            "reduce": lambda: torch.sum(x),
            "scan": lambda: torch.cumsum(x, 0),
            "scale": lambda: torch.mul(x, rest[0]),
        }
        return Candidate(calls[self.call], result=returned)
