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
from .._operands.groups import clear
from .._operands.hashed_keys import find_index, hash_keys, slots_for
from .._operands.keys import Column, Keys
from .._operands.sorted_keys import Distinct, Summary, find_offsets, sort_keys
from .._operands.views import INT32_LIMIT, View, Views
from .._run.operation import Description, OperandKind, Operation, ResultTypes, operation
from .door import call

MOST_COLUMNS = 16
_MOST_ROWS = INT32_LIMIT - 2  # so that as many groups, and one for the dropped rows, are within a plan's limit
_KEYS = {"keys": OperandKind.ARRAYS, "the nulls": OperandKind.ARRAYS}
_FOUND = _KEYS | {"what was found": OperandKind.ARRAYS}
_SUMMARY = (len(Summary._fields),), int32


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
    are_dates, rows = tuple([each is not None for each in dates]), first.shape[0]

    def run(step: Operation, found: Sequence[Any] = (), *sizes: int) -> Any:
        operands = (values, nulls, tuple(found)) if found else (values, nulls)
        return call(step, None, operands, (are_dates, bool(dropna), *sizes), None, stream, False)

    def find(step: Operation) -> tuple[Summary, list[Any]]:
        summary, *found = run(step)
        cells = view(summary, "the summary", handle)
        on_host = cells.owner if cells.device == HOST else np.frombuffer(read_when_ready(cells, handle), np.int32)
        return Summary(*on_host.tolist()), found

    if is_hashed := bool(slots_for(rows)):
        summary, found = find(_hash)
        is_hashed = not summary.has_given_up
    if not is_hashed:
        found = []  # the sort needs their memory
        summary, found = find(_sort)
    size = summary.keys - (summary.dropped > 0)
    part, *distinct = run(_index, found, size, summary.keys) if is_hashed else run(_offsets, found, size)
    distinct = list(map(KeyColumn.keys, columns, distinct))
    parts = (part, None, None) if is_hashed else (None, found[0], part)
    return Grouped(tuple(distinct) if is_several else distinct[0], size, summary.dropped, *parts)


def _keys(values: Views, nulls: Sequence[View | None], are_dates: tuple[bool, ...], drops: bool) -> Keys:
    return Keys(tuple(map(Column.of, values, nulls, are_dates)), drops)


def _with_keys(length: int, values: Views, size: int) -> ResultTypes:
    return [((length,), int32), *[((size,), each.dtype) for each in values]]


@operation(_KEYS)
def _hash(ring: None, values: Views, nulls: Views, *options: Any) -> Description:
    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        hash_keys(backend, _keys(values, nulls, *options), *out)

    return Description([_SUMMARY, (values[0].shape, int32), ((slots_for(values[0].size),), int32)], plan)


@operation(_FOUND)
def _index(ring: None, values: Views, nulls: Views, found: Views, *options: Any) -> Description:
    (slots, listed), (*of_keys, size, count) = found, options

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        find_index(backend, Distinct.of(_keys(values, nulls, *of_keys), out[1:]), slots, listed, count, out[0])

    return Description(_with_keys(slots.size, values, size), plan)


@operation(_KEYS)
def _sort(ring: None, values: Views, nulls: Views, *options: Any) -> Description:
    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if values[0].size:
            return sort_keys(backend, _keys(values, nulls, *options), *out)
        clear(backend, out[0])

    return Description([_SUMMARY, (values[0].shape, int32), (values[0].shape, bool_)], plan)


@operation(_FOUND)
def _offsets(ring: None, values: Views, nulls: Views, found: Views, *options: Any) -> Description:
    (order, heads), (*of_keys, size) = found, options

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if order.size:
            return find_offsets(backend, Distinct.of(_keys(values, nulls, *of_keys), out[1:]), order, heads, out[0])
        clear(backend, out[0])

    return Description(_with_keys(size + 1, values, size), plan)
