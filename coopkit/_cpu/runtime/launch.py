"""Compiles a staged loop body and runs its tasks on threads.

Numba's own `prange` is not used: under OpenMP it kills a forked child whose parent has used it.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numba

from ..._compiler.cache import remembered
from ..._compiler.cpu import native_function
from ..._compiler.cpu_code import NativeFunction
from ..._dtypes import int64
from ..._operands.program import MAILBOX, REPORT_WORD
from ..._stage import Memory, Value, Var, as_value, loop, repeat
from ..._stage.function import Arguments
from ..._stage.records import Form, Supplied, unflatten
from .helpers import SHARES_WORD, Helpers
from .interrupts import WATCH_ADDRESS, leave_if_interrupted

THREADS: int = numba.config.NUMBA_NUM_THREADS
_ITEMS_WORTH_A_THREAD = 1 << 15
_COUNTER_SPACING = 8  # words, so that each has a cache line to itself
_BOARD = Supplied(MAILBOX, int64)

Task = Callable[[Value], None]


@functools.cache
def _helpers() -> Helpers:
    return Helpers()


os.register_at_fork(after_in_child=_helpers.cache_clear)  # a child has none of its parent's threads


def threads_for(items: int) -> int:
    return max(1, min(THREADS, items // _ITEMS_WORTH_A_THREAD))


def helpers_for(threads: int) -> Helpers:
    helpers = _helpers()
    if helpers.count < threads - 1:
        helpers.grow(threads - 1)
    return helpers


class _Reporter(NamedTuple):
    word: Memory

    def report_failure(self, code: Value) -> None:
        """`code` is positive, and the highest of a run is kept."""
        self.word.update("max", 0, code)


class Faults(NamedTuple):
    """In a loop's record, this becomes a way to report."""

    def staged(self, arguments: Arguments) -> _Reporter:
        return _Reporter(arguments.words.offset(REPORT_WORD))


def frame(loop: int, words: list[Any], tasks: int, shares: int) -> list[Any]:
    """All the words of a run. There is a counter of the tasks claimed from each share, and one of the threads."""
    return [loop, _BOARD, shares, WATCH_ADDRESS, tasks, *words, *[0] * (_COUNTER_SPACING * shares + 1)]


class Loop:
    """`define(arguments)` returns the body of one task. It is compiled for each form of its record."""

    def __init__(self, define: Callable[[Any], Task]) -> None:
        self._define = define

    @remembered
    def load(self, form: Form) -> NativeFunction:
        key, body = f"{self._define.__module__} {form}", functools.partial(self._body, form)
        return native_function(key, self._define.__name__, body)

    def _body(self, form: Form, arguments: Arguments) -> None:
        *_, shares, _, tasks = arguments.integers(SHARES_WORD + 3)
        task = self._define(unflatten(form, arguments))
        counters = arguments.words.offset(arguments.count)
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
                leave_if_interrupted()
                task(claimed.value)
