"""A warp's windows of items, read through whichever of a plan's order, a gather and weights there are."""

from __future__ import annotations

import functools
import operator

from ..._coop.ptx import WARP
from ..._operands import StagedItems
from ..._ring import BoundRing
from ..._stage import State, Value, Var, is_within, loop, minimum, when, where
from ..runtime.faults import Reporter
from .memory import all_aligned, load_runs
from .segment_ends import Piece
from .tiles import count_up_to


class Windows:
    """A window starts at the place `origin` of a piece, and each lane takes `run` consecutive items of it."""

    def __init__(self, ring: BoundRing, items: StagedItems, piece: Piece, lane: Value, run: int) -> None:
        self._ring, self._items, self._piece, self._lane, self._run = ring, items, piece, lane, run
        self.size = WARP * run
        self._by_edge = [items.gather, *items.weights] if items.gather else [*items.x, *items.weights]
        streamed = [items.order] if items.order else self._by_edge
        self._streamed = [array.from_item(piece.base) for array in streamed]
        # The last origin whose window can be read in vectors, without leaving the arrays.
        last_inside = count_up_to(items.count - piece.base, 2**31 - 1) - self.size
        self._last_whole = where(all_aligned(streamed, run), last_inside, -1)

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
                state.value = where(is_own, state.value, self._ring.zero())
        return [state.value for state in states]

    def _lifted(self, place: Value, loaded: list[State], reporter: Reporter) -> list[State]:
        ring, items, run = self._ring, self._items, self._run
        first, count = self._piece.base + place, self._piece.stop - place
        edges, wanted = [first + k for k in range(run)], [count > k for k in range(run)]
        # Each step issues all its loads before the next needs any of them.
        if items.order:
            edges = [each[0] for each in loaded]
            wanted = [each & is_within(edge, items.count) for each, edge in zip(wanted, edges)]
            loaded = [tuple(array.load(edge, each) for array in self._by_edge) for edge, each in zip(edges, wanted)]
        first_weight = 1 if items.gather else len(items.x)
        rows, values = edges, [each[:first_weight] for each in loaded]
        if items.gather:
            rows = [each[0] for each in loaded]
            # An item that was not loaded reads row 0, which is harmless, and cheaper than asking.
            wanted = [is_within(row, items.rows) for row in rows]
            values = [tuple(array.load(row, each) for array in items.x) for row, each in zip(rows, wanted)]
        states = [
            ring.lift(value, items.position(edge, row), each[first_weight:] or None)
            for value, edge, row, each in zip(values, edges, rows, loaded)
        ]
        if not items.gather:
            return states
        with when(~functools.reduce(operator.and_, wanted), likely=False):
            for k in loop(0, minimum(count, run)):
                edge = items.order.load(first + k) if items.order else first + k
                with when(is_within(edge, items.count)):
                    reporter.check_index(items.types.gather_fault, edge, items.gather.load(edge), items.rows)
        return [where(each, state, ring.zero()) for each, state in zip(wanted, states)]
