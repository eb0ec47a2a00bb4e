"""Arrays in a ring's code, and the check before every read by index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .._dtypes import DType
from . import half_tables
from .failures import fail_if
from .half_tables import HalfTable
from .kinds import type_of

_WORD = ir.IntType(64)


def embed(context: Any, builder: ir.IRBuilder, kind: Any, array: np.ndarray, address_space: int) -> ir.Value:
    """Makes `array` part of the code. Numba would compile in a large one's address, or use a GPU's 64 KB bank."""
    array = np.asarray(array, order="F" if kind.layout == "F" else "C")
    raw = bytearray(array.tobytes("A") or b"\0")
    contents = ir.Constant(ir.ArrayType(ir.IntType(8), len(raw)), raw)
    table = ir.GlobalVariable(builder.module, contents.type, builder.module.get_unique_name("table"), address_space)
    table.initializer, table.linkage, table.align = contents, "internal", 16
    table.global_constant = table.unnamed_addr = True
    start = builder.addrspacecast(table, ir.IntType(8).as_pointer()) if address_space else table
    return _array(context, builder, kind, start, list(map(_WORD, array.shape)), list(map(_WORD, array.strides)))


def _item_bytes(context: Any, kind: Any) -> ir.Value:
    return _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))


def _array(context: Any, builder: ir.IRBuilder, kind: Any, start: ir.Value, shape: Any, strides: Any) -> ir.Value:
    made = context.make_array(kind)(context, builder)
    data, size = builder.bitcast(start, made.data.type), _item_bytes(context, kind)
    context.populate_array(made, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return made._getvalue()


def type_for(dtype: DType) -> Any:
    """That of a `runtime` table, whatever its layout."""
    return HalfTable(dtype) if dtype.is_half else types.Array(type_of(dtype), 1, "A", readonly=True)


def at(context: Any, builder: ir.IRBuilder, kind: Any, address: Any, length: Any, step: Any) -> ir.Value:
    """A `runtime` table."""
    if isinstance(kind, HalfTable):
        return cgutils.make_anonymous_struct(builder, [address, length, step])
    start = builder.inttoptr(address, ir.IntType(8).as_pointer(context.table_space))
    start = builder.addrspacecast(start, ir.IntType(8).as_pointer()) if context.table_space else start
    return _array(context, builder, kind, start, [length], [builder.mul(step, _item_bytes(context, kind))])


def _lengths(context: Any, builder: ir.IRBuilder, kind: Any, table: ir.Value) -> list[ir.Value]:
    """Those of the axes. Other containers check their indices themselves."""
    if isinstance(kind, types.BaseTuple):
        return [_WORD(len(kind))]
    if isinstance(kind, HalfTable):
        return [half_tables.length(builder, table)]
    if isinstance(kind, types.NumpyFlatType):
        array = context.make_helper(builder, kind, table).array
        return [context.make_array(kind.array_type)(context, builder, array).nitems]
    if isinstance(kind, types.Buffer):  # an array, or bytes
        shape = context.make_array(kind)(context, builder, table).shape
        return [builder.extract_value(shape, axis) for axis in range(kind.ndim)]
    return []


def picks_many(index: Any) -> bool:
    """Whether an index of this type holds an array or a list of positions."""
    parts = index if isinstance(index, types.BaseTuple) else [index]
    return any(isinstance(each, types.Array | types.List) for each in parts)


def check_index(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
    """The arguments begin with a table and an index, which may be a tuple with slices in it."""
    kinds = signature.args
    lengths, parts = _lengths(context, builder, kinds[0], values[0]), [(kinds[1], values[1])]
    if isinstance(kinds[1], types.BaseTuple):
        parts = [(kind, builder.extract_value(values[1], k)) for k, kind in enumerate(kinds[1]) if kind != types.none]
    axis = 0
    for number, (kind, value) in enumerate(parts if lengths else ()):
        if isinstance(kind, types.Integer):
            index, length = context.cast(builder, value, kind, types.intp), lengths[axis]
            if kind.signed:
                index, length = builder.add(index, length), builder.add(length, length)  # from -length up
            is_outside = builder.icmp_unsigned(">=", index, length)
            fail_if(context, builder, is_outside, IndexError, "an index is out of its table's bounds")
        axis = number + 1 - len(parts) if axis < 0 or kind == types.ellipsis else axis + 1
