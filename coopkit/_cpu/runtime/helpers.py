"""Helper threads that join a running loop.

Waking a thread and passing the GIL around takes as long as summing a million floats. So helpers linger in native
code for a moment after each job, watching a board on which the next one is posted.
"""

from __future__ import annotations

import contextlib
import ctypes
import time
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from llvmlite import ir

from ..._compiler.cache import cached
from ..._compiler.cpu import compile_for_cpu, cpu_name, load_for_cpu
from ..._dtypes import int32, int64
from ..._stage import Int, Memory, Value, Var, as_value, choose, emitter, repeat, when
from ..._stage.function import Arguments

_LINGER_NANOSECONDS = 200_000
# The words of the board. `_JOB` is the address of a function's address and its arguments' address, or 0.
_IS_TAKEN, _JOB, _WORKING, _DEPARTED = range(4)

Native = Callable[[int], None]


def compile_native(key: str, name: str, body: Callable[[Arguments], None]) -> tuple[int, Native]:
    """A staged function's address, and a call that takes the address of its arguments and releases the GIL."""
    address = load_for_cpu(*cached(f"{key} {cpu_name()}", lambda: compile_for_cpu(name, body)))
    return address, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)


def _read(board: Memory, word: int) -> Value:
    return Value(emitter().builder.load_atomic(board.offset(word).pointer, "seq_cst", int64.size), int64)


def _update(board: Memory, operator: str, word: int, value: Int) -> Value:
    operand = as_value(value, int64).llvm
    return Value(emitter().builder.atomic_rmw(operator, board.offset(word).pointer, operand, "seq_cst"), int64)


def _let_others_run() -> None:
    emitter().call("sched_yield", ir.IntType(32), [])


def _nanoseconds() -> Value:
    now = Memory.local(int64, 2)
    emitter().call("clock_gettime", ir.IntType(32), [as_value(time.CLOCK_MONOTONIC, int32).llvm, now.pointer])
    return now.load(0) * 10**9 + now.load(1)


def _work_on(job: Value) -> None:
    builder, words = emitter().builder, Memory.at(job, int64)
    kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)])
    builder.call(builder.inttoptr(words.load(0).llvm, ir.PointerType(kind)), [words.load(1).llvm])


def _lead(board: Memory, job: Value) -> None:
    """While another caller has the board, this one works alone."""
    has_board = _update(board, "xchg", _IS_TAKEN, 1) == 0
    with when(has_board):
        _update(board, "xchg", _JOB, job)
    _work_on(job)
    with when(has_board):
        _update(board, "xchg", _JOB, 0)
        for _ in repeat(lambda: _read(board, _WORKING) != 0):
            _let_others_run()
        _update(board, "xchg", _IS_TAKEN, 0)


def _help(board: Memory) -> None:
    last_job = Var(_nanoseconds())
    for _ in repeat(lambda: _nanoseconds() - last_job.value < _LINGER_NANOSECONDS):
        with when(_read(board, _JOB) != 0):
            # A job that is still posted once this thread is counted stays alive until it has left.
            _update(board, "add", _WORKING, 1)
            job = _read(board, _JOB)
            with when(job != 0):
                _work_on(job)
            _update(board, "sub", _WORKING, 1)
            last_job.value = _nanoseconds()
        _let_others_run()
    _update(board, "add", _DEPARTED, 1)


def _take_part(arguments: Arguments) -> None:
    board, job = arguments.array(int64), arguments.integer()
    choose(job != 0, lambda: _lead(board, job), lambda: _help(board))


class Helpers:
    def __init__(self, helpers: int) -> None:
        self._pool = ThreadPoolExecutor(helpers, thread_name_prefix="coopkit")
        self._board = array("q", [0] * 4)
        self._invited = 0
        self._take_part = compile_native(__name__, "take_part", _take_part)[1]

    def run(self, function: int, arguments: int, helpers: int) -> None:
        """Calls `function` here and on helpers. The wait is native, so not even Ctrl-C frees arrays under them."""
        if self._invited - self._board[_DEPARTED] < helpers:
            self._invite(helpers)
        job = array("q", [function, arguments])
        self._enter(job.buffer_info()[0])

    def _invite(self, helpers: int) -> None:
        # No thread can start once the interpreter is exiting, and the caller alone can do every task.
        with contextlib.suppress(RuntimeError):
            for _ in range(helpers - self._invited + self._board[_DEPARTED]):
                self._pool.submit(self._enter, 0)
                self._invited += 1

    def _enter(self, job: int) -> None:
        arguments = array("q", [self._board.buffer_info()[0], job])
        self._take_part(arguments.buffer_info()[0])
