"""The softmax of each group: a reduction and then a map, in each pass."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .._api.gathers import lift_fields
from .._torch.calls import outside_inference, with_dense_rows
from .._torch.registration import runs_eagerly
from .._torch.tracing import is_unguarded
from ._groups import Groups, apply, reduce_groups
from ._rings import FLOATS, PEAKS_AND_SUMS, SUMS, PlusTimes, by_dtype, wide


class _Share(PlusTimes):
    @staticmethod
    def lift(item: Any) -> Any:
        x, peak, total = item
        return math.exp(x - peak) / total


class _LogShare(PlusTimes):
    @staticmethod
    def lift(item: Any) -> Any:
        x, peak, log_total = item
        return x - (peak if math.isfinite(peak) else type(peak)(0)) - log_total


class _Product(PlusTimes):
    @staticmethod
    def lift(item: Any) -> Any:
        return item[0] * item[1]


class _ShareGradient(PlusTimes):
    @staticmethod
    def lift(item: Any) -> Any:
        share, cotangent, mean = item
        return share * (cotangent - mean)


class _LogShareGradient(PlusTimes):
    @staticmethod
    def lift(item: Any) -> Any:
        log_share, cotangent, total = item
        return cotangent - math.exp(log_share) * total


_SHARES, _LOG_SHARES, _PRODUCTS, _GRADIENTS, _LOG_GRADIENTS = (
    by_dtype(each, FLOATS) for each in (_Share, _LogShare, _Product, _ShareGradient, _LogShareGradient)
)


def _lifted(ring: Any, by_item: tuple[Tensor, ...], by_group: tuple[Tensor, ...], groups: Groups) -> Tensor:
    operands = (*by_item, *by_group), (groups.keys,), (groups.order, groups.offsets)
    return apply(lift_fields, ring, operands, (None,) * len(by_item) + (0,) * len(by_group), False, True)


def _forward(rows: Tensor, groups: Groups, eps: float | None) -> Tensor:
    peaks, totals = reduce_groups(rows, PEAKS_AND_SUMS[rows.dtype], groups)
    if eps is None:
        return _lifted(_SHARES[rows.dtype], (rows,), (peaks, totals), groups)
    return _lifted(_LOG_SHARES[rows.dtype], (rows,), (peaks, (totals + eps).log()), groups)


class _FromResult(torch.autograd.Function):
    """The gradient follows from the result, which the next layer saves anyway. So the scores can be freed."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, keys: Tensor, order: Any, offsets: Any, size: int, eps: float | None) -> Tensor:
        ctx.size, ctx.is_log = size, eps is not None
        result = _forward(rows, Groups(keys, order, offsets, size), eps)
        ctx.save_for_backward(result, keys, order, offsets)
        return result

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Any, ...]:
        result, keys, order, offsets = ctx.saved_tensors
        cotangent, groups, dtype = with_dense_rows(cotangent), Groups(keys, order, offsets, ctx.size), result.dtype
        if ctx.is_log:
            ring, totals = _LOG_GRADIENTS[dtype], reduce_groups(cotangent, SUMS[wide(dtype)], groups)
        else:
            ring, totals = _GRADIENTS[dtype], reduce_groups((result, cotangent), _PRODUCTS[wide(dtype)], groups)
        return _lifted(ring, (result, cotangent), (totals,), groups), None, None, None, None, None


def softmax(rows: Tensor, groups: Groups, eps: float | None = None) -> Tensor:
    """With an `eps`, which is added to each group's sum, it gives logarithms. A row in no group gets 0."""
    rows, (keys, order, offsets, size) = with_dense_rows(rows), groups
    if rows.requires_grad and torch.is_grad_enabled():
        if runs_eagerly():
            keys, order, offsets = (each if each is None else outside_inference(each) for each in groups[:3])
        # Exports and transforms differentiate the forward pass's own calls.
        if runs_eagerly() or (torch.compiler.is_compiling() and not is_unguarded()):
            return _FromResult.apply(rows, keys, order, offsets, size, eps)
    return _forward(rows, groups, eps)
