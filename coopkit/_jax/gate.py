"""Native code between XLA and a handler in Python.

XLA runs programs for the CPU on threads of its own, which may still be at work when Python exits. One that then asked
for the GIL would hang the process. So at exit the gate closes, and Python waits for the runs that are through it.
"""

from __future__ import annotations

import atexit
import ctypes
import time
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .._compiler.cpu import runtime_function
from .._compiler.cpython import call_address, subroutine
from .._dtypes import int64
from .._stage import Memory, Value, choose, emitter
from .._stage.function import Arguments

_HANDLER, _IS_CLOSED, _RUNNING, _WORDS = range(4)
_SECONDS_BETWEEN_LOOKS = 0.001


def gated(name: str, handler: Any, refuse: Callable[[Value], Value]) -> int:
    """The address of a function of one word that calls `handler`, or once Python exits runs the staged `refuse`."""

    def export(arguments: Arguments) -> None:
        kind = ir.ArrayType(ir.IntType(64), _WORDS)
        variable = ir.GlobalVariable(emitter().builder.module, kind, "gate")
        variable.initializer, variable.linkage = ir.Constant(kind, None), "internal"
        state = Memory(variable.bitcast(kind.element.as_pointer()), int64)

        def enter(_: Value, word: Value) -> Value:
            state.update("add", _RUNNING, 1)
            emitter().builder.fence("seq_cst")
            is_open = state.peek(_IS_CLOSED) == 0
            answer = choose(is_open, lambda: call_address(state.load(_HANDLER), word), lambda: refuse(word))
            state.update("add", _RUNNING, -1)
            return answer  # type: ignore[no-any-return]

        arguments.words.store(0, subroutine("entry", 1, enter))
        arguments.words.store(1, state.address)

    addresses = (ctypes.c_int64 * 2)()
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(runtime_function(__name__, name, export))(addresses)
    state = (ctypes.c_int64 * _WORDS).from_address(addresses[1])
    state[_HANDLER] = ctypes.cast(handler, ctypes.c_void_p).value or 0
    atexit.register(_close, state, handler)  # which keeps the handler alive too
    return int(addresses[0])


def _close(state: Any, handler: Any) -> None:
    state[_IS_CLOSED] = 1
    time.sleep(_SECONDS_BETWEEN_LOOKS)
    while state[_RUNNING]:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
