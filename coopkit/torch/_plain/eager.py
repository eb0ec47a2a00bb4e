"""The calls that Python itself runs: with a gradient, or under a transform or a tracer other than Dynamo."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._api.arguments import whole_number
from ..._arrays.torch_internals import eagerness_test, is_traced
from ..._ring.kept import keep
from .._autograd import outside_inference, refuse_tangents
from .._tracing import size_in
from .operators import plain, split_size, traced_backward
from .passes import backward_pass, forward_pass, keeps_results, require_differentiable
from .request import FORMS, Request, flattened, own_copy, setting_of
from .spelling import spell, with_results

_is_eager = eagerness_test(torch)


def _request(
    name: str, ring: Any, operands: tuple[Any, ...], values: Any, options: tuple[Any, ...], check: bool, plan: Any
) -> tuple[Request, list[Tensor]]:
    names, tensors = FORMS[name].operands, []  # type: ignore[var-annotated]
    if ring is not None:
        weights = operands[names.index("weights")] if "weights" in names else None
        ring = keep(ring, setting_of(name, operands[names.index("x")], weights, values))
    if name == "plan_reduce":
        operands = (*operands, plan._indexed())
    layout = flattened((*operands, values), (*names, "runtime"), tensors, own_copy)
    return Request(name, layout, options, check, ring), tensors


def _for_operator(request: Request, tensors: Any) -> tuple[Any, Request, str]:
    size, options = split_size(request.operation, request.options)
    name = "window" if request.operation == "rolling" else "size"
    if not isinstance(size, torch.SymInt):  # `torch.jit.trace` makes tensors of lengths
        size = size_in(size) if isinstance(size, Tensor) and torch.jit.is_tracing() else whole_number(size, name)
    if size < 0:
        raise ValueError(f"{name} must not be negative, but is {size}")
    request = with_results(request._replace(options=options), tensors)
    return size, request, spell(request, is_traced(torch))


def run_traced(*call: Any) -> Any:
    request, tensors = _request(*call)
    refuse_tangents(tensors)
    size, request, text = _for_operator(request, tensors)
    results = plain(tensors, size, text)
    return tuple(results) if type(request.results) is tuple else results[0]


class Coopkit(torch.autograd.Function):
    """The same as the operator, without its trips through the dispatcher and through text."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Request, Any, Any], *tensors: Tensor) -> Any:
        output = forward_pass(*call)
        ctx.request = request = call[0]
        ctx.set_materialize_grads(False)
        results = () if not keeps_results(request) else output if type(output) is tuple else (output,)
        ctx.save_for_backward(*tensors, *results)
        return output

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        tensors, results = saved[: len(wanted)], saved[len(wanted) :]
        if torch.is_grad_enabled() or not _is_eager():  # only the operator can be batched, or refuse a derivative
            size, _, text = _for_operator(ctx.request, tensors)
            return None, *traced_backward(saved, cotangents, wanted, size, text)
        if all(each is None for each in cotangents):
            return (None,) * (1 + len(wanted))
        return None, *backward_pass(ctx.request, tensors, results, cotangents, wanted)


def run_recorded(
    name: str, ring: Any, operands: tuple[Any, ...], values: Any, options: tuple[Any, ...], check: bool, plan: Any
) -> Any:
    request, tensors = _request(name, ring, operands, values, options, check, plan)
    require_differentiable(request, tensors, values)
    if any(map(Tensor.is_inference, tensors)):
        tensors = list(map(outside_inference, tensors))
    return Coopkit.apply((request, operands, values), *tensors)
