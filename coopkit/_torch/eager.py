"""The calls that Python itself runs: with a gradient, or under a transform or a tracer other than Dynamo."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays.torch_internals import allocator, eagerness_test, is_traced
from .._arrays.torch_memory import has_address
from .._compiler import built_ins
from .._compiler.cache import remembered
from .._op.keeping import Needs, is_narrow
from .._op.passes import backward_for
from .._op.record import Op, flattened, recorded, split_length
from .._ring.captured import capture_test
from .._run.arguments import whole_number
from .._run.operation import Mode, Operation
from .._run.perform import Arguments
from .._run.recordings import keep, recordings
from .autograd import refuse_tangents
from .calls import as_text, backward_pass, copy_as_tensor, forward_pass, needs_of, to_save, with_results
from .operators import plain, traced_backward
from .tracing import size_in

_OF_ONE_CALL = Op._fields.index("results")  # the later fields follow from the form of a call
_is_eager, _maker = eagerness_test(torch), allocator(torch)


def _for_operator(op: Op) -> tuple[Any, str]:
    """The length that the operator takes, and the rest of the call as text."""
    length, options = split_length(op.operation, op.options)
    name = op.operation.options[0] if op.operation.is_sized else "size"
    if not isinstance(length, torch.SymInt):  # `torch.jit.trace` makes tensors of lengths
        is_traced_length = isinstance(length, Tensor) and torch.jit.is_tracing()
        length = size_in(length) if is_traced_length else whole_number(length, name)
    if length < 0:
        raise ValueError(f"{name} must not be negative, but is {length}")
    return length, as_text(op._replace(options=options), is_traced(torch))


@built_ins.restored()
def run_traced(
    operation: Operation, ring: Any, operands: Arguments, values: Arguments, options: Arguments, check: bool
) -> Any:
    op, tensors = recorded(operation, ring, operands, values, options, check, Tensor, copy_as_tensor)
    refuse_tangents(tensors)
    op = with_results(op, tensors)
    return op.with_names(op.shown(plain(tensors, *_for_operator(op))))


class _Passes(NamedTuple):
    """What all the calls of one form have in common."""

    results: tuple[Any, ...]  # the last fields of their `Op`s
    needs: Needs
    backward: Operation


class Coopkit(torch.autograd.Function):
    """The same as the operator, without its trips through the dispatcher and through text."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Op, _Passes, Arguments, Arguments], *tensors: Tensor) -> Any:
        op, passes, operands, values = call
        output = forward_pass(op, operands, values)
        ctx.call = op, passes.backward
        ctx.set_materialize_grads(False)
        results = output if isinstance(output, tuple) else (output,)
        ctx.save_for_backward(*to_save(op, passes.needs, tensors, results, _maker))
        return op.shown(output) if op.parts else output

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        (op, backward), saved, wanted = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[1:]
        given = [has_address(each) for each in cotangents if each is not None]
        # Only the operator can be batched or differentiated.
        if torch.is_grad_enabled() or not (given and all(given) and _is_eager()):
            return None, *traced_backward(saved, cotangents, wanted, *_for_operator(op))
        found = iter(backward_pass(op, backward, saved, cotangents, wanted))
        return None, *[next(found) if is_wanted else None for is_wanted in wanted]


# `Function.apply` first looks for transforms, which takes a tenth of a small call. None is active here.
_apply = super(torch.autograd.Function, Coopkit).apply  # type: ignore[misc]


@remembered
def _passes_of(form: tuple[Any, ...]) -> list[_Passes]:
    """A place for them."""
    return []


def _telling_options(operation: Operation, options: Arguments) -> object:
    """All of them that a call's `_Passes` depend on."""
    if operation.mode is Mode.WINDOW:
        return is_narrow(operation.option("window", options))
    return "has_finals" in operation.options and options[-2:]


def _form(op: Op, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    """All of a call that its `_Passes` depend on."""
    return (
        op.operation,
        op.ring,
        tensors[0].is_cuda,
        _telling_options(op.operation, op.options),
        *[tuple(map(type, each)) if type(each) is tuple else type(each) for each in op.layout],
        *[(each.dtype, each.requires_grad) for each in tensors],
    )


def run_recorded(
    key: tuple[bytes | None, type],
    signed: int,
    operation: Operation,
    ring: Any,
    operands: Arguments,
    values: Arguments,
    options: Arguments,
    check: bool,
) -> Any:
    """The signature in the `key` covers the first `signed` operands."""
    op, tensors = recorded(operation, ring, operands, values, options, check, Tensor, copy_as_tensor)
    if not (place := _passes_of(_form(op, tensors))):
        whole, wanted = with_results(op, tensors), [each.requires_grad for each in tensors]
        place.append(_Passes(whole[_OF_ONE_CALL:], needs_of(op, tensors), backward_for(whole, wanted)))
    passes = place[0]
    op = Op._make(op[:_OF_ONE_CALL] + passes.results)
    if key[0] and not values:
        keep(recordings.with_gradients, key, _repeater(op, passes, ring, signed))
    return op.with_names(_apply((op, passes, operands, values), *tensors))


def _repeater(first: Op, passes: _Passes, first_ring: Any, signed: int) -> Callable[..., Any]:
    """For later calls with the same signature, which tells what the door and `_form` would find out.

    On a GPU each pass follows a sleep of its thread, and then pays in cache misses for every function that it calls.
    """
    operation, captured, rest = first.operation, first.ring, first[Op._fields.index("check") :]
    is_same = captured and capture_test(first_ring, captured.setting)
    telling, unsigned = _telling_options(operation, first.options), first.layout[signed:]

    def repeat(ring: Any, operands: Arguments, options: Arguments, more: Callable[[], Arguments] | None) -> Any:
        if not (_is_eager() and (not is_same or is_same(ring)) and _telling_options(operation, options) == telling):
            return None
        operands = operands + more() if more else operands
        layout, tensors = flattened(operation, operands, (), Tensor, copy_as_tensor)
        if layout[signed:] != unsigned:
            return None
        if captured:
            captured.source = ring
        op = tuple.__new__(Op, (operation, layout, options, *rest))
        return op.with_names(_apply((op, passes, operands, ()), *tensors))

    return repeat
