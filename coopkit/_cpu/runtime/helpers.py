"""Helper threads that join a running loop.

Waking a thread and passing the GIL around takes as long as summing a million floats. So helpers live in native code.
After each job they watch a board for a moment, on which the next one is posted, and then sleep on a semaphore.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import time
import weakref
from array import array
from collections.abc import Callable, Iterator

from llvmlite import ir

from ..._compiler.cpu import runtime_function
from ..._compiler.cpython import call_address
from ..._dtypes import int32, int64
from ..._stage import Int, Memory, Value, Var, as_value, emitter, loop, repeat, when
from ..._stage.function import Arguments
from .interrupts import look_for_signals, nanoseconds

_LINGER_NANOSECONDS = 200_000
# On a busy machine a thread that yields is gone for milliseconds. One that never does may be in its partner's way.
_NANOSECONDS_BETWEEN_YIELDS = 50_000
# The words of the board. `_JOB` is the address of a frame, or 0.
_IS_TAKEN, _JOB, _WORKING, _AWAKE, _IS_CLOSED, _SEMAPHORE = range(6)
_BOARD_WORDS = _SEMAPHORE + 8
# A loop's frame starts with its report, and then has these words, and the `WATCH_WORD`.
LOOP_WORD, BOARD_WORD, SHARES_WORD = 1, 2, 3


def _read(board: Memory, word: int) -> Value:
    return Value(emitter().builder.load_atomic(board.offset(word).pointer, "seq_cst", int64.size), int64)


def _update(board: Memory, operator: str, word: int, value: Int) -> Value:
    operand = as_value(value, int64).llvm
    return Value(emitter().builder.atomic_rmw(operator, board.offset(word).pointer, operand, "seq_cst"), int64)


def _semaphore(action: str, board: Memory) -> Value:
    return Value(emitter().call(f"sem_{action}", ir.IntType(32), [board.offset(_SEMAPHORE).pointer]), int32)


def _wake_one(board: Memory) -> None:
    _update(board, "add", _AWAKE, 1)
    _semaphore("post", board)


def _nanoseconds() -> Value:
    return nanoseconds(time.CLOCK_MONOTONIC)


def _spin(condition: Callable[[], Value]) -> Iterator[Var]:
    """A `repeat` that now and then lets other threads run. It yields the time from which that is counted."""
    since = Var(_nanoseconds())
    for _ in repeat(condition):
        yield since
        with when(_nanoseconds() - since.value > _NANOSECONDS_BETWEEN_YIELDS):
            emitter().call("sched_yield", ir.IntType(32), [])
            since.value = _nanoseconds()


def _work_on(job: Value) -> None:
    call_address(Memory.at(job, int64).load(LOOP_WORD), job)


def _lead(arguments: Arguments) -> None:
    """While another caller has the board, this one works alone."""
    board, job = Memory.at(arguments.words.load(BOARD_WORD), int64), arguments.words.address
    has_board = _update(board, "xchg", _IS_TAKEN, 1) == 0
    with when(has_board):
        _update(board, "xchg", _JOB, job)
        for _ in loop(_read(board, _AWAKE), arguments.words.load(SHARES_WORD) - 1):
            _wake_one(board)
    _work_on(job)
    with when(has_board):
        _update(board, "xchg", _JOB, 0)
        for _ in _spin(lambda: _read(board, _WORKING) != 0):
            look_for_signals(arguments.words)
        _update(board, "xchg", _IS_TAKEN, 0)


def _linger(board: Memory) -> None:
    last_job = Var(_nanoseconds())
    for since in _spin(lambda: _nanoseconds() - last_job.value < _LINGER_NANOSECONDS):
        with when(_read(board, _JOB) != 0):
            # A job that is still posted once this thread is counted stays alive until it has left.
            _update(board, "add", _WORKING, 1)
            job = _read(board, _JOB)
            with when(job != 0):
                _work_on(job)
            _update(board, "sub", _WORKING, 1)
            last_job.value = since.value = _nanoseconds()


def _help(arguments: Arguments) -> None:
    board = arguments.words
    for _ in repeat(lambda: _read(board, _IS_CLOSED) == 0):
        with when(_semaphore("wait", board) == 0):  # or else a signal came
            _linger(board)
            _update(board, "sub", _AWAKE, 1)
            with when(_read(board, _JOB) != 0):  # its leader may still have counted on this thread
                _wake_one(board)
    _semaphore("post", board)  # for the next helper to leave


@functools.cache
def leader() -> int:
    """A step that runs a loop here and on helpers. Even after Ctrl-C it waits for them, since they use its arrays."""
    return runtime_function(__name__, "lead", _lead)


def _close(board: array[int]) -> None:
    board[_IS_CLOSED] = 1
    ctypes.CDLL(None).sem_post(ctypes.c_void_p(board.buffer_info()[0] + 8 * _SEMAPHORE))


class Helpers:
    """Their threads end once this is dropped."""

    def __init__(self) -> None:
        self._words = array("q", [0] * _BOARD_WORDS)
        self.board, self.count = self._words.buffer_info()[0], 0
        ctypes.CDLL(None).sem_init(ctypes.c_void_p(self.board + 8 * _SEMAPHORE), 0, 0)
        self._help = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(runtime_function(__name__, "help", _help))
        weakref.finalize(self, _close, self._words).atexit = False
        self._growing = threading.Lock()

    def grow(self, count: int) -> None:
        words, help_on = self._words, self._help
        # No thread can start once the interpreter is exiting, and the caller alone can do every task.
        with self._growing, contextlib.suppress(RuntimeError):
            while self.count < count:
                threading.Thread(target=lambda: help_on(words.buffer_info()[0]), name="coopkit", daemon=True).start()
                self.count += 1
