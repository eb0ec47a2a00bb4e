"""The calls that Python itself runs: with a gradient, or under a transform or a tracer other than Dynamo."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays.torch_internals import eagerness_test, is_traced
from .._op.record import Op, flattened, setting_of, split_length
from .._ring.captured import capture
from .._run.arguments import whole_number
from .._run.operation import Operation
from .._run.perform import Arguments
from .autograd import outside_inference, refuse_tangents
from .calls import as_text, backward_pass, copy_as_tensor, forward_pass, require_differentiable, with_results
from .operators import plain, traced_backward
from .tracing import size_in

_is_eager = eagerness_test(torch)


def _record(
    operation: Operation, ring: Any, operands: Arguments, values: Arguments, options: Arguments, check: bool
) -> tuple[Op, list[Tensor]]:
    captured = None if ring is None else capture(ring, setting_of(operation, operands, values))
    layout, tensors = flattened(operation, operands, values, Tensor, copy_as_tensor)
    return Op(operation, layout, options, check, captured), tensors


def _for_operator(op: Op, tensors: Sequence[Tensor]) -> tuple[Any, Op, str]:
    """The length that the operator takes, the rest of the call, and that as text."""
    length, options = split_length(op.operation, op.options)
    name = op.operation.options[0] if op.operation.is_sized else "size"
    if not isinstance(length, torch.SymInt):  # `torch.jit.trace` makes tensors of lengths
        is_traced_length = isinstance(length, Tensor) and torch.jit.is_tracing()
        length = size_in(length) if is_traced_length else whole_number(length, name)
    if length < 0:
        raise ValueError(f"{name} must not be negative, but is {length}")
    op = with_results(op._replace(options=options), tensors)
    return length, op, as_text(op, is_traced(torch))


def run_traced(
    operation: Operation, ring: Any, operands: Arguments, values: Arguments, options: Arguments, check: bool
) -> Any:
    op, tensors = _record(operation, ring, operands, values, options, check)
    refuse_tangents(tensors)
    length, op, text = _for_operator(op, tensors)
    results = plain(tensors, length, text)
    return tuple(results) if type(op.results) is tuple else results[0]


class Coopkit(torch.autograd.Function):
    """The same as the operator, without its trips through the dispatcher and through text."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Op, Arguments, Arguments], *tensors: Tensor) -> Any:
        output = forward_pass(*call)
        ctx.op = op = call[0]
        ctx.set_materialize_grads(False)
        results = () if not op.keeps_results else output if type(output) is tuple else (output,)
        ctx.save_for_backward(*tensors, *results)
        return output

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        tensors, results = saved[: len(wanted)], saved[len(wanted) :]
        if torch.is_grad_enabled() or not _is_eager():  # only the operator can be batched, or refuse a derivative
            length, _, text = _for_operator(ctx.op, tensors)
            return None, *traced_backward(saved, cotangents, wanted, length, text)
        if all(each is None for each in cotangents):
            return (None,) * (1 + len(wanted))
        return None, *backward_pass(ctx.op, tensors, results, cotangents, wanted)


def run_recorded(
    operation: Operation, ring: Any, operands: Arguments, values: Arguments, options: Arguments, check: bool
) -> Any:
    op, tensors = _record(operation, ring, operands, values, options, check)
    require_differentiable(op, tensors, values)
    if any(map(Tensor.is_inference, tensors)):
        tensors = list(map(outside_inference, tensors))
    return Coopkit.apply((op, operands, values), *tensors)
