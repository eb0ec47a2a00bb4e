"""Compiles a staged loop body and runs its tasks on threads.

Numba's own `prange` is not used: under OpenMP it kills a forked child whose parent has used it.
"""

from __future__ import annotations

import functools
import os
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numba

from ..._dtypes import int64
from ..._stage import Value, Var, as_value, loop, repeat, when
from ..._stage.function import Arguments
from .helpers import Helpers, compile_native

THREADS: int = numba.config.NUMBA_NUM_THREADS
_ITEMS_WORTH_A_THREAD = 1 << 16
_COUNTER_SPACING = 8  # words, so that each has a cache line to itself
_ZERO_COUNTER = array("q", [0] * _COUNTER_SPACING)

Task = Callable[[Value], Value | None]


@functools.cache
def _helpers() -> Helpers:
    return Helpers(max(1, THREADS - 1))


os.register_at_fork(after_in_child=_helpers.cache_clear)  # a child has none of its parent's threads


def threads_for(items: int) -> int:
    return max(1, min(THREADS, items // _ITEMS_WORTH_A_THREAD))


class Loop:
    """`define(arguments, *options)` reads its arguments and returns the body of one task, which may report a fault."""

    def __init__(self, define: Callable[..., Task], options: tuple[Any, ...]) -> None:
        def body(arguments: Arguments) -> None:
            counters, (tasks, shares) = arguments.array(int64), arguments.integers(2)
            task = define(arguments, *options)
            # A thread starts on a share of its own, which it reads in one stream and may still have in its cache.
            own = counters.update("add", shares * _COUNTER_SPACING, 1)
            claimed = Var(as_value(0, int64))
            for turn in loop(own, own + shares):
                share = turn % shares
                first, stop = share * tasks // shares, (share + 1) * tasks // shares

                def claim(share: Value = share, first: Value = first, stop: Value = stop) -> Value:
                    claimed.value = first + counters.update("add", share * _COUNTER_SPACING, 1)
                    return claimed.value < stop

                for _ in repeat(claim):
                    if (is_faulty := task(claimed.value)) is not None:
                        with when(is_faulty):
                            counters.store((shares + 1) * _COUNTER_SPACING - 1, 1)

        key = f"{define.__module__} {define.__name__} {options}"
        self._address, self._function = compile_native(key, define.__name__, body)

    def run(self, tasks: int, threads: int, words: Sequence[int]) -> bool:
        """Whether a task reported a fault, which it does in the last word of the counters."""
        shares = threads if threads <= tasks else tasks or 1
        counters = _ZERO_COUNTER * (shares + 1)  # of the tasks claimed from each share, and of the threads
        packed = array("q", [counters.buffer_info()[0], tasks, shares, *words])
        address = packed.buffer_info()[0]
        if shares > 1:
            _helpers().run(self._address, address, shares - 1)
        else:
            self._function(address)
        return counters[-1] != 0


def compiled(define: Callable[..., Task]) -> Callable[..., Loop]:
    """Turns `define` into a cached function from its options to the compiled loop."""
    return functools.cache(lambda *options: Loop(define, options))
