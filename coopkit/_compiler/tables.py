"""Arrays in a ring's code, and the check before every read by index."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from .._dtypes import DType
from . import half_tables
from .failures import fail_if
from .half_tables import HalfTable
from .kinds import type_of

_WORD = ir.IntType(64)
_GLOBAL_SPACE = 1  # of a GPU, whose bank for constants has only 64 KB. The host ignores it.
_LARGEST_IN_CODE = 10**6  # bytes
_HUGE_NAME = re.compile(r"coopkit_table_(\d+)_(\d+)")  # its address and its size


def constant(context: Any, builder: ir.IRBuilder, kind: Any, array: np.ndarray) -> ir.Value:
    """An array that the code reads. A huge one would slow the compiler down, so the code has only a name for it."""
    array = np.asarray(array, order="F" if kind.layout == "F" else "C")
    is_huge, module = array.nbytes > _LARGEST_IN_CODE, builder.module
    name = f"coopkit_table_{array.ctypes.data}_{array.nbytes}" if is_huge else module.get_unique_name("table")
    table = module.globals.get(name) or ir.GlobalVariable(module, _bytes(array.nbytes or 1), name, _GLOBAL_SPACE)
    table.global_constant, table.align = True, 16 if not is_huge else array.dtype.alignment
    if is_huge:
        context.active_code_library.tables.append(array)
    else:
        table.initializer = table.value_type(bytearray(array.tobytes("A") or b"\0"))
        table.linkage, table.unnamed_addr = "internal", True
    start = builder.addrspacecast(table, cgutils.voidptr_t)
    return array_at(context, builder, kind, start, array.shape, array.strides)


def _bytes(count: int) -> ir.Type:
    return ir.ArrayType(ir.IntType(8), count)


def contents_named(name: str) -> bytes | None:
    """Those of a huge table."""
    found = _HUGE_NAME.fullmatch(name)
    return ctypes.string_at(int(found[1]), int(found[2])) if found else None


def share_with_host(text: str) -> None:
    """Lets code on the host read the huge tables of a module where they are."""
    for found in _HUGE_NAME.finditer(text):
        binding.add_symbol(found[0], int(found[1]))


def embedded(text: str) -> str:
    """The module with the contents of its huge tables."""

    def defined(found: re.Match[str]) -> str:
        contents = bytearray(contents_named(found[1]) or b"")
        return (
            f'@"{found[1]}" = internal addrspace({_GLOBAL_SPACE}) constant {_bytes(len(contents))(contents)}, align 16'
        )

    return re.sub(f'@"({_HUGE_NAME.pattern})" = external .*', defined, text)


def _item_bytes(context: Any, kind: Any) -> ir.Value:
    return _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))


def array_at(context: Any, builder: ir.IRBuilder, kind: Any, start: ir.Value, shape: Any, strides: Any) -> ir.Value:
    shape, strides = ([_WORD(each) if isinstance(each, int) else each for each in sizes] for sizes in (shape, strides))
    made = context.make_array(kind)(context, builder)
    data, size = builder.bitcast(start, made.data.type), _item_bytes(context, kind)
    context.populate_array(made, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return made._getvalue()


def type_for(dtype: DType, rank: int) -> Any:
    """That of a `runtime` table, whatever its layout."""
    return HalfTable(dtype) if dtype.is_half else types.Array(type_of(dtype), rank, "A", readonly=True)


def at(context: Any, builder: ir.IRBuilder, kind: Any, address: Any, *axes: Any) -> ir.Value:
    """A `runtime` table. `axes` are a length and a step for each."""
    if isinstance(kind, HalfTable):
        return cgutils.make_anonymous_struct(builder, [address, *axes])
    start = builder.addrspacecast(builder.inttoptr(address, ir.IntType(8).as_pointer(_GLOBAL_SPACE)), cgutils.voidptr_t)
    strides = [builder.mul(step, _item_bytes(context, kind)) for step in axes[1::2]]
    return array_at(context, builder, kind, start, axes[::2], strides)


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
