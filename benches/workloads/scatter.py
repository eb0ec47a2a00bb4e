"""Rows of edge features combined into the rows of their nodes."""

from typing import Any, NamedTuple

import numpy as np

import coopkit
from benches._benchmark import Axis, Point
from benches._machine import Gpu
from benches._workload import Candidate, Workload, impl, ring_axis
from benches.peers import kernels
from benches.peers.libraries import in_numpy_or_cupy, in_torch, require_add
from benches.workloads import _user_kernels
from benches.workloads._common import SCALE, destinations, scaled


class Graph(NamedTuple):
    nodes: int
    edges: int
    width: int
    zipf: bool = False


CASES = {
    "reference": Graph(768, 16384, 64),
    "reference-72": Graph(768, 16384, 72),
    "hot": Graph(768, 2**22, 64),
    "arxiv-size": Graph(169343, 1166272, 128),
    "uniform": Graph(2**20, 2**23, 64),
    "zipf": Graph(2**20, 2**23, 64, zipf=True),
    "narrow-zipf": Graph(2**20, 2**25, 4, zipf=True),
}
_FEW_NODES, _FEW_EDGES = CASES["reference"][:2]


def _case_axis(*left_out: str) -> Axis:
    return Axis("Case", tuple(name for name in CASES if name not in left_out), tuple(CASES))


class _Scatter(Workload):
    def _set_up(self, point: Point, width: int | None = None) -> None:
        graph, scale = CASES[point["Case"]], point["Scale"]
        # Having few nodes is the point of the cases that do, and the reference cases suit a CPU as they are.
        self.size = graph.nodes if graph.nodes == _FEW_NODES else scaled(graph.nodes, scale, self.machine)
        edges = graph.edges * scale if graph.edges == _FEW_EDGES else scaled(graph.edges, scale, self.machine)
        index = destinations(edges, self.size, graph.zipf)
        x = self.subject.items((edges, width or graph.width), span=edges // self.size)
        self.x, self.index = self.put(x), self.put(index)
        self.expect(self.oracle.scatter_reduce(x, index, self.size), x, index)
        self.options: dict[str, Any] = {"stream": self.machine.stream, "check": False}


class _WithPeers(_Scatter):
    """Each peer's time includes filling the output with the identity."""

    def set_up(self, point: Point) -> None:
        self._set_up(point)

    @impl("torch-scatter")
    def torch_scatter(self) -> Candidate:
        add = require_add("torch", self.subject, np.add, np.maximum, np.minimum)
        _, x, index, out = in_torch(self.machine, self.x, self.index, self.out)
        index = index.long()[:, None].expand_as(x)
        if add is np.add:
            return Candidate(lambda: out.zero_().scatter_add_(0, index, x))
        reduction = "amax" if add is np.maximum else "amin"
        return Candidate(lambda: out.fill_(self.ring.zero).scatter_reduce_(0, index, x, reduction))

    @impl("cupy", cpu=False)
    def cupy(self) -> Candidate:
        return self._ufunc_at("CuPy")

    @impl("numpy", gpu=False)
    def numpy(self) -> Candidate:
        return self._ufunc_at("NumPy")

    def _ufunc_at(self, peer: str) -> Candidate:
        add = require_add(peer, self.subject, np.add, np.maximum, np.minimum, np.bitwise_or)
        library, x, index, out = in_numpy_or_cupy(self.machine, self.x, self.index, self.out)
        ufunc = getattr(library, add.__name__)

        def launch() -> None:
            out.fill(self.ring.zero)
            ufunc.at(out, index, x)

        return Candidate(launch)


class ScatterAdd(_WithPeers):
    name = "scatter_add"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [SCALE, _case_axis()]

    @impl("coopkit")
    def ours(self) -> Candidate:
        return Candidate(lambda: coopkit.scatter_add(self.x, self.index, self.size, out=self.out, **self.options))

    @impl(_user_kernels.NAME, cpu=False)
    def user_kernel(self, is_mlir: bool = False) -> Candidate:
        return _user_kernels.Launches(self.ring, self.machine.stream, is_mlir).scatter_add(self.x, self.index, self.out)

    @impl(_user_kernels.MLIR_NAME, cpu=False)
    def user_kernel_under_mlir(self) -> Candidate:
        return self.user_kernel(is_mlir=True)

    @impl("torch-index_add")
    def torch_index_add(self) -> Candidate:
        _, x, index, out = in_torch(self.machine, self.x, self.index, self.out)
        return Candidate(lambda: out.zero_().index_add_(0, index, x))

    @impl("baseline", cpu=False)
    def baseline(self) -> Candidate:
        assert isinstance(self.machine, Gpu)
        return Candidate(kernels.baseline_scatter(self.machine, self.index, self.x, self.out))


class ScatterReduce(_WithPeers):
    name = "scatter_reduce"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [SCALE, _case_axis("reference-72", "uniform"), ring_axis("float32-sum", "max", "affine")]

    def _one_call(self, deterministic: bool) -> Candidate:
        options = {"out": self.out, "deterministic": deterministic, **self.options}
        return Candidate(lambda: coopkit.scatter_reduce(self.x, self.index, self.size, self.ring, **options))

    @impl("coopkit")
    def ours(self) -> Candidate:
        return self._one_call(deterministic=False)

    @impl("coopkit-determ")
    def deterministic(self) -> Candidate:
        return self._one_call(deterministic=True)

    @impl("coopkit-plan")
    def planned(self) -> Candidate:
        plan = coopkit.ScatterPlan(self.index, self.size, **self.options)
        return Candidate(lambda: plan.reduce(self.x, self.ring, out=self.out, **self.options))


class ScatterPlanBuild(_Scatter):
    """Times the grouping alone, and checks it by summing one column through it."""

    name = "scatter_plan"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [SCALE, _case_axis("reference-72")]

    def set_up(self, point: Point) -> None:
        self._set_up(point, width=1)
        # The index in; the edges' order and the nodes' offsets out.
        self.bytes_read, self.bytes_written = self.index.nbytes, self.index.nbytes + 4 * self.size

    @impl("coopkit")
    def ours(self) -> Candidate:
        def summed(plan: Any) -> Any:
            plan.reduce(self.x, self.ring, out=self.out, **self.options)
            return self.out

        return Candidate(lambda: coopkit.ScatterPlan(self.index, self.size, **self.options), result=summed)

    @impl("torch-sort")
    def torch_sort(self) -> Candidate:
        torch, x, index, out = in_torch(self.machine, self.x, self.index, self.out)

        def summed(grouping: Any) -> Any:
            keys, order = grouping
            bounds = torch.searchsorted(keys, torch.arange(self.size + 1, dtype=keys.dtype, device=keys.device))
            running = torch.nn.functional.pad(x[order, 0].cumsum(0), (1, 0))
            out[:, 0] = running[bounds].diff()
            return self.out

        return Candidate(lambda: torch.sort(index, stable=True), result=summed)
