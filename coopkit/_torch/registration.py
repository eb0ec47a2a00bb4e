"""Registers a function as `torch.ops.coopkit.<name>`, and calls it directly when torch has nothing to add."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .._arrays.torch_internals import eagerness_test
from .autograd import refuse_tangents, register_autograd, saving_copies
from .tracing import size_in
from .vmap import register_batching

Function = Callable[..., Any]

# `torch.library.custom_op` would do the same, with several more layers of Python on every call.
_LIBRARY = torch.library.Library("coopkit", "FRAGMENT")

# Backward formulas call these, never the shortcut: a gradient may be a lazy tensor that has no memory.
ops = torch.ops.coopkit

_is_eager = eagerness_test(torch)


def runs_eagerly() -> bool:
    """Whether tensors are real, and nothing is recording or transforming what happens to them."""
    return not torch.compiler.is_compiling() and _is_eager()


def _inspect(arguments: tuple[Any, ...]) -> tuple[bool, bool]:
    """Whether no tensor subclass has to see the call, and whether it needs a gradient."""
    needs_gradient = False
    for argument in arguments:
        kind = type(argument)
        if kind is Tensor or kind is Parameter:
            needs_gradient = needs_gradient or argument.requires_grad
        elif argument is not None and kind is not int and isinstance(argument, Tensor):
            return False, False
    return not arguments[0].is_meta, needs_gradient and torch.is_grad_enabled()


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


def register(
    name: str,
    signature: str,
    kernel: Function,
    fake: Function,
    backward: Function | None,
    save: Function | None,
    batch: Function | None,
) -> Any:
    """The operator alone, without the shortcuts."""
    _LIBRARY.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, kernel, device)
    torch.library.register_fake(f"coopkit::{name}", fake, lib=_LIBRARY)
    registered = getattr(ops, name).default
    register_batching(_LIBRARY, registered, fake, batch)
    if backward is not None:
        register_autograd(_LIBRARY, registered, backward, save)
    return registered


def operator(
    signature: str,
    fake: Function,
    backward: Function | None = None,
    save: Function | None = None,
    batch: Function | None = None,
) -> Callable[[Function], Function]:
    """`fake` makes the outputs without data, and `save(ctx, inputs, output)` keeps what `backward` needs.

    `batch` is a rule for `vmap`, as `_batching` describes. Without one the operator runs once for each sample.
    `backward` runs under `vmap` too, so it must not write in place into a tensor that may lack the batch.
    """

    def decorate(kernel: Function) -> Function:
        setup = save and saving_copies(save)
        sizes = [place for place, parameter in enumerate(signature.split(", ")) if parameter.startswith("SymInt")]
        registered = register(kernel.__name__, signature, kernel, fake, backward, setup, batch)
        recorded = registered if backward is None else _recorder(kernel, backward, setup)

        def call(*arguments: Any) -> Any:
            if torch.compiler.is_compiling():
                return registered(*arguments)
            if not _is_eager():
                refuse_tangents(arguments)
                return registered(*_with_numbers(arguments, sizes))
            is_plain, needs_gradient = _inspect(arguments)
            return (registered if not is_plain else recorded if needs_gradient else kernel)(*arguments)

        return call

    return decorate


def _with_numbers(arguments: tuple[Any, ...], sizes: list[int]) -> list[Any]:
    """`torch.jit.trace` makes tensors of sizes, but records an operator's numbers as constants."""
    return [
        size_in(each) if place in sizes and isinstance(each, Tensor) else each for place, each in enumerate(arguments)
    ]
