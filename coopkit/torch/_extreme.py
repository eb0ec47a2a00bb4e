"""Minima and maxima with their positions. The gradient goes to the first item that attains them."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .._torch.registration import operator
from .._torch.vmap import along
from ._gathered import message_dtype
from ._groups import GROUPS, Groups, reduce_groups, widened, with_spare_row, within
from ._rings import LARGEST, SMALLEST


def _fake(
    src: Tensor, weights: Any, gather: Any, index: Any, order: Any, offsets: Any, size: int, largest: bool
) -> tuple[Tensor, Tensor]:
    shape = (size, *src.shape[1:])
    return src.new_empty(shape, dtype=message_dtype(src, weights)), src.new_empty(shape, dtype=torch.int64)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    src, weights, gather = inputs[:3]
    ctx.shape = src.shape
    ctx.save_for_backward(src if ctx.needs_input_grad[1] else None, weights, gather, output[1])


def _add_at(rows: int, targets: Tensor, values: Tensor) -> Tensor:
    """Column by column. Empty groups point one past the last row, and are dropped.

    In place, because a GPU's autocast would refuse the other form the 16-bit float that is not being cast to.
    """
    return values.new_zeros((rows + 1, *values.shape[1:])).scatter_add_(0, targets, values)[:rows]


def _backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Any, ...]:
    src, weights, gather, edge = ctx.saved_tensors
    rows, no_gradients = ctx.shape[0], (None,) * 6
    if gather is not None:  # many groups may add to one gradient; autograd casts the total back
        grad = widened(grad)
    # The -1 after the last edge sends empty groups past the last row too.
    row = edge if gather is None else within(torch.cat([gather, gather.new_full((1,), -1)]).long(), rows)[edge]
    if weights is None:
        return _add_at(rows, row, grad), None, *no_gradients

    # With each head's columns on one axis, (groups, heads, columns), the winners index the weights directly.
    heads, columns = math.prod(weights.shape[1:]), math.prod(ctx.shape[weights.dim() :])
    edges, by_head = weights.shape[0], (grad.shape[0], heads, columns)
    head = torch.arange(heads, device=grad.device).unsqueeze(1)
    slot = (edge.reshape(by_head) * heads + head).flatten()
    grad_src = grad_weights = None
    if ctx.needs_input_grad[0]:
        grad_src = _add_at(rows, row, grad * with_spare_row(weights).flatten()[slot].view(grad.shape))
    if ctx.needs_input_grad[1]:
        products = (grad * with_spare_row(src).gather(0, row)).flatten()
        totals = products.new_zeros((edges + 1) * heads).scatter_add_(0, slot, products)
        grad_weights = totals[: edges * heads].view(weights.shape)
    return grad_src, grad_weights, *no_gradients


@operator(
    f"(Tensor src, Tensor? weights, Tensor? gather, {GROUPS}, bool largest) -> (Tensor, Tensor)",
    _fake,
    _backward,
    _save,
    along(1, 0, 1),
)
def group_extreme(
    src: Tensor, weights: Any, gather: Any, index: Any, order: Any, offsets: Any, size: int, largest: bool
) -> tuple[Tensor, Tensor]:
    """An empty group has the value 0, and the number of edges as its position. `weights` needs `gather`."""
    ring, edges = LARGEST if largest else SMALLEST, (src if gather is None else gather).shape[0]
    values, positions = reduce_groups(src, ring, Groups(index, order, offsets, size), gather, weights)
    return values, within(positions, edges)
