"""Runs the two passes of a request on real tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..._api.gradients import Gradients, Operands, backward
from ..._api.perform import operations
from .request import FORMS, TENSOR, Request, fields_of, filled


def keeps_results(request: Request) -> bool:
    """They spare a scan's backward pass some work. A sum has no use for them, so its result may be changed in place."""
    return request.ring is not None and request.operation in ("scan", "segmented_scan")


def _with_ring(request: Request, values: tuple[Any, ...], work: Callable[..., Any], *arguments: Any) -> Any:
    if request.ring is None:
        return work(None, *arguments)
    if values:  # a ring is bound anew for each class of tensor
        values = tuple([each.detach() if type(each) is Parameter else each for each in values])
    return request.ring.run(values, work, *arguments)


def forward_pass(request: Request, tensors: Sequence[Tensor]) -> Any:
    operands = filled(request.layout, iter(tensors))
    own = operands[: -2 if request.operation == "plan_reduce" else -1]
    perform = operations[request.operation].perform
    return _with_ring(request, operands[-1], perform, own, request.options, None, None, request.check)


def require_differentiable(request: Request, tensors: Sequence[Tensor]) -> None:
    ring = request.ring
    if any(each.dtype.is_complex for each in tensors) or (ring is not None and ring.is_complex):
        raise NotImplementedError(
            "coopkit has no gradients through complex numbers, except in coopkit.torch; "
            "write the ring with a real and an imaginary field, or detach the tensors"
        )
    if ring is not None and ring.names:
        for name, value in zip(ring.names, filled(request.layout, iter(tensors))[-1]):
            if isinstance(value, Tensor) and value.requires_grad and value.dim():
                raise NotImplementedError(
                    f"runtime value {name} of ring {ring.name} is a table that requires a gradient, which only one of "
                    "shape () can get; index the table outside the ring and pass that as a field of x, or detach it"
                )


def _backward(ring: Any, operation: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    backward(operation, ring, *arguments, **options)


def backward_pass(
    request: Request,
    tensors: Sequence[Tensor],
    results: Sequence[Tensor],
    cotangents: Sequence[Any],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """For each tensor, its gradient if that is wanted."""
    form, layout = FORMS[request.operation], request.layout
    gradients = [
        torch.empty_like(tensor, memory_format=torch.contiguous_format) if is_wanted else None
        for tensor, is_wanted in zip(tensors, wanted)
    ]
    operands, remaining, out = filled(layout, iter(tensors)), iter(gradients), {}
    for name, operand in zip((*form.operands, "runtime"), layout):
        if operand is not None:
            own = tuple([next(remaining) if each is TENSOR else None for each in fields_of(operand)])
            if name in Gradients._fields:
                out[name] = own
    options = {name: value for name, value in zip(form.options, request.options) if name not in ("accumulate", "width")}
    arguments = Operands(**dict(zip(form.operands, operands))), tuple(results), tuple(cotangents), Gradients(**out)
    _with_ring(request, operands[-1], _backward, request.operation, arguments, options)
    return gradients
