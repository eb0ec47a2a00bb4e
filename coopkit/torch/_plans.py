"""Groups an index on the way, where a GPU would do that anyway and the plan has a second use."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._cuda import tuning
from .._torch.registration import operator
from ._groups import Groups, sort_index


def _fake(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    return index.new_empty(index.shape, dtype=torch.int32), index.new_empty((size + 1,), dtype=torch.int32)


@operator("(Tensor index, SymInt size) -> (Tensor, Tensor)", _fake)
def group_plan(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    return sort_index(index, size)


def _sorts(rows: Tensor, is_sum: bool) -> bool:
    """Only a sum can take atomics, and those suit narrow rows or few of them."""
    if not (rows.is_cuda and is_sum):
        return rows.is_cuda
    row_bytes = math.prod(rows.shape[1:]) * rows.element_size()
    # A compiled graph must not depend on the number of rows, which may not be known.
    is_large = torch.compiler.is_compiling() or rows.shape[0] * row_bytes > tuning.ATOMICS_BYTES
    return row_bytes > tuning.NARROW_ROW_BYTES and is_large


def planned(groups: Groups, rows: Tensor, is_sum: bool) -> Groups:
    if groups.offsets is not None or not _sorts(rows, is_sum):
        return groups
    order, offsets = group_plan(groups.keys, groups.size)
    return groups._replace(order=order, offsets=offsets)
