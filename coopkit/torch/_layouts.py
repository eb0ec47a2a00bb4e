"""Brings torch-scatter's ways of indexing into the form of `_groups.py`, and their results back.

A tensor *of items* has the shape of `src`. A tensor *of groups* has the number of groups along `dim` instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._api.plan import ScatterPlan
from .._torch.registration import index_operator
from .._torch.tracing import is_unguarded
from ._arguments import Index, checked_index, checked_size, group_count, length_along, plan_groups
from ._groups import Groups, joined, sum_groups, with_spare_row, with_trailing_axes


class Layout:
    """One index for every slice along `dim`, which only has to become the first axis."""

    def __init__(self, groups: Groups, shape: Sequence[int], dim: int, size: int) -> None:
        self.groups, self.shape, self.dim, self.size = groups, shape, dim, size

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (*self.shape[: self.dim], self.size, *self.shape[self.dim + 1 :])

    @property
    def row_count(self) -> int:
        return self.shape[self.dim]

    def item_rows(self, items: Tensor) -> Tensor:
        return items.movedim(self.dim, 0) if self.dim else items

    def as_items(self, rows: Tensor) -> Tensor:
        return rows.movedim(0, self.dim).contiguous() if self.dim else rows

    group_rows, as_groups = item_rows, as_items

    def as_positions(self, rows: Tensor) -> Tensor:
        """Row numbers as positions along `dim`."""
        return self.as_groups(rows)


class _Flattened(Layout):
    """The first `axes` axes count as one, and each line of them along `dim` has groups of its own."""

    def __init__(self, groups: Groups, shape: Sequence[int], dim: int, size: int, axes: int) -> None:
        super().__init__(groups, shape, dim, size)
        self.axes = axes

    @property
    def row_count(self) -> int:
        return math.prod(self.shape[: self.axes])

    def item_rows(self, items: Tensor) -> Tensor:
        return items.flatten(0, self.axes - 1)

    def as_items(self, rows: Tensor) -> Tensor:
        return rows.reshape(self.shape)

    def as_positions(self, rows: Tensor) -> Tensor:
        length, step = self.shape[self.dim], math.prod(self.shape[self.dim + 1 : self.axes])
        if self.row_count == 0:
            return self.as_groups(torch.full_like(rows, length))
        return self.as_groups(torch.where(rows == self.row_count, length, rows // step % length))


class _Indexed(_Flattened):
    """A last, spare group takes the items whose index is bad."""

    def group_rows(self, groups: Tensor) -> Tensor:
        return with_spare_row(self.item_rows(groups))

    def as_groups(self, rows: Tensor) -> Tensor:
        return rows.narrow(0, 0, self.groups.size - 1).reshape(self.result_shape)


class _Segmented(_Flattened):
    """Each line has a spare segment at either end, for the items that `indptr` leaves out."""

    def group_rows(self, groups: Tensor) -> Tensor:
        spare = groups.new_zeros((*self.shape[: self.dim], 1, *self.shape[self.dim + 1 :]))
        return self.item_rows(joined([spare, groups, spare], self.dim))

    def as_groups(self, rows: Tensor) -> Tensor:
        padded = rows.reshape((*self.shape[: self.dim], self.size + 2, *self.shape[self.dim + 1 :]))
        return padded.narrow(self.dim, 1, self.size).contiguous()


def _flat_index_fake(index: Tensor, dim: int, size: int) -> Tensor:
    return index.new_empty((index.numel(),), dtype=torch.int64)


@index_operator("(Tensor index, int dim, SymInt size) -> Tensor", _flat_index_fake)
def flat_index(index: Tensor, dim: int, size: int) -> Tensor:
    """Where each item goes in the flattened result. Faults are reported here, while the values are the caller's."""
    outer, inner = math.prod(index.shape[:dim]), math.prod(index.shape[dim + 1 :])
    index = index.contiguous().view(outer, index.shape[dim], inner)
    # A sum of rows of no width only checks its index.
    sum_groups(index.new_empty((index.numel(), 0), dtype=torch.float32), Groups(index.view(-1), None, None, size))
    lines = torch.arange(outer, device=index.device).view(outer, 1, 1)
    keys = (lines * size + index) * inner + torch.arange(inner, device=index.device)
    return keys.masked_fill_((index < 0) | (index >= size), outer * size * inner).view(-1)


def _flat_offsets_fake(indptr: Tensor, length: int) -> Tensor:
    return indptr.new_empty((math.prod(indptr.shape[:-1]) * (indptr.shape[-1] + 1) + 1,), dtype=torch.int64)


@index_operator("(Tensor indptr, SymInt length) -> Tensor", _flat_offsets_fake)
def flat_offsets(indptr: Tensor, length: int) -> Tensor:
    """Offsets that span all lines of `length` items. They decrease somewhere if `indptr` is bad."""
    lines = math.prod(indptr.shape[:-1])
    bounds = torch.nn.functional.pad(indptr.reshape(lines, indptr.shape[-1]).long(), (1, 0))
    if indptr.is_cpu:  # there is nothing to wait for, so the error can be in the caller's terms
        is_bad = (bounds[:, 1:] < bounds[:, :-1]) | (bounds[:, 1:] > length)
        if is_bad.any():
            place = is_bad.reshape(indptr.shape).nonzero()[0].tolist()
            value = indptr[tuple(place)].item()
            raise ValueError(f"indptr{place} = {value}, but indptr must never decrease and lie from 0 to {length}")
    if lines > 1:
        bounds = bounds + torch.arange(lines, device=indptr.device).unsqueeze(1) * length
    return torch.cat([bounds.reshape(-1), bounds.new_full((1,), lines * length)])


def _expanded(index: Tensor, name: str, shape: Sequence[int], aligned: Tensor) -> Tensor:
    """`aligned` is `index` with the axes that broadcasting adds to it."""
    if aligned.dim() != len(shape) or any(own != 1 and own != wanted for own, wanted in zip(aligned.shape, shape)):
        raise ValueError(f"{name} has shape {tuple(index.shape)}, which does not broadcast to {tuple(shape)}")
    return aligned.expand(shape)


def _size(src: Tensor, index: Tensor, dim: int, out: Any, dim_size: Any) -> int:
    if out is not None:
        return length_along(out, dim, src)
    return group_count(index, 1, "dim_size, out or a plan") if dim_size is None else checked_size(dim_size, "dim_size")


def index_layout(src: Tensor, shape: Sequence[int], index: Index, dim: int, out: Any, dim_size: Any) -> Layout:
    """`shape` is that of the items, which differs from `src.shape` along `dim` if they are gathered."""
    if isinstance(index, ScatterPlan):
        groups = plan_groups(index, "index", src)
        if groups.keys.shape[0] != shape[dim]:
            raise ValueError(
                f"the plan has {groups.keys.shape[0]} edges, but there are {shape[dim]} items along dim {dim}"
            )
        if dim_size is not None and checked_size(dim_size, "dim_size") != groups.size:
            raise ValueError(f"dim_size is {dim_size}, but the plan has size {groups.size}")
        return Layout(groups, shape, dim, groups.size)

    index = checked_index(index, "index", src)
    if index.dim() == 1:
        if index.shape[0] != shape[dim] and index.shape[0] != 1:
            raise ValueError(f"index has length {index.shape[0]}, but there are {shape[dim]} items along dim {dim}")
        line = index if index.shape[0] == shape[dim] else index.expand(shape[dim])
    else:
        # A traced graph may be given a full index where its example was an expanded one.
        untrusted = index.dim() if is_unguarded() else 0
        index = _expanded(index, "index", shape, with_trailing_axes(index, len(shape)))
        varying = [
            axis
            for axis in range(len(shape))
            if axis < untrusted or shape[axis] == 0 or (shape[axis] > 1 and index.stride(axis) != 0)
        ]
        if any(axis != dim for axis in varying):
            size, axes = _size(src, index, dim, out, dim_size), max(varying[-1], dim) + 1
            keys = flat_index(index[(..., *[0] * (len(shape) - axes))], dim, size)
            total = math.prod(shape[:dim]) * size * math.prod(shape[dim + 1 : axes])
            return _Indexed(Groups(keys, None, None, total + 1), shape, dim, size, axes)
        line = index[tuple([slice(None) if axis == dim else 0 for axis in range(len(shape))])]
    size = _size(src, line, dim, out, dim_size)
    return Layout(Groups(line, None, None, size), shape, dim, size)


def segment_layout(shape: Sequence[int], indptr: Tensor) -> Layout:
    dim, size = indptr.dim() - 1, indptr.shape[-1] - 1
    offsets = flat_offsets(_expanded(indptr, "indptr", (*shape[:dim], size + 1), indptr), shape[dim])
    return _Segmented(Groups(None, None, offsets, offsets.shape[0] - 1), shape, dim, size, dim + 1)
