"""`ScatterPlan.from_keys`: one operation finds the keys, the host reads how many they are, and another numbers them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import HOST, Array, view
from .._arrays.columns import columns_of
from .._arrays.key_columns import KeyColumn, key_column
from .._arrays.streams import stream_handle
from .._cuda.runtime.visit import is_captured, read_when_ready
from .._dtypes import bool_, int32
from .._operands.backend import Backend
from .._operands.derived import copy_of, number_like
from .._operands.distinct import Found, Summary, find_distinct, slots_for
from .._operands.keys import Column, Keys
from .._operands.numbering import Distinct, find_index, find_offsets
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, View, Views
from .._run.operation import Description, OperandKind, operation
from .door import call

MOST_COLUMNS = 16
_MOST_ROWS = INT32_LIMIT - 2  # so that as many groups, and one for the dropped rows, are within a plan's limit


class Grouped(NamedTuple):
    """Hashing gives the index, and sorting the order and the offsets. The other is None."""

    keys: Any
    size: int
    dropped: int
    groups: Any
    order: Any
    offsets: Any


def _checked_columns(keys: Any, dropna: bool, stream: int | None) -> tuple[list[KeyColumn], Array, bool]:
    """Also the first one's values, and whether `keys` is several."""
    is_one_column = isinstance(keys, tuple) and len(keys) > 0 and all(map(np.isscalar, keys))
    given = list(keys) if isinstance(keys, tuple) and not is_one_column else columns_of(keys)
    if given is not None and not 1 <= len(given) <= MOST_COLUMNS:
        raise ValueError(f"keys must have from 1 to {MOST_COLUMNS} columns, not {len(given)}")
    names = ["keys"] if given is None else [f"keys[{k}]" for k in range(len(given))]
    columns = [key_column(column, name, dropna) for column, name in zip(given or [keys], names)]
    arrays = [view(column.values, name, stream) for column, name in zip(columns, names)]
    for column, array, name in zip(columns, arrays, names):
        if len(array.shape) != 1:
            raise ValueError(f"{name} must have one dimension, not shape {array.shape}; several columns go in a tuple")
        if array.shape != arrays[0].shape:
            raise ValueError(f"{name} has length {array.shape[0]}, but keys[0] has length {arrays[0].shape[0]}")
        if array.device != arrays[0].device:
            raise TypeError(f"keys[0] is on {arrays[0].place} but {name} is on {array.place}; move one of them")
        if array.dtype.kind == "c":
            raise TypeError(f"{name} has dtype {array.dtype}, which has no order; pass its two parts as two columns")
        if column.nulls is not None and not dropna:
            dtype = array.dtype if column.labels is None else column.labels.dtype
            raise ValueError(
                f"{name} has nulls, which {dtype} cannot hold as a key; fill them, or drop them with dropna=True"
            )
    if arrays[0].shape[0] > _MOST_ROWS:
        raise ValueError(f"keys has {arrays[0].shape[0]} rows; the limit is {_MOST_ROWS}")
    return columns, arrays[0], given is not None


def group_by_keys(keys: Any, dropna: bool, stream: Any) -> Grouped:
    handle = None if stream is None else stream_handle(stream)
    columns, first, is_several = _checked_columns(keys, dropna, handle)
    values, nulls, dates, _ = zip(*columns)
    if first.device != HOST and is_captured(first, handle):
        raise RuntimeError(
            "from_keys waits for the number of groups, so no CUDA graph can capture it; call it beforehand"
        )
    options: tuple[Any, ...] = tuple([each is not None for each in dates]), bool(dropna)
    found = Found(*call(_find, None, (values, nulls), options, None, stream, False))
    counts = view(found.summary, "the summary", handle)
    on_host = counts.owner if counts.device == HOST else np.frombuffer(read_when_ready(counts, handle), np.int32)
    summary = Summary(*on_host.tolist())
    size = (summary.heads if summary.sorts_all else summary.listed) - (summary.dropped > 0)
    options = *options, size, summary.dropped > 0, bool(summary.sorts_all)
    part, *distinct = call(_number, None, (values, nulls, tuple(found)), options, None, stream, False)
    distinct = list(map(KeyColumn.keys, columns, distinct))
    parts = (None, found.order, part) if summary.sorts_all else (part, None, None)
    return Grouped(tuple(distinct) if is_several else distinct[0], size, summary.dropped, *parts)


def _keys(values: Views, nulls: Sequence[View | None], are_dates: tuple[bool, ...], drops: bool) -> Keys:
    return Keys(tuple(map(Column.of, values, nulls, are_dates)), drops)


@operation({"keys": OperandKind.ARRAYS, "the nulls": OperandKind.ARRAYS})
def _find(ring: None, values: Views, nulls: Views, *options: Any) -> Description:
    (rows,) = values[0].shape

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if rows:
            return find_distinct(backend, _keys(values, nulls, *options), Found(*out))
        copy = copy_of((int32,))
        backend.scale(Items(copy, [number_like(np.int32(0), out[0].shape, int32)]), Results(copy, out[:1]))

    # A call on an empty tensor is not replayed, so the slots have an entry even if there is no table.
    lengths = len(Summary._fields), rows if slots_for(rows) else 1, rows, rows
    return Description([((length,), dtype) for length, dtype in zip(lengths, (int32, int32, int32, bool_))], plan)


@operation({"keys": OperandKind.ARRAYS, "the nulls": OperandKind.ARRAYS, "what was found": OperandKind.ARRAYS})
def _number(ring: None, values: Views, nulls: Views, found: Views, *options: Any) -> Description:
    (rows,), (*of_keys, size, has_dropped, sorts_all) = values[0].shape, options

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        distinct = Distinct.of(_keys(values, nulls, *of_keys), Found(*found), out[1:])
        if sorts_all:
            find_offsets(backend, distinct, Found(*found), out[0])
        elif rows:
            find_index(backend, distinct, Found(*found), out[0], has_dropped)

    return Description([((size + 1 if sorts_all else rows,), int32), *[((size,), each.dtype) for each in values]], plan)
