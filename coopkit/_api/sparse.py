"""`spmv`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays.torch_internals import hidden_from_dynamo
from .._operands.faults import Fault
from .._operands.source import Items
from .._operands.views import View, Views
from .._ring import BoundRing
from .._run.operation import Description, Mode, OperandKind, operation
from .door import call
from .segments import count_rows, describe_segments, segmented_shape


def _csr_parts(matrix: Any) -> tuple[Any, Any, Any]:
    """Other formats are refused, not converted: a conversion would sum duplicates with plus, whatever the ring."""
    if isinstance(matrix, tuple) and len(matrix) == 3:
        return matrix
    is_tensor = hasattr(matrix, "crow_indices")
    layout = (
        str(matrix.layout).removeprefix("torch.").removeprefix("sparse_")
        if is_tensor
        else getattr(matrix, "format", None)
    )
    if not isinstance(layout, str):
        raise TypeError(f"A must be a CSR matrix or (offsets, columns, values), not {type(matrix).__name__}")
    if layout != "csr":
        convert = "to_sparse_csr" if is_tensor else "tocsr"
        raise TypeError(f"A has format {layout.upper()}, but spmv reads only CSR; pass A.{convert}()")
    if len(matrix.shape) != 2:
        raise ValueError(f"A must have two dimensions, not shape {tuple(matrix.shape)}")
    if is_tensor:
        return matrix.crow_indices(), matrix.col_indices(), matrix.values()
    offsets, columns, values = matrix.indptr, matrix.indices, matrix.data
    if isinstance(offsets, np.ndarray) and len(offsets) and 0 <= offsets[-1] < len(columns):  # SciPy keeps spare room
        return offsets, columns[: offsets[-1]], values[: offsets[-1]]
    return offsets, columns, values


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
    if isinstance(A, tuple):
        return _product(A, x, ring, pattern, accumulate, check, out, stream)
    # Dynamo takes no sparse tensor, and fails outright if it meets one of its parts.
    return hidden_from_dynamo(_product)(A, x, ring, pattern, accumulate, check, out, stream)


def _product(A: Any, x: Any, ring: Any, pattern: bool, accumulate: bool, check: bool, out: Any, stream: Any) -> Any:
    offsets, columns, values = _csr_parts(A)
    if values is None and not pattern:
        raise ValueError("A has no values, so it needs pattern=True")
    options = None if isinstance(A, tuple) else A.shape[1], accumulate
    return call(_spmv, ring, (x, offsets, columns, None if pattern else values), options, out, stream, check)


@operation(
    {
        "x": OperandKind.ITEMS,
        "A's offsets": OperandKind.INDEX,
        "A's columns": OperandKind.INDEX,
        "A's values": OperandKind.WEIGHTS,
    },
    Mode.REDUCE,
    name="spmv",
    shape=segmented_shape,
    is_sized=True,
)
def _spmv(
    ring: BoundRing,
    x: Views,
    offsets: View,
    columns: View,
    weights: Views,
    width: int | None,
    accumulate: bool,
    batch_axes: int = 0,
) -> Description:
    """`weights` are the matrix's values. `vmap` gives them `batch_axes` more, which are the next axes of `x` too."""
    rows, (entries,) = count_rows(x), columns.shape
    if width not in (None, rows):
        raise ValueError(f"A has {width} columns, but x has {rows} rows")
    full, rank = (entries, *x[0].shape[1:]), 1 + int(batch_axes)
    if weights and weights[0].shape != full[:rank]:
        raise ValueError(f"A has {entries} column numbers, but values of shape {weights[0].shape}")
    weights = [each.repeated(tuple(range(rank, len(full))), full) for each in weights]
    return describe_segments(
        Items(ring, x, gather=columns, weights=weights, gather_fault=Fault.COLUMNS), offsets, accumulate
    )
