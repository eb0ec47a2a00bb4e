"""`GCNConv`."""

from typing import Any, ClassVar, NamedTuple

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptTensor

from .._torch.registration import runs_eagerly
from ..torch import gather, scatter
from ..torch._arguments import require_one_device
from ..torch._groups import joined, widened, within
from ._dense import linear
from ._graph import Graph, Shape, graph_of, is_capturing, lasting_graph, plain, require_nodes
from ._layer import Fusing, is_autocast, is_bare, is_real
from ._neighbours import sum_neighbours


def _normalised(edge_index: Tensor, weights: Tensor, shape: Shape, loop_weight: float) -> Tensor:
    """GCN's weights for the given edges and then for the added loops. A node's own loop hands its weight on."""
    ends, nodes, weights = plain(edge_index).long(), shape.targets, widened(weights)
    sources, targets = ends[shape.source_row], ends[1 - shape.source_row]
    if shape.has_loops:
        is_loop = sources == targets
        # The other edges all write to one spare place, so that no length depends on the data.
        places = within(sources, nodes).where(is_loop, nodes)
        loops = weights.new_full((nodes + 1,), loop_weight).index_put((places,), weights)[:nodes]
        weights = weights.masked_fill(is_loop, 0)
    degrees = scatter(weights, targets, 0, dim_size=nodes)
    roots = (degrees + loops if shape.has_loops else degrees).pow(-0.5)
    roots = roots.masked_fill(roots == torch.inf, 0)
    weights = gather(roots, sources) * weights * gather(roots, targets)
    return joined([weights, roots * loops * roots]) if shape.has_loops else weights


def _has_one_for_each(weights: Any, edge_index: Tensor) -> bool:
    return weights is None or (is_real(weights, 1) and weights.shape[0] == edge_index.shape[1])


class _Cached(NamedTuple):
    """The sorted form of what PyG keeps for `cached=True`."""

    weights: Tensor  # PyG's, by which a new cache is told from the old
    nodes: int
    graph: Graph


class GCNConv(Fusing, torch_geometric.nn.GCNConv):
    """`torch_geometric.nn.GCNConv`, with its arguments, `state_dict` and results."""

    propagate_type: ClassVar = {"x": Tensor, "edge_weight": OptTensor}
    _cached_edge_index: Any
    _cached_graph: _Cached | None = None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.__dict__.pop("_cached_graph", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_cached_graph"}

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        is_cached = self.normalize and (self.cached or self._cached_edge_index is not None)
        shape = None
        if self._can_fuse(edge_index):
            if is_cached and self._cached_edge_index is not None:
                edge_index, edge_weight = self._cached_edge_index
            # Cached edges have their loops already.
            shape = self._shape(edge_index, (x, x), None, self.normalize and self.add_self_loops and not is_cached)
        if shape is None or not _has_one_for_each(edge_weight, edge_index):
            return super().forward(x, edge_index, edge_weight)
        if edge_weight is not None:
            require_one_device(x, "x", edge_weight, "edge_weight")
        if is_cached and self._cached_edge_index is None:
            require_nodes(edge_index, shape)
            edge_index, edge_weight = self._cached_edge_index = gcn_norm(
                edge_index, edge_weight, shape.targets, self.improved, self.add_self_loops, self.flow, x.dtype
            )

        lin, weights_dtype = self.lin, x.dtype if edge_weight is None else edge_weight.dtype
        # The sum and the linear map commute, so the sum takes the narrower rows.
        sums_first = x.shape[1] < self.out_channels and is_bare(lin) and weights_dtype is x.dtype and not is_autocast(x)
        x = x if sums_first else lin(x)
        graph = self._weighted_graph(edge_index, edge_weight, shape, is_cached, x)
        if sums_first:
            return linear(sum_neighbours(x, graph, x.dtype), lin.weight, self.bias)
        dtype = x.dtype if graph.weights is None else torch.promote_types(x.dtype, weights_dtype)
        return sum_neighbours(x, graph, dtype, self.bias)

    def _weighted_graph(self, edge_index: Tensor, weights: Any, shape: Shape, is_cached: bool, x: Tensor) -> Graph:
        if weights is None:  # PyG's `improved` acts only where there are weights
            return graph_of(edge_index, shape, x, "symmetric" if self.normalize else "")
        if is_cached and not weights.requires_grad:
            kept = self._cached_graph
            if kept is not None and kept.weights is weights and kept.nodes == shape.targets:
                return kept.graph
            if runs_eagerly() and not is_capturing(x):
                self._cached_graph = kept = _Cached(weights, shape.targets, lasting_graph(edge_index, weights, shape))
                return kept.graph
        graph = graph_of(edge_index, shape, x)
        if self.normalize and not is_cached:
            weights = _normalised(edge_index, weights, shape, 2.0 if self.improved else 1.0)
        return graph._replace(weights=gather(weights, graph.origins))
