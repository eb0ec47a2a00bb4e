"""How a forward call grouped its items into *lines*: the rows, columns, segments or groups that it combined."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._dtypes import DType, int32, int64
from .._operands.backend import Backend
from .._operands.faults import Check, Fault
from .._operands.groups import Grouping, grouped, number_segments
from .._operands.products import reduce_in_tiles
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, Axes, Shape, View, Views
from .._ring import StagedRing


class Lines(NamedTuple):
    """Along some axes, or else by `offsets`, or by `keys` with or without its plan's `order` and `offsets`.

    An array with an entry for each line has the rank of the items.
    """

    items: Shape
    along: Axes = (0,)
    offsets: View | None = None
    is_partial: bool = False  # whether some rows may be in no line
    keys: View | None = None
    order: View | None = None
    number: int | None = None  # unless they are dense
    stay_put: bool = False  # whether a scan takes the rows as they lie, and not in `order`; it then has no seeds

    @property
    def shape(self) -> Shape:
        length = 1 if self.number is None else self.number
        return tuple([length if axis in self.along else own for axis, own in enumerate(self.items)])

    @property
    def rows(self) -> int:
        """The length of a dense line, or of all the segments of a column together."""
        return math.prod([self.items[axis] for axis in self.along])

    @property
    def across(self) -> Axes:
        return tuple([axis for axis in range(len(self.items)) if axis not in self.along])

    @property
    def places(self) -> View:
        """Each item's place in its dense line, or else its row."""
        return View.counting(self.items, self.along)

    @property
    def place_dtype(self) -> DType:
        return int64 if self.rows > INT32_LIMIT else int32

    @property
    def offsets_checks(self) -> list[Check]:
        """A plan's offsets are our own, and need none."""
        if not self.offsets or self.order or self.keys:
            return []
        return [Check(Fault.PARTIAL_OFFSETS if self.is_partial else Fault.OFFSETS, self.offsets, self.rows)]

    def require_columns_within_limit(self) -> None:
        if (columns := math.prod([self.items[axis] for axis in self.across])) > INT32_LIMIT:
            raise ValueError(f"a row of x has {columns} items; the limit is {INT32_LIMIT}")

    def as_seeds(self, views: Views) -> list[View]:
        """Arrays by line, as the back ends take them."""
        return [each.broadcast(self.items if self.number is None else self.shape) for each in views]

    def sorted(self, backend: Backend, mask: View | None) -> Lines:
        if self.keys is None or self.offsets:
            return self
        order, offsets = grouped(backend, self.keys, self.shape[0], mask)
        return self._replace(order=order, offsets=offsets, is_partial=True)

    def with_keys(self, backend: Backend) -> Lines:
        if self.keys or not self.offsets:
            return self
        number_segments(backend, self.offsets, self.is_partial, index := backend.scratch(int32, self.items[:1]))
        return self._replace(keys=index)

    def reduce(self, backend: Backend, ring: StagedRing, fields: Views, out: Views, initial: Views) -> None:
        """The lines must be sorted, and there must be some."""
        results = Results(ring, self.as_seeds(out), self.as_seeds(initial))
        if self.offsets is None:
            return reduce_in_tiles(backend, Items(ring, fields), results, self.along)
        window = self.offsets if self.is_partial and not self.order else None
        backend.segmented_reduce(Items(ring, fields, None, window, self.order), self.offsets, results)

    def scan(self, backend: Backend, fields: Views, results: Results, reverse: bool) -> None:
        """An exclusive scan. The items and the results must be `in_order`."""
        if self.stay_put and self.keys and self.order and self.offsets:
            groups = Grouping(self.keys, self.order, self.offsets)
            return backend.scan_groups(Items(results.ring, fields), results, groups, True, reverse)
        items = Items(results.ring, fields, window=self.offsets if self.is_partial else None)
        results = Results(results.ring, results.out, *map(self.as_seeds, results[2:]))
        backend.scan(items, results, self.along, True, reverse, self.offsets)

    def in_order(self, views: Sequence[View]) -> list[View]:
        return [each.through(self.order) if self.order and not self.stay_put else each for each in views]
