"""`scatter`, its wrappers, its inverse `gather`, and the `ScatterAdd` module."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._api.plan import ScatterPlan
from ._arguments import (
    Index,
    checked_axis,
    checked_index,
    checked_size,
    drops_rows,
    plan_groups,
    require_data,
    require_one_device,
)
from ._groups import Groups, Messages, spread, sum_groups
from ._layouts import Layout, index_layout
from ._reductions import extreme, reduction, require_reduction


def scatter_layout(src: Tensor, index: Index, dim: int, out: Any, dim_size: Any) -> Layout:
    require_data(src, "src")
    shape = src.shape
    return index_layout(src, shape, index, checked_axis(dim, shape), out, dim_size)


def _sources(src: Tensor, gather: Index, dim: int, name: str = "gather") -> Groups:
    rows = src.shape[dim]
    if isinstance(gather, ScatterPlan):
        sources = plan_groups(gather, name, src)
        if sources.size != rows:
            raise ValueError(f"the plan passed as {name} has size {sources.size}, but src has {rows} along dim {dim}")
        return sources
    gather = checked_index(gather, name, src)
    if gather.dim() != 1:
        raise ValueError(f"{name} must have one dimension, not shape {tuple(gather.shape)}")
    return Groups(gather, None, None, rows)


def _checked_weights(weights: Tensor, src: Tensor, shape: tuple[int, ...], dim: int) -> Tensor:
    """Without trailing axes of length 1. `shape` is that of the messages."""
    require_data(weights, "weights")
    require_one_device(src, "src", weights, "weights")
    given, allowed = tuple(weights.shape), shape if dim == 0 else (shape[dim],)
    axes = len(given)
    while axes > 1 and given[axes - 1] == 1:
        axes -= 1
    if not 0 < len(given) <= len(allowed) or given[:axes] != allowed[:axes]:
        raise ValueError(f"weights has shape {given}, but must match the leading dimensions of {allowed}")
    return weights if axes == len(given) else weights.reshape(given[:axes])


def _scatter_messages(
    src: Tensor, index: Index, dim: int, out: Any, dim_size: Any, reduce: str, gather: Index | None, weights: Any
) -> Tensor:
    if reduce == "mul":
        raise ValueError('gather and weights work with every reduction but "mul"')
    require_data(src, "src")
    if not isinstance(index, ScatterPlan) and checked_index(index, "index", src).dim() != 1:
        raise ValueError(f"with gather or weights, index must have one dimension, not shape {tuple(index.shape)}")
    if drops_rows(gather):
        raise ValueError("the plan passed as gather has dropped rows, whose edges would have no source")
    dim = checked_axis(dim, src.shape)
    sources = None if gather is None else _sources(src, gather, dim)
    shape = (*src.shape[:dim], src.shape[dim] if sources is None else sources.keys.shape[0], *src.shape[dim + 1 :])
    layout = index_layout(src, shape, index, dim, out, dim_size)
    if weights is not None:
        weights = _checked_weights(weights, src, shape, dim)
        # The kernels widen floats as they load them. Other mixtures follow torch's rules, which are not NumPy's.
        if not (src.is_floating_point() and weights.is_floating_point()):
            dtype = torch.promote_types(src.dtype, weights.dtype)
            src, weights = src.to(dtype), weights.to(dtype)
    return reduction(src, layout, out, reduce, Messages(sources, weights))


def _is_plain(src: Any, index: Any, dim: Any, dim_size: Any) -> bool:
    """Whether the arguments are valid and in the form of `Groups` already. Small sums are bound by host time."""
    return (
        type(src) is Tensor
        and type(index) is Tensor
        and type(dim) is int
        and type(dim_size) is int
        and dim == 0
        and dim_size >= 0
        and not src.is_nested
        and src.layout is torch.strided
        and src.is_contiguous()
        and index.dtype in (torch.int64, torch.int32)
        and index.ndim == 1
        and src.ndim > 0
        and index.numel() == src.shape[0]
        and index.device == src.device
    )


def scatter(
    src: Tensor,
    index: Index,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
    *,
    gather: Index | None = None,
    weights: Tensor | None = None,
) -> Tensor:
    """Reduces the items of `src` along `dim` into the groups that `index`, a tensor or a plan, names.

    With `gather` or `weights`, the items are `weights[e] * src[gather[e]]`, and are never stored. If `gather` is a
    plan, the backward pass need not group it again.
    """
    if reduce == "sum" and out is None and gather is None and weights is None and _is_plain(src, index, dim, dim_size):
        return sum_groups(src, Groups(index, None, None, dim_size or 0))
    require_reduction(reduce, ("sum", "add", "mean", "mul", "min", "max"))
    if gather is None and weights is None:
        return reduction(src, scatter_layout(src, index, dim, out, dim_size), out, reduce)
    return _scatter_messages(src, index, dim, out, dim_size, reduce, gather, weights)


def scatter_sum(
    src: Tensor, index: Index, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The sum of each group."""
    return scatter(src, index, dim, out, dim_size, "sum")


def scatter_mean(
    src: Tensor, index: Index, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The mean of each group: 0 if it is empty, and rounded down for integers."""
    return scatter(src, index, dim, out, dim_size, "mean")


def scatter_mul(
    src: Tensor, index: Index, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The product of each group."""
    return scatter(src, index, dim, out, dim_size, "mul")


def scatter_min(
    src: Tensor, index: Index, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The first smallest item of each group and its position, or 0 and `src.size(dim)` if the group is empty."""
    return extreme(src, scatter_layout(src, index, dim, out, dim_size), out, largest=False)


def scatter_max(
    src: Tensor, index: Index, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The first largest item of each group and its position, or 0 and `src.size(dim)` if the group is empty."""
    return extreme(src, scatter_layout(src, index, dim, out, dim_size), out, largest=True)


scatter_add = scatter_sum


def gather(src: Tensor, index: Index, dim: int = 0) -> Tensor:
    """`src.index_select(dim, index)`. If `index` is a plan, the backward pass need not group it again."""
    require_data(src, "src")
    if not isinstance(index, ScatterPlan):
        require_data(index, "index")
        index = index if index.dim() else index.unsqueeze(0)
    dim = checked_axis(dim, src.shape)
    groups = _sources(src, index, dim, "index")
    layout = Layout(groups, src.shape, dim, groups.size)
    return layout.as_items(spread(layout.group_rows(src), groups, groups.keys.shape[0], True))


class ScatterAdd(torch.nn.Module):
    """Sums edge features into nodes: `zeros(num_nodes, F).index_add_(0, dst_idx, edge_feat)`."""

    def __init__(self, num_nodes: int) -> None:
        super().__init__()
        self.num_nodes = checked_size(num_nodes, "num_nodes")

    def forward(self, dst_idx: Index, edge_feat: Tensor) -> Tensor:
        return scatter(edge_feat, dst_idx, 0, None, self.num_nodes)

    def extra_repr(self) -> str:
        return f"num_nodes={self.num_nodes}"
