"""Runs a ring's member as plain Python, and gives up where that would hang or would mean something else."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .._compiler.collector import collector_paused
from .._compiler.libraries import NUMBAS

_MOST_LINES = 200_000  # for all the calls of one member
# These make integers with no bounds, or narrow ones that NumPy does not widen. Compiled code has 64 bits for both.
_OTHER_INTEGERS = {"int", "round", "floor", "ceil", "trunc", "item", "gcd", "lcm"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32)
}
_GROWING_NAMES = {"pow", "power", "multiply", "left_shift", "lcm"}
_GROWING_OPERATORS = {"*", "**", "<<", "MULTIPLY", "POWER", "LSHIFT"}  # Python 3.10 has an opcode for each


class _GaveUp(BaseException):
    """Not an Exception, which the member could catch."""


@functools.lru_cache(maxsize=256)
def _grows(code: CodeType) -> bool:
    """Whether the code can make a huge integer of small ones."""
    operators = {
        each.argrepr.rstrip("=") if each.opname == "BINARY_OP" else each.opname.rpartition("_")[2]
        for each in dis.get_instructions(code)
    }
    return bool(operators & _GROWING_OPERATORS or _GROWING_NAMES.intersection(code.co_names))


class Interpreter:
    """Calls one member, watching each function that it enters and each line that it runs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._lines_left = function, _MOST_LINES
        self._has_large_operands = self._may_grow = self._has_other_integers = False

    @collector_paused()  # or the tracer would follow other objects' finalisers, and might give up inside one
    def __call__(self, arguments: list[Any], has_large_operands: bool) -> Any:
        """The member's result, or None if it raised or was stopped."""
        self._has_large_operands = self._may_grow = has_large_operands
        self._has_other_integers = getattr(self._function, "__name__", "") in _OTHER_INTEGERS
        if self._has_other_integers and has_large_operands:
            return None
        previous = sys.gettrace()
        sys.settrace(self._enter)
        try:
            return self._function(*arguments)
        except (Exception, _GaveUp):
            return None
        finally:
            sys.settrace(previous)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        names = frame.f_code.co_names
        self._may_grow |= _grows(frame.f_code)
        self._has_other_integers |= not _OTHER_INTEGERS.isdisjoint(names)
        is_jitted = str(frame.f_globals.get("__name__")).partition(".")[0] in NUMBAS
        is_endless = self._has_large_operands and "range" in names
        if is_jitted or is_endless or (self._may_grow and self._has_other_integers):
            raise _GaveUp
        return self._count

    def _count(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._lines_left -= 1
        if self._lines_left < 0:
            raise _GaveUp
        return self._count
