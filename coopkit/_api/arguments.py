"""Checks that several operations make of their arguments."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._operands.views import Shape, View, Views
from .._stage.sizes import Size


def whole_number(value: Any, name: str) -> int:
    if type(value) is Size:
        return value  # type: ignore[return-value]
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name} must be an integer, not {value!r}")


def broadcast(views: Views, name: str, shape: Shape) -> list[View]:
    spread = []
    for view in views:
        if (each := view.broadcast(shape)) is None:
            raise ValueError(f"{name} has shape {view.shape}, which does not broadcast to {shape}")
        spread.append(each)
    return spread


def mask_for(where: View | None, shape: Shape) -> View | None:
    return where and broadcast([where], "where", shape)[0]


def mask_for_rows(where: View | None, rows: int) -> View | None:
    if where and where.shape not in ((), (rows,)):
        raise ValueError(f"where has shape {where.shape}, but needs one entry for each of the {rows} rows")
    return mask_for(where, (rows,))


def broadcast_together(views: Views, name: str) -> list[View]:
    if len(views) == 1:
        return list(views)
    shape = max([each.shape for each in views], key=len)
    try:
        if any(each.shape not in (shape, ()) for each in views):  # NumPy would pin the sizes
            shape = np.broadcast_shapes(*[each.shape for each in views])
    except ValueError:
        raise ValueError(f"the fields of {name} do not broadcast: {[each.shape for each in views]}") from None
    return [each.broadcast(shape) or each for each in views]
