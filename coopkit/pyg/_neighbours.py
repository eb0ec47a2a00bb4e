"""Weighted sums over a graph's neighbours, and products of each edge's two ends. They are each other's gradients."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._api.edges import reduce_edges, reduce_rows
from .._torch.registration import operator, ops
from .._torch.vmap import along
from ..torch._groups import with_dense_rows
from ..torch._rings import sum_in, sum_of_products
from ._dense import sum_of_rows
from ._graph import STRUCTURE, Graph

_NO_GRADIENTS = (None,) * 6


def _sum_fake(x: Tensor, weights: Any, back_weights: Any, bias: Any, back: bool, dtype: Any, *structure: Any) -> Tensor:
    return x.new_empty((structure[3 if back else 0].shape[0] - 1, *x.shape[1:]), dtype=dtype)


def _sum_save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weights, back_weights, _, ctx.back, _, *structure = inputs
    ctx.dtype = x.dtype
    ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weights, back_weights, *structure)


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    x, weights, back_weights, *structure = ctx.saved_tensors
    grad_x = grad_weights = None
    if ctx.needs_input_grad[0]:
        grad_x = ops.graph_sum(grad, weights, back_weights, None, not ctx.back, ctx.dtype, *structure)
    if ctx.needs_input_grad[1]:
        grad_weights = ops.graph_dot(*((grad, x) if ctx.back else (x, grad)), weights.dtype, *structure)
    return (
        grad_x,
        grad_weights,
        None,
        sum_of_rows(grad) if ctx.needs_input_grad[3] else None,
        None,
        None,
        *_NO_GRADIENTS,
    )


@operator(
    f"(Tensor x, Tensor? weights, Tensor? back_weights, Tensor? bias, bool back, ScalarType dtype, {STRUCTURE})"
    " -> Tensor",
    _sum_fake,
    _sum_backward,
    _sum_save,
    along(1, 0, 1, 2),
)
def graph_sum(x: Tensor, weights: Any, back_weights: Any, bias: Any, back: bool, dtype: Any, *structure: Any) -> Tensor:
    """`bias` plus the sum of `weights[e] * x[sources[e]]` for each target. With `back` the two ends change roles.

    `weights` has every axis of `x` but the last. `back_weights` is a copy of them in the order of sources, or None.
    """
    offsets, ends, _, back_offsets, back_order, back_targets = structure
    x, order = with_dense_rows(x), None
    if back:
        offsets, ends = back_offsets, back_targets
        weights, order = (weights, back_order) if back_weights is None else (back_weights, None)
    if weights is None:
        return reduce_edges(sum_in(dtype), (x,), (ends,), offsets, initial=bias)
    return reduce_edges(sum_of_products(dtype), (x, weights.unsqueeze(-1)), (ends, order), offsets, initial=bias)


def _dot_fake(by_source: Tensor, by_target: Tensor, dtype: Any, *structure: Any) -> Tensor:
    return by_source.new_empty((structure[1].shape[0], *by_source.shape[1:-1]), dtype=dtype)


def _dot_save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], *inputs[3:])


def _dot_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    by_source, by_target, *structure = ctx.saved_tensors
    grad_source = grad_target = None
    if ctx.needs_input_grad[0]:
        grad_source = ops.graph_sum(by_target, grad, None, None, True, by_source.dtype, *structure)
    if ctx.needs_input_grad[1]:
        grad_target = ops.graph_sum(by_source, grad, None, None, False, by_target.dtype, *structure)
    return grad_source, grad_target, None, *_NO_GRADIENTS


@operator(
    f"(Tensor by_source, Tensor by_target, ScalarType dtype, {STRUCTURE}) -> Tensor",
    _dot_fake,
    _dot_backward,
    _dot_save,
    along(1, 0, 1),
)
def graph_dot(by_source: Tensor, by_target: Tensor, dtype: Any, *structure: Any) -> Tensor:
    """`by_source[sources[e]] * by_target[targets[e]]`, summed over the last axis."""
    rows = with_dense_rows(by_source), with_dense_rows(by_target)
    return reduce_rows(sum_of_products(dtype), rows, structure[1:3], by_source.dim() - 2)


def sum_neighbours(x: Tensor, graph: Graph, dtype: torch.dtype, bias: Tensor | None = None) -> Tensor:
    """With the graph's weights, if it has any. The result has `dtype`, or what that and the bias's promote to."""
    if bias is not None and bias.dtype is not dtype:
        dtype = torch.promote_types(dtype, bias.dtype)
        bias = bias.to(dtype)
    return graph_sum(x, graph.weights, graph.back_weights, bias, False, dtype, *graph.structure)
