"""A plan's groups, and the two ways in which a back end scans them.

Through the plan's order, each group is a segment, but its rows are read and written at random. Where a table can hold
a running total for each group, the rows are instead walked as they lie. They are cut into spans: a first pass totals
each span, a scan down those totals gives each span its first table, and a second pass stores the results.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from .._ring import StagedRing
from .._stage import Int, State
from .derived import words_of
from .sink import Results
from .source import Items
from .views import View


class Grouping(NamedTuple):
    index: View  # each row's group. A row whose entry is out of range is dropped.
    order: View  # all the rows, those that are dropped last
    offsets: View

    @property
    def size(self) -> int:
        return self.offsets.shape[0] - 1

    def as_segments(self, items: Items, results: Results) -> tuple[Items, Results]:
        """For a scan by `offsets`."""
        x, out = ([each.through(self.order) for each in views] for views in (items.x, results.out))
        mask = items.mask and items.mask.through(self.order)
        return Items(items.ring, x, mask, self.offsets, positions=self.order), Results.starting(results.ring, out)


class _States(StagedRing):
    """Combines a ring's states as they are stored between passes. A failure code is one more field of them."""

    has_lift = has_finish = False

    def __init__(self, ring: StagedRing) -> None:
        self._ring, self.key, self.runtime = ring, f"states {ring.key}", ring.runtime
        self.inputs = self.outputs = self.dtypes = self.field_dtypes = ring.dtypes
        self.input_words = self.words = words_of(ring.dtypes)
        self.zero_numbers = (*(ring.zero_numbers or ()), *[ring.dtypes[-1].numpy.type(0)] * ring.can_fail)
        self.commutative, self.native = ring.commutative, ring.native

    def zero(self) -> State:
        return self._ring.zero()

    def cast(self, item: State) -> State:
        return item

    def add(self, a: State, b: State) -> State:
        return self._ring.add(a, b)

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return item

    def finish(self, state: State) -> State:
        return state


states_of = functools.cache(_States)
