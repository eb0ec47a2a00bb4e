"""Compiles a staged loop body and runs its tasks on threads.

Numba's own `prange` is not used: under OpenMP it kills a forked child whose parent has used it.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numba

from ..._dtypes import int64
from ..._stage import Memory, Value, Var, as_value, loop, repeat
from ..._stage.function import Arguments
from ..._stage.records import Form, unflatten
from .helpers import Helpers, Native, compile_native

THREADS: int = numba.config.NUMBA_NUM_THREADS
_ITEMS_WORTH_A_THREAD = 1 << 16
_COUNTER_SPACING = 8  # words, so that each has a cache line to itself
# A loop's words are the number of tasks, the number of shares, this one, its record, and then its counters.
FAULT_WORD = 2

Task = Callable[[Value], None]


@functools.cache
def _helpers() -> Helpers:
    return Helpers(max(1, THREADS - 1))


os.register_at_fork(after_in_child=_helpers.cache_clear)  # a child has none of its parent's threads


def threads_for(items: int) -> int:
    return max(1, min(THREADS, items // _ITEMS_WORTH_A_THREAD))


def run_on_threads(function: int, words: int, threads: int) -> None:
    _helpers().run(function, words, threads - 1)


class _Reporter(NamedTuple):
    word: Memory

    def report_failure(self, code: Value) -> None:
        """`code` is positive, and the highest of a run is kept."""
        self.word.update("max", 0, code)


class Faults(NamedTuple):
    """In a loop's record, this becomes a way to report."""

    def staged(self, arguments: Arguments) -> _Reporter:
        return _Reporter(arguments.words.offset(FAULT_WORD))


def frame(words: list[Any], tasks: int, shares: int) -> list[Any]:
    """All the words of a run. There is a counter of the tasks claimed from each share, and one of the threads."""
    return [tasks, shares, 0, *words, *[0] * (_COUNTER_SPACING * shares + 1)]


class Loop:
    """`define(arguments)` returns the body of one task. It is compiled for each form of its record."""

    def __init__(self, define: Callable[[Any], Task]) -> None:
        self._define = define
        self._loaded: dict[Form, tuple[int, Native]] = {}

    def __call__(self, form: Form) -> tuple[int, Native]:
        if form not in self._loaded:
            key = f"{self._define.__module__} {self._define.__name__} {form}"
            self._loaded[form] = compile_native(key, self._define.__name__, functools.partial(self._body, form))
        return self._loaded[form]

    def _body(self, form: Form, arguments: Arguments) -> None:
        tasks, shares, _ = arguments.integers(FAULT_WORD + 1)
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
                task(claimed.value)
