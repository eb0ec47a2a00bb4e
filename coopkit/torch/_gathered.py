"""Sums of `weights[e] * src[gather[e]]` and their gradients, none of which stores a row for every edge."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._api.edges import reduce_rows
from .._torch.registration import operator, ops
from .._torch.vmap import along
from ._groups import Groups, reduce_groups, with_dense_rows
from ._rings import sum_of_products

# Both ends of the edges, each an index with its plan if it has one. A gradient flows with the two swapped.
_EDGES = "Tensor index, Tensor? order, Tensor? offsets, Tensor gather, Tensor? gather_order, Tensor? gather_offsets"
_NO_GRADIENTS = (None,) * 7


def message_dtype(src: Tensor, weights: Tensor | None) -> torch.dtype:
    return src.dtype if weights is None else torch.promote_types(src.dtype, weights.dtype)


def _sum_fake(src: Tensor, weights: Any, *edges_and_size: Any) -> Tensor:
    return src.new_empty((edges_and_size[-1], *src.shape[1:]), dtype=message_dtype(src, weights))


def _sum_save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    src, weights, *edges, _ = inputs
    ctx.rows = src.shape[0]
    ctx.save_for_backward(src if ctx.needs_input_grad[1] else None, weights, *edges)


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    src, weights, *edges = ctx.saved_tensors
    grad_src = grad_weights = None
    if ctx.needs_input_grad[0]:
        factors = None if weights is None else weights.conj()
        grad_src = ops.gathered_sum(grad, factors, *edges[3:], *edges[:3], ctx.rows)
    if ctx.needs_input_grad[1]:
        grad_weights = ops.edge_dot(grad, src.conj(), *edges, weights.dim())
    return grad_src, grad_weights, *_NO_GRADIENTS


@operator(
    f"(Tensor src, Tensor? weights, {_EDGES}, SymInt size) -> Tensor",
    _sum_fake,
    _sum_backward,
    _sum_save,
    along(1, 0, 1),
)
def gathered_sum(
    src: Tensor, weights: Any, index: Tensor, order: Any, offsets: Any, gather: Tensor, _: Any, __: Any, size: int
) -> Tensor:
    return reduce_groups(src, None, Groups(index, order, offsets, size), gather, weights)


def _dot_fake(left: Tensor, right: Tensor, index: Tensor, *edges_and_dimensions: Any) -> Tensor:
    shape = (index.shape[0], *left.shape[1 : edges_and_dimensions[-1]])
    return left.new_empty(shape, dtype=message_dtype(left, right))


def _dot_save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-1])


def _dot_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    left, right, *edges = ctx.saved_tensors
    grad_left = grad_right = None
    if ctx.needs_input_grad[0]:
        grad_left = ops.gathered_sum(right.conj(), grad, *edges, left.shape[0])
    if ctx.needs_input_grad[1]:
        grad_right = ops.gathered_sum(left.conj(), grad, *edges[3:], *edges[:3], right.shape[0])
    return grad_left, grad_right, *_NO_GRADIENTS


def _dot_batch(call: Any, size: int, axes: tuple[Any, ...], *arguments: Any) -> Any:
    """The batch is one more of the axes that are kept."""
    return along(1, 0, 1)(call, size, axes, *arguments[:-1], arguments[-1] + 1)


@operator(
    f"(Tensor left, Tensor right, {_EDGES}, int dimensions) -> Tensor", _dot_fake, _dot_backward, _dot_save, _dot_batch
)
def edge_dot(
    left: Tensor, right: Tensor, index: Tensor, order: Any, offsets: Any, gather: Tensor, *rest: Any
) -> Tensor:
    """`left[index[e]] * right[gather[e]]`, summed down to `dimensions` axes. An edge with a bad end gets 0."""
    rows = with_dense_rows(left), with_dense_rows(right)
    return reduce_rows(sum_of_products(message_dtype(left, right)), rows, (index, gather), rest[-1] - 1)
