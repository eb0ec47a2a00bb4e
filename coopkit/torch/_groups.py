"""The one form that the operators work in: rows along axis 0, each in a numbered group.

On a GPU nothing waits for the index check, so torch's own indexing must never be given a raw index: a bad one would
trip a device assert, which ends the CUDA context.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._api.by_index import group
from .._api.door import call
from .._api.plan import ScatterPlan
from .._api.scatter import scatter_reduce
from .._api.segments import segmented_reduce
from ._rings import sum_in

# How `Groups` appears in the signature of an operator, which takes only tensors and numbers.
GROUPS = "Tensor? index, Tensor? order, Tensor? offsets, SymInt size"


class Groups(NamedTuple):
    """An index (`keys`) alone, offsets alone (groups of consecutive rows), or all three tensors of a plan."""

    keys: Any
    order: Any
    offsets: Any
    size: int


def reduce_groups(src: Any, ring: Any, groups: Groups, gather: Any = None, weights: Any = None) -> Any:
    """A `ring` of None is torch's sum, which keeps the dtype. So truth values are joined by "or", and not counted."""
    if ring is None and not src.is_floating_point():
        dtype = src.dtype if weights is None else torch.promote_types(src.dtype, weights.dtype)
        ring = None if dtype is torch.bool else sum_in(dtype)
    result = _reduce(src, ring, groups, gather, weights)
    return result != 0 if ring is None and src.dtype is torch.bool else result


def sort_index(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """A plan's order and offsets. It does not wait for its check."""
    return call(group, None, (index,), (size, False, False))  # type: ignore[no-any-return]


def with_dense_rows(rows: Tensor) -> Tensor:
    """Rows that are read at random waste most of each access unless their items are neighbours. A copy costs less."""
    return rows if rows.is_contiguous() or rows.dim() < 2 or rows.stride(-1) <= 1 else rows.contiguous()


def _reduce(src: Any, ring: Any, groups: Groups, gather: Any, weights: Any) -> Any:
    index, order, offsets, size = groups
    src = tuple(map(with_dense_rows, src)) if type(src) is tuple else with_dense_rows(src)
    if index is None:
        return segmented_reduce(src, offsets, ring, check=False)
    if order is None and gather is None:
        deterministic = torch.are_deterministic_algorithms_enabled()
        return scatter_reduce(src, index, size, ring, deterministic=deterministic, check=False)
    plan = ScatterPlan._from_parts(index, *(sort_index(index, size) if order is None else (order, offsets)))
    return plan.reduce(src, ring, gather=gather, weights=weights, check=False)


def report_faults(groups: Groups, count: int) -> None:
    """Checks the index or offsets of `count` rows as a reduction does, by reducing rows of no width."""
    given = groups.offsets if groups.keys is None else groups.keys
    reduce_groups(given.new_empty((count, 0), dtype=torch.float32), None, groups)


def group_of_each_row(groups: Groups, count: int) -> Tensor:
    if groups.keys is not None:
        return groups.keys
    rows = torch.arange(count, device=groups.offsets.device)
    return torch.searchsorted(groups.offsets, rows, right=True).sub_(1)


def within(index: Tensor, size: int) -> Tensor:
    """The index, with `size` in place of every entry that is out of range."""
    return index.clamp(-1, size).remainder_(size + 1)


def without_dropped(rows: Tensor, groups: Groups) -> Tensor:
    """With zeros in the rows that are in no group, since their gradient of 0 would not erase a NaN."""
    return rows.masked_fill(with_trailing_axes(groups.keys < 0, rows.dim()), 0)


def joined(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, which under the CPU's autocast refuses the 16-bit float that is not being cast to."""
    if not torch.is_autocast_enabled("cpu"):
        return torch.cat(parts, dim)
    with torch.autocast("cpu", enabled=False):
        return torch.cat(parts, dim)


def with_spare_row(rows: Tensor) -> Tensor:
    """A last row of zeros, for the entries that `within` sends there."""
    return joined([rows, rows.new_zeros((1, *rows.shape[1:]))])


def with_trailing_axes(tensor: Tensor, dimensions: int) -> Tensor:
    return tensor.reshape((*tensor.shape, *[1] * (dimensions - tensor.dim())))


def widened(tensor: Tensor) -> Tensor:
    """16-bit floats are computed in float32."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def fake_groups(src: Tensor, index: Any, order: Any, offsets: Any, size: int) -> Tensor:
    return src.new_empty((size, *src.shape[1:]))
