"""Registers a function as `torch.ops.coopkit.<name>`, and calls it directly when torch has nothing to add."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .._arrays.torch_internals import eagerness_test
from .._arrays.torch_memory import has_address
from .autograd import register_autograd
from .tracing import size_in
from .vmap import register_batching

Function = Callable[..., Any]

# `torch.library.custom_op` would do the same, with several more layers of Python on every call.
_LIBRARY = torch.library.Library("coopkit", "FRAGMENT")

_is_eager = eagerness_test(torch)


def runs_eagerly() -> bool:
    """Whether tensors are real, and nothing is recording or transforming what happens to them."""
    return not torch.compiler.is_compiling() and _is_eager()


def needs_operator(operands: tuple[Any, ...]) -> bool:
    """Whether a tensor among them has no memory, or is of a subclass that has to see the call."""
    for each in operands:
        kind = type(each)
        if kind is Tensor or kind is Parameter:
            if not has_address(each) or each.is_meta:
                return True
        elif each is not None and (needs_operator(each) if kind is tuple else isinstance(each, Tensor)):
            return True
    return False


def register(
    name: str,
    signature: str,
    kernel: Function,
    fake: Function,
    backward: Function | None = None,
    save: Function | None = None,
    batch: Function | None = None,
) -> Any:
    """`fake` makes the results without data, and `save(ctx, inputs, output)` keeps what `backward` needs.

    `batch` is a rule for `vmap`, as `vmap.py` describes. Without one the operator runs once for each sample.
    """
    _LIBRARY.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, kernel, device)
    torch.library.register_fake(f"coopkit::{name}", fake, lib=_LIBRARY)
    registered = getattr(torch.ops.coopkit, name).default
    register_batching(_LIBRARY, registered, fake, batch)
    if backward and save:
        register_autograd(_LIBRARY, registered, backward, save)
    return registered


def index_operator(signature: str, fake: Function) -> Callable[[Function], Function]:
    """For a function of integer tensors, which has no gradient."""

    def decorate(kernel: Function) -> Function:
        sizes = [place for place, parameter in enumerate(signature.split(", ")) if parameter.startswith("SymInt")]
        registered = register(kernel.__name__, signature, kernel, fake)

        def call(*arguments: Any) -> Any:
            if torch.compiler.is_compiling():
                return registered(*arguments)
            if not _is_eager():
                return registered(*_with_numbers(arguments, sizes))
            return (registered if needs_operator(arguments[:1]) else kernel)(*arguments)

        return call

    return decorate


def _with_numbers(arguments: tuple[Any, ...], sizes: list[int]) -> list[Any]:
    """`torch.jit.trace` makes tensors of sizes, but records an operator's numbers as constants."""
    return [
        size_in(each) if place in sizes and isinstance(each, Tensor) else each for place, each in enumerate(arguments)
    ]
