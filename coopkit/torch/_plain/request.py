"""A call of the plain API in the form that torch can follow: a flat list of tensors, and a `Request` for the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._arrays import HOST, view
from ..._dtypes import BY_NAME, DType, as_dtype, complex128, float64
from ..._ring.kept import Kept, Setting, blank_of

TENSOR = ...  # where the next tensor of the list goes


class Form(NamedTuple):
    operands: tuple[str, ...]  # by their names in `gradients.Operands`
    options: tuple[str, ...]
    has_rows: bool = True


# The operation's own arguments, in its order. After them `plan_reduce` has its index, for the backward pass.
FORMS = {
    "reduce": Form(("x", "state", "where"), ("axis", "keepdims"), False),
    "scan": Form(("x", "state", "where"), ("axis", "exclusive", "reverse"), False),
    "scale": Form(("x", "state"), (), False),
    "segmented_reduce": Form(("x", "offsets", "state", "where"), ("partial", "accumulate")),
    "segmented_scan": Form(("x", "offsets", "state", "where"), ("partial", "exclusive", "reverse")),
    "scatter_reduce": Form(("x", "index", "where"), ("size", "deterministic", "accumulate")),
    "plan_scatter": Form(("x", "index", "where"), ("size", "drops", "accumulate")),
    "plan_reduce": Form(("x", "order", "offsets", "gather", "weights", "where", "index"), ("accumulate",)),
    "plan_scan": Form(("x", "order", "offsets", "where", "index"), ("exclusive", "reverse")),
    "rolling": Form(("x", "offsets", "where"), ("window", "axis", "partial"), False),
    "spmv": Form(("x", "offsets", "gather", "weights"), ("width", "accumulate")),
    "matmul": Form(("weights", "x"), ("accumulate",), False),
    "plan": Form(("index",), ("size", "drops", "copies")),
    "plan_index": Form(("order", "offsets"), ()),
    "plan_counts": Form(("offsets",), ()),
}
SIZED = (
    "scatter_reduce",
    "spmv",
    "plan",
    "plan_scatter",
    "rolling",
)  # whose first option is a length, which a graph may leave open


class Request(NamedTuple):
    operation: str
    layout: tuple[Any, ...]  # the operands and then the tuple of `runtime` values, with `TENSOR` for each tensor
    options: tuple[Any, ...]
    check: bool
    ring: Kept | None
    results: Any = None  # for a graph, the name of the result's dtype, or a tuple of them

    def names(self) -> list[str]:
        """For each tensor, the operand that it is part of."""
        pairs = zip((*FORMS[self.operation].operands, "runtime"), self.layout)
        return [name for name, operand in pairs for each in fields_of(operand) if each is TENSOR]

    def named(self, tensors: Sequence[Any]) -> dict[str, Any]:
        return dict(zip((*FORMS[self.operation].operands, "runtime"), filled(self.layout, iter(tensors))))


def fields_of(operand: Any) -> tuple[Any, ...]:
    return operand if type(operand) is tuple else () if operand is None else (operand,)


def filled(layout: tuple[Any, ...], tensors: Iterator[Any]) -> tuple[Any, ...]:
    operands = []
    for each in layout:
        operands.append(next(tensors) if each is TENSOR else filled(each, tensors) if type(each) is tuple else each)
    return tuple(operands)


def flattened(
    operands: tuple[Any, ...], names: Sequence[str], tensors: list[Tensor], other: Callable[[Any, str], Any]
) -> tuple[Any, ...]:
    """The layout, with its tensors added to the list. `other` turns anything else into a tensor or a constant."""
    layout: list[Any] = []
    for value, name in zip(operands, names):
        if value is None:
            layout.append(None)
        elif isinstance(value, tuple) and _has_fields(value, name):
            layout.append(flattened(value, (name,) * len(value), tensors, other) if value else ())
        else:
            if not isinstance(value, (Tensor, int, float, complex)):  # Dynamo cannot read a union here
                value = other(value, name)
            if isinstance(value, Tensor):
                tensors.append(value)
                value = TENSOR
            layout.append(value)
    return tuple(layout)


def _has_fields(value: tuple[Any, ...], name: str) -> bool:
    """A tuple of numbers is otherwise one array."""
    if name == "weights":
        return any(isinstance(each, Tensor) or np.ndim(each) for each in value)
    return name in ("x", "state", "runtime")


def own_copy(value: Any, name: str) -> Any:
    """Of an operand that is no tensor. torch could not tell if it changed before the backward pass."""
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return np.asarray(value)[()]
    if name == "state" and isinstance(value, list):  # its numbers have no dtype until they meet the ring's
        return [own_copy(each, name) if isinstance(each, list) else np.asarray(each).tolist() for each in value]
    is_empty_index = isinstance(value, list | tuple) and not value and name not in ("x", "weights")
    array = view(np.empty(0, np.int64) if is_empty_index else value, name)
    if array.device == HOST:
        return torch.from_numpy(np.array(array.owner))
    has_dlpack = hasattr(value, "__dlpack__")
    return (torch.from_dlpack(value) if has_dlpack else torch.as_tensor(value, device=f"cuda:{array.device}")).clone()


_DTYPES: dict[Any, DType] = {getattr(torch, name): dtype for name, dtype in BY_NAME.items() if hasattr(torch, name)}


def dtype_of(array: Any) -> DType:
    return _DTYPES.get(array.dtype) or as_dtype(array.dtype)


def setting_of(operation: str, x: Any, weights: Any, values: tuple[Any, ...]) -> Setting:
    fields = x if isinstance(x, tuple) else (x,)
    if weights is not None:
        fields += weights if isinstance(weights, tuple) else (weights,)
    dtypes = [dtype_of(each) for each in fields if hasattr(each, "dtype")]
    if len(dtypes) < len(fields):  # a Python number counts only if it is of a wider kind
        kinds = {dtype.kind for dtype in dtypes}
        dtypes += [float64] * (float in map(type, fields) and kinds.isdisjoint("fc"))
        dtypes += [complex128] * (complex in map(type, fields) and "c" not in kinds)
    return Setting(tuple(dtypes), operation == "scale", tuple(map(blank_of, values)) if values else ())
