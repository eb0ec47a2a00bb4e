"""The two operators that stand for every call of the plain API in a graph or under a transform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from .._arrays.torch_internals import is_traced
from .._op.batching import batch
from .._op.keeping import restorable_of
from .._op.passes import backward_for
from .._op.record import Op, fields_of, filled
from .._op.result_types import result_shapes
from .._op.serialization import deserialize
from .._op.tangent import with_tangents
from .calls import as_text, backward_pass, forward_pass, needs_of, outside_inference, require_differentiable, to_save
from .registration import register
from .vmap import with_batch

Axes = Sequence[int | None]  # of the batch, in each tensor


def _op(text: str, length: int) -> Op:
    op = deserialize(text).with_length(length)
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
    require_differentiable(op, tensors, op.named(tensors)["runtime"])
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


def _batched(
    text: str, tensors: Sequence[Tensor], axes: Axes, samples: int, wanted: Sequence[bool]
) -> tuple[str, list[Tensor], int] | None:
    """The call for the whole batch, its tensors, and the axis of the batch in its results."""
    shapes = [tuple([n for k, n in enumerate(each.shape) if k != axis]) for each, axis in zip(tensors, axes)]
    found = batch(deserialize(text), shapes, [flag or axis is not None for flag, axis in zip(wanted, axes)])
    if found is None:
        return None

    def lined_up(tensor: Tensor, axis: int | None, rank: int | None) -> Tensor:
        if rank is None:
            return tensor
        tensor = with_batch(tensor, axis, samples, 0)
        return tensor[(slice(None), *[None] * (rank + 1 - tensor.dim()))].movedim(0, found.axis)

    return as_text(found.op, is_traced(torch)), list(map(lined_up, tensors, axes, found.ranks)), found.axis


def _batch(
    call: Callable[..., list[Tensor]], samples: int, axes: Sequence[Axes], tensors: list[Tensor], length: int, text: str
) -> tuple[list[Tensor], int] | None:
    found = _batched(text, tensors, axes[0], samples, [False] * len(tensors))
    return found and (call(found[1], length, found[0]), found[2])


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
    """What the forward pass kept gets nothing, since all its part is in that of the inputs."""
    saved, count, again, given = ctx.saved_tensors, len(ctx.wanted), ctx.wanted_again, ctx.given
    found: list[Tensor | None] = [None] * len(saved)
    if tangents := [each for each in of_gradients if each is not None]:
        remaining, first_cotangent = iter(of_gradients), len(saved) - sum(given)
        op = with_tangents(deserialize(ctx.text), [flag and next(remaining) is not None for flag in ctx.wanted])
        text, cut = as_text(op, is_traced(torch)), count - len(op.layout[-1])
        tensors = [*saved[:cut], *tangents, *saved[cut:count]]
        if any(again[first_cotangent:]):
            found[first_cotangent:] = compress(plain(tensors, ctx.length, text), given)
        if any(again[:count]):
            wanted = [*again[:cut], *[False] * len(tangents), *again[cut:count]]
            gradients = iter(plain_backward([*tensors, *saved[first_cotangent:]], ctx.length, text, wanted, given))
            found[:count] = [next(gradients) if flag else None for flag in again[:count]]
    return found, None, None, None, None


def _backward_batch(
    call: Callable[..., list[Tensor]],
    samples: int,
    axes: Sequence[Axes],
    tensors: list[Tensor],
    length: int,
    text: str,
    wanted: list[bool],
    given: list[bool],
) -> tuple[list[Tensor], int] | None:
    count, own = len(wanted), axes[0]
    if (found := _batched(text, tensors[:count], own[:count], samples, wanted)) is None:
        return None
    text, inputs, place = found
    rest = [with_batch(each, axis, samples, place) for each, axis in zip(tensors[count:], own[count:])]
    gradients = call([*inputs, *rest], length, text, wanted, given)
    shapes = [
        with_batch(each, axis, samples, 0).shape for each, axis, is_wanted in zip(tensors, own, wanted) if is_wanted
    ]
    return [each.movedim(place, 0).reshape(shape) for each, shape in zip(gradients, shapes)], 0


def _plain_backward(
    tensors: list[Tensor], length: int, text: str, wanted: list[bool], given: list[bool]
) -> list[Tensor]:
    op, first_cotangent = _op(text, length), len(tensors) - sum(given)
    remaining = iter(tensors[first_cotangent:])
    cotangents = tuple([next(remaining) if is_given else None for is_given in given])
    return list(backward_pass(op, backward_for(op, wanted), tensors[:first_cotangent], cotangents, wanted))


plain_backward = register(
    "plain_backward",
    "(Tensor[] tensors, SymInt size, str request, bool[] wanted, bool[] given) -> Tensor[]",
    _plain_backward,
    _backward_fake,
    _second_derivative,
    _save_backward,
    _backward_batch,
)
