"""Turns the columns among a call's operands into NumPy arrays, and their nulls into its `where`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._arrays import HOST, view
from .._arrays.columns import Column, is_columnar, read_column, without_nulls
from .._dtypes import bool_
from .._run.arguments import chosen
from .._run.operation import OperandKind, Operation

_ITEMS = (OperandKind.ITEMS, OperandKind.FIELDS, OperandKind.WEIGHTS)


def _fields(operand: Any) -> tuple[Any, ...]:
    return operand if isinstance(operand, tuple) else (operand,)


def has_columns(kinds: dict[str, OperandKind], operands: tuple[Any, ...]) -> bool:
    """Whether it has any that `masking_nulls` reads. All others are read as plain arrays, and may have no nulls."""
    for operand, kind in zip(operands, kinds.values()):
        is_read = operand is not None and (kind in _ITEMS or kind is OperandKind.MASK)
        if is_read and any(map(is_columnar, _fields(operand) if kind in _ITEMS else (operand,))):
            return OperandKind.MASK in kinds.values()
    return False


def masking_nulls(operation: Operation, operands: tuple[Any, ...], options: tuple[Any, ...]) -> tuple[Any, ...]:
    """An item is masked if any of its fields is null, or its weight, or its entry of `where`.

    Where each field has a gather of its own, the first of the `options` says which.
    """
    kinds, has_rows = operation.kinds, operation.has_rows  # `where` then has an entry for each row
    named, masks = dict(zip(kinds, operands)), []
    for name, operand in named.items():
        if kinds[name] not in _ITEMS or not any(map(is_columnar, _fields(operand))):
            continue
        columns = [read_column(each, name) if is_columnar(each) else Column(each) for each in _fields(operand)]
        values, nulls = tuple([each.values for each in columns]), [each[1] for each in columns if each[1] is not None]
        named[name] = values if isinstance(operand, tuple) else values[0]
        if kinds[name] is OperandKind.FIELDS:
            gathers = chosen(named["gather"], options[0])
            masks += [~_null_rows(own[1], name, gather) for own, gather in zip(columns, gathers) if own[1] is not None]
        elif nulls:
            is_null = np.broadcast_to(functools.reduce(np.logical_or, nulls), _common_shape(values, name))
            gather = named.get("gather") if kinds[name] is OperandKind.ITEMS else None
            masks.append(~(_null_rows(is_null, name, gather) if has_rows else is_null))
    if is_columnar(where := named["where"]):
        where, is_unknown = read_column(where, "where")
        where = where if is_unknown is None or where.dtype != bool else where & ~is_unknown
    if masks and where is not None:
        masks.append(_on_host(where, masks[0].shape, is_by_row=has_rows or named.get("offsets") is not None))
    named["where"] = functools.reduce(np.logical_and, masks) if masks else where
    return (*named.values(), *operands[len(named) :])


def _common_shape(fields: tuple[Any, ...], name: str) -> tuple[int, ...]:
    shapes = [tuple(np.shape(each)) for each in fields]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"the fields of {name} do not broadcast: {shapes}") from None


def _null_rows(is_null: np.ndarray, name: str, gather: Any) -> np.ndarray:
    """For each edge, whether its row is null. A row that is null only in part is refused."""
    within = tuple(range(1, is_null.ndim))
    is_null_row = is_null.all(within, keepdims=True)
    if (stray := is_null & ~is_null_row).any():
        without_nulls(Column(None, stray), name)
    if gather is None:
        return is_null_row.ravel()
    return np.isin(_host_array(gather, "gather"), np.flatnonzero(is_null_row))


def _host_array(value: Any, name: str) -> np.ndarray:
    if (array := view(value, name)).device != HOST:
        raise TypeError(f"x is on the host but {name} is on {array.place}; move one of them")
    return np.asarray(array.owner)


def _on_host(where: Any, shape: tuple[int, ...], is_by_row: bool) -> np.ndarray:
    """The caller's mask, once it is known to fit one of `shape`."""
    mask = _host_array(where, "where")
    if mask.dtype != bool_.numpy:
        raise TypeError(f"where must hold bools, not {mask.dtype}")
    fits = mask.ndim <= len(shape) and all(own in (1, full) for own, full in zip(mask.shape[::-1], shape[::-1]))
    if not fits or (is_by_row and mask.ndim == 1 and mask.shape != shape):
        raise ValueError(f"where has shape {mask.shape}, but beside nulls it must have shape {shape}")
    return mask
