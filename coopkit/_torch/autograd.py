"""Gives a registered operator its gradient, in a way that `torch.func` can transform.

An operator takes one list of tensors first, and gives one list.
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


def register_autograd(library: Any, registered: Any, backward: Function, save: Function) -> None:
    """As `torch.library.register_autograd`, except that `ctx.needs_input_grad` says nothing of use about a list."""
    if (parts := _parts) is None:
        torch.library.register_autograd(registered, backward, setup_context=save, lib=library)
        return

    def forward(ctx: Any, others: tuple[Any, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        with parts.below_node():
            output = registered(list(tensors), *others)
        save(ctx, (list(tensors), *others), output)
        return tuple(output)

    def backward_of_list(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *backward(ctx, list(cotangents))[0]

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward_of_list)}
    node: Any = type(registered.name().replace("::", "_"), (parts.node,), members)

    def differentiate(tensors: list[Tensor], *others: Any) -> Any:
        if not _is_eager():
            refuse_tangents(tensors)
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            with parts.allowing_nodes():
                return list(node.apply(others, *tensors))
        with parts.below_autograd():
            return registered(tensors, *others)

    library.impl(registered, differentiate, "Autograd")
