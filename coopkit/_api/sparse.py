"""`spmv`."""

from __future__ import annotations

from typing import Any

from .._arrays import Array, Arrays
from .._faults import Fault
from .._operands import Items
from .call import Call, fields, index_array
from .perform import bind_to, perform
from .segments import read_offsets, reduce_segments, rows_and_columns


def _csr_parts(matrix: Any) -> tuple[Any, Any, Any]:
    """Other formats are refused, not converted: a conversion would sum duplicates with plus, whatever the ring."""
    if isinstance(matrix, tuple) and len(matrix) == 3:
        return matrix
    is_tensor = hasattr(matrix, "crow_indices")
    layout = str(matrix.layout).removeprefix("torch.").removeprefix("sparse_") if is_tensor else getattr(matrix, "format", None)
    if not isinstance(layout, str):
        raise TypeError(f"A must be a CSR matrix or (offsets, columns, values), not {type(matrix).__name__}")
    if layout != "csr":
        convert = "to_sparse_csr" if is_tensor else "tocsr"
        raise TypeError(f"A has format {layout.upper()}, but spmv reads only CSR; pass A.{convert}()")
    if len(matrix.shape) != 2:
        raise ValueError(f"A must have two dimensions, not shape {tuple(matrix.shape)}")
    if is_tensor:
        return matrix.crow_indices(), matrix.col_indices(), matrix.values()
    return matrix.indptr, matrix.indices, matrix.data


def spmv(
    A: Any,
    x: Any,
    ring: Any = None,
    *,
    pattern: bool = False,
    accumulate: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """`y[i]` combines `ring.mul(A[i, j], x[j])` over the stored entries of row `i`, zeros included.

    `pattern=True` ignores the values and combines the `x[j]` themselves.
    """
    offsets, columns, values = _csr_parts(A)
    arrays = fields(x, "x")
    rows, width = rows_and_columns(arrays)
    if not isinstance(A, tuple) and A.shape[1] != rows:
        raise ValueError(f"A has {A.shape[1]} columns, but x has {rows} rows")
    if values is None and not pattern:
        raise ValueError("A has no values, so it needs pattern=True")
    bounds, sources = read_offsets(offsets), index_array(columns, "columns")
    weights = [] if pattern else fields(values, "values")
    bound = bind_to(ring, arrays, weights)

    def work(call: Call, given: list[Array] | None) -> Arrays:
        if weights and weights[0].shape != sources.shape:
            raise ValueError(f"A has {sources.shape[0]} column numbers, but values of shape {weights[0].shape}")
        entries = call.input(sources, "A"), call.inputs(weights, "A")
        items = Items(call.inputs(arrays, "x"), sources.shape[0], width, None, *entries, Fault.COLUMNS)
        return reduce_segments(call, bound, items, call.input(bounds, "offsets"), given, accumulate)

    return perform(work, bound, [*arrays, bounds, sources, *weights], (accumulate,), out, stream, check)
