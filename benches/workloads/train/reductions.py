"""The cases that reduce, through the plain API. Each reference is also the peer in plain torch."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import coopkit
import rings
from benches._arrays import nbytes
from benches._benchmark import Skip
from benches.workloads._common import destinations
from benches.workloads.train.case import Case, Step, compiled

f32 = np.float32
WINDOW = 9


class NormAsSum:
    dt, zero = f32, 0

    @staticmethod
    def lift(x: Any) -> Any:
        return x * x

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a + b

    @staticmethod
    def finish(total: Any) -> Any:
        return math.sqrt(total)


class NormAsHypot:
    dt, zero = f32, 0

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return math.hypot(a, b)


class OnlineCrossEntropy:
    """The largest logit, the sum of `exp(logit - largest)`, and the label's logit."""

    dt, zero = (f32, f32, f32), (-1e30, 0, 0)

    @staticmethod
    def lift(item: Any, position: int) -> Any:
        logit, label = item
        return logit, f32(1), logit if position == label else f32(0)

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        peak = max(a[0], b[0])
        return peak, a[1] * math.exp(a[0] - peak) + b[1] * math.exp(b[0] - peak), a[2] + b[2]

    @staticmethod
    def finish(total: Any) -> Any:
        return total[0] + math.log(total[1]) - total[2]


class NearestPoint(rings.LogSumExp):
    """Minus a soft minimum of the squared distances between two points in space."""

    @staticmethod
    def lift(pair: Any) -> Any:
        return -((pair[0] - pair[3]) ** 2 + (pair[1] - pair[4]) ** 2 + (pair[2] - pair[5]) ** 2)


class _Plain(Case):
    def call(self, *inputs: Tensor) -> Any:
        raise NotImplementedError

    def ours(self) -> Step:
        return self.step(self.call)

    def eager(self) -> Step:
        return self.step(self.reference)

    def compiled(self) -> Step:
        return self.step(compiled(self.reference))

    def count_bytes(self) -> None:
        """Each pass reads the inputs, and the backward one writes as many gradients."""
        self.bytes_read = 2 * nbytes(self.inputs) + nbytes(self.cotangents)
        self.bytes_written = nbytes(self.inputs) + nbytes(self.cotangents)


_ROW_TOTALS: dict[str, tuple[Any, Any]] = {
    "welford": (rings.Welford(), lambda x: torch.var_mean(x, 1, correction=0)[::-1]),
    "logsumexp": (rings.LogSumExp(), lambda x: x.logsumexp(1)),
    "max": (rings.Max(), lambda x: x.max(1).values),
    "norm": (NormAsSum, lambda x: torch.linalg.vector_norm(x, dim=1)),
    "hypot": (NormAsHypot, lambda x: torch.linalg.vector_norm(x, dim=1)),
}


class Rows(_Plain):
    def __init__(self, device: torch.device, batch: int, length: int, ring: str) -> None:
        super().__init__(device)
        (self.ring, self._in_torch), self.label = _ROW_TOTALS[ring], f"{(batch, length)} axis=1"
        self.inputs = (self.normal(batch, length),)
        self.cotangents = tuple(self.normal(batch) for _ in range(1 + (ring == "welford")))
        self.count_bytes()

    def reference(self, *inputs: Tensor) -> Any:
        return self._in_torch(*inputs)

    def call(self, *inputs: Tensor) -> Any:
        totals = coopkit.reduce(inputs[0], self.ring, axis=1)
        return totals[1:] if isinstance(totals, tuple) else totals  # a count has no gradient


class CrossEntropy(_Plain):
    def __init__(self, device: torch.device, batch: int, width: int) -> None:
        super().__init__(device)
        self.labels = torch.randint(width, (batch,), generator=self.generator, device=device)
        self.inputs, self.cotangents = (self.normal(batch, width).bfloat16(),), (self.normal(batch),)
        self.label = f"bfloat16 {(batch, width)}"
        self.count_bytes()

    def reference(self, *inputs: Tensor) -> Tensor:
        logits = inputs[0].to(torch.promote_types(inputs[0].dtype, torch.float32))
        return torch.nn.functional.cross_entropy(logits, self.labels, reduction="none")

    def call(self, *inputs: Tensor) -> Any:
        return coopkit.reduce((inputs[0], self.labels[:, None]), OnlineCrossEntropy, axis=1)


class SoftMinimum(_Plain):
    def __init__(self, device: torch.device, nodes: int) -> None:
        super().__init__(device)
        self.inputs, self.cotangents = (self.normal(nodes, 3), self.normal(nodes, 3)), (self.normal(nodes),)
        self.label, self.ring = f"{nodes} x {nodes} points", NearestPoint(f32)

    def reference(self, *inputs: Tensor) -> Tensor:
        x, y = inputs
        return (-(x[:, None] - y).square().sum(2)).logsumexp(1)

    def call(self, *inputs: Tensor) -> Any:
        x, y = inputs
        return coopkit.reduce((*x[:, None].unbind(2), *y.unbind(1)), self.ring, axis=1)


class _ByNode(_Plain):
    """Every node has an edge, since torch's empty groups differ from a ring's."""

    def __init__(self, device: torch.device, nodes: int, edges: int, width: int) -> None:
        super().__init__(device)
        if not nodes <= min(edges, 2**31 - 1):
            raise Skip("there must be an edge for each of the Nodes, and fewer than 2^31 of those")
        targets = np.random.default_rng(0).permutation(
            np.append(destinations(edges, nodes, False)[nodes:], range(nodes))
        )
        self.nodes, self.index = nodes, torch.as_tensor(targets, device=device).long()
        self.label = f"{edges} x {width} into {nodes}"

    def totals(self, rows: Tensor, how: str) -> Tensor:
        blank, index = rows.new_zeros((self.nodes, rows.shape[1])), self.index[:, None].expand_as(rows)
        return blank.scatter_reduce(0, index, rows, how, include_self=False)


class ScatterMax(_ByNode):
    has_kinks = True  # torch shares a tie

    def __init__(self, device: torch.device, nodes: int, edges: int, width: int) -> None:
        super().__init__(device, nodes, edges, width)
        self.inputs, self.cotangents = (self.normal(edges, width),), (self.normal(nodes, width),)
        self.count_bytes()

    def reference(self, *inputs: Tensor) -> Tensor:
        return self.totals(inputs[0], "amax")

    def call(self, *inputs: Tensor) -> Any:
        return coopkit.scatter_reduce(inputs[0], self.index, self.nodes, rings.Max(), check=self.checks)


class Neighbourhoods(_ByNode):
    """The mean, the variance, the minimum and the maximum of each node's neighbours, as PNA takes them."""

    has_kinks = True

    def __init__(self, device: torch.device, nodes: int, edges: int, width: int) -> None:
        super().__init__(device, nodes, edges, width)
        self.sources = torch.randint(nodes, (edges,), generator=self.generator, device=device)
        self.inputs, self.cotangents = (self.normal(nodes, width),), tuple(self.normal(nodes, width) for _ in range(4))

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        rows = inputs[0].index_select(0, self.sources)
        mean = self.totals(rows, "mean")
        variance = self.totals((rows - mean.index_select(0, self.index)).square(), "mean")
        return mean, variance, self.totals(rows, "amin"), self.totals(rows, "amax")

    def ours(self) -> Step:
        targets, sources = (coopkit.ScatterPlan(each, self.nodes) for each in (self.index, self.sources))
        ring = rings.Zip(rings.Welford(), rings.Min(), rings.Max())
        return self.step(lambda x: targets.reduce(x, ring, gather=sources, check=self.checks)[1:])


class RollingMax(_Plain):
    has_kinks = True

    def __init__(self, device: torch.device, batch: int, length: int) -> None:
        super().__init__(device)
        self.inputs, self.cotangents = (self.normal(batch, length),), (self.normal(batch, length),)
        self.label = f"{(batch, length)} window={WINDOW}"
        self.count_bytes()

    def reference(self, *inputs: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(inputs[0], (WINDOW - 1, 0), value=-math.inf)
        return torch.nn.functional.max_pool1d(padded, WINDOW, 1)

    def call(self, *inputs: Tensor) -> Any:
        return coopkit.rolling(inputs[0], WINDOW, rings.Max(), axis=1)


class MinPlusProduct(_Plain):
    has_kinks = True

    def __init__(self, device: torch.device, length: int) -> None:
        super().__init__(device)
        a, b, cotangent = (self.normal(length, length) for _ in range(3))
        self.inputs, self.cotangents, self.label = (a, b), (cotangent,), f"{length}^3"

    def reference(self, *inputs: Tensor) -> Tensor:
        return (inputs[0][:, :, None] + inputs[1]).min(1).values

    def call(self, *inputs: Tensor) -> Any:
        return coopkit.matmul(inputs[0], inputs[1], rings.MinPlus())


class SmallScans(_Plain):
    """Sums in a row, which are so small that the host sets their pace."""

    def __init__(self, device: torch.device, batch: int, length: int, count: int) -> None:
        super().__init__(device)
        self.inputs, self.cotangents = (self.normal(batch, length),), (self.normal(batch, length),)
        self.count, self.label = count, f"{count} of {(batch, length)}"

    def reference(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        for _ in range(self.count):
            x = x.cumsum(1)
        return x

    def call(self, *inputs: Tensor) -> Any:
        (x,) = inputs
        for _ in range(self.count):
            x = coopkit.scan(x, axis=1)
        return x
