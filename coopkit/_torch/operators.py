"""The two operators that stand for every call of the plain API in a graph or under a transform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .._arrays.torch_internals import is_traced
from .._op.batching import BatchAxes, backward_in_batch, forward_in_batch
from .._op.keeping import restorable_of
from .._op.passes import backward_for, split_cotangents
from .._op.record import Op, fields_of, filled
from .._op.result_types import result_shapes
from .._op.serialization import deserialize
from .._op.tangent import second_derivative
from .calls import as_text, backward_pass, forward_pass, needs_of, outside_inference, require_differentiable, to_save
from .registration import register

# `vmap` has no rules for the names that torch shares with NumPy.
_VIEWS = SimpleNamespace(broadcast_to=Tensor.expand, moveaxis=torch.movedim)


def _op(text: str, length: int) -> Op:
    op = deserialize(text).with_length(length)
    if "keeps_layout" in op.operation.options:  # a graph has been promised C order
        op = op.with_option("keeps_layout", False)
    must_repeat = "deterministic" in op.operation.options and torch.are_deterministic_algorithms_enabled()
    return op.with_option("deterministic", True) if must_repeat else op


def _fake(tensors: list[Tensor], length: int, text: str) -> list[Tensor]:
    op = deserialize(text).with_length(length)
    shapes = result_shapes(op, [each.shape for each in tensors], torch.broadcast_shapes)
    pairs = zip(shapes, fields_of(op.results) + op.by_line)
    return [tensors[0].new_empty(shape, dtype=getattr(torch, name)) for shape, name in pairs]


def _save(ctx: Any, inputs: tuple[list[Tensor], int, str], results: list[Tensor]) -> None:
    tensors, ctx.length, ctx.text = inputs
    op = deserialize(ctx.text)
    require_differentiable(op, tensors)
    ctx.wanted = [each.requires_grad for each in tensors]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*to_save(op, needs_of(op, tensors), tensors, results))


def _with_restored(op: Op, saved: Sequence[Tensor]) -> Sequence[Tensor]:
    if op.ring is None or (place := restorable_of(op)) is None:
        return saved
    return [*saved[:place], op.ring.source._restored(saved[-1], op.named(saved), op.options), *saved[place + 1 :]]


def traced_backward(
    saved: Sequence[Tensor], cotangents: Sequence[Tensor | None], wanted: Sequence[bool], length: int, text: str
) -> list[Tensor | None]:
    """`saved` are the inputs, and then any results that are kept."""
    given = [each is not None and each.is_floating_point() for each in cotangents]
    if not any(given):
        return [None] * len(wanted)
    if torch.is_grad_enabled() and len(saved) > len(wanted):
        saved = _with_restored(deserialize(text), saved)
    tensors = [*saved, *[each for each, is_given in zip(cotangents, given) if is_given]]
    gradients = iter(plain_backward(tensors, length, text, list(wanted), given))
    return [next(gradients) if is_wanted else None for is_wanted in wanted]


def _backward(ctx: Any, cotangents: list[Tensor | None]) -> tuple[list[Tensor | None], None, None]:
    shown = cotangents[: len(cotangents) - len(deserialize(ctx.text).parts)]
    return traced_backward(ctx.saved_tensors, shown, ctx.wanted, ctx.length, ctx.text), None, None


def _text(op: Op) -> str:
    return as_text(op, is_traced(torch))


def _batch(
    call: Callable[..., list[Tensor]],
    samples: int,
    axes: Sequence[BatchAxes],
    tensors: list[Tensor],
    length: int,
    text: str,
) -> list[Tensor] | None:
    return forward_in_batch(
        _VIEWS, lambda op, own: call(own, length, _text(op)), deserialize(text), tensors, axes[0], samples
    )


def _plain(tensors: list[Tensor], length: int, text: str) -> list[Tensor]:
    op = _op(text, length)
    *operands, values = filled(op.layout, iter(tensors))
    return list(fields_of(forward_pass(op, tuple(operands), values)))


plain = register(
    "plain", "(Tensor[] tensors, SymInt size, str request) -> Tensor[]", _plain, _fake, _backward, _save, _batch
)


def _backward_fake(
    tensors: list[Tensor], length: int, text: str, wanted: list[bool], given: list[bool]
) -> list[Tensor]:
    return [each.new_empty(each.shape) for each, is_wanted in zip(tensors, wanted) if is_wanted]


def _save_backward(ctx: Any, inputs: tuple[Any, ...], gradients: list[Tensor]) -> None:
    tensors, ctx.length, ctx.text, ctx.wanted, ctx.given = inputs
    ctx.wanted_again = [each.requires_grad for each in tensors]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*map(outside_inference, tensors))


def _second_derivative(ctx: Any, of_gradients: list[Tensor | None]) -> tuple[Any, ...]:
    found = second_derivative(
        lambda op, tensors: plain(tensors, ctx.length, _text(op)),
        lambda op, tensors, wanted: plain_backward(tensors, ctx.length, _text(op), wanted, ctx.given),
        deserialize(ctx.text),
        ctx.saved_tensors,
        of_gradients,
        ctx.wanted,
        ctx.given,
        ctx.wanted_again,
    )
    return found, None, None, None, None


def _backward_batch(
    call: Callable[..., list[Tensor]],
    samples: int,
    axes: Sequence[BatchAxes],
    tensors: list[Tensor],
    length: int,
    text: str,
    wanted: list[bool],
    given: list[bool],
) -> list[Tensor] | None:
    def whole(op: Op, tensors: list[Tensor]) -> list[Tensor]:
        return call(tensors, length, _text(op), wanted, given)

    return backward_in_batch(_VIEWS, whole, deserialize(text), tensors, axes[0], samples, wanted)


def _plain_backward(
    tensors: list[Tensor], length: int, text: str, wanted: list[bool], given: list[bool]
) -> list[Tensor]:
    op, (saved, cotangents) = _op(text, length), split_cotangents(tensors, given)
    return list(backward_pass(op, backward_for(op, wanted), saved, cotangents, wanted))


plain_backward = register(
    "plain_backward",
    "(Tensor[] tensors, SymInt size, str request, bool[] wanted, bool[] given) -> Tensor[]",
    _plain_backward,
    _backward_fake,
    _second_derivative,
    _save_backward,
    _backward_batch,
)
