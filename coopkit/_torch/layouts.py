"""torch differentiates and batches a call with one tensor for each number of a ring's small arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._dtypes import as_dtype
from .._ring.binding import layouts_of
from .._ring.layouts import Layout
from .._run.operation import Mode, OperandKind, Operation
from .._run.perform import Arguments

_OF_ITEMS = (OperandKind.ITEMS, OperandKind.FIELDS, OperandKind.WEIGHTS)


def _numbers(layout: Layout, value: Any, name: str) -> tuple[Any, ...]:
    numbers: list[Any] = []
    for k, (field, shape) in enumerate(zip(layout.fields_of(value, name), layout.shapes)):
        if not shape or isinstance(field, int | float | complex):
            numbers += [field] * layout.counts[k]
        else:
            layout.require_trailing_axes(k, (field := torch.as_tensor(field)).shape, name)
            numbers += field.flatten(-len(shape)).unbind(-1)
    return tuple(numbers)


def taken_apart(operation: Operation, ring: Any, operands: Arguments) -> Arguments:
    x = operands[0]
    first = next(each for each in x if isinstance(each, torch.Tensor)) if isinstance(x, tuple) else x
    if ring is None or (layouts := layouts_of(ring, (as_dtype(first.dtype),))) is None:
        return operands
    state, item = layouts
    item = state if operation.mode is Mode.MAP else item
    by_kind = dict.fromkeys(_OF_ITEMS, item) | {OperandKind.STATE: state}
    return tuple(
        _numbers(layout, value, name)
        if value is not None and (layout := by_kind.get(kind)) and layout.has_arrays
        else value
        for value, (name, kind) in zip(operands, operation.kinds.items())
    )


def put_together(layout: Layout | None, results: Sequence[torch.Tensor]) -> Any:
    if layout is None or sum(layout.counts) != len(results):
        return results
    groups = zip(layout.grouped(results), layout.shapes)
    return layout.packed(
        [torch.stack(list(each), -1).unflatten(-1, shape) if shape else each[0] for each, shape in groups]
    )
