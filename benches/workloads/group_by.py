"""Totals by a sparse 64-bit key, with the grouping included; and running totals within a plan's groups."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

import coopkit
from benches._arrays import each
from benches._benchmark import Axis, Point, Trial
from benches._workload import Candidate, Workload, impl, returned, ring_axis
from benches.peers.libraries import in_numpy_or_cupy, in_torch, require, require_add
from benches.workloads._clocks import in_batches
from benches.workloads._common import SCALE, destinations, plain_copy, scaled

ROWS = 2**26
GROUPS = {"few": 10**3, "many": 10**6, "most": ROWS // 2}
# Keys that could trouble a hash table or a sort. `sorted` and `multiples` have the groups of `many`.
PATTERNS = "equal", "sorted", "multiples", "distinct", "distinct-sorted"
_ODD = np.uint64(0x9E3779B97F4A7C15)  # so that multiplying by it keeps numbers apart


def _index(case: str, rows: int) -> tuple[np.ndarray, int]:
    """Each row's number, and how many there may be. But for `few`, they grow and shrink with the rows."""
    if case.startswith("distinct"):
        index, size = np.random.default_rng(1).permutation(rows), rows
    else:
        size = {"equal": 1, "few": GROUPS["few"]}.get(case) or GROUPS.get(case, GROUPS["many"]) * rows // ROWS
        index = destinations(rows, size, zipf=False)
    return np.sort(index) if case.endswith("sorted") else index, size


class GroupBy(Workload):
    name = "group_by"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [SCALE, Axis("Case", tuple(GROUPS), (*GROUPS, *PATTERNS)), ring_axis("float32-sum")]

    def set_up(self, point: Point) -> None:
        rows = scaled(ROWS, point["Scale"], self.machine)
        index, size = _index(point["Case"], rows)
        names = np.sort((np.arange(size, dtype=np.uint64) * _ODD).view(np.int64))
        names = np.arange(size, dtype=np.int64) << 36 if point["Case"] == "multiples" else names
        x, is_present = self.subject.items((rows,), span=rows // size + 1), np.zeros(size, bool)
        is_present[index] = True
        keys = names[index]
        self.x, self.keys = self.put(x), self.put(keys)
        self.expect(each(lambda totals: totals[is_present], self.oracle.scatter_reduce(x, index, size)), x, keys)

    def trial(self, candidate: Candidate) -> Trial:
        """Each of them waits for the number of groups, which NVBench's timer does not allow."""
        trial = super().trial(candidate)
        clock = functools.partial(in_batches, wait=self.machine.synchronize)
        return replace(trial, clock=clock) if self.machine.on_gpu else trial

    @impl("coopkit")
    def ours(self) -> Candidate:
        keys, x = self._in_a_library_with_a_pool()

        def launch() -> Any:
            return coopkit.ScatterPlan.from_keys(keys).reduce(x, self.ring)

        return Candidate(launch, result=returned)

    def _in_a_library_with_a_pool(self) -> tuple[Any, Any]:
        """Allocating Numba's arrays would take longer than the work."""
        if not self.machine.on_gpu:
            return self.keys, self.x
        return in_torch(self.machine, self.keys)[1], each(lambda field: in_torch(self.machine, field)[1], self.x)

    @impl("torch")
    def torch(self) -> Candidate:
        require_add("torch", self.subject, np.add)
        torch, keys, x = in_torch(self.machine, self.keys, self.x)

        def launch() -> Any:
            distinct, index = torch.unique(keys, return_inverse=True)
            return x.new_zeros(len(distinct)).index_add_(0, index, x)

        return Candidate(launch, result=returned)

    @impl("cupy", cpu=False)
    def cupy(self) -> Candidate:
        return self._unique("CuPy")

    @impl("numpy", gpu=False)
    def numpy(self) -> Candidate:
        return self._unique("NumPy")

    def _unique(self, peer: str) -> Candidate:
        require_add(peer, self.subject, np.add)
        library, keys, x = in_numpy_or_cupy(self.machine, self.keys, self.x)

        def launch() -> Any:
            distinct, index = library.unique(keys, return_inverse=True)
            library.add.at(totals := library.zeros(len(distinct), x.dtype), index, x)
            return totals

        return Candidate(launch, result=returned)

    @impl("pandas", gpu=False)
    def pandas(self) -> Candidate:
        require_add("pandas", self.subject, np.add)
        x = require("pandas").Series(self.x)
        return Candidate(lambda: x.groupby(self.keys).sum(), result=lambda totals: np.array(totals))


class GroupScan(Workload):
    """The grouping is left out, for pandas too. No peer has this on a GPU."""

    name = "group_scan"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [SCALE, Axis("Case", tuple(GROUPS)), ring_axis("float32-sum")]

    def set_up(self, point: Point) -> None:
        rows = scaled(ROWS, point["Scale"], self.machine)
        index, self.size = _index(point["Case"], rows)
        self.host_x = self.subject.items((rows,), span=rows // self.size + 1)
        self.x, self.index = self.put(self.host_x), self.put(index)
        self.expect(self.oracle.scan_groups(self.host_x, index, self.size), self.host_x, index)

    @impl("coopkit")
    def ours(self) -> Candidate:
        options = {"stream": self.machine.stream, "check": False}
        plan = coopkit.ScatterPlan(self.index, self.size, **options)
        return Candidate(lambda: plan.scan(self.x, self.ring, out=self.out, **options))

    @impl("copy", cpu=False)
    def copy(self) -> Candidate:
        return plain_copy(self.machine, self.x, self.out, self.host_x)

    @impl("pandas", gpu=False)
    def pandas(self) -> Candidate:
        require_add("pandas", self.subject, np.add)
        groups = require("pandas").Series(self.x).groupby(self.index)
        return Candidate(groups.cumsum, result=lambda totals: np.array(totals))
