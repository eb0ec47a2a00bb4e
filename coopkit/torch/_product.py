"""Products of groups. The gradient multiplies the other items instead of dividing, so zeros and infinities work."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._api.by_index import reduce_plan, scatter
from .._op.backward import backward
from .._torch.registration import operator, ops
from .._torch.vmap import along
from ._groups import GROUPS, Groups, fake_groups, reduce_groups
from ._rings import Product, typed


class _ComplexProduct:
    """On real and imaginary parts, since only real numbers have gradients. Together they make torch's complex one."""

    zero = (1, 0)

    def __init__(self, dtype: torch.dtype) -> None:
        self.dt = dtype, dtype

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    src, *keys = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return ops.product_gradient(src, grad, *keys, grad.shape[0]), None, None, None, None
    # In this form it has a derivative with respect to `grad`, at least.
    others = ops.product_gradient(src, torch.ones_like(grad), *keys, grad.shape[0])
    return ops.spread(grad, *keys, src.shape[0], False) * others, None, None, None, None


@operator(f"(Tensor src, {GROUPS}) -> Tensor", fake_groups, _backward, _save, along(1, 0))
def group_product(src: Tensor, index: Any, order: Any, offsets: Any, size: int) -> Tensor:
    return reduce_groups(src, typed(Product, src.dtype), Groups(index, order, offsets, size))


def _gradient_fake(src: Tensor, *rest: Any) -> Tensor:
    return src.new_empty(src.shape)


def _refuse_second_derivative(ctx: Any, grad: Tensor) -> None:
    raise NotImplementedError('coopkit.torch has no second derivative for reduce="mul"')


def _parts(tensor: Tensor) -> tuple[Tensor, ...]:
    return torch.view_as_real(tensor.resolve_conj()).unbind(-1) if tensor.is_complex() else (tensor,)


@operator(
    f"(Tensor src, Tensor grad, {GROUPS}) -> Tensor", _gradient_fake, _refuse_second_derivative, batch=along(1, 0, 1)
)
def product_gradient(src: Tensor, grad: Tensor, index: Tensor, order: Any, offsets: Any, size: int) -> Tensor:
    result = src.new_empty(src.shape)
    ring, x = typed(_ComplexProduct if src.is_complex() else Product, src.real.dtype), _parts(src)
    operands = (x, index, None) if order is None else (x, order, offsets, None, None, None, index, None)
    operation, options = (scatter, (size, True, False)) if order is None else (reduce_plan, (False,))
    backward(operation, ring, operands, options, (), _parts(grad), [_parts(result), *[()] * len(operands)])
    return result
