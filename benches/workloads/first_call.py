"""The first call in a new process, with an empty cache folder and with one that an earlier process filled."""

import itertools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

import rings
from benches._arrays import Arrays, fields
from benches._benchmark import Axis, Point, Skip, Trial
from benches._check import check
from benches._first_call_child import attention_step
from benches._machine import Gpu, Host
from benches._workload import Candidate, impl, returned, ring_axis
from benches.peers.libraries import in_torch, require
from benches.workloads import _kalman
from benches.workloads._small_calls import SmallCall

_CALLS = ("reduce", "scatter_reduce", "scan_gradient", "group_by", "gat", "scan", "scale", "segmented_reduce")
_LARGE_STATES = {"matrix_gradient": 4, "kalman4_gradient": 4, "kalman6_gradient": 6}  # and their sizes
_STEPS = 200
_ROWS, _GROUPS = 100_000, 1000
# The rings whose `add` autograd can follow, to check a gradient.
_DIFFERENTIABLE = ("float32-sum", "affine")


def _log_product(a: Any, b: Any) -> Any:
    return ((a[0][:, :, None] + b[0]).logsumexp(1),)


class FirstCall(SmallCall):
    name = "first_call"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        names = ("saturating", "affine") if on_gpu else ("saturating",)
        return [Axis("Call", _CALLS[: 4 if on_gpu else 1], (*_CALLS, *_LARGE_STATES)), ring_axis(*names)]

    def set_up(self, point: Point) -> None:
        self._as_checked: Callable[[Any], Any] = returned
        if point["Call"] == "scan_gradient":
            self._set_up_gradient(point)
        elif point["Call"] in _LARGE_STATES:
            self._set_up_large_state(point["Call"].startswith("kalman"), _LARGE_STATES[point["Call"]])
        elif point["Call"] == "group_by":
            self._set_up_group_by()
        elif point["Call"] == "gat":
            self._set_up_attention()
        else:
            super().set_up(point)
        self._folder = tempfile.TemporaryDirectory(prefix="coopkit-benches-")
        self._filled_cache: str | None = None

    def _set_up_gradient(self, point: Point) -> None:
        if self.subject.name not in _DIFFERENTIABLE:
            raise Skip(f"a gradient is checked only for {' and '.join(_DIFFERENTIABLE)}")
        (torch,) = in_torch(self.machine)
        super().set_up({**point, "Call": "scan"})
        x = self.arguments[0]
        leaves = [torch.tensor(field, dtype=torch.float64, requires_grad=True) for field in fields(x)]
        items = zip(*leaves) if isinstance(x, tuple) else leaves[0]
        totals = [field for total in itertools.accumulate(items, self.ring.add) for field in fields(total)]
        gradients = torch.autograd.grad(torch.stack(totals).sum(), leaves)
        self.call, self.expected = point["Call"], (*fields(self.expected), *(each.numpy() for each in gradients))

    def _set_up_large_state(self, is_kalman: bool, size: int) -> None:
        """A scan and its gradient. These have their own rings, whatever the axis says."""
        torch, x = require("torch"), _kalman.random_steps(size, _STEPS)[: 5 if is_kalman else 1]
        leaves = [torch.tensor(field, dtype=torch.float64, requires_grad=True) for field in x]
        if is_kalman:
            self.arguments = x, _kalman.kalman_ring(size)
            add = _kalman.batched_add(torch.linalg.inv, torch.eye(size))
            self._as_checked = lambda found: (*found[:5], *_kalman.symmetric(found[5:]))
        else:
            self.arguments, add = (x[0], rings.Matrix(rings.LogSumExp, size)), _log_product
        totals = [torch.stack(each) for each in zip(*itertools.accumulate(zip(*leaves), add))]
        gradients = torch.autograd.grad(sum(each.sum() for each in totals), leaves)
        self.call = "scan_gradient"
        self.expected = self._as_checked(tuple(each.detach().numpy() for each in (*totals, *gradients)))

    def _set_up_group_by(self) -> None:
        x, index = self.subject.items((_ROWS,), span=_ROWS), np.arange(_ROWS) * 7 % _GROUPS
        self.call, self.arguments = "group_by", (x, index << 36, self.ring)
        self.expected = self.oracle.scatter_reduce(x, index, _GROUPS)

    def _set_up_attention(self) -> None:
        """The layer has its own rings, whatever the axis says."""
        torch, sizes = require("torch"), (32, 16, 4)
        torch.manual_seed(0)
        layer = require("torch_geometric.nn").GATConv(*sizes)
        graph = torch.randn(_GROUPS, sizes[0]), torch.randint(_GROUPS, (2, _ROWS))
        self.call, self.arguments = "gat", (sizes, layer.state_dict(), *graph)
        self.expected = attention_step(layer, layer.state_dict(), graph[0].clone(), graph[1])

    def trial(self, candidate: Candidate) -> Trial:
        results = []

        def clock(launch: Callable[[], tuple[float, Arrays]]) -> list[float]:
            seconds, result = launch()
            results.append(result)
            return [seconds]

        def is_right() -> bool:
            is_exact = self.subject.exact and self.call not in ("scan_gradient", "gat")
            check(Host(), self._as_checked(results[0]), self.expected, is_exact)
            return True

        return Trial(candidate.launch, check=is_right, warm_up=lambda: None, clock=clock)

    @impl("coopkit")
    def empty_cache(self) -> Candidate:
        return Candidate(self._with_empty_cache)

    @impl("coopkit-cached")
    def filled_cache(self) -> Candidate:
        if not self._filled_cache:
            self._with_empty_cache()
        return Candidate(lambda: self._in_new_process(str(self._filled_cache)))

    def _with_empty_cache(self) -> tuple[float, Arrays]:
        cache = tempfile.mkdtemp(dir=self._folder.name)
        outcome = self._in_new_process(cache)
        self._filled_cache = cache
        return outcome

    def _in_new_process(self, cache: str) -> tuple[float, Arrays]:
        job, answer = Path(self._folder.name, "job.pickle"), Path(self._folder.name, "answer.pickle")
        device = self.machine.device if isinstance(self.machine, Gpu) else None
        job.write_bytes(cloudpickle.dumps((device, self.call, self.arguments)))
        environment = {
            **os.environ,
            "COOPKIT_CACHE_DIR": cache,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        command = [sys.executable, "-m", "benches._first_call_child", str(job), str(answer)]
        child = subprocess.run(command, env=environment, capture_output=True, text=True)
        if child.returncode:
            last_line = child.stderr.strip().rpartition("\n")[2]
            raise RuntimeError(f"the new process ended with status {child.returncode}: {last_line}\n{child.stderr}")
        return pickle.loads(answer.read_bytes())
