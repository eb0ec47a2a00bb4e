"""Checks that several operations make of their arguments."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from .._operands.views import INT32_LIMIT, Axes, Shape, View, Views
from .._ring import StagedRing
from .._stage.sizes import Size

T = TypeVar("T")


def whole_number(value: Any, name: str) -> int:
    if type(value) is Size:
        return value  # type: ignore[return-value]
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name} must be an integer, not {value!r}")


def require_accumulable(ring: StagedRing) -> None:
    if ring.has_finish:
        raise ValueError(f"ring {ring.name} has a finish, so its results cannot be accumulated; use coopkit.raw(ring)")


def broadcast(views: Views, name: str, shape: Shape) -> list[View]:
    return [each.broadcast(shape, name) for each in views]


def mask_for(where: View | None, shape: Shape) -> View | None:
    return where and where.broadcast(shape, "where")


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
    return [each.broadcast(shape) for each in views]


def one_axis(axis: Any, shape: Shape) -> int:
    axis = whole_number(axis, "axis")
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis {axis} is out of range for shape {shape}")
    return int(axis % len(shape))


def axes_of(axis: Any, shape: Shape) -> Axes:
    """An axis, a tuple of them, or None for all. It asks nothing of the lengths, which may be a tracer's symbols."""
    if axis is None:
        return tuple(range(len(shape)))
    return tuple([one_axis(each, shape) for each in (axis if isinstance(axis, tuple) else (axis,))])


def without_axes(shape: Shape, axes: Axes) -> Shape:
    return tuple([length for axis, length in enumerate(shape) if axis not in axes])


def checked_axes(axis: Any, shape: Shape) -> Axes:
    axes = sorted(axes_of(axis, shape))
    for earlier, later in itertools.pairwise(axes):
        if earlier == later:
            raise ValueError(f"axis {axis} names axis {later} twice")
    if math.prod([shape[k] for k in range(min(axes, default=len(shape)), len(shape)) if k not in axes]) > INT32_LIMIT:
        raise ValueError(f"the axes after axis {axes[0]} of {shape} hold more than {INT32_LIMIT} items")
    return tuple(axes)


def distinct(indices: Sequence[T | None]) -> tuple[tuple[T, ...], tuple[int | None, ...]]:
    """Each index once, so that it is read and sorted once, and for each field its place among those."""
    found: list[T] = []
    choices: list[int | None] = []
    for each in indices:
        places = [k for k, other in enumerate(found) if other is each]
        if each is not None and not places:
            found.append(each)
        choices.append(None if each is None else places[0] if places else len(found) - 1)
    return tuple(found), tuple(choices)


def chosen(indices: Sequence[T], choices: Sequence[int | None]) -> list[T | None]:
    """The reverse of `distinct`."""
    return [None if choice is None else indices[choice] for choice in choices]
