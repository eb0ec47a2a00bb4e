"""The columns of pandas, Polars and Arrow as NumPy arrays, with their nulls beside them. Arrow reads all of them.

None of the three is imported until a column of it is seen.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

_COLUMNAR = {
    "pandas": ("Series", "Index", "DataFrame"),
    "pandas.api.extensions": ("ExtensionArray",),
    "polars": ("Series", "DataFrame"),
    "pyarrow": ("Array", "ChunkedArray", "Table", "RecordBatch"),
    "numpy.ma": ("MaskedArray",),
}


class Column(NamedTuple):
    values: Any  # a null may be anything here
    nulls: np.ndarray | None = None  # None if there are none


def _is(value: Any, module: str, *classes: str) -> bool:
    found = sys.modules.get(module)
    return found is not None and isinstance(value, tuple([getattr(found, name) for name in classes]))


def _is_pandas(column: Any) -> bool:
    return _is(column, "pandas", "Series", "Index") or _is(column, "pandas.api.extensions", "ExtensionArray")


def columns_of(table: Any) -> list[Any] | None:
    """None unless it is a table."""
    if _is(table, "pandas", "DataFrame"):
        return [column for _, column in table.items()]
    if _is(table, "polars", "DataFrame"):
        return list(table.get_columns())
    return list(table.columns) if _is(table, "pyarrow", "Table", "RecordBatch") else None


def is_columnar(value: Any) -> bool:
    """Whether it is a column, a table or a masked array, any of which may hold nulls."""
    kind: type = type(value)
    return _is_columnar_class(kind)


@functools.lru_cache(maxsize=256)
def _is_columnar_class(kind: type) -> bool:
    modules = [(sys.modules.get(module), names) for module, names in _COLUMNAR.items()]
    return any(issubclass(kind, getattr(module, name)) for module, names in modules if module for name in names)


def held_by_numpy(column: Any) -> Column | None:
    """A column that NumPy holds is read as it is, so its NaNs stay NaN. Python's objects are left to Arrow."""
    if _is(column, "numpy.ma", "MaskedArray"):
        return Column(column.data, np.ma.getmaskarray(column) if np.ma.is_masked(column) else None)
    if (_is_pandas(column) and isinstance(column.dtype, np.dtype | sys.modules["pandas"].SparseDtype)) or _is(
        column, "pandas.arrays", "NumpyExtensionArray"
    ):
        column = np.asarray(column)
    return Column(column) if isinstance(column, np.ndarray) and column.dtype.kind not in "OUST" else None


def to_arrow(column: Any, name: str) -> Any:
    """A `pyarrow.ChunkedArray` of plain values, or of a dictionary's."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if _is(column, "polars", "Series") and column.dtype == sys.modules["polars"].Object:
        column = column.to_list()  # or else Arrow would get their addresses
    try:
        if _is(column, "polars", "Series"):
            column = column.to_arrow()
        elif not isinstance(column, pa.Array | pa.ChunkedArray):
            try:
                column = pa.array(column, from_pandas=True)
            except OverflowError:
                column = pa.array(column, pa.uint64(), from_pandas=True)
    except OverflowError:
        raise ValueError(f"{name} holds integers that no one dtype can") from None
    except (TypeError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise TypeError(f"{name} holds values that Arrow cannot read as one type: {error}") from None
    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    return pc.run_end_decode(column) if pa.types.is_run_end_encoded(column.type) else column


def from_arrow(column: Any) -> Column | None:
    """None unless it holds numbers, bools, dates or durations, or lists of them that have one length."""
    import pyarrow as pa

    kind, is_a = column.type, pa.types
    if is_a.is_dictionary(kind):
        return from_arrow(pa.chunked_array([chunk.dictionary_decode() for chunk in column.chunks], kind.value_type))
    if isinstance(kind, pa.BaseExtensionType):
        return None
    nulls = column.is_null().to_numpy() if column.null_count else None
    if is_a.is_null(kind):
        return Column(np.zeros(len(column)), nulls)
    if is_a.is_fixed_size_list(kind):
        whole = column.combine_chunks()
        flat = from_arrow(
            pa.chunked_array([whole.values.slice(whole.offset * kind.list_size, len(whole) * kind.list_size)])
        )
        if flat is None:
            return None
        values = flat.values.reshape(len(whole), kind.list_size, *flat.values.shape[1:])
        found = np.zeros(values.shape, bool) if flat.nulls is None else flat.nulls.reshape(values.shape).copy()
        found[whole.is_null().to_numpy(zero_copy_only=False)] = True
        return Column(values, found if found.any() else None)
    if is_a.is_integer(kind) or is_a.is_boolean(kind):  # with its nulls, Arrow would give floats or objects
        return Column((column if nulls is None else column.fill_null(pa.scalar(0).cast(kind))).to_numpy(), nulls)
    is_plain = any(test(kind) for test in (is_a.is_floating, is_a.is_timestamp, is_a.is_date, is_a.is_duration))
    return Column(column.to_numpy(), nulls) if is_plain else None


def read_column(column: Any, name: str) -> Column:
    """Of anything that `is_columnar`. A table is one matrix, with a column for each of its own."""
    if (columns := columns_of(column)) is not None:
        return _matrix_of(column, [read_column(each, name) for each in columns], name)
    if (found := held_by_numpy(column) or from_arrow(arrow := to_arrow(column, name))) is None:
        raise TypeError(f"{name} has type {arrow.type}, but must hold numbers or bools")
    return found


def without_nulls(column: Column, name: str) -> np.ndarray:
    if column.nulls is not None:
        place = np.argwhere(column.nulls)[0].tolist()
        raise ValueError(f"{name}{place} is null, and this call has no mask to leave it out; fill or drop the nulls")
    return column.values  # type: ignore[no-any-return]


def _matrix_of(table: Any, columns: list[Column], name: str) -> Column:
    dtypes = {each.values.dtype for each in columns}
    if not columns or (_is(table, "pandas", "DataFrame") and len(dtypes) == 1 and set(table.dtypes) == dtypes):
        return Column(np.asarray(table))  # usually no copy
    if any(each.kind not in "biufc" for each in dtypes):
        raise TypeError(f"{name} has columns of {', '.join(sorted(map(str, dtypes)))}, but must hold numbers or bools")
    matrix = np.moveaxis(np.stack([each.values for each in columns]), 0, 1)
    for k, (values, _) in enumerate(columns):
        with np.errstate(invalid="ignore"):
            is_cut = values.dtype.kind in "iu" and (matrix[:, k].real.astype(values.dtype) != values).any()
        if is_cut:
            raise ValueError(
                f"the columns of {name} are read as one array of {matrix.dtype}, in which the {values.dtype} of "
                f"column {k} would lose bits; pass the columns one at a time, or convert them"
            )
    if all(each.nulls is None for each in columns):
        return Column(matrix)
    nulls = [np.zeros(each.values.shape, bool) if each.nulls is None else each.nulls for each in columns]
    return Column(matrix, np.moveaxis(np.stack(nulls), 0, 1))
