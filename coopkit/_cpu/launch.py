"""Compiles a staged loop body and runs its tasks on threads.

Numba's own `prange` is not used: under OpenMP it kills a forked child whose parent has used it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numba

from .. import _numba
from .._cache import cached
from .._dtypes import int64
from .._stage import Value, Var, as_value, emitter, repeat
from .._stage.function import Arguments

THREADS: int = numba.config.NUMBA_NUM_THREADS
_ITEMS_WORTH_A_THREAD = 1 << 18

Task = Callable[[Value], None]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, THREADS - 1), thread_name_prefix="coopkit")


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads


def threads_for(items: int) -> int:
    return max(1, min(THREADS, items // _ITEMS_WORTH_A_THREAD))


class Loop:
    """`define(arguments, *options)` reads its arguments and returns the body of one task."""

    def __init__(self, define: Callable[..., Task], options: tuple[Any, ...]) -> None:
        def body(arguments: Arguments) -> None:
            counter, tasks = arguments.array(int64), arguments.integer()
            task = define(arguments, *options)
            claimed = Var(as_value(0, int64))

            def claim() -> Value:
                step = as_value(1, int64).llvm
                claimed.value = Value(emitter().builder.atomic_rmw("add", counter.pointer, step, "monotonic"), int64)
                return claimed.value < tasks

            for _ in repeat(claim):
                task(claimed.value)

        key = f"{define.__module__} {define.__name__} {options} {_numba.cpu_name()}"
        address = _numba.load_for_cpu(*cached(key, lambda: _numba.compile_for_cpu(define.__name__, body)))
        self._function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)  # releases the GIL

    def run(self, tasks: int, threads: int, words: Sequence[int]) -> None:
        counter = ctypes.c_int64()
        packed = (ctypes.c_int64 * (len(words) + 2))(ctypes.addressof(counter), tasks, *words)
        helpers = []
        try:
            # No thread can start once the interpreter is exiting, and this one alone can claim every task.
            with contextlib.suppress(RuntimeError):
                for _ in range(min(threads, tasks) - 1):
                    helpers.append(_pool().submit(self._function, packed))
            self._function(packed)
        finally:
            _join([helper for helper in helpers if not helper.cancel()])


def _join(helpers: list[Any]) -> None:
    """Even Ctrl-C must wait, or the helpers would write to arrays that have been freed."""
    try:
        if helpers:
            wait(helpers)
    except KeyboardInterrupt:
        _join(helpers)
        raise


def compiled(define: Callable[..., Task]) -> Callable[..., Loop]:
    """Turns `define` into a cached function from its options to the compiled loop."""
    return functools.cache(lambda *options: Loop(define, options))
