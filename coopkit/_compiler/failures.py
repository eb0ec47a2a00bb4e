"""Exceptions in a ring's code, as plain numbers.

Numba describes an exception by a pointer to a Python object. Here the status that a function returns is a hash of the
exception's text, so it means the same on a GPU, in every caller and in every process.
"""

from __future__ import annotations

import zlib
from typing import Any

from llvmlite import ir
from numba.core import ir as nodes
from numba.core.callconv import CPUCallConv

STATUS_BITS = 28
_FIRST_STATUS = 1 << 16  # above those of library functions that Numba compiles in its own way

Causes = dict[int, tuple[bool, str]]  # for each status, whether an index is to blame, and what happened


class RaisedError(Exception):
    """Stands for a `raise` or an `assert` in a user's code. Its argument says what happened."""


def _describe(kind: type | None, arguments: tuple[Any, ...] | None) -> str:
    is_constant = arguments and all(isinstance(each, str | int | float) for each in arguments)
    message = f": {', '.join(map(str, arguments or ()))}" if is_constant else ""
    return ("failed an assert" if kind is AssertionError else f"raised {(kind or Exception).__name__}") + message


def simplify_raises(function_ir: Any) -> None:
    """Drops the code that builds an exception's message, since a GPU cannot format text."""
    for block in function_ir.blocks.values():
        last = block.terminator
        if isinstance(last, nodes.StaticRaise | nodes.DynamicRaise):
            arguments = [each for each in block.body if isinstance(getattr(each, "value", None), nodes.Arg)]
            text = _describe(last.exc_class, last.exc_args)
            block.body = [*arguments, nodes.StaticRaise(RaisedError, (text,), last.loc)]


class ReturnsStatus(CPUCallConv):  # type: ignore[misc]
    def return_user_exc(
        self, builder: ir.IRBuilder, exc: Any, exc_args: Any = None, loc: Any = None, func_name: Any = None
    ) -> None:
        self.set_static_user_exc(builder)
        if handler := getattr(builder, "_in_try_block", None):
            builder.branch(handler["target"])
            return
        text = exc_args[0] if exc is RaisedError else _describe(exc, exc_args)
        status = _FIRST_STATUS + zlib.crc32(text.encode(errors="replace")) % (2**STATUS_BITS - _FIRST_STATUS)
        self.context.active_code_library.causes[status] = exc is IndexError, text
        builder.ret(ir.IntType(32)(status))

    def return_dynamic_user_exc(self, builder: ir.IRBuilder, exc: Any, *arguments: Any, **options: Any) -> None:
        self.return_user_exc(builder, exc)

    def set_static_user_exc(self, builder: ir.IRBuilder, *arguments: Any, **options: Any) -> None:
        """An `except` asks only whether the pointer to the exception is null."""
        place = self._get_excinfo_argument(builder.function)
        builder.store(ir.IntType(64)(1).inttoptr(place.type.pointee), place)

    set_dynamic_user_exc = set_static_user_exc


def fail_if(context: Any, builder: ir.IRBuilder, condition: ir.Value, kind: type, message: str) -> None:
    with builder.if_then(condition, likely=False):
        context.call_conv.return_user_exc(builder, kind, (message,))
