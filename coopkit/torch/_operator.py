"""Registers a function as `torch.ops.coopkit.<name>`, and calls it directly when torch has nothing to add."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = Callable[..., Any]

# `torch.library.custom_op` would do the same, with several more layers of Python on every call.
_LIBRARY = torch.library.Library("coopkit", "DEF")

# Backward formulas call these, never the shortcut: a gradient may be a lazy tensor that has no memory.
ops = torch.ops.coopkit


def _needs_dispatcher(arguments: tuple[Any, ...]) -> bool:
    """Whether autograd, a tracer, a transform or a tensor subclass has to see the call."""
    for argument in arguments:
        if type(argument) is Tensor:
            if argument.requires_grad and torch.is_grad_enabled():
                return True
        elif argument is not None and type(argument) is not int and isinstance(argument, Tensor):
            return True
    state = torch._C
    return bool(
        arguments[0].is_meta
        or state._len_torch_dispatch_stack()
        or state._are_functorch_transforms_active()
        or state._is_tracing()
    )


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

        def call(*arguments: Any) -> Any:
            if torch.compiler.is_compiling():
                return registered(*arguments)
            if forward_ad._current_level >= 0:
                _refuse_tangents(arguments)
            return registered(*arguments) if _needs_dispatcher(arguments) else kernel(*arguments)

        return call

    return register


def _refuse_tangents(arguments: tuple[Any, ...]) -> None:
    """torch would drop them without a word."""
    if any(isinstance(each, Tensor) and forward_ad.unpack_dual(each).tangent is not None for each in arguments):
        raise NotImplementedError("coopkit.torch has no forward-mode derivatives")
