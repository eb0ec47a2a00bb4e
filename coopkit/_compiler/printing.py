"""`print` in a ring's code. It is a GPU's `vprintf`, for which Python stands in on the host."""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

PRINT = "vprintf"
_CONVERSION = re.compile(r"%([-+ #0-9.]*)(l*)([diuxXfegs%])")


def emit(context: Any, builder: ir.IRBuilder, kinds: Sequence[Any], values: Sequence[ir.Value]) -> ir.Value:
    operands = []

    def text(contents: str) -> ir.Value:
        encoded = cgutils.make_bytearray(f"{contents}\0".encode())
        return cgutils.global_constant(builder, "text", encoded).bitcast(cgutils.voidptr_t)

    def conversion(kind: Any, value: ir.Value) -> str:
        if isinstance(kind, types.StringLiteral):
            return str(kind.literal_value).replace("%", "%%")
        if isinstance(kind, types.BaseTuple):
            return f"({', '.join(map(conversion, kind, cgutils.unpack_tuple(builder, value)))})"
        if isinstance(kind, types.Complex):
            real, imaginary = (conversion(kind.underlying_float, part) for part in cgutils.unpack_tuple(builder, value))
            return f"({real}%+{imaginary[1:]}j)"
        if isinstance(kind, types.Boolean):
            operands.append(builder.select(value, text("True"), text("False")))
            return "%s"
        if isinstance(kind, types.Float):
            operands.append(context.cast(builder, value, kind, types.float64))
            return "%.9g" if kind.bitwidth == 32 else "%.17g"
        if isinstance(kind, types.Integer):
            operands.append(context.cast(builder, value, kind, types.int64))
            return "%lld" if kind.signed else "%llu"
        raise TypeError(f"a member can print numbers, tuples and constant text, but not {kind}")

    template = text(" ".join(map(conversion, kinds, values)) + "\n")
    packed = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, operands))
    signature = ir.FunctionType(ir.IntType(32), [cgutils.voidptr_t] * 2)
    function = cgutils.get_or_insert_function(builder.module, signature, PRINT)
    builder.call(function, [template, builder.bitcast(packed, cgutils.voidptr_t)])
    return context.get_dummy_value()


def printed(template: int, arguments: int) -> str:
    """What `vprintf` makes of these addresses. Each argument is aligned to its size."""
    offset = 0

    def convert(found: re.Match[str]) -> str:
        nonlocal offset
        flags, is_long, letter = found.groups()
        if letter == "%":
            return letter
        integers = (ctypes.c_int32, ctypes.c_int64) if letter in "di" else (ctypes.c_uint32, ctypes.c_uint64)
        kind = ctypes.c_double if letter in "feg" else ctypes.c_char_p if letter == "s" else integers[bool(is_long)]
        offset += -offset % ctypes.sizeof(kind)
        value = kind.from_address(arguments + offset).value
        offset += ctypes.sizeof(kind)
        return f"%{flags}{letter}" % (value.decode(errors="replace") if isinstance(value, bytes) else value)

    return _CONVERSION.sub(convert, ctypes.string_at(template).decode(errors="replace"))


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def _write(template: int, arguments: int) -> int:
    return sys.stdout.write(printed(template, arguments))


def on_host(text: str) -> str:
    """The C library has a function of the same name, which takes other arguments."""
    binding.add_symbol("coopkit_print", ctypes.cast(_write, ctypes.c_void_p).value)
    return text.replace(f'@"{PRINT}"', '@"coopkit_print"')
