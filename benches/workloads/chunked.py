"""A sum and a running sum of a Dask array, on Dask's threads. The time includes building the graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

import coopkit
from benches._benchmark import Axis, Point, Skip
from benches._workload import Candidate, Workload, impl, returned
from benches.peers.libraries import require
from benches.workloads._common import SCALE

CHUNKS, CHUNK = 16, 2**21


class Chunked(Workload):
    name = "dask"
    runs_by_default = False

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [Axis("Operation", ("reduce", "scan")), SCALE]

    def set_up(self, point: Point) -> None:
        if self.machine.on_gpu:
            raise Skip("its chunks are NumPy's, so it needs --cpu")
        count, self.operation = CHUNKS * CHUNK * point["Scale"], point["Operation"]
        x = self.subject.items((count,), span=count)
        self.x = require("dask.array").from_array(x, CHUNK, name=False)
        self.expect(getattr(self.oracle, self.operation)(x), x)

    def _computing(self, build: Callable[[Any], Any]) -> Candidate:
        return Candidate(lambda: np.atleast_1d(build(self.x).compute()), result=returned)

    @impl("coopkit")
    def ours(self) -> Candidate:
        return self._computing(getattr(coopkit, self.operation))

    @impl("dask")
    def dask(self) -> Candidate:
        return self._computing(lambda x: x.sum() if self.operation == "reduce" else x.cumsum(0))
