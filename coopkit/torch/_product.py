"""Products of groups. The gradient multiplies the other items instead of dividing, so zeros and infinities work."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._api.scatter import ScatterPlan
from .._api.segments import segmented_scan
from ._batching import along
from ._groups import GROUPS, Groups, fake_groups, group_of_each_row, reduce_groups, widened, within
from ._operator import operator, ops
from ._rings import PRODUCT


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    src, *keys = ctx.saved_tensors
    others = ops.product_of_others(src, *keys, grad.shape[0])
    return ops.spread(grad, *keys, src.shape[0], False) * others.conj(), None, None, None, None


@operator(f"(Tensor src, {GROUPS}) -> Tensor", fake_groups, _backward, _save, along(1, 0))
def group_product(src: Tensor, index: Any, order: Any, offsets: Any, size: int) -> Tensor:
    return reduce_groups(src, PRODUCT, Groups(index, order, offsets, size))


def _others_fake(src: Tensor, *groups: Any) -> Tensor:
    return src.new_empty(src.shape)


def _refuse_second_derivative(ctx: Any, grad: Tensor) -> None:
    raise NotImplementedError('coopkit.torch has no second derivative for reduce="mul"')


@operator(f"(Tensor src, {GROUPS}) -> Tensor", _others_fake, _refuse_second_derivative, batch=along(1, 0))
def product_of_others(src: Tensor, index: Any, order: Any, offsets: Any, size: int) -> Tensor:
    """For each row, the product of the rows before it in its group and of those after it."""
    # Rows with a bad index get a group of their own, so that the order is a permutation.
    keys = within(group_of_each_row(Groups(index, order, offsets, size), src.shape[0]), size)
    plan = ScatterPlan(keys, size + 1, check=False)
    permutation = plan._order.long()
    grouped = widened(src).index_select(0, permutation)
    before = segmented_scan(grouped, plan._offsets, PRODUCT, exclusive=True, check=False)
    after = segmented_scan(grouped, plan._offsets, PRODUCT, exclusive=True, reverse=True, check=False)
    return torch.empty_like(before).index_copy_(0, permutation, before.mul_(after)).to(src.dtype)
