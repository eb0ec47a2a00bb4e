"""Keeps a traced graph from being wrong on other inputs than its example.

`torch.compile` checks what its graph assumed before each run. The other tracers do not, so under them we assume
nothing about strides, and record a check for each size that `torch.jit.trace` makes a constant.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .._arrays.torch_internals import export_test, is_traced

_LIBRARY = torch.library.Library("coopkit", "FRAGMENT")
# TorchScript would otherwise remove an operator that returns nothing.
_LIBRARY.define("require_size(Tensor size, int traced) -> ()", alias_analysis="CONSERVATIVE")

_is_exporting = export_test(torch)


def _require_size(size: Tensor, traced: int) -> None:
    if (actual := int(size)) != traced:
        raise ValueError(
            f"this graph was traced with a size of {traced}, which is now {actual}; "
            "torch.compile and torch.export can follow sizes that change"
        )


_LIBRARY.impl("require_size", _require_size, "CompositeExplicitAutograd")
torch.library.register_fake("coopkit::require_size", lambda size, traced: None, lib=_LIBRARY)


def is_unguarded() -> bool:
    """Whether a graph is being recorded that may later run on tensors with other strides."""
    return _is_exporting() if torch.compiler.is_compiling() else is_traced(torch)


def size_in(tensor: Tensor) -> int:
    """The number in a tensor of one item, which is also what `torch.jit.trace` makes of the length of an axis."""
    size = tensor.item()
    if torch.jit.is_tracing():
        torch.ops.coopkit.require_size(tensor, size)
    return size
