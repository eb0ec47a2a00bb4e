"""Columns of keys as arrays that a kernel can sort. Labels, such as strings, become codes in the labels' order."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from .columns import Column, from_arrow, held_by_numpy, is_columnar, to_arrow


class KeyColumn(NamedTuple):
    values: Any
    nulls: Any = None  # if integers or bools have some. A float's are NaN, and a date's NaT.
    date: Any = None  # the dtype of dates or durations, whose values are then int64
    labels: np.ndarray | None = None  # what each value stands for, if they are codes

    def keys(self, distinct: Any) -> Any:
        """Some of the values, in the form in which the column was given."""
        if self.labels is not None:
            return self.labels[np.asarray(distinct)]
        return distinct if self.date is None else distinct.view(self.date)


def key_column(column: Any, name: str, dropna: bool) -> KeyColumn:
    if isinstance(column, str):
        raise TypeError(f"{name} must be a column, not one string")
    if isinstance(column, list | tuple | range):
        if len(column) and np.ndim(column[0]):
            raise TypeError(f"{name} is a list of arrays; several columns of keys go in a tuple")
        is_numpys = all(isinstance(each, np.generic) for each in column)  # Arrow does not read all of those
        column = np.array(column, None if len(column) else np.int64) if is_numpys else column
    if not (is_columnar(column) or isinstance(column, list | tuple | range | np.ndarray)):
        return _sortable(Column(column))
    if isinstance(column, np.ndarray) and column.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not shape {column.shape}; several columns go in a tuple")
    if isinstance(column, np.ma.MaskedArray) and column.dtype.kind in "OUST":
        column = column.tolist()
    if found := held_by_numpy(column):
        return _sortable(found)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(getattr(column, "dtype", None), pandas.PeriodDtype | pandas.IntervalDtype):
        column = pandas.Categorical(column, ordered=True)  # only pandas knows their order
    arrow = to_arrow(column, name)
    found = None if getattr(arrow.type, "ordered", False) else from_arrow(arrow)
    return _sortable(found) if found else _coded(arrow, name, dropna)


def _sortable(column: Column) -> KeyColumn:
    values, nulls = column
    kind = values.dtype.kind if isinstance(getattr(values, "dtype", None), np.dtype) else None
    if nulls is not None and kind in ("f", "m", "M"):
        values, nulls = np.where(nulls, _missing(values.dtype), values), None
    if kind not in ("m", "M"):
        return KeyColumn(values, nulls)
    values = values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    return KeyColumn(values.view(np.int64), None, values.dtype)


def _missing(dtype: np.dtype) -> np.ndarray:
    return np.array({"f": "NaN", "O": None}.get(dtype.kind, "NaT"), dtype)


def _coded(column: Any, name: str, dropna: bool) -> KeyColumn:
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        encoded = pc.dictionary_encode(column).unify_dictionaries().combine_chunks()
        labels, is_foreign = encoded.dictionary, isinstance(encoded.type.value_type, pa.BaseExtensionType)
        if "_view" in str(labels.type):  # Arrow cannot rank these
            labels = labels.cast(pa.large_string() if "string" in str(labels.type) else pa.large_binary())
        is_in_order = encoded.type.ordered or is_foreign
        ranks = np.arange(len(labels)) if is_in_order else pc.rank(labels, tiebreaker="dense").to_numpy() - 1
    except pa.ArrowNotImplementedError:
        raise TypeError(f"{name} has type {column.type}, which has no order") from None
    plain = from_arrow(pa.chunked_array([labels]))
    given = plain.values if plain else np.asarray(labels.to_pandas() if is_foreign else labels, object)
    # A last entry stands for the nulls, of the rows and of the dictionary.
    ranks = np.append(np.where(labels.is_null().to_numpy(zero_copy_only=False), len(labels), ranks), len(labels))
    codes = ranks.astype(np.int32)[encoded.indices.cast(pa.int32()).fill_null(len(labels)).to_numpy()]
    by_code = np.zeros(len(labels) + 1, given.dtype)
    by_code[ranks[:-1].astype(np.intp)] = given
    nulls = codes == len(labels)
    if not dropna and given.dtype.kind not in "biu":
        by_code[-1] = _missing(given.dtype)[()]
        return KeyColumn(codes, labels=by_code)
    return KeyColumn(codes, nulls if nulls.any() else None, labels=by_code)
