"""`linear_recurrence`: a scan of affine maps, whose gradient is the same scan from the other end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._api.dense import scan
from ._arguments import checked_axis, require_data, require_one_device
from ._groups import joined
from ._operator import operator, ops
from ._rings import RECURRENCE


def _fake(a: Tensor, b: Tensor, h0: Any, dim: int, reverse: bool) -> Tensor:
    return b.new_empty(b.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, _, h0, ctx.dim, ctx.reverse = inputs
    ctx.save_for_backward(a, h0, output if ctx.needs_input_grad[0] else None)


def _one_step_later(steps: Tensor, first: Tensor | None, dim: int, reverse: bool) -> Tensor:
    """Every step moved one place in the direction of the scan, with `first` or zeros in the place left free."""
    length = steps.shape[dim]
    start = torch.zeros_like(steps.narrow(dim, 0, 1)) if first is None else first.unsqueeze(dim)
    parts = [steps.narrow(dim, 1, length - 1), start] if reverse else [start, steps.narrow(dim, 0, length - 1)]
    return joined(parts, dim)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    (a, h0, h), dim, reverse = ctx.saved_tensors, ctx.dim, ctx.reverse
    if a.shape[dim] == 0:
        return grad, grad, None if h0 is None else torch.zeros_like(h0), None, None
    slopes = a.conj()
    grad_b = ops.affine_scan(_one_step_later(slopes, None, dim, not reverse), grad, None, dim, not reverse)
    grad_a = grad_h0 = None
    if ctx.needs_input_grad[0]:
        grad_a = grad_b * _one_step_later(h, h0, dim, reverse).conj()
    if h0 is not None and ctx.needs_input_grad[2]:
        first = -1 if reverse else 0
        grad_h0 = grad_b.select(dim, first) * slopes.select(dim, first)
    return grad_a, grad_b, grad_h0, None, None


@operator("(Tensor a, Tensor b, Tensor? h0, int dim, bool reverse) -> Tensor", _fake, _backward, _save)
def affine_scan(a: Tensor, b: Tensor, h0: Any, dim: int, reverse: bool) -> Tensor:
    initial = None if h0 is None else (1, h0.contiguous())
    return scan((a.contiguous(), b.contiguous()), RECURRENCE, axis=dim, initial=initial, reverse=reverse)


def _broadcast(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    """The common shape, if there is one. torch's own function imports SymPy on its first call."""
    length = max(len(first), len(second))
    pairs = list(zip([1] * (length - len(first)) + list(first), [1] * (length - len(second)) + list(second)))
    if any(m != n and m != 1 and n != 1 for m, n in pairs):
        return None
    return tuple([n if m == 1 else m for m, n in pairs])


def linear_recurrence(a: Tensor, b: Tensor, h0: Tensor | None = None, dim: int = -1) -> Tensor:
    """Every `h[t] = a[t] * h[t - 1] + b[t]` along `dim`, where `h[-1]` is `h0`, or 0.

    `a` and `b` broadcast against each other, and `h0` to their shape without `dim`.
    """
    require_data(a, "a")
    require_data(b, "b")
    require_one_device(a, "a", b, "b")
    dtype = torch.promote_types(a.dtype, b.dtype)
    shape = _broadcast(a.shape, b.shape)
    if shape is None:
        raise ValueError(f"a has shape {tuple(a.shape)} and b has {tuple(b.shape)}, which do not broadcast")
    dim = checked_axis(dim, shape)
    if h0 is not None:
        require_data(h0, "h0")
        require_one_device(a, "a", h0, "h0")
        state = (*shape[:dim], *shape[dim + 1 :])
        if _broadcast(h0.shape, state) != state:
            raise ValueError(f"h0 has shape {tuple(h0.shape)}, which does not broadcast to {state}")
        dtype = torch.promote_types(dtype, h0.dtype)
        h0 = h0.to(dtype).expand(state)
    return affine_scan(a.to(dtype).expand(shape), b.to(dtype).expand(shape), h0, dim, False)
