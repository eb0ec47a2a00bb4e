"""`SAGEConv`."""

from typing import Any, ClassVar

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.nn.aggr import MaxAggregation, MeanAggregation, MinAggregation, SumAggregation
from torch_geometric.typing import Adj, OptPairTensor, Size

from ._dense import linear
from ._graph import Shape, graph_of
from ._layer import Fusing, is_autocast, is_bare
from ._neighbours import extreme_neighbours, sum_neighbours


class SAGEConv(Fusing, torch_geometric.nn.SAGEConv):
    """`torch_geometric.nn.SAGEConv`, with its arguments, `state_dict` and results."""

    propagate_type: ClassVar = {"x": OptPairTensor}

    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        pair: Any = (x, x) if isinstance(x, Tensor) else x
        can_fuse = self._can_fuse(edge_index, SumAggregation, MeanAggregation, MaxAggregation, MinAggregation)
        shape = self._shape(edge_index, pair, size, False) if can_fuse else None
        if shape is None:
            return super().forward(x, edge_index, size)
        if self.project and hasattr(self, "lin"):
            pair = self.lin(pair[0]).relu(), pair[1]
        out, roots = self._from_neighbours(pair[0], edge_index, shape), pair[1]
        if self.root_weight and roots is not None:
            # In place only on a result of our own: a hook may have kept that of `lin_l`.
            if is_bare(self.lin_l) and is_bare(self.lin_r) and roots.shape[0] == out.shape[0] and not is_autocast(out):
                out = out.addmm_(roots, self.lin_r.weight.t())
            else:
                out = out + self.lin_r(roots)
        return normalize(out, dim=-1) if self.normalize else out

    def _from_neighbours(self, x: Tensor, edge_index: Tensor, shape: Shape) -> Tensor:
        kind, lin = type(self.aggr_module), self.lin_l
        if kind is MaxAggregation or kind is MinAggregation:
            return lin(extreme_neighbours(x, graph_of(edge_index, shape, x), kind is MaxAggregation))
        scaling = "mean" if kind is MeanAggregation else ""
        # The sum and the linear map commute, so the map goes first where it makes the rows much narrower.
        if 2 * self.out_channels <= x.shape[1] and shape.sources <= shape.targets and is_bare(lin):
            graph = graph_of(edge_index, shape, x, scaling, is_trained=True)
            if torch.is_grad_enabled():  # a NaN in a node that sends nothing must not reach the map's gradient
                x = x.where(graph.back_offsets[:-1].diff().unsqueeze(1) > 0, 0)
            x = linear(x, lin.weight, None)
            return sum_neighbours(x, graph, x.dtype, None if lin.bias is None else lin.bias.to(x.dtype))
        sums = sum_neighbours(x, graph_of(edge_index, shape, x, scaling), x.dtype)
        return linear(sums, lin.weight, lin.bias) if is_bare(lin) and not is_autocast(x) else lin(sums)
