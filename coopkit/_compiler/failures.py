"""Exceptions in a ring's code, as plain numbers.

Numba's CPU code describes an exception by a pointer, and its GPU code by a number that only the raising function can
explain. Here the status that a function returns is a hash of the exception's text, so it means the same in every
caller and in every process.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from llvmlite import ir

STATUS_BITS = 28
_FIRST_STATUS = 1 << 16  # above those of library functions that Numba compiles in its own way

Causes = dict[int, tuple[bool, str]]  # for each status, whether an index is to blame, and what happened

_causes: ContextVar[Causes] = ContextVar("causes")


class RaisedError(Exception):
    """Stands for a `raise` or an `assert` in a user's code. Its argument says what happened."""


@contextmanager
def recording(causes: Causes) -> Iterator[None]:
    """Notes in `causes` each way to fail in the code that is compiled meanwhile."""
    token = _causes.set(causes)
    try:
        yield
    finally:
        _causes.reset(token)


def _describe(kind: type | None, arguments: tuple[Any, ...] | None) -> str:
    is_constant = arguments and all(isinstance(each, str | int | float) for each in arguments)
    message = f": {', '.join(map(str, arguments or ()))}" if is_constant else ""
    return ("failed an assert" if kind is AssertionError else f"raised {(kind or Exception).__name__}") + message


def simplify_raises(function_ir: Any, nodes: Any) -> None:
    """Drops the code that builds an exception's message, since a GPU cannot format text. `nodes` is Numba's `ir`."""
    for block in function_ir.blocks.values():
        last = block.terminator
        if type(last).__name__ in ("StaticRaise", "DynamicRaise"):
            arguments = [each for each in block.body if type(getattr(each, "value", None)).__name__ == "Arg"]
            text = _describe(last.exc_class, last.exc_args)
            block.body = [*arguments, nodes.StaticRaise(RaisedError, (text,), last.loc)]


class ReturnsStatus:
    """Mixed into either of Numba's calling conventions."""

    def return_user_exc(
        self, builder: ir.IRBuilder, exc: Any, exc_args: Any = None, loc: Any = None, func_name: Any = None
    ) -> None:
        if getattr(builder, "_in_try_block", None):
            super().return_user_exc(builder, exc, exc_args, loc, func_name)  # type: ignore[misc]
            return
        text = exc_args[0] if exc is RaisedError else _describe(exc, exc_args)
        status = _FIRST_STATUS + zlib.crc32(text.encode(errors="replace")) % (2**STATUS_BITS - _FIRST_STATUS)
        _causes.get({})[status] = exc is IndexError, text
        self.mark_raised(builder)
        builder.ret(ir.IntType(32)(status))

    def mark_raised(self, builder: ir.IRBuilder) -> None:
        """Does whatever else a caller's `except` needs in order to notice."""


def fail_if(context: Any, builder: ir.IRBuilder, condition: ir.Value, kind: type, message: str) -> None:
    with builder.if_then(condition, likely=False):
        context.convention().return_user_exc(builder, kind, (message,))
