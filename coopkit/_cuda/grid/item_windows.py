"""A warp's way through the items of its piece of a merge path, a window at a time."""

from __future__ import annotations

import functools
import operator

from ..._coop.load_store import load_runs
from ..._coop.ptx import WARP
from ..._operands.fields import all_allow
from ..._operands.source import Source
from ..._stage import State, Value, Var, minimum, plain_loop, when, where
from .reporter import Reporter
from .segment_ends import Piece
from .tiles import count_up_to


class Windows:
    """A window starts at the place `origin` of a piece, and each lane takes `run` consecutive items of it."""

    def __init__(self, source: Source, piece: Piece, lane: Value, run: int) -> None:
        self._source, self._piece, self._lane, self._run = source, piece, lane, run
        self.size = WARP * run
        self._streamed = [field.moved(piece.base) for field in source.streamed]
        # The last origin whose window can be read in vectors, without leaving the arrays.
        last_inside = count_up_to(source.edges - piece.base, 2**31 - 1) - self.size
        self._last_whole = where(all_allow(source.streamed, run), last_inside, -1)

    def load(self, origin: Value) -> list[State]:
        """Reads only the arrays that are taken in order, so it waits for nothing."""
        first, is_whole = origin + self._lane * self._run, origin <= self._last_whole
        return load_runs(self._streamed, [first], [self._piece.stop - first], self._run, is_whole, streams=True)[0]

    def states(self, origin: Value, loaded: list[State], reporter: Reporter) -> list[State]:
        """Follows what `load` gave to the items. Those that are not the piece's become `zero`."""
        piece, first = self._piece, origin + self._lane * self._run
        states = [Var(state) for state in self._lifted(first, loaded, reporter)]
        with when((origin < piece.start) | (origin + self.size > piece.stop), likely=False):
            for k, state in enumerate(states):
                is_own = (first + k >= piece.start) & (first + k < piece.stop)
                state.value = where(is_own, state.value, self._source.ring.zero())
        return [state.value for state in states]

    def _lifted(self, place: Value, loaded: list[State], reporter: Reporter) -> list[State]:
        source, run = self._source, self._run
        first, count = self._piece.base + place, self._piece.stop - place
        # An item that was not loaded leads to edge 0 or row 0. That is cheaper than asking, and harms only a loop.
        wanted = [count > k if source.order or source.ring.lift_may_loop else True for k in range(run)]
        entries = source.trace([first + k for k in range(run)], wanted, loaded)
        states = source.states(entries)
        if source.gather and source.gather_fault:
            with when(functools.reduce(operator.or_, [~each.is_in_range for each in entries]), likely=False):
                for k in plain_loop(0, minimum(count, run)):
                    (entry,) = source.trace([first + k], [True])
                    with when(entry.is_kept):
                        reporter.check_index(source.gather_fault, entry.edge, entry.row, source.rows)
        return states
