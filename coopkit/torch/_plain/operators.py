"""The two operators that stand for every call of the plain API in a graph or under a transform."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._arrays.torch_internals import is_traced
from .._autograd import outside_inference
from .._batching import with_batch
from .._operator import register
from .folding import fold
from .passes import backward_pass, forward_pass, keeps_results, require_differentiable
from .request import SIZED, Request, fields_of, filled
from .shapes import result_shapes
from .spelling import read, spell


def split_size(operation: str, options: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The length among the options, which is an argument of the operator, and the options without it."""
    if operation not in SIZED or options[0] is None:
        return 0, options
    return options[0], (0, *options[1:])


def _request(text: str, size: int) -> Request:
    request = read(text)
    if request.operation not in SIZED or request.options[0] is None:
        return request
    options = [size, *request.options[1:]]
    if request.operation == "scatter_reduce" and torch.are_deterministic_algorithms_enabled():
        options[1] = True
    return request._replace(options=tuple(options))


def _fake(tensors: list[Tensor], size: int, text: str) -> list[Tensor]:
    request = read(text)
    pairs = zip(result_shapes(request, tensors, size), fields_of(request.results))
    return [tensors[0].new_empty(shape, dtype=getattr(torch, name)) for shape, name in pairs]


def _save(ctx: Any, inputs: tuple[Any, ...], results: list[Tensor]) -> None:
    tensors, ctx.size, ctx.text = inputs
    request = read(ctx.text)
    require_differentiable(request, tensors, request.named(tensors)["runtime"])
    ctx.wanted = [each.requires_grad for each in tensors]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*map(outside_inference, tensors), *(results if keeps_results(request) else ()))


def traced_backward(
    saved: Sequence[Tensor], cotangents: Sequence[Any], wanted: Sequence[bool], size: int, text: str
) -> list[Any]:
    """`saved` are the inputs, and then any results that are kept."""
    given = [each is not None and each.is_floating_point() for each in cotangents]
    if not any(given):
        return [None] * len(wanted)
    tensors = [*saved, *[each for each, is_given in zip(cotangents, given) if is_given]]
    gradients = iter(plain_backward(tensors, size, text, list(wanted), given))
    return [next(gradients) if is_wanted else None for is_wanted in wanted]


def _backward(ctx: Any, cotangents: list[Any]) -> tuple[Any, ...]:
    return traced_backward(ctx.saved_tensors, cotangents, ctx.wanted, ctx.size, ctx.text), None, None


def _batch(call: Any, samples: int, axes: tuple[Any, ...], tensors: list[Tensor], size: int, text: str) -> Any:
    folded = fold(read(text), tensors, axes[0], samples, [False] * len(tensors))
    return folded and (call(folded.tensors, size, spell(folded.request, is_traced(torch))), folded.axis)


def _plain(tensors: list[Tensor], size: int, text: str) -> list[Tensor]:
    request = _request(text, size)
    *operands, values = filled(request.layout, iter(tensors))
    if request.operation == "plan_reduce":
        del operands[-1]  # its index
    return list(fields_of(forward_pass(request, tuple(operands), values)))


plain = register(
    "plain", "(Tensor[] tensors, SymInt size, str request) -> Tensor[]", _plain, _fake, _backward, _save, _batch
)


def _backward_fake(tensors: list[Tensor], size: int, text: str, wanted: list[bool], given: list[bool]) -> list[Tensor]:
    return [each.new_empty(each.shape) for each, is_wanted in zip(tensors, wanted) if is_wanted]


def _refuse_second_derivative(ctx: Any, cotangents: list[Any]) -> None:
    raise NotImplementedError(
        "coopkit's plain API has no second derivatives; the scatters and the recurrence of coopkit.torch have them"
    )


def _backward_batch(
    call: Any, samples: int, axes: tuple[Any, ...], tensors: list[Tensor], size: int, text: str, wanted: Any, given: Any
) -> Any:
    count, own = len(wanted), axes[0]
    if (folded := fold(read(text), tensors[:count], own[:count], samples, wanted)) is None:
        return None
    rest = [with_batch(each, axis, samples, folded.axis) for each, axis in zip(tensors[count:], own[count:])]
    gradients = call([*folded.tensors, *rest], size, spell(folded.request, is_traced(torch)), wanted, given)
    shapes = [
        with_batch(each, axis, samples, 0).shape for each, axis, is_wanted in zip(tensors, own, wanted) if is_wanted
    ]
    return [each.movedim(folded.axis, 0).reshape(shape) for each, shape in zip(gradients, shapes)], 0


def _plain_backward(tensors: list[Tensor], size: int, text: str, wanted: list[bool], given: list[bool]) -> list[Tensor]:
    first_result, first_cotangent = len(wanted), len(tensors) - sum(given)
    remaining = iter(tensors[first_cotangent:])
    cotangents = [next(remaining) if is_given else None for is_given in given]
    inputs, results = tensors[:first_result], tensors[first_result:first_cotangent]
    gradients = backward_pass(_request(text, size), inputs, results, cotangents, wanted)
    return [each for each in gradients if each is not None]


plain_backward = register(
    "plain_backward",
    "(Tensor[] tensors, SymInt size, str request, bool[] wanted, bool[] given) -> Tensor[]",
    _plain_backward,
    _backward_fake,
    _refuse_second_derivative,
    None,
    _backward_batch,
)
