"""Between Numba's types and values, and ours."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types

from .._dtypes import DType, as_dtype, bool_
from .._stage import Value, emitter


def _numba_type(dtype: DType) -> Any:
    """Only users' kernels hold 16-bit floats; a ring's members see them as float32."""
    if dtype.is_half:
        return types.Opaque(dtype.name)
    return types.boolean if dtype is bool_ else getattr(types, dtype.name)


def is_tuple(kind: Any) -> bool:
    return isinstance(kind, types.BaseTuple)


def type_of(value: Any) -> Any:
    """Numba's type for a DType, a staged value, or a tuple of either."""
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([type_of(each) for each in value])
    return _numba_type(value.dtype if isinstance(value, Value) else value)


def from_numba(llvm: ir.Value, kind: Any) -> Any:
    """A staged value, or a tuple of them."""
    if is_tuple(kind):
        return tuple(from_numba(emitter().builder.extract_value(llvm, k), each) for k, each in enumerate(kind))
    return Value(llvm, as_dtype(types.unliteral(kind)))


def to_numba(value: Any) -> ir.Value:
    if not isinstance(value, tuple):
        return value.llvm if isinstance(value, Value) else value
    fields = [to_numba(each) for each in value]
    uniform = isinstance(type_of(value), types.UniTuple)
    kinds = [each.type for each in fields]
    packed = ir.Constant(ir.ArrayType(kinds[0], len(kinds)) if uniform else ir.LiteralStructType(kinds), ir.Undefined)
    for k, each in enumerate(fields):
        packed = emitter().builder.insert_value(packed, each, k)
    return packed


def dtypes_of(kind: Any) -> Any:
    """The reverse of `type_of`. Raises TypeError for anything but a number or a tuple of them."""
    if is_tuple(kind):
        return tuple(as_dtype(types.unliteral(each)) for each in kind)
    return as_dtype(types.unliteral(kind))
