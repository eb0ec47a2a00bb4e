"""Gives a registered operator its gradient, in a way that `torch.func` can transform.

An operator has plain tensors as arguments and results, or else one list of them first and one list as its result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays.torch_internals import autograd_parts, eagerness_test
from .._arrays.torch_memory import has_tangent

Function = Callable[..., Any]

_parts = autograd_parts(torch)
_is_eager = eagerness_test(torch)


def refuse_tangents(arguments: Sequence[Any]) -> None:
    """torch would drop them without a word."""
    if any(isinstance(each, Tensor) and has_tangent(torch, each) for each in arguments):
        raise NotImplementedError(
            "coopkit has no forward-mode derivatives; use backward, torch.func.grad or jacrev, or detach the tensor"
        )


def outside_inference(value: Any) -> Any:
    """Autograd cannot keep a tensor that was made under `inference_mode`, such as a plan from a validation pass."""
    return value.clone() if isinstance(value, Tensor) and value.is_inference() else value


def saving_copies(save: Function) -> Function:
    def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        for each in inputs:
            if each is not None and type(each) is not int and isinstance(each, Tensor) and each.is_inference():
                inputs = tuple(outside_inference(value) for value in inputs)
                break
        save(ctx, inputs, output)

    return setup


def register_autograd(library: Any, registered: Any, backward: Function, save: Function | None) -> None:
    """As `torch.library.register_autograd`, except that `ctx.needs_input_grad` says nothing of use about a list."""
    if (parts := _parts) is None:
        torch.library.register_autograd(registered, backward, setup_context=save, lib=library)
        return

    def forward(ctx: Any, *arguments: Any) -> Any:
        with parts.below_node():
            output = registered(*arguments)
        if save is not None:
            save(ctx, arguments, output)
        return output

    def forward_list(ctx: Any, others: tuple[Any, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(forward(ctx, list(tensors), *others))

    def backward_list(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        return None, *backward(ctx, list(cotangents))[0]

    def node_of(forward: Function, backward: Function) -> Any:
        members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        return type(registered.name().replace("::", "_"), (parts.node,), members)

    node, list_node = node_of(forward, backward), node_of(forward_list, backward_list)

    def differentiate(*arguments: Any) -> Any:
        has_list = type(arguments[0]) is list
        tensors = arguments[0] if has_list else [each for each in arguments if isinstance(each, Tensor)]
        if not _is_eager():
            refuse_tangents(tensors)
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            with parts.allowing_nodes():
                return list(list_node.apply(arguments[1:], *tensors)) if has_list else node.apply(*arguments)
        with parts.below_autograd():
            return registered(*arguments)

    library.impl(registered, differentiate, "Autograd")
