"""An `edge_index`, sorted by target for the forward pass and by source for the backward pass."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from .._api.door import call
from .._torch.registration import index_operator, runs_eagerly
from .._torch.tracing import is_unguarded
from ..torch import gather
from ._sorting import lengths_of, sort_edges


class Shape(NamedTuple):
    """How a layer reads its `edge_index`."""

    source_row: int  # 0, or 1 if messages flow the other way
    sources: int
    targets: int
    has_loops: bool  # the graph's own self loops give way to one for each node that is both a source and a target

    @property
    def loops(self) -> int:
        return torch.sym_min(self.sources, self.targets) if self.has_loops else 0


class Graph(NamedTuple):
    """The given edges and then the added loops, in the order of their targets.

    A self loop that gave way, or an edge with a bad end, stays in its place, so that no length depends on the data. It
    has -1 in `sources`, and the kernels skip it.
    """

    offsets: Tensor
    sources: Tensor
    targets: Tensor
    origins: Tensor  # each edge's place before it was sorted
    back_offsets: Tensor  # these two are a plan of `sources`, with a last group for the edges that are skipped
    back_order: Tensor
    weights: Tensor | None = None


def plain(tensor: Tensor) -> Tensor:
    return tensor.as_tensor() if isinstance(tensor, EdgeIndex) else tensor


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _sorted(edge_index: Tensor, shape: Shape, scaling: str, dtype: Any, has_back: bool, check: bool) -> list[Tensor]:
    name = "float64" if dtype is torch.float64 else "float32"
    options = bool(shape.source_row), *shape[1:], scaling, name, has_back
    return list(call(sort_edges, None, ((edge_index,),), options, check=check))


def _read(options: tuple[Any, ...]) -> tuple[Shape, str, torch.dtype, bool]:
    """The dispatcher leaves out a last argument that has its default."""
    return Shape(*options[:4]), options[4], options[5], all(options[6:])


def _fake(edge_index: Tensor, *options: Any) -> list[Tensor]:
    shape, scaling, dtype, has_back = _read(options)
    lengths = lengths_of(edge_index.shape[1] + shape.loops, shape.sources, shape.targets, has_back)
    dtypes = [torch.int32] * 6 + [dtype] * bool(scaling)
    return [edge_index.new_empty((length,), dtype=own) for length, own in zip(lengths, dtypes)]


@index_operator(
    "(Tensor edge_index, int source_row, SymInt sources, SymInt targets, bool has_loops, str scaling, "
    "ScalarType dtype, bool has_back=True) -> Tensor[]",
    _fake,
)
def graph_plan(edge_index: Tensor, *options: Any) -> list[Tensor]:
    return _sorted(edge_index, *_read(options), check=False)


def graph_of(edge_index: Tensor, shape: Shape, x: Tensor, scaling: str = "", is_trained: bool = False) -> Graph:
    """`scaling` adds weights that follow from the degrees, "mean" or "symmetric", to suit the dtype of the features.

    The edges are sorted by source only if `x` needs a gradient, or if what is made of it `is_trained`.
    """
    dtype = torch.float64 if x.dtype is torch.float64 else torch.float32
    if runs_eagerly():
        has_back = torch.is_grad_enabled() and (is_trained or x.requires_grad)
    else:  # a transform hides which tensors need a gradient, and an exported graph may be trained later
        has_back = torch.is_grad_enabled() or is_unguarded()
    return Graph(*graph_plan(plain(edge_index), *shape, scaling, dtype, has_back))


def require_nodes(edge_index: Tensor, shape: Shape) -> None:
    """Raises at once for a bad node, on which torch's own indexing would end a CUDA context."""
    if runs_eagerly():
        _sorted(plain(edge_index), shape, "", None, has_back=False, check=True)


def places_in_pyg(graph: Graph) -> Tensor:
    """Where PyG would have each of the graph's edges. It drops the loops that gave way, which get any place."""
    is_live = torch.empty_like(graph.origins).index_put((graph.origins,), (graph.sources >= 0).int())
    return (is_live.cumsum(0, dtype=torch.int32) - 1).clamp(min=0)[graph.origins]


def lasting_graph(edge_index: Tensor, weights: Tensor, shape: Shape) -> Graph:
    """For any later call, with weights that need no gradient."""
    with torch.inference_mode(False):  # or else training would have to copy it on every call
        graph = Graph(*_sorted(plain(edge_index), shape, "", None, has_back=True, check=False))
        return graph._replace(weights=gather(weights, graph.origins))
