"""Lets Ctrl-C end a long call. Python handles signals only in its main thread, and only while that holds the GIL."""

from __future__ import annotations

import os
import threading
from array import array

from llvmlite import ir

from ..._compiler.cpython import api
from ..._dtypes import int32, int64
from ..._operands.program import REPORT_WORD
from ..._stage import Memory, Value, as_value, emitter, when

_INTERRUPTED = 1 << 62  # as a report, above every failure code
_NANOSECONDS_BETWEEN_LOOKS = 50_000_000
_CLOCK_MONOTONIC_COARSE = 6  # a few nanoseconds to read

# The main thread, and the time at which it next looks for signals.
_watch = array("q", [threading.main_thread().ident or 0, 0])
WATCH_ADDRESS = _watch.buffer_info()[0]
WATCH_WORD = 4  # of a loop's frame, which holds that address

os.register_at_fork(after_in_child=lambda: _watch.__setitem__(0, threading.get_ident()))


def nanoseconds(clock: int) -> Value:
    now = Memory.local(int64, 2)
    emitter().call("clock_gettime", ir.IntType(32), [as_value(clock, int32).llvm, now.pointer])
    return now.load(0) * 10**9 + now.load(1)


def _is_interrupted(frame: Memory) -> Value:
    report = emitter().builder.load_atomic(frame.offset(REPORT_WORD).pointer, "monotonic", int64.size)
    return Value(report, int64) == _INTERRUPTED  # type: ignore[no-any-return]


def look_for_signals(frame: Memory) -> None:
    """If a handler raises, its exception stays set, and the frame reports that."""
    watch = Memory.at(frame.load(WATCH_WORD), int64)
    with when((api("pthread_self") == watch.load(0)) & ~_is_interrupted(frame)):
        with when((now := nanoseconds(_CLOCK_MONOTONIC_COARSE)) > watch.load(1), likely=False):
            watch.store(1, now + _NANOSECONDS_BETWEEN_LOOKS)
            state = api("PyGILState_Ensure", result=int32)
            with when(api("PyErr_CheckSignals", result=int32) != 0):
                frame.update("max", REPORT_WORD, _INTERRUPTED)
            api("PyGILState_Release", state)


def leave_if_interrupted() -> None:
    """For a loop's code, between tasks and wherever one of them may take long."""
    builder = emitter().builder
    frame = Memory(builder.function.args[0], int64)
    look_for_signals(frame)
    with builder.if_then(_is_interrupted(frame).llvm, likely=False):
        builder.ret_void()
