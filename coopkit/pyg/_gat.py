"""`GATConv`."""

from typing import Any, ClassVar

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn.functional import dropout, linear
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size
from torch_geometric.utils import add_self_loops, remove_self_loops, scatter

from .._torch.registration import runs_eagerly
from ..torch import gather
from ..torch._arguments import require_one_device
from ..torch._groups import joined, within
from ._dense import with_logits
from ._graph import Graph, Shape, graph_of, is_capturing, places_in_pyg, plain
from ._layer import Fusing, is_bare, is_real
from ._neighbours import attention, sum_neighbours


def _in_pyg_order(edge_index: Tensor, graph: Graph, shape: Shape, shares: Tensor) -> tuple[Tensor, Tensor]:
    shares, given = torch.empty_like(shares).index_put((graph.origins,), shares), edge_index.shape[1]
    if not shape.has_loops:
        return edge_index, shares
    edge_index, kept = remove_self_loops(edge_index, shares[:given])
    return add_self_loops(edge_index, num_nodes=shape.loops)[0], joined([kept, shares[given:]])


class GATConv(Fusing, torch_geometric.nn.GATConv):
    """`torch_geometric.nn.GATConv`, with its arguments, `state_dict` and results."""

    propagate_type: ClassVar = {"x": OptPairTensor, "alpha": Tensor}
    edge_updater_type: ClassVar = {"alpha": OptPairTensor, "edge_attr": OptTensor}

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        pair: Any = (x, x) if isinstance(x, Tensor) else x
        can_fuse = self._can_fuse(edge_index) and self._can_fold(edge_attr, edge_index)
        shape = self._shape(edge_index, pair, size, self.add_self_loops) if can_fuse else None
        if shape is None or not edge_index.shape[1] + shape.loops:
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)

        # In PyG's order, in which lazy maps draw their weights.
        residual = None if self.res is None or pair[1] is None else self.res(pair[1])
        features, by_source, by_target = self._transformed(*pair)
        graph, heads = graph_of(edge_index, shape, features, is_trained=True), (self.heads, self.out_channels)
        by_edge = None
        if edge_attr is not None and self.lin_edge is not None:
            by_edge = gather(self._edge_logits(edge_index, edge_attr, shape), graph.origins)
        shares = attention(by_source, by_target, by_edge, float(self.negative_slope), graph)
        if self.training and self.dropout:
            shares = self._dropped(shares, graph, shape)
        dtype = torch.promote_types(features.dtype, self.att_src.dtype)
        if return_attention_weights:  # the result is made from these, so that its gradient passes through them
            shown = _in_pyg_order(edge_index, graph, shape, shares.to(dtype))
            shares = gather(shown[1], places_in_pyg(graph))

        graph, bias = graph._replace(weights=shares), self.bias
        if self.concat or self.heads == 1:
            out = sum_neighbours(features, graph, dtype, None if bias is None else bias.view(heads)).flatten(1)
        else:
            out = sum_neighbours(features, graph, dtype).mean(1)
            out = out if bias is None else out + bias
        out = out if residual is None else out + residual
        return (out, shown) if return_attention_weights else out

    def _can_fold(self, edge_attr: Any, edge_index: Tensor) -> bool:
        """Whether the attributes of edges, if they count, can go straight to their logits."""
        if edge_attr is None:
            return True
        is_usable = is_real(edge_attr, 1, 2) and edge_index.dim() == 2 and edge_attr.shape[0] == edge_index.shape[1]
        return is_usable and (self.lin_edge is None or is_bare(self.lin_edge))

    def _transformed(self, sources: Tensor, targets: Any) -> tuple[Any, ...]:
        """The features of the sources by head, their logits, and those of the targets."""
        source_lin, target_lin = (self.lin_src, self.lin_dst) if self.lin is None else (self.lin, self.lin)
        heads = self.heads, self.out_channels
        features = source_lin(sources).unflatten(1, heads)
        if source_lin is target_lin and sources is targets:
            return with_logits(features, self.att_src, self.att_dst)
        by_target = None if targets is None else (target_lin(targets).unflatten(1, heads) * self.att_dst).sum(2)
        return features, (features * self.att_src).sum(2), by_target

    def _edge_logits(self, edge_index: Tensor, attributes: Tensor, shape: Shape) -> Tensor:
        """For the given edges and then for the added loops."""
        require_one_device(edge_index, "edge_index", attributes, "edge_attr")
        attributes = attributes.unsqueeze(1) if attributes.dim() == 1 else attributes
        by_head = self.lin_edge.weight.unflatten(0, (self.heads, self.out_channels))
        matrix, fill = (by_head * self.att_edge[0].unsqueeze(2)).sum(1), self.fill_value
        if not shape.has_loops:
            return linear(attributes, matrix)
        if isinstance(fill, str):  # of the edges into each node, whatever the flow; its own loops go to a spare row
            ends = plain(edge_index).long()
            groups = within(ends[1], shape.loops).masked_fill(ends[0] == ends[1], shape.loops)
            loops = scatter(attributes, groups, 0, shape.loops + 1, fill)[:-1]
        elif isinstance(fill, Tensor):
            loops = fill.to(attributes).expand(shape.loops, attributes.shape[1])
        else:
            loops = attributes.new_full((shape.loops, attributes.shape[1]), 1 if fill is None else fill)
        return joined([linear(attributes, matrix), linear(loops, matrix)])

    def _dropped(self, shares: Tensor, graph: Graph, shape: Shape) -> Tensor:
        if not runs_eagerly() or is_capturing(shares):
            return dropout(shares, self.dropout)
        # Drawn in PyG's number and order of edges, so that a seed drops the same ones.
        count = int((graph.sources >= 0).sum()) if shape.has_loops else len(shares)
        return shares * dropout(self.att_src.new_ones((count, self.heads)), self.dropout)[places_in_pyg(graph)]
