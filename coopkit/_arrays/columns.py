"""Columns of keys as plain arrays, from pandas, Polars and Arrow too. None of those is imported here."""

from __future__ import annotations

import numbers
import sys
from typing import Any, NamedTuple

import numpy as np

_STRINGS = (
    "{name} holds strings, which cannot be keys. Encode them as numbers first: column.rank(method='dense') in pandas "
    "or Polars, column.dictionary_encode().indices in Arrow, or numpy.unique(column, return_inverse=True)[1]"
)


class KeyColumn(NamedTuple):
    values: Any
    nulls: Any = None  # if integers or bools have some. A float's are NaN, and a date's NaT.
    date: Any = None  # the dtype of dates or durations, whose values are then int64


def _is(value: Any, module: str, *classes: str) -> bool:
    found = sys.modules.get(module)
    return found is not None and isinstance(value, tuple([getattr(found, name) for name in classes]))


def columns_of(table: Any) -> tuple[Any, ...] | None:
    """None unless it is a tuple of columns, or a table."""
    if _is(table, "pandas", "DataFrame"):
        return tuple([column for _, column in table.items()])
    if _is(table, "polars", "DataFrame"):
        return tuple(table.get_columns())
    if _is(table, "pyarrow", "Table", "RecordBatch"):
        return tuple(table.columns)
    is_numbers = isinstance(table, tuple) and len(table) > 0 and all(map(np.isscalar, table))
    return tuple(table) if isinstance(table, tuple) and not is_numbers else None


def _from_arrow(column: Any, name: str) -> tuple[Any, Any]:
    kinds = sys.modules["pyarrow"].types
    if kinds.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if "string" in str(column.type) or "binary" in str(column.type):
        raise TypeError(_STRINGS.format(name=name))
    if column.null_count and (kinds.is_integer(column.type) or kinds.is_boolean(column.type)):
        return np.asarray(column.fill_null(False if kinds.is_boolean(column.type) else 0)), np.asarray(column.is_null())
    return np.asarray(column), None


def _from_polars(column: Any, name: str) -> tuple[Any, Any]:
    polars = sys.modules["polars"]
    if column.dtype in (polars.String, polars.Binary, polars.Categorical, polars.Enum):
        raise TypeError(_STRINGS.format(name=name))
    if "Int128" in str(column.dtype):
        raise TypeError(f"{name} has dtype {column.dtype}, and a key may have at most 64 bits")
    if column.null_count() and (column.dtype.is_integer() or column.dtype == polars.Boolean):
        return column.fill_null(False if column.dtype == polars.Boolean else 0).to_numpy(), column.is_null().to_numpy()
    return column.to_numpy(), None


def _from_pandas(column: Any, name: str) -> tuple[Any, Any]:
    pandas, dtype = sys.modules["pandas"], column.dtype
    column = getattr(column, "array", column)
    if isinstance(dtype, pandas.CategoricalDtype):
        values = _as_array(dtype.categories, name)[0] if len(dtype.categories) else np.zeros(1, np.int64)
        return values[column.codes], column.codes < 0
    if isinstance(dtype, pandas.StringDtype):
        raise TypeError(_STRINGS.format(name=name))
    if isinstance(dtype, pandas.ArrowDtype):
        return _from_arrow(column.__arrow_array__(), name)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return np.asarray(column.tz_convert(None)), None
    if not isinstance(dtype, np.dtype) and dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return column.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0)), np.asarray(column.isna())
    return np.asarray(column), None


def _from_objects(objects: np.ndarray, name: str) -> tuple[Any, Any]:
    """Python's own numbers, with None for a null."""
    absent = (None, *[getattr(sys.modules["pandas"], each) for each in ("NA", "NaT") if "pandas" in sys.modules])
    is_null = [any(each is own for own in absent) or (isinstance(each, float) and each != each) for each in objects]
    nulls = np.array(is_null, bool)
    present = objects[~nulls].tolist()
    if any(isinstance(each, str | bytes) for each in present):
        raise TypeError(_STRINGS.format(name=name))
    kept = np.array(present) if present else np.zeros(0, np.float64 if len(objects) else np.int64)
    if kept.dtype.kind in "fO" and present and all(isinstance(each, numbers.Integral) for each in present):
        if not 0 <= min(present) <= max(present) < 2**64:
            raise ValueError(f"{name} holds integers from {min(present)} to {max(present)}, which no one dtype can")
        kept = np.array(present, np.uint64)
    if kept.dtype.kind == "O" or kept.ndim != 1:
        raise TypeError(f"{name} holds {type(present[0]).__name__} objects; keys are integers, bools, floats or dates")
    values = np.zeros(len(objects), kept.dtype)
    values[~nulls] = kept
    return values, nulls


def _as_array(column: Any, name: str) -> tuple[Any, Any]:
    """The values, in which a null may be anything, and where the nulls are."""
    if isinstance(column, np.ma.MaskedArray):
        values, nulls = column.data, np.ma.getmaskarray(column)
    elif _is(column, "pyarrow", "Array", "ChunkedArray"):
        values, nulls = _from_arrow(column, name)
    elif _is(column, "polars", "Series"):
        values, nulls = _from_polars(column, name)
    elif _is(column, "pandas", "Series", "Index") or _is(column, "pandas.api.extensions", "ExtensionArray"):
        values, nulls = _from_pandas(column, name)
    elif isinstance(column, list | tuple | range):
        if len(column) and np.ndim(column[0]):
            raise TypeError(f"{name} is a list of arrays; several columns of keys go in a tuple")
        values, nulls = np.fromiter(column, object, len(column)), None
    else:
        values, nulls = column, None
    is_objects = isinstance(values, np.ndarray) and values.dtype.kind == "O" and values.ndim == 1
    return (
        _from_objects(values if nulls is None else np.where(nulls, np.array(None), values), name)
        if is_objects
        else (values, nulls)
    )


def key_column(column: Any, name: str) -> KeyColumn:
    values, nulls = _as_array(column, name)
    kind = values.dtype.kind if isinstance(getattr(values, "dtype", None), np.dtype) else None
    if isinstance(values, str) or kind in ("U", "S", "T"):
        raise TypeError(_STRINGS.format(name=name))
    nulls = nulls if nulls is not None and nulls.any() else None
    if nulls is not None and kind in ("f", "m", "M"):
        values, nulls = np.where(nulls, np.array("NaN" if kind == "f" else "NaT", values.dtype), values), None
    if kind not in ("m", "M"):
        return KeyColumn(values, nulls)
    values = values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    return KeyColumn(values.view(np.int64), None, values.dtype)
