"""Helper threads that join a running loop.

Waking a thread and passing the GIL around takes as long as summing a million floats. So helpers linger in native
code for a moment after each job, watching a board on which the next one is posted.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
from array import array
from concurrent.futures import ThreadPoolExecutor

from llvmlite import ir

from ..._compiler.cpu import native_function
from ..._compiler.cpython import call_address
from ..._dtypes import int32, int64
from ..._stage import Int, Memory, Value, Var, as_value, emitter, repeat, when
from ..._stage.function import Arguments

_LINGER_NANOSECONDS = 200_000
# The words of the board. `_JOB` is the address of a frame, or 0.
_IS_TAKEN, _JOB, _WORKING, _DEPARTED = range(4)
# A loop's frame starts with its report, and then has these words.
LOOP_WORD, BOARD_WORD = 1, 2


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
    call_address(Memory.at(job, int64).load(LOOP_WORD), job)


def _lead(arguments: Arguments) -> None:
    """While another caller has the board, this one works alone."""
    board, job = Memory.at(arguments.words.load(BOARD_WORD), int64), arguments.words.address
    has_board = _update(board, "xchg", _IS_TAKEN, 1) == 0
    with when(has_board):
        _update(board, "xchg", _JOB, job)
    _work_on(job)
    with when(has_board):
        _update(board, "xchg", _JOB, 0)
        for _ in repeat(lambda: _read(board, _WORKING) != 0):
            _let_others_run()
        _update(board, "xchg", _IS_TAKEN, 0)


def _help(arguments: Arguments) -> None:
    board, last_job = arguments.words, Var(_nanoseconds())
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


@functools.cache
def leader() -> int:
    """A step that runs a loop here and on helpers. It waits natively, so not even Ctrl-C frees their arrays."""
    return native_function(__name__, "lead", _lead)


class Helpers:
    def __init__(self, helpers: int) -> None:
        self._pool = ThreadPoolExecutor(helpers, thread_name_prefix="coopkit")
        self._board = array("q", [0] * 4)
        self.board = self._board.buffer_info()[0]
        self._invited = 0
        self._help = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(native_function(__name__, "help", _help))

    def invite(self, helpers: int) -> None:
        """Sees to it that this many watch the board."""
        missing = helpers - self._invited + self._board[_DEPARTED]
        if missing > 0:
            # No thread can start once the interpreter is exiting, and the caller alone can do every task.
            with contextlib.suppress(RuntimeError):
                for _ in range(missing):
                    self._pool.submit(self._watch)
                    self._invited += 1

    def _watch(self) -> None:
        self._help(self.board)
