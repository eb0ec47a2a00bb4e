"""Sums of `weights[e] * src[gather[e]]` and their gradients, none of which stores a row for every edge."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ._groups import Groups, reduce_groups, widened
from ._operator import operator, ops

_ITEMS_PER_CHUNK = 1 << 23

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


@operator(f"(Tensor src, Tensor? weights, {_EDGES}, SymInt size) -> Tensor", _sum_fake, _sum_backward, _sum_save)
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


@operator(f"(Tensor left, Tensor right, {_EDGES}, int dimensions) -> Tensor", _dot_fake, _dot_backward, _dot_save)
def edge_dot(
    left: Tensor, right: Tensor, index: Tensor, order: Any, offsets: Any, gather: Tensor, *rest: Any
) -> Tensor:
    """`left[index[e]] * right[gather[e]]`, summed down to `dimensions` axes. An edge with a bad end gets 0."""
    edges, kept = index.shape[0], left.shape[1 : rest[-1]]
    dots = left.new_zeros((edges, *kept), dtype=message_dtype(left, right))
    if not (left.numel() and right.numel()):
        return dots
    heads = math.prod(kept)
    left, right = (each.contiguous().view(each.shape[0], heads, -1) for each in (left, right))
    targets, sources = index.clamp(0, left.shape[0] - 1), gather.clamp(0, right.shape[0] - 1)
    flat, step = dots.view(edges, heads), max(1, _ITEMS_PER_CHUNK // left[0].numel())
    for start in range(0, edges, step):
        chunk = slice(start, start + step)
        products = widened(left.index_select(0, targets[chunk])) * right.index_select(0, sources[chunk])
        flat[chunk] = products.sum(-1)
    flat.masked_fill_(((targets != index) | (sources != gather)).unsqueeze(1), 0)
    return dots
