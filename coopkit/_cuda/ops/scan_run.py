"""One thread's part of a scan: it folds a run of items, learns what came before them, and then has all their totals."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._coop.monoids import Monoid
from ..._stage import State, Value, where


class Head(NamedTuple):
    """Whether a scan starts afresh at an item, and from which state. `seed` is a function, to save registers."""

    is_head: Value
    seed: Callable[[], State]


class Run:
    """`states` and `heads` are in the order of the scan. With heads, `total` is a state of `Segmented`."""

    def __init__(self, monoid: Monoid, states: Sequence[State], heads: Sequence[Head] = ()) -> None:
        self._monoid, self._states, self._heads = monoid, states, heads
        first = where(heads[0].is_head, monoid.add(heads[0].seed(), states[0]), states[0]) if heads else states[0]
        self._running = [first]
        for k in range(1, len(states)):
            self._running.append(monoid.add(self._restarted(k, self._running[-1]), states[k]))
        self.total = (self._has_head(len(states)), *self._running[-1]) if heads else self._running[-1]

    def _restarted(self, k: int, total: State) -> State:
        return where(self._heads[k].is_head, self._heads[k].seed(), total) if self._heads else total

    def _has_head(self, count: int) -> Value:
        return functools.reduce(operator.or_, [head.is_head for head in self._heads[:count]])

    def _after(self, before: State, k: int) -> State:
        total = self._monoid.add(before, self._running[k])
        return where(self._has_head(k + 1), self._running[k], total) if self._heads else total

    def inclusive(self, before: State, last: State) -> list[State]:
        return [*[self._after(before, k) for k in range(len(self._states) - 1)], last]

    def exclusive(self, before: State, walks_again: bool = False) -> list[State]:
        """A kernel that keeps the items anyway saves the registers of the running totals if it `walks_again`."""
        totals = [self._restarted(0, before)]
        for k, state in enumerate(self._states[:-1]):
            totals.append(
                self._restarted(k + 1, self._monoid.add(totals[-1], state) if walks_again else self._after(before, k))
            )
        return totals
