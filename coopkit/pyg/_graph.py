"""An `edge_index`, sorted once by target for the forward pass and by source for the backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._api.edges import take_rows
from .._api.plan import ScatterPlan
from .._api.segments import segmented_reduce
from .._operands.views import INT32_LIMIT
from ._memory import is_capturing, plain, results_for, runs_eagerly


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
    """The given edges and then the added loops, in the order of their targets. `back_` arrays are in that of sources.

    A self loop that gave way stays in its place, so that no length depends on the data. It has -1 in `sources` and in
    `back_targets`, and the kernels skip it.
    """

    offsets: Tensor
    sources: Tensor
    targets: Tensor
    back_offsets: Tensor
    back_order: Tensor  # each edge's place in the order of targets
    back_targets: Tensor
    origins: Tensor  # each edge's place before it was sorted
    weights: Tensor | None = None
    back_weights: Tensor | None = None

    @property
    def structure(self) -> tuple[Any, ...]:
        return self[:6]


# How `Graph.structure` appears in the signature of an operator.
STRUCTURE = ", ".join(f"Tensor {name}" for name in Graph._fields[:6])


def _require_nodes(edge_index: Tensor, shape: Shape) -> None:
    counts = (shape.targets, shape.sources) if shape.source_row else (shape.sources, shape.targets)
    if max(*counts, edge_index.shape[1] + shape.loops) >= INT32_LIMIT:
        raise ValueError(f"a graph must have fewer than {INT32_LIMIT} nodes and edges, counting added self loops")
    if not edge_index.numel() or is_capturing(edge_index):  # a captured sort reports bad nodes itself
        return
    for row, (lowest, highest) in enumerate(torch.stack(edge_index.aminmax(dim=1), 1).tolist()):
        if lowest < 0 or highest >= counts[row]:
            nodes = edge_index[row].long()
            place = int(((nodes < 0) | (nodes >= counts[row])).nonzero()[0])
            raise IndexError(
                f"edge_index[{row}, {place}] = {int(nodes[place])} is out of range for {counts[row]} nodes"
            )


def _sorted(edge_index: Tensor, shape: Shape) -> Graph:
    _require_nodes(edge_index, shape)
    ends, given = edge_index.int(), edge_index.shape[1]
    if shape.has_loops:
        ends = torch.cat([ends, torch.arange(shape.loops, dtype=torch.int32, device=ends.device).expand(2, -1)], 1)
    by_target = ScatterPlan(ends[1 - shape.source_row], shape.targets, check=False)
    origins = by_target._order
    sources, targets = take_rows(ends[shape.source_row], origins), take_rows(by_target._index, origins)
    by_source, live_targets = ScatterPlan(sources, shape.sources, check=False), targets
    if shape.has_loops:
        gave_way = (sources == targets) & (origins < given)
        sources, live_targets = sources.masked_fill(gave_way, -1), targets.masked_fill(gave_way, -1)
    back_targets = take_rows(live_targets, by_source._order)
    return Graph(by_target._offsets, sources, targets, by_source._offsets, by_source._order, back_targets, origins)


def _scaled(graph: Graph, scaling: str, dtype: torch.dtype) -> Graph:
    """With the weights of a mean, or else with GCN's, which are symmetric."""
    degrees = segmented_reduce(graph.sources >= 0, graph.offsets, check=False).to(dtype)
    if scaling == "mean":
        weights = take_rows(degrees.reciprocal(), graph.targets)
    else:
        roots = degrees.rsqrt().masked_fill_(degrees == 0, 0)
        weights = take_rows(roots, graph.sources).mul_(take_rows(roots, graph.targets))
    return _weighted(graph, weights)


def _weighted(graph: Graph, weights: Tensor) -> Graph:
    return graph._replace(weights=weights, back_weights=take_rows(weights, graph.back_order))


def _kept(results: dict[Any, Any], key: Any, beside: Tensor, make: Callable[[], Any]) -> Any:
    if (result := results.get(key)) is None:
        with torch.inference_mode(False):  # or training could not save it for a backward pass
            result = make()
        if beside.is_cuda and not is_capturing(beside):  # its next use may be on another stream
            torch.cuda.current_stream(beside.device).synchronize()
        results[key] = result
    return result


def _kept_graph(edge_index: Tensor, shape: Shape, scaling: str, dtype: torch.dtype, trusts_stamp: bool) -> Graph:
    results, data = results_for(edge_index, trusts_stamp), plain(edge_index)
    graph = _kept(results, shape, data, lambda: _sorted(data, shape))
    return _kept(results, (shape, scaling, dtype), data, lambda: _scaled(graph, scaling, dtype)) if scaling else graph


def _copied_graph(edge_index: Tensor, *options: Any) -> list[Tensor]:
    """Compiled code writes to its buffers unseen, and may reuse those of our results. So it gets copies."""
    graph = _kept_graph(edge_index, Shape(*options[:4]), options[4], options[5], trusts_stamp=False)
    return [each.clone() for each in graph if each is not None]


def _fake_graph(edge_index: Tensor, *options: Any) -> list[Tensor]:
    shape, (scaling, dtype) = Shape(*options[:4]), options[4:]
    edges = edge_index.shape[1] + shape.loops
    lengths = shape.targets + 1, edges, edges, shape.sources + 1, edges, edges, edges
    weights = [edge_index.new_empty((edges,), dtype=dtype) for _ in range(2 if scaling else 0)]
    return [edge_index.new_empty((length,), dtype=torch.int32) for length in lengths] + weights


_LIBRARY = torch.library.Library("coopkit", "FRAGMENT")
_LIBRARY.define(
    "graph_plan(Tensor edge_index, int source_row, SymInt sources, SymInt targets, bool has_loops, str scaling, "
    "ScalarType dtype) -> Tensor[]",
    # The second tag keeps it out of the CUDA graphs that `torch.compile` makes, whose inputs change at every replay.
    tags=[getattr(torch.Tag, name) for name in ("pt2_compliant_tag", "cudagraph_unsafe") if hasattr(torch.Tag, name)],
)
_LIBRARY.impl("graph_plan", _copied_graph, "CompositeExplicitAutograd")
torch.library.register_fake("coopkit::graph_plan", _fake_graph, lib=_LIBRARY)
_graph_plan = torch.ops.coopkit.graph_plan.default


def graph_of(edge_index: Tensor, shape: Shape, scaling: str = "", dtype: torch.dtype = torch.float32) -> Graph:
    """`scaling` adds weights that follow from the degrees, "mean" or "symmetric", for features of this dtype."""
    dtype = torch.float64 if dtype is torch.float64 else torch.float32
    if runs_eagerly():
        return _kept_graph(edge_index, shape, scaling, dtype, trusts_stamp=True)
    return Graph(*_graph_plan(plain(edge_index), *shape, scaling, dtype))


def with_fixed_weights(graph: Graph, weights: Tensor, shape: Shape) -> Graph:
    """For weights that a layer has cached together with their `edge_index`, and that need no gradient."""
    results = results_for(weights)
    return _kept(results, shape, weights, lambda: _weighted(graph, take_rows(weights, graph.origins)))


def places_in_pyg(edge_index: Tensor, graph: Graph, shape: Shape) -> tuple[Tensor, int]:
    """Where PyG would have each of the graph's edges, which drops the loops that gave way, and how many it has."""

    def find() -> tuple[Tensor, int]:
        is_live = torch.empty_like(graph.origins).index_put_((graph.origins,), (graph.sources >= 0).int())
        places = take_rows(is_live.cumsum(0, dtype=torch.int32) - 1, graph.origins)
        return places, len(places) if is_capturing(places) else int(is_live.sum())

    return _kept(results_for(edge_index), (shape, "places"), graph.origins, find)
