"""Registers a function as `torch.ops.coopkit.<name>`, and calls it directly when torch has nothing to add."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Parameter

Function = Callable[..., Any]

# `torch.library.custom_op` would do the same, with several more layers of Python on every call.
_LIBRARY = torch.library.Library("coopkit", "DEF")

# Backward formulas call these, never the shortcut: a gradient may be a lazy tensor that has no memory.
ops = torch.ops.coopkit


def _inspect(arguments: tuple[Any, ...]) -> tuple[bool, bool]:
    """Whether no tracer, transform or tensor subclass has to see the call, and whether it needs a gradient."""
    needs_gradient = False
    for argument in arguments:
        kind = type(argument)
        if kind is Tensor or kind is Parameter:
            needs_gradient = needs_gradient or argument.requires_grad
        elif argument is not None and kind is not int and isinstance(argument, Tensor):
            return False, False
    state = torch._C
    is_watched = state._len_torch_dispatch_stack() or state._are_functorch_transforms_active() or state._is_tracing()
    return not (is_watched or arguments[0].is_meta), needs_gradient and torch.is_grad_enabled()


def _recorder(kernel: Function, backward: Function, save: Function | None) -> Function:
    """The kernel as a node of autograd's graph, without two trips through the dispatcher."""

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = kernel(*arguments)
        if save is not None:
            save(ctx, arguments, output)
        return output

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(f"coopkit_{kernel.__name__}", (torch.autograd.Function,), members)
    return node.apply


def operator(
    signature: str, fake: Function, backward: Function | None = None, save: Function | None = None
) -> Callable[[Function], Function]:
    """`fake` makes the outputs without data, and `save(ctx, inputs, output)` keeps what `backward` needs."""

    def register(kernel: Function) -> Function:
        name = kernel.__name__
        _LIBRARY.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
        for device in ("CPU", "CUDA"):
            _LIBRARY.impl(name, kernel, device)
        torch.library.register_fake(f"coopkit::{name}", fake, lib=_LIBRARY)
        if backward is not None:
            torch.library.register_autograd(f"coopkit::{name}", backward, setup_context=save, lib=_LIBRARY)
        registered = getattr(ops, name).default
        recorded = registered if backward is None else _recorder(kernel, backward, save)

        def call(*arguments: Any) -> Any:
            if torch.compiler.is_compiling():
                return registered(*arguments)
            if forward_ad._current_level >= 0:
                _refuse_tangents(arguments)
            is_plain, needs_gradient = _inspect(arguments)
            return (registered if not is_plain else recorded if needs_gradient else kernel)(*arguments)

        return call

    return register


def _refuse_tangents(arguments: tuple[Any, ...]) -> None:
    """torch would drop them without a word."""
    if any(isinstance(each, Tensor) and forward_ad.unpack_dual(each).tangent is not None for each in arguments):
        raise NotImplementedError("coopkit.torch has no forward-mode derivatives")
