"""The operators behind `linear_recurrence`: a scan of affine maps, and the general backward pass of that scan.

All their tensors have one rank. Along `dim`, `h0` and the final state have an entry for each sequence, or just one.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._api.finals import scan_lines, scan_with_finals
from .._op.backward import backward
from .._torch.registration import operator
from .._torch.vmap import with_batch
from ._affine_adjoint import adjoint
from ._rings import Recurrence, RecurrenceWithResets, typed, wide

# The slope is `a`, or without it the number `slope`. `b` has the shape and `dtype` the type of the result.
_OPERANDS = "Tensor b, Tensor? a, Tensor? h0, Tensor? reset, Tensor? offsets"
_OPTIONS = "Scalar slope, int dim, bool reverse, ScalarType dtype"


def _ring(dtype: torch.dtype, has_resets: bool) -> Any:
    return typed(RecurrenceWithResets if has_resets else Recurrence, dtype)


def _by_sequence(b: Tensor, offsets: Tensor | None, dim: int) -> tuple[int, ...]:
    return (*b.shape[:dim], 1 if offsets is None else offsets.shape[0] - 1, *b.shape[dim + 1 :])


def _time_first(offsets: Any, dim: int, *tensors: Any) -> tuple[Any, ...]:
    """Segments lie along axis 0. Nothing is copied."""
    if offsets is None or not dim:
        return tensors
    return tuple([each.movedim(dim, 0) if isinstance(each, Tensor) else each for each in tensors])


def _items(a: Any, b: Tensor, reset: Any, slope: Any) -> tuple[Any, ...]:
    return (slope if a is None else a, b, *(() if reset is None else (reset,)))


def _fake(b: Tensor, a: Any, h0: Any, reset: Any, offsets: Any, *options: Any) -> tuple[Tensor, Tensor]:
    _, dim, _, dtype, keeps_final = options
    final_shape = _by_sequence(b, offsets, dim) if keeps_final else (0,) * b.dim()
    return b.new_empty(b.shape, dtype=dtype), b.new_empty(final_shape, dtype=wide(dtype))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    b, a, h0, reset, offsets, *ctx.options, ctx.keeps_final = inputs
    ctx.b_dtype = b.dtype
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(a, h0, reset, offsets, output[0] if ctx.needs_input_grad[1] else None)
    ctx.shape = b.shape


def _backward(ctx: Any, grad: Tensor | None, grad_final: Tensor | None) -> tuple[Any, ...]:
    (a, h0, reset, offsets, h), wanted, dtype = ctx.saved_tensors, ctx.needs_input_grad[:3], ctx.options[-1]
    grad_final = grad_final if ctx.keeps_final else None
    if grad is None and grad_final is None:
        return (None,) * 10
    if grad is None:
        grad = grad_final.new_zeros((), dtype=dtype).expand(ctx.shape)  # type: ignore[union-attr]
    if torch.is_grad_enabled() or dtype.is_complex:
        found = adjoint(grad, grad_final, h, a, h0, reset, offsets, *ctx.options)
    else:
        found = affine_scan_backward(grad, grad_final, h, a, h0, reset, offsets, *ctx.options, ctx.b_dtype, *wanted[1:])
    return *[each if is_wanted else None for each, is_wanted in zip(found, wanted)], *(None,) * 7


def _batch(call: Any, size: int, axes: tuple[Any, ...], *arguments: Any) -> Any:
    *tensors, offsets, slope, dim, reverse, dtype, keeps_final = arguments
    if axes[4] is not None:
        return None
    folded = [None if each is None else with_batch(each, axis, size, 0) for each, axis in zip(tensors, axes)]
    h, final = call(*folded, offsets, slope, dim + 1, reverse, dtype, keeps_final)
    return (h, final if keeps_final else final.new_empty((size, *final.shape[1:]))), 0


@operator(f"({_OPERANDS}, {_OPTIONS}, bool keeps_final) -> (Tensor, Tensor)", _fake, _backward, _save, _batch)
def affine_scan(b: Tensor, a: Any, h0: Any, reset: Any, offsets: Any, *options: Any) -> tuple[Tensor, Tensor]:
    slope, dim, reverse, dtype, keeps_final = options
    h, final = _fake(b, a, h0, reset, offsets, *options)
    out = (h, torch.empty_like(final), final) if keeps_final else (h,)
    a, b, h0, reset, *own = _time_first(offsets, dim, a, b, h0, reset, *out)
    ring, initial, axis = _ring(dtype, reset is not None), None if h0 is None else (1, h0), dim * (offsets is None)
    scan_with_finals(_items(a, b, reset, slope), ring, axis, offsets, initial, reverse, tuple(own), keeps_final)
    return h, final


def _backward_fake(grad: Tensor, grad_final: Any, h: Any, a: Any, h0: Any, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    b_dtype, wants_a, wants_h0 = rest[-3:]
    grad_a, grad_h0 = (
        each.new_empty(each.shape) if on else grad.new_empty(0) for each, on in ((a, wants_a), (h0, wants_h0))
    )
    return grad.new_empty(grad.shape, dtype=b_dtype), grad_a, grad_h0


@operator(
    "(Tensor grad, Tensor? grad_final, Tensor? h, Tensor? a, Tensor? h0, Tensor? reset, Tensor? offsets, "
    f"{_OPTIONS}, ScalarType b_dtype, bool wants_a, bool wants_h0) -> (Tensor, Tensor, Tensor)",
    _backward_fake,
)
def affine_scan_backward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    *tensors, offsets, slope, dim, reverse, dtype, _, wants_a, wants_h0 = arguments
    found = _backward_fake(*arguments)
    grad, grad_final, h, a, h0, reset, grad_b, grad_a, grad_h0 = _time_first(
        offsets, dim, *tensors, found[0], found[1] if wants_a else None, found[2] if wants_h0 else None
    )
    backward(
        scan_lines,
        _ring(dtype, reset is not None),
        # No gradient depends on `b`, so it was not saved, and `grad` stands in for its shape.
        (_items(a, grad, reset, slope), offsets, None if h0 is None else (1, h0)),
        (dim * (offsets is None), reverse, grad_final is not None),
        (h,),
        (grad,) if grad_final is None else (grad, None, grad_final),
        [(grad_a, grad_b), (), (None, grad_h0), ()],
    )
    return found
