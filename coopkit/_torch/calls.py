"""What the rules of `_op` need to know about tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from .._arrays import HOST, Array, view
from .._arrays.tensors import Torch
from .._dtypes import as_dtype
from .._op import passes
from .._op.record import Op
from .._op.result_types import with_result_dtypes
from .._op.serialization import serialize
from .._run.operation import OperandKind
from .._run.perform import Arguments

_LIBRARY = Torch(torch)


def copy_as_tensor(value: Any, name: str, kind: OperandKind) -> Any:
    """Copies an operand that is not a tensor, so that later edits cannot change the gradient. A number stays one."""
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return np.asarray(value)[()]
    if kind is OperandKind.STATE and isinstance(value, list):  # its numbers have no dtype until they meet the ring's
        return [copy_as_tensor(x, name, kind) if isinstance(x, list) else np.asarray(x).tolist() for x in value]
    is_data = kind in (OperandKind.ITEMS, OperandKind.FIELDS, OperandKind.WEIGHTS)
    array = view(np.empty(0, np.int64) if isinstance(value, list | tuple) and not (value or is_data) else value, name)
    if array.device == HOST:
        return torch.from_numpy(np.array(array.owner))
    has_dlpack = hasattr(value, "__dlpack__")
    return (torch.from_dlpack(value) if has_dlpack else torch.as_tensor(value, device=f"cuda:{array.device}")).clone()


def with_results(op: Op, tensors: Sequence[Any]) -> Op:
    """While Dynamo traces, the `tensors` are stand-ins with a few of their attributes."""
    stand_ins = [
        Array(None, _LIBRARY, 0 if each.is_cuda else HOST, 0, (1,) * len(each.shape), as_dtype(each.dtype))
        for each in tensors
    ]
    return with_result_dtypes(op, stand_ins)


def as_text(op: Op, may_be_saved: bool) -> str:
    return serialize(op, Tensor if may_be_saved else None)


def _plain(tensors: Sequence[Any]) -> Arguments:
    """A ring is bound anew for each class of tensor among its `runtime` values."""
    return tuple([each.detach() if type(each) is Parameter else each for each in tensors])


def forward_pass(op: Op, operands: Arguments, values: Arguments) -> Any:
    return passes.forward_pass(op, operands, values and _plain(values))


def backward_pass(
    op: Op, tensors: Sequence[Tensor], results: tuple[Tensor, ...], cotangents: Arguments, wanted: Sequence[bool]
) -> list[Tensor | None]:
    if not op.layout[-1]:
        return passes.backward_pass(op, tensors, results, cotangents, wanted)
    found = passes.backward_pass(op, _plain(tensors), results, cotangents, wanted)
    # A `runtime` value of 16 bits has its gradient in float32.
    return [each if each is None else each.to(tensor.dtype) for each, tensor in zip(found, tensors)]


def require_differentiable(op: Op, tensors: Sequence[Tensor], values: Sequence[Any]) -> None:
    ring = op.ring
    if any(each.dtype.is_complex for each in tensors) or (ring is not None and ring.is_complex):
        raise NotImplementedError(
            "coopkit has no gradients through complex numbers, except in coopkit.torch; "
            "write the ring with a real and an imaginary field, or detach the tensors"
        )
    if ring is not None and values:
        for name, value in zip(ring.names, values):
            if getattr(value, "requires_grad", False) and len(value.shape):  # while Dynamo traces, it is no tensor
                raise NotImplementedError(
                    f"runtime value {name} of ring {ring.name} is a table that requires a gradient, which only one of "
                    "shape () can get; index the table outside the ring and pass that as a field of x, or detach it"
                )
