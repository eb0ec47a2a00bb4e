"""Checks on arguments. They read no data, except `group_count`, so `torch.compile` runs them while it traces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._api.call import whole_number
from .._api.scatter import ScatterPlan
from ._groups import Groups

Index = Tensor | ScatterPlan


def require_data(value: Any, name: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(value).__name__}")
    if value.dtype is torch.bool:
        raise TypeError(f"{name} has dtype torch.bool; convert it to a numeric dtype first")


def require_one_device(first: Tensor, first_name: str, second: Tensor, name: str) -> None:
    if first.device != second.device:
        raise TypeError(f"{first_name} is on {first.device} but {name} is on {second.device}")


def require_out(out: Any, src: Tensor, shape: Sequence[int], dtype: torch.dtype) -> None:
    require_data(out, "out")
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
    if number < 0:
        raise ValueError(f"{name} must not be negative, but is {number}")
    return number


def checked_index(index: Any, name: str, src: Tensor) -> Tensor:
    """As int32 or int64, which are what torch indexes with."""
    if not isinstance(index, Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(index).__name__}")
    require_one_device(src, "src", index, name)
    dtype = index.dtype
    if dtype is torch.int64 or dtype is torch.int32:
        return index
    if dtype.is_floating_point or dtype.is_complex or dtype is torch.bool:
        raise TypeError(f"{name} must hold integers, not {dtype}")
    return index.long()


def plan_groups(plan: ScatterPlan, name: str, src: Tensor) -> Groups:
    index = checked_index(plan._index, f"the index of the plan passed as {name}", src)
    return Groups(index, plan._order, plan._offsets, plan._offsets.shape[0] - 1)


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
    count: int = (keys.max().long() + beyond_largest).clamp(min=0).item()
    if torch.compiler.is_compiling():
        torch._check(count >= 0)
    return count
