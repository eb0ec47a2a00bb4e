"""Sums of rows into groups, and copies of groups back to rows. Each is the other's gradient."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._api.edges import take_rows
from .._torch.registration import operator, ops
from .._torch.vmap import along
from ._groups import GROUPS, Groups, fake_groups, group_of_each_row, reduce_groups, report_faults, with_dense_rows


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.rows = inputs[0].shape[0]
    ctx.save_for_backward(*inputs[1:4])


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return ops.spread(grad, *ctx.saved_tensors, ctx.rows, False), None, None, None, None


@operator(f"(Tensor src, {GROUPS}) -> Tensor", fake_groups, _sum_backward, _save, along(1, 0))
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
    along(1, 0),
)
def spread(src: Tensor, index: Any, order: Any, offsets: Any, count: int, check: bool) -> Tensor:
    """Each of `count` rows gets its group's row of `src`, or zeros if it has none. `check` reports those."""
    groups = Groups(index, order, offsets, src.shape[0])
    if check and index is None:
        report_faults(groups, count)
    # Offsets were checked above, and the index of a plan when it was built.
    return take_rows(with_dense_rows(src), group_of_each_row(groups, count), check and offsets is None)
