"""Sums of rows into groups, and copies of groups back to rows. Each is the other's gradient."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ._groups import (
    GROUPS,
    Groups,
    fake_groups,
    group_of_each_row,
    reduce_groups,
    report_faults,
    with_spare_row,
    with_trailing_axes,
    within,
)
from ._operator import operator, ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.rows = inputs[0].shape[0]
    ctx.save_for_backward(*inputs[1:4])


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return ops.spread(grad, *ctx.saved_tensors, ctx.rows, False), None, None, None, None


@operator(f"(Tensor src, {GROUPS}) -> Tensor", fake_groups, _sum_backward, _save)
def group_sum(src: Tensor, index: Any, order: Any, offsets: Any, size: int) -> Tensor:
    return reduce_groups(src, None, Groups(index, order, offsets, size))


def _spread_fake(src: Tensor, index: Any, order: Any, offsets: Any, count: int, check: bool) -> Tensor:
    return src.new_empty((count, *src.shape[1:]))


def _spread_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return ops.group_sum(grad, *ctx.saved_tensors, ctx.rows), None, None, None, None, None


@operator(
    "(Tensor src, Tensor? index, Tensor? order, Tensor? offsets, SymInt count, bool check) -> Tensor",
    _spread_fake,
    _spread_backward,
    _save,
)
def spread(src: Tensor, index: Any, order: Any, offsets: Any, count: int, check: bool) -> Tensor:
    """Each of `count` rows gets its group's row of `src`, or zeros if it has none. `check` reports those."""
    size = src.shape[0]
    groups = Groups(index, order, offsets, size)
    if check:
        report_faults(groups, count)
    keys = within(group_of_each_row(groups, count), size)
    # The zeros cost a pass over either the source or the result, so take the smaller.
    if size <= count:
        return with_spare_row(src).index_select(0, keys).contiguous()
    rows = src.index_select(0, keys.clamp(max=size - 1)).contiguous()
    return rows.masked_fill_(with_trailing_axes(keys == size, src.dim()), 0)
