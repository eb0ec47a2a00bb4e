"""The backward pass of a linear recurrence from differentiable parts, for second derivatives and complex states."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._torch.registration import ops
from ._rings import wide


def adjoint(
    grad: Tensor, grad_final: Any, h: Any, a: Any, h0: Any, reset: Any, offsets: Any, *options: Any
) -> tuple[Any, ...]:
    """The gradients of `b`, `a` and `h0`. The first is a recurrence from the far end."""
    slope, dim, reverse, dtype = options
    length, step = grad.shape[dim], -1 if reverse else 1
    if length == 0:
        grad_a, grad_h0 = (None if each is None else torch.zeros_like(each) for each in (a, h0))
        return grad, grad_a, grad_h0 if h0 is None or grad_final is None else grad_final.sum_to_size(h0.shape)

    def along_time(vector: Tensor) -> Tensor:
        return vector.reshape([-1 if axis == dim else 1 for axis in range(grad.dim())])

    time = torch.arange(length, device=grad.device)
    bounds = torch.arange(2, device=grad.device) * length if offsets is None else offsets.long()
    sequence = (torch.searchsorted(bounds, time, right=True) - 1).clamp(0, bounds.shape[0] - 2)
    firsts, lasts = (bounds[:-1], bounds[1:] - 1)[::step]
    is_first, is_last = (along_time(each[sequence] == time) for each in (firsts, lasts))
    slopes = (
        (torch.full((), slope, dtype=wide(dtype), device=grad.device) if a is None else a).conj().expand(grad.shape)
    )
    cuts = torch.zeros_like(is_first).expand(grad.shape) if reset is None else reset.expand(grad.shape)
    next_slopes, next_cuts = torch.where(is_last, 1, slopes.roll(-step, dim)), cuts.roll(-step, dim) & ~is_last
    grad_b, of_firsts = ops.affine_scan(
        grad, next_slopes, grad_final, next_cuts, offsets, 0, dim, not reverse, dtype, True
    )
    grad_a = grad_h0 = None
    if h is not None:
        start = 0 if h0 is None else h0.expand(of_firsts.shape).index_select(dim, sequence)
        before = torch.where(is_first, start, h.roll(step, dim)).conj()
        grad_a = torch.where(cuts, 0, grad_b * before).sum_to_size(a.shape)
    if h0 is not None:
        first_slopes, first_cuts = (each.index_select(dim, firsts.clamp(0, length - 1)) for each in (slopes, cuts))
        passed = torch.where(first_cuts, 0, first_slopes * of_firsts)
        grad_h0 = torch.where(along_time(bounds[:-1] == bounds[1:]), of_firsts, passed).sum_to_size(h0.shape)
    return grad_b, grad_a, grad_h0
