"""What the rules of `_op` need to know about tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from .._arrays import HOST, Array
from .._arrays.tensors import Torch
from .._arrays.torch_internals import public_allocator
from .._dtypes import as_dtype
from .._op import keeping, passes
from .._op.keeping import Needs
from .._op.record import Op, as_constant_or_array
from .._op.result_types import with_result_dtypes
from .._op.serialization import serialize
from .._run.operation import Mode, OperandKind, Operation
from .._run.perform import Arguments

_LIBRARY = Torch(torch)
_public_maker = public_allocator(torch)


def copy_as_tensor(value: Any, name: str, kind: OperandKind) -> Any:
    """Copies an operand that is not a tensor, so that later edits cannot change the gradient. A number stays one."""
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    if not isinstance(array := as_constant_or_array(value, name, kind), Array):
        return array
    if array.device == HOST:
        return torch.from_numpy(np.array(array.owner))
    has_dlpack = hasattr(value, "__dlpack__")
    return (torch.from_dlpack(value) if has_dlpack else torch.as_tensor(value, device=f"cuda:{array.device}")).clone()


def _stand_ins(tensors: Sequence[Any]) -> list[Array]:
    """While Dynamo traces, the `tensors` have only a few of their attributes."""
    return [
        Array(None, _LIBRARY, 0 if each.is_cuda else HOST, 0, (1,) * len(each.shape), as_dtype(each.dtype))
        for each in tensors
    ]


def needs_of(op: Op, tensors: Sequence[Any]) -> Needs:
    return keeping.needs_of(op, _stand_ins(tensors), [each.requires_grad for each in tensors])


def with_results(op: Op, tensors: Sequence[Any]) -> Op:
    """If a backward pass may follow, the results end in what that would otherwise work out again."""
    op = with_result_dtypes(op, _stand_ins(tensors))
    # `torch.jit.trace` checks that it gets the same graph without gradients.
    if torch.is_grad_enabled() and not torch.jit.is_tracing() and any(each.requires_grad for each in tensors):
        require_differentiable(op, tensors)
        return needs_of(op, tensors).added_to(op)
    return op


def to_save(
    op: Op, needs: Needs, tensors: Sequence[Tensor], results: Sequence[Tensor], maker: Any = _public_maker
) -> list[Tensor]:
    """The inputs, with a stand-in of no size for each that will not be read, and then the results that are kept."""
    saved = [
        outside_inference(each)
        if is_read or (needs.parts and not op.parts)  # the totals are then worked out again
        else maker(tuple(each.shape), (0,) * each.ndim, each.dtype, each.device)()
        for each, is_read in zip(tensors, needs.inputs)
    ]
    return [*saved, *keeping.kept_of(op, results)] if op.parts or needs.results else saved


def outside_inference(tensor: Tensor) -> Tensor:
    """Autograd cannot keep a tensor that was made under `inference_mode`, such as a plan from a validation pass."""
    return tensor.clone() if tensor.is_inference() else tensor


def with_dense_rows(rows: Tensor) -> Tensor:
    """Rows that are read at random waste most of each access unless their items are neighbours. A copy costs less."""
    return rows if rows.is_contiguous() or rows.dim() < 2 or rows.stride(-1) <= 1 else rows.contiguous()


def as_text(op: Op, may_be_saved: bool) -> str:
    return serialize(op, Tensor if may_be_saved else None)


def _plain(tensors: Sequence[Any]) -> Arguments:
    """A ring is bound anew for each class of tensor among its `runtime` values."""
    return tuple([each.detach() if type(each) is Parameter else each for each in tensors])


def forward_pass(op: Op, operands: Arguments, values: Arguments) -> Any:
    return passes.forward_pass(op, operands, values and _plain(values))


def backward_pass(
    op: Op, backward: Operation, saved: Sequence[Tensor], cotangents: Arguments, wanted: Sequence[bool]
) -> Sequence[Tensor]:
    """The gradients that are `wanted`. `saved` is from `to_save`."""
    tensors, kept = saved[: len(wanted)], tuple(saved[len(wanted) :])
    if op.operation.has_rows and op.operation.mode is not Mode.SCAN:
        cotangents = tuple([each if each is None else with_dense_rows(each) for each in cotangents])
    if not op.layout[-1]:
        return passes.backward_pass(op, backward, tensors, kept, cotangents)
    found = passes.backward_pass(op, backward, _plain(tensors), kept, cotangents)
    # A `runtime` value of 16 bits has its gradient in float32.
    return [each.to(tensor.dtype) for each, tensor in zip(found, compress(tensors, wanted))]


def require_differentiable(op: Op, tensors: Sequence[Any]) -> None:
    passes.require_differentiable(op, _stand_ins(tensors), [each.requires_grad for each in tensors])
