"""The cases on a graph: a scatter, a softmax by group, and a whole layer."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import coopkit
import coopkit.torch as ct
from benches._benchmark import Skip
from benches.peers.libraries import require
from benches.workloads._common import destinations
from benches.workloads.train.case import Case, Step, both_passes, compiled

HEADS = 8


class _OnGraph(Case):
    def __init__(self, device: torch.device, nodes: int, edges: int, width: int, zipf: bool) -> None:
        super().__init__(device)
        if nodes >= 2**31:
            raise Skip("the targets are drawn as int32, and this many Nodes are too many for that")
        self.nodes, self.label = nodes, f"{edges} x {width} into {nodes}"
        self.index = torch.as_tensor(destinations(edges, nodes, zipf), device=device).long()


class _OfEdges(_OnGraph):
    """Its reference is also the peer in plain torch."""

    def with_pyg(self) -> Callable[[Tensor], Tensor]:
        raise NotImplementedError

    def totals(self, rows: Tensor) -> Tensor:
        return rows.new_zeros((self.nodes, rows.shape[1])).index_add_(0, self.index, rows)

    def eager(self) -> Step:
        return self.step(self.reference)

    def compiled(self) -> Step:
        return self.step(compiled(self.reference))

    def pyg(self) -> Step:
        return self.step(self.with_pyg())

    def pyg_compiled(self) -> Step:
        return self.step(compiled(self.with_pyg()))


class Scatter(_OfEdges):
    def __init__(self, device: torch.device, nodes: int, edges: int, width: int, zipf: bool, reduce: str) -> None:
        super().__init__(device, nodes, edges, width, zipf)
        self.reduce, self.inputs, self.cotangents = reduce, (self.normal(edges, width),), (self.normal(nodes, width),)
        self.bytes_written = self.inputs[0].nbytes + self.cotangents[0].nbytes
        self.bytes_read = self.bytes_written + 2 * self.index.nbytes

    def reference(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if self.reduce == "sum":
            return self.totals(x)
        return self.totals(x) / self.totals(x.new_ones((len(x), 1))).clamp(min=1)

    def ours(self) -> Step:
        return self.step(lambda x: ct.scatter(x, self.index, 0, dim_size=self.nodes, reduce=self.reduce))

    def with_pyg(self) -> Callable[[Tensor], Tensor]:
        scatter = require("torch_geometric.utils").scatter
        return lambda x: scatter(x, self.index, 0, self.nodes, self.reduce)


class Softmax(_OfEdges):
    def __init__(self, device: torch.device, nodes: int, edges: int, width: int, zipf: bool) -> None:
        super().__init__(device, nodes, edges, width, zipf)
        self.inputs, self.cotangents = (self.normal(edges, width),), (self.normal(edges, width),)
        # Forward, x gives y. Backward, y and g give the gradient.
        self.bytes_read = 3 * self.inputs[0].nbytes + 2 * self.index.nbytes
        self.bytes_written = 2 * self.inputs[0].nbytes

    def reference(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        tops = x.new_full((self.nodes, x.shape[1]), -math.inf)
        tops.scatter_reduce_(0, self.index[:, None].expand_as(x), x.detach(), "amax")
        powers = (x - tops.index_select(0, self.index)).exp()
        return powers / self.totals(powers).index_select(0, self.index)

    def ours(self) -> Step:
        plan = coopkit.ScatterPlan(self.index, self.nodes)
        return self.step(lambda x: ct.scatter_softmax(x, plan, 0))

    def with_pyg(self) -> Callable[[Tensor], Tensor]:
        softmax = require("torch_geometric.utils").softmax
        return lambda x: softmax(x, self.index, num_nodes=self.nodes)


class Layer(_OnGraph):
    """Its inputs are the features and then the parameters. Both sides get the arguments that suit PyG best.

    Unless the graph `is_fixed`, nothing about it is kept from one step to the next.
    """

    def __init__(
        self, device: torch.device, nodes: int, edges: int, width: int, zipf: bool, name: str, is_fixed: bool = True
    ) -> None:
        super().__init__(device, nodes, edges, width, zipf)
        sources = torch.randint(nodes, (edges,), generator=self.generator, device=device)
        self.name, self.edge_index = name, torch.stack((sources, self.index))
        self.arguments: dict[str, Any] = {"in_channels": width, "out_channels": width}
        if name == "GCNConv":
            self.arguments.update(cached=is_fixed)
        elif name == "GATConv":
            if width % HEADS:
                raise Skip(f"the Width of attention must be a multiple of its {HEADS} heads")
            # The layer would otherwise add the loops in each call, and wait for the GPU to count its edges.
            self.arguments.update(out_channels=width // HEADS, heads=HEADS, add_self_loops=False)
            loops = torch.arange(nodes, device=device).expand(2, nodes)
            self.edge_index, self.has_kinks = torch.cat((self.edge_index, loops), 1), True
        self.original = getattr(require("torch_geometric.nn"), name)(**self.arguments)
        shapes = {key: parameter.shape for key, parameter in self.original.named_parameters()}
        self.parameters = {key: self.normal(*shape) / shape[-1] ** 0.5 for key, shape in shapes.items()}
        self.inputs = self.normal(nodes, width), *self.parameters.values()
        self.cotangents = (self.normal(nodes, width),)
        # The first product in each pass allocates a workspace for good, which should count against no one's memory.
        square = self.normal(64, 64).requires_grad_()
        both_passes(lambda: torch.nn.functional.linear(square, square, square[0]), [square], [square.detach()])

    def reference(self, *inputs: Tensor) -> Tensor:
        x, *parameters = inputs
        layer = copy.deepcopy(self.original)
        return torch.func.functional_call(layer, dict(zip(self.parameters, parameters)), (x, self.edge_index))

    def _step_of(self, module: str, wrap: Callable[[Any], Any] = lambda layer: layer) -> Step:
        layer = getattr(require(module), self.name)(**self.arguments).to(self.device)
        layer.load_state_dict(self.parameters)
        x, edge_index, cotangents = self.inputs[0].detach().requires_grad_(), self.edge_index, self.cotangents
        with torch.no_grad():
            layer(x, edge_index)  # so that what it caches is there before it is compiled
        leaves, call = [x, *map(layer.get_parameter, self.parameters)], wrap(layer)
        return Step(lambda: both_passes(lambda: call(x, edge_index), leaves, cotangents))

    def ours(self) -> Step:
        return self._step_of("coopkit.pyg")

    def pyg(self) -> Step:
        return self._step_of("torch_geometric.nn")

    def pyg_compiled(self) -> Step:
        return self._step_of("torch_geometric.nn", compiled)
