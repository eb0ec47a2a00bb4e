"""The shape of a request's results, from lengths that may be symbols. The call itself checks the rest when it runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._api.arguments import one_axis
from ..._api.matrices import product_shape
from .request import FORMS, Request, fields_of


def reduced_axes(axis: Any, shape: Any) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(len(shape)))
    return tuple([one_axis(each, shape) for each in (axis if isinstance(axis, tuple) else (axis,))])


def _shape_of(operand: Any) -> tuple[Any, ...]:
    shapes = [each.shape for each in fields_of(operand) if isinstance(each, Tensor)]
    return tuple(shapes[0] if len(shapes) == 1 else torch.broadcast_shapes(*shapes))


def result_shapes(request: Request, tensors: Sequence[Tensor], size: Any) -> list[tuple[Any, ...]]:
    operation, named = request.operation, request.named(tensors)
    if operation == "plan":
        return [named["index"].shape, (size + 1,), named["index"].shape][: len(request.results)]
    if operation == "plan_index":
        return [named["order"].shape]
    if operation == "plan_counts":
        return [(named["offsets"].shape[0] - 1,)]
    shape = _shape_of(named["x"])
    if operation == "matmul":
        shape = product_shape(_shape_of(named["weights"]), shape)
    elif operation == "reduce":
        along, keepdims = reduced_axes(request.options[0], shape), request.options[1]
        shape = tuple([1 if k in along else length for k, length in enumerate(shape) if keepdims or k not in along])
    elif FORMS[operation].has_rows and operation not in ("segmented_scan", "plan_scan"):
        shape = (size if operation in ("scatter_reduce", "plan_scatter") else named["offsets"].shape[0] - 1, *shape[1:])
    return [shape] * len(fields_of(request.results))
