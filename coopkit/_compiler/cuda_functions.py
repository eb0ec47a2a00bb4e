"""The functions of `numba.cuda` and of its successor that a member may call. They are known by their names alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.npydecl import parse_dtype
from numba.extending import intrinsic

from . import tables
from .jit import jit

_PACKAGES = ("numba.cuda", "numba_cuda_mlir")


def _external(builder: ir.IRBuilder, name: str, result: ir.Type, operands: Any) -> ir.Value:
    signature = ir.FunctionType(result, [each.type for each in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


@functools.cache
def of_reals(name: str) -> Any:
    """A function of the C library whose operands and result are all float32, or else all float64."""

    def typed(context: Any, *operands: Any) -> Any:
        real = types.float32 if all(each == types.float32 for each in operands) else types.float64

        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            parts = cgutils.unpack_tuple(builder, values[0])
            return _external(builder, name + "f" * (real == types.float32), parts[0].type, parts)

        is_real = all(isinstance(each, types.Float | types.Integer) for each in operands)
        return (real(types.StarArgTuple.from_types([real] * len(operands))), codegen) if is_real else None

    typed.__name__ = name
    return intrinsic(typed)


def _on_bits(name: str, emit: Callable[[ir.IRBuilder, ir.Value], ir.Value]) -> Any:
    def typed(context: Any, x: Any) -> Any:
        return (x(x), lambda _, builder, __, values: emit(builder, *values)) if isinstance(x, types.Integer) else None

    typed.__name__ = name
    return intrinsic(typed)


def _first_set(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    place = builder.add(builder.cttz(x, cgutils.false_bit), x.type(1))
    return builder.select(cgutils.is_null(builder, x), x, place)


def _local_array(context: Any, shape: Any, dtype: Any, alignment: Any = None) -> Any:
    sides = shape if isinstance(shape, types.BaseTuple) else [shape]
    if not all(isinstance(each, types.IntegerLiteral) for each in sides):
        raise TypingError("the shape of a local array must be a constant")
    kind, lengths = types.Array(parse_dtype(dtype), len(sides), "C"), [each.literal_value for each in sides]

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        item = context.get_data_type(kind.dtype)
        start = cgutils.alloca_once(builder, ir.ArrayType(item, math.prod(lengths)), zfill=True)
        strides = [context.get_abi_sizeof(item) * math.prod(lengths[k + 1 :]) for k in range(len(lengths))]
        return tables.array_at(context, builder, kind, start, lengths, strides)

    return kind(shape, dtype, alignment or types.none), codegen


def _of_libdevice(name: str) -> Any:
    from numba.cuda.libdevicefuncs import functions

    result, parameters = functions[f"__nv_{name}"]

    def typed(context: Any, *operands: Any) -> Any:
        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            parts = cgutils.unpack_tuple(builder, values[0])
            return _external(builder, f"__nv_{name}", context.get_value_type(result), parts)

        if any(each.is_ptr for each in parameters):
            raise TypingError(f"libdevice.{name} has several results, and a member cannot call it")
        kinds = types.StarArgTuple.from_types([each.ty for each in parameters])
        return (result(kinds), codegen) if len(operands) == len(parameters) else None

    typed.__name__ = name
    return intrinsic(typed)


_MAKERS: dict[str, Callable[[], Any]] = {
    "popc": lambda: _on_bits("popc", lambda builder, x: builder.ctpop(x)),
    "clz": lambda: _on_bits("clz", lambda builder, x: builder.ctlz(x, cgutils.false_bit)),
    "ffs": lambda: _on_bits("ffs", _first_set),
    "brev": lambda: _on_bits("brev", lambda builder, x: builder.bitreverse(x)),
    "fma": lambda: of_reals("fma"),
    "cbrt": lambda: of_reals("cbrt"),
    "selp": lambda: jit(lambda condition, a, b: a if condition else b),
    "local.array": lambda: intrinsic(prefer_literal=True)(_local_array),
}


@functools.cache
def _stand_in(name: str) -> Any:
    return _of_libdevice(name.partition(".")[2]) if name.startswith("libdevice.") else _MAKERS[name]()


def stand_in_for(value: Any) -> Any:
    """None for any other value."""
    module, name = (str(getattr(value, each, "")) for each in ("__module__", "__qualname__"))
    if not module.startswith(_PACKAGES):
        return None
    name = name if name in _MAKERS and not module.endswith("libdevice") else f"{module.rpartition('.')[2]}.{name}"
    return _stand_in(name) if name in _MAKERS or module == "numba.cuda.libdevice" else None
