"""Runs the two passes of a request on real tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..._api.gradients import Gradients, Operands, backward
from ..._api.perform import operations
from ..._ring.kept import Kept
from .request import FORMS, TENSOR, Request

_DIFFERENTIABLE = frozenset(Gradients._fields)


def keeps_results(request: Request) -> bool:
    """They spare a scan's backward pass some work. A sum has no use for them, so its result may be changed in place."""
    return request.ring is not None and request.operation in ("scan", "segmented_scan")


def _with_ring(ring: Kept | None, values: Any, work: Callable[..., Any], *arguments: Any) -> Any:
    if ring is None:
        return work(None, *arguments)
    if values:  # a ring is bound anew for each class of tensor
        values = [each.detach() if type(each) is Parameter else each for each in values]
    return ring.run(values, work, *arguments)


def forward_pass(request: Request, operands: tuple[Any, ...], values: tuple[Any, ...]) -> Any:
    perform = operations[request.operation].perform
    return _with_ring(request.ring, values, perform, operands, request.options, None, None, request.check)


def require_differentiable(request: Request, tensors: Sequence[Tensor], values: Sequence[Any]) -> None:
    ring = request.ring
    if request.operation == "matmul":
        raise NotImplementedError(
            "coopkit.matmul has no gradient, but one of its tensors requires one; "
            "detach the tensors, or call it under torch.no_grad()"
        )
    if any(each.dtype.is_complex for each in tensors) or (ring is not None and ring.is_complex):
        raise NotImplementedError(
            "coopkit has no gradients through complex numbers, except in coopkit.torch; "
            "write the ring with a real and an imaginary field, or detach the tensors"
        )
    if ring is not None and values:
        for name, value in zip(ring.names, values):
            if getattr(value, "requires_grad", False) and len(value.shape):  # while Dynamo traces, it is no tensor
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
    form = FORMS[request.operation]
    gradients: list[Tensor | None] = []
    operands, out = {}, {}
    for name, operand in zip((*form.operands, "runtime"), request.layout):
        if operand is None:
            continue
        fields, targets = [], []
        for field in operand if type(operand) is tuple else (operand,):
            target = None
            if field is TENSOR:
                field = tensors[len(gradients)]
                if wanted[len(gradients)]:
                    target = torch.empty_like(field, memory_format=torch.contiguous_format)
                gradients.append(target)
            fields.append(field)
            targets.append(target)
        operands[name] = tuple(fields) if type(operand) is tuple else fields[0]
        if name in _DIFFERENTIABLE:
            out[name] = tuple(targets)
    values, options = operands.pop("runtime"), dict(zip(form.options, request.options))
    for name in ("accumulate", "width", "drops"):
        options.pop(name, None)
    arguments = Operands(**operands), tuple(results), tuple(cotangents), Gradients(**out)
    _with_ring(request.ring, values, _backward, request.operation, arguments, options)
    return gradients
