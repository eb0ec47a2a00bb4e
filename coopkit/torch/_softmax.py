"""Softmax and sums of exponentials by group. Each pass is at most one reduction to the groups and one map of the rows.

A backward pass that is itself recorded, for a second derivative, is composed of differentiable steps instead.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .._api.edges import map_edges
from .._torch.registration import operator, ops
from .._torch.vmap import along
from ._groups import GROUPS, Groups, reduce_groups, widened, with_dense_rows
from ._rings import Exponentials, RealSum, sum_in, sum_of_products, typed, wide


class _FiniteExponentials(Exponentials):
    """For logarithms. An infinite peak shifts nothing, so its sum is 0 or infinite. An empty group has the peak 0."""

    def finish(self, state: Any) -> Any:
        peak, total = state
        if total == 0:
            return self.real(0), total
        return peak, total * math.exp(peak) if math.isinf(peak) else total


def _shift(peak: Any) -> Any:
    return peak if math.isfinite(peak) else type(peak)(0)


class _Share(RealSum):
    @staticmethod
    def lift(item: Any) -> Any:
        x, peak, total = item
        return math.exp(x - peak) / total


class _LogShare(RealSum):
    @staticmethod
    def lift(item: Any) -> Any:
        x, peak, log_total = item
        return x - _shift(peak) - log_total


class _ShareGradient(RealSum):
    @staticmethod
    def lift(item: Any) -> Any:
        share, cotangent, mean = item
        return share * (cotangent - mean)


class _LogShareGradient(RealSum):
    @staticmethod
    def lift(item: Any) -> Any:
        log_share, cotangent, total = item
        return cotangent - math.exp(log_share) * total


class _ExponentialGradient(RealSum):
    @staticmethod
    def lift(item: Any) -> Any:
        x, peak, cotangent = item
        return math.exp(x - _shift(peak)) * cotangent


def _like_first(rows: Tensor, *rest: Any) -> Tensor:
    return rows.new_empty(rows.shape)


def _softmax_save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.size, ctx.is_log = inputs[4], inputs[5] is not None
    ctx.save_for_backward(output, *inputs[1:4])


def _softmax_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    result, *keys = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return ops.softmax_gradient(result, grad, *keys, ctx.size, ctx.is_log), *(None,) * 5
    shares = widened(result).exp() if ctx.is_log else widened(result)
    terms = widened(grad) if ctx.is_log else shares * grad
    totals = ops.spread(ops.group_sum(terms, *keys, ctx.size), *keys, result.shape[0], False)
    return terms - shares * totals, *(None,) * 5


@operator(f"(Tensor src, {GROUPS}, float? eps) -> Tensor", _like_first, _softmax_backward, _softmax_save, along(1, 0))
def group_softmax(src: Tensor, index: Tensor, order: Any, offsets: Any, size: int, eps: float | None) -> Tensor:
    """With an `eps`, which is added to each group's sum, it gives logarithms. A row with a bad index gets 0."""
    src, groups = with_dense_rows(src), Groups(index, order, offsets, size)
    peaks, totals = reduce_groups(src, typed(Exponentials if eps is None else _FiniteExponentials, src.dtype), groups)
    share, totals = (_Share, totals) if eps is None else (_LogShare, totals.add_(eps).log_())
    return map_edges(typed(share, src.dtype), (src, peaks, totals), (None, index, index))


@operator(f"(Tensor result, Tensor grad, {GROUPS}, bool is_log) -> Tensor", _like_first, batch=along(1, 0, 1))
def softmax_gradient(
    result: Tensor, grad: Tensor, index: Tensor, order: Any, offsets: Any, size: int, is_log: bool
) -> Tensor:
    grad, groups, dtype = with_dense_rows(grad), Groups(index, order, offsets, size), result.dtype
    if is_log:
        totals = reduce_groups(grad, sum_in(wide(dtype)), groups)
    else:
        totals = reduce_groups((result, grad), sum_of_products(wide(dtype)), groups)
    ring = typed(_LogShareGradient if is_log else _ShareGradient, dtype)
    return map_edges(ring, (result, grad, totals), (None, None, index))


def _exponentials_fake(src: Tensor, *groups: Any) -> tuple[Tensor, Tensor]:
    peaks = src.new_empty((groups[-1], *src.shape[1:]), dtype=wide(src.dtype))
    return peaks, torch.empty_like(peaks)


def _exponentials_save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[0], *inputs[:4])


def _exponentials_backward(ctx: Any, _: Any, grad: Tensor) -> tuple[Any, ...]:
    peaks, src, *keys = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return ops.exponentials_gradient(src, peaks, grad, keys[0]), *(None,) * 4
    shifts, grad = (ops.spread(each, *keys, src.shape[0], False) for each in (peaks.detach().nan_to_num(0, 0, 0), grad))
    return (src - shifts).exp() * grad, *(None,) * 4


@operator(
    f"(Tensor src, {GROUPS}) -> (Tensor, Tensor)",
    _exponentials_fake,
    _exponentials_backward,
    _exponentials_save,
    along(1, 0),
)
def group_exponentials(src: Tensor, index: Tensor, order: Any, offsets: Any, size: int) -> tuple[Tensor, Tensor]:
    """Each group's peak and its sum of `exp(x - peak)`. The gradient takes the peak for a constant."""
    return reduce_groups(src, typed(_FiniteExponentials, src.dtype), Groups(index, order, offsets, size))


@operator("(Tensor src, Tensor peaks, Tensor grad, Tensor index) -> Tensor", _like_first, batch=along(1, 0, 1, 2))
def exponentials_gradient(src: Tensor, peaks: Tensor, grad: Tensor, index: Tensor) -> Tensor:
    return map_edges(typed(_ExponentialGradient, src.dtype), (src, peaks, grad), (None, index, index))
