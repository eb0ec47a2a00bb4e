"""Between Numba's types and values, and ours."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .._dtypes import DType, as_dtype, bool_
from .._stage import Value, emitter
from .small_arrays.kinds import Small, holds_small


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


def _parts(kind: Any) -> list[Any]:
    """The types in a small array or a tuple."""
    return [kind.dtype] * len(kind) if isinstance(kind, Small) else list(kind)


def from_numba(llvm: ir.Value, kind: Any) -> Any:
    """A staged value, or a tuple of them. The numbers of small arrays come in one flat tuple with the rest."""
    if holds_small(kind):
        parts = [from_numba(emitter().builder.extract_value(llvm, k), each) for k, each in enumerate(_parts(kind))]
        return tuple(each for part in parts for each in (part if isinstance(part, tuple) else (part,)))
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


def to_numba_as(numbers: Iterator[Value], kind: Any) -> ir.Value:
    """The reverse of `from_numba`, for a type with small arrays."""
    if not (is_tuple(kind) or isinstance(kind, Small)):
        return next(numbers).llvm
    fields = [to_numba_as(numbers, each) for each in _parts(kind)]
    pack = (
        cgutils.pack_array
        if isinstance(kind, Small | types.UniTuple | types.NamedUniTuple)
        else cgutils.make_anonymous_struct
    )
    return pack(emitter().builder, fields)


def shapes_of(kind: Any) -> tuple[tuple[int, ...], ...]:
    """That of each field, which is `()` for a number."""
    return tuple(getattr(each, "shape", ()) for each in (kind if is_tuple(kind) else [kind]))


def dtypes_of(kind: Any) -> Any:
    """The reverse of `type_of`. Raises TypeError for anything but a number or a tuple of them."""
    if holds_small(kind):
        fields = kind if is_tuple(kind) else [kind]
        numbers = [each for own in fields for each in (_parts(own) if isinstance(own, Small) else [own])]
        return tuple(as_dtype(types.unliteral(each)) for each in numbers)
    if is_tuple(kind):
        return tuple(as_dtype(types.unliteral(each)) for each in kind)
    return as_dtype(types.unliteral(kind))
