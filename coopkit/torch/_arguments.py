"""Checks on arguments. They read no data, except `group_count`, so `torch.compile` runs them while it traces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._api.plan import ScatterPlan
from .._arrays.torch_internals import assumption_maker, is_traced
from .._arrays.torch_memory import as_plain, has_own_operations, require_dense, require_whole_storage
from .._run.arguments import whole_number
from .._torch.registration import runs_eagerly
from .._torch.tracing import size_in
from ._groups import Groups

Index = Tensor | ScatterPlan

_assume = assumption_maker(torch)


def require_data(value: Any, name: str) -> None:
    """Any tensor that torch can compute with will do: what reaches a kernel is checked again by the plain API."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(value).__name__}")
    require_dense(torch, value, name)
    is_real = runs_eagerly() or not (torch.compiler.is_compiling() or is_traced(torch))  # the first is quicker
    if is_real and not has_own_operations(torch, value):
        require_whole_storage(value, name)


def require_one_device(first: Tensor, first_name: str, second: Tensor, name: str) -> None:
    if first.device != second.device:
        raise TypeError(f"{first_name} is on {first.device} but {name} is on {second.device}")


def require_out(out: Any, src: Tensor, shape: Sequence[int], dtype: torch.dtype) -> None:
    require_data(out, "out")
    if not torch.compiler.is_compiling() and has_own_operations(torch, out) and not has_own_operations(torch, src):
        as_plain(torch, out, "out")  # no operator sees `out`, so nothing else would refuse a masked one
    require_one_device(src, "src", out, "out")
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has {dtype}")
    if tuple(out.shape) != tuple(shape):
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has {tuple(shape)}")


def checked_axis(dim: Any, shape: Sequence[int]) -> int:
    axis: int = dim if type(dim) is int else whole_number(dim, "dim")
    if not -len(shape) <= axis < len(shape):
        raise IndexError(f"dim {axis} is out of range for shape {tuple(shape)}")
    return axis % len(shape)


def checked_size(size: Any, name: str) -> int:
    number: int = size if type(size) is int or isinstance(size, torch.SymInt) else whole_number(size, name)
    if isinstance(size, Tensor) and torch.jit.is_tracing():
        number = size_in(size)
    if number < 0:
        raise ValueError(f"{name} must not be negative, but is {number}")
    return number


def checked_index(index: Any, name: str, src: Tensor, src_name: str = "src") -> Tensor:
    """As int32 or int64, which are what torch indexes with."""
    require_data(index, name)
    require_one_device(src, src_name, index, name)
    dtype = index.dtype
    if dtype is torch.int64 or dtype is torch.int32:
        return index
    if dtype.is_floating_point or dtype.is_complex or dtype is torch.bool:
        raise TypeError(f"{name} must hold integers, not {dtype}")
    return index.long()


def plan_groups(plan: ScatterPlan, name: str, src: Tensor) -> Groups:
    index = checked_index(plan._indexed(), f"the index of the plan passed as {name}", src)
    order, offsets = plan._sorted()
    plan._after_use()  # torch's pool needs to hear of a stream only once, and that may be beforehand
    return Groups(index, order, offsets, offsets.shape[0] - 1)


def drops_rows(index: Any) -> bool:
    """Whether it is a plan from keys, some of which were missing."""
    return isinstance(index, ScatterPlan) and index._dropped > 0


def length_along(out: Any, dim: int, src: Tensor) -> int:
    require_data(out, "out")
    if out.dim() != src.dim():
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has {src.dim()} dimension(s)")
    return out.shape[dim]


def group_count(keys: Tensor, beyond_largest: int, remedy: str) -> int:
    """A length that depends on the largest key, which means waiting for the device."""
    if keys.numel() == 0:
        return 0
    if not torch.compiler.is_compiling() and keys.is_cuda and torch.cuda.is_current_stream_capturing():
        raise ValueError(f"the size of the result cannot be read from the GPU during graph capture; pass {remedy}")
    count = size_in((keys.max().long() + beyond_largest).clamp(min=0))
    _assume(count >= 0)
    return count
