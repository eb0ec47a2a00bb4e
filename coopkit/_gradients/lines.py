"""How a forward call grouped its items into *lines*: the rows, columns, segments or groups that it combined."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .._dtypes import int32, int64
from .._operands.backend import Backend
from .._operands.derived import Sum, number_like
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import Axes, Shape, View, Views
from .._ring import StagedRing
from .._stage import Int, State, is_within, where


class _Keys(Sum):
    """From an index, its limit and a mask to a key, which is the limit for an edge that is dropped."""

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        index, limit, *mask = item
        return (where(is_within(index, limit) & (mask[0] if mask else True), index.to(int64), limit).to(int32),)


class _Numbers(Sum):
    """A scan of zeros from each segment's number. Its own `zero`, which rows in no segment get, is -1."""

    def zero(self) -> State:
        return (super().zero()[0] - 1,)

    def add(self, a: State, b: State) -> State:
        return (where(a[0] > b[0], a[0], b[0]),)


@functools.cache
def _ring(kind: type[Sum]) -> Sum:
    ring = kind((int32,), (int32,))
    ring.key, ring.native = kind.__name__, (None,)
    return ring


def grouped(backend: Backend, index: View, size: int, mask: View | None) -> tuple[View, View]:
    """An order of all the edges and the offsets of `size` groups. Edges that are masked or out of range come last."""
    keys, order, offsets = (backend.scratch(int32, shape) for shape in (index.shape, index.shape, (size + 2,)))
    if index.size:
        fields = [index, number_like(size, index.shape), *[mask] * bool(mask)]
        backend.scale(Items(_ring(_Keys), fields), Results(_ring(_Keys), [keys]))  # type: ignore[arg-type]
    backend.group(keys, order, offsets)
    return order, offsets.rows(0, size + 1)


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

    @property
    def shape(self) -> Shape:
        length = 1 if self.number is None else self.number
        return tuple([length if axis in self.along else own for axis, own in enumerate(self.items)])

    def as_seeds(self, views: Views) -> list[View]:
        """Arrays by line, as the back ends take them."""
        return [each.broadcast(self.items if self.number is None else self.shape) or each for each in views]

    def sorted(self, backend: Backend, mask: View | None) -> Lines:
        if self.keys is None or self.order:
            return self
        order, offsets = grouped(backend, self.keys, self.shape[0], mask)
        return self._replace(order=order, offsets=offsets, is_partial=True)

    def with_keys(self, backend: Backend) -> Lines:
        if self.keys or not self.offsets:
            return self
        ring, index = _ring(_Numbers), backend.scratch(int32, self.items[:1])
        if index.size:
            items = Items(ring, [number_like(-1, index.shape)], window=self.offsets if self.is_partial else None)
            numbers = View.counting(self.shape[:1], (0,))
            backend.scan(items, Results(ring, [index], [numbers]), (0,), False, False, self.offsets)
        return self._replace(keys=index)

    def reduce(self, backend: Backend, ring: StagedRing, fields: Views, out: Views, initial: Views) -> None:
        """The lines must be sorted, and there must be some."""
        results = Results(ring, self.as_seeds(out), self.as_seeds(initial))
        if self.offsets is None:
            return backend.reduce(Items(ring, fields), results, self.along)
        window = self.offsets if self.is_partial and not self.order else None
        backend.segmented_reduce(Items(ring, fields, None, window, self.order), self.offsets, results)

    def scan(self, backend: Backend, fields: Views, results: Results, reverse: bool) -> None:
        """An exclusive scan. The items and the results must be `in_order`."""
        items = Items(results.ring, fields, window=self.offsets if self.is_partial else None)
        results = Results(results.ring, results.out, *map(self.as_seeds, results[2:]))
        backend.scan(items, results, self.along, True, reverse, self.offsets)

    def in_order(self, views: Sequence[View]) -> list[View]:
        return [each.through(self.order) if self.order else each for each in views]
