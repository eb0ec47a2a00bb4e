"""A layer's steps on the rows of nodes, where torch's own would be slow or take more passes.

They serve only eager calls. `torch.compile` fuses torch's own steps as well, and the transforms need those.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._api.dense import reduce
from .._arrays.torch_memory import has_address
from .._torch.registration import runs_eagerly
from ..torch._groups import lift_rows
from ..torch._rings import FLOATS, PlusTimes, by_dtype


def _is_last_pass(*cotangents: Tensor) -> bool:
    """Whether nothing differentiates or batches this backward pass, as `jacobian(vectorize=True)` does."""
    return runs_eagerly() and not torch.is_grad_enabled() and all(map(has_address, cotangents))


def sum_of_rows(rows: Tensor) -> Tensor:
    """The gradient of a bias. On a GPU, torch's own sum down a tall matrix takes several times as long."""
    return reduce(rows, axis=0) if _is_last_pass(rows) else rows.sum(0)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return functional.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        (x, weight), (of_x, of_weight, of_bias) = ctx.saved_tensors, ctx.needs_input_grad
        grad_bias = sum_of_rows(grad) if of_bias else None
        return grad @ weight if of_x else None, grad.t() @ x if of_weight else None, grad_bias


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Of a matrix. With a bias it is not for use under autocast."""
    return (_Linear.apply if bias is not None and runs_eagerly() else functional.linear)(x, weight, bias)


class _TwoSumsOfProducts:
    zero = (0, 0)
    commutative = associative = True

    def __init__(self, dtype: torch.dtype) -> None:
        self.dt = dtype, dtype

    @staticmethod
    def lift(item: Any) -> Any:
        return item[0] * item[1], item[0] * item[2]

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a[0] + b[0], a[1] + b[1]


class _PlusTwoProducts(PlusTimes):
    @staticmethod
    def lift(item: Any) -> Any:
        return item[0] + item[1] * item[2] + item[3] * item[4]


_TWO_SUMS, _PLUS_TWO = by_dtype(_TwoSumsOfProducts, FLOATS), by_dtype(_PlusTwoProducts, FLOATS)


class _Logits(torch.autograd.Function):
    """The features pass through it, so that one pass joins their own gradient to those by way of the logits."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(features, first, second)
        ring = _TWO_SUMS[torch.promote_types(features.dtype, first.dtype)]
        return features, *reduce((features, first, second), ring, axis=2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *of_logits: Tensor) -> tuple[Tensor, ...]:
        features, first, second = ctx.saved_tensors
        one, other = (each.unsqueeze(2) for each in of_logits)
        if not _is_last_pass(grad, *of_logits):
            return grad + one * first + other * second, (one * features).sum(0, True), (other * features).sum(0, True)
        of_vectors = reduce((features, one, other), _TWO_SUMS[first.dtype], axis=0, keepdims=True)
        terms = grad, one, first.expand_as(grad), other, second.expand_as(grad)
        return lift_rows(_PLUS_TWO[grad.dtype], *terms), *of_vectors


def with_logits(features: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
    """Features `(nodes, heads, channels)`, and their products with two attention vectors `(1, heads, channels)`."""
    if runs_eagerly():
        return _Logits.apply(features, first, second)
    return features, (features * first).sum(2), (features * second).sum(2)
