"""How a forward call grouped its items into *lines*: the rows, columns, segments or groups that it combined."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._dtypes import int32, int64
from .._operands.backend import Backend
from .._operands.derived import Sum, number_like
from .._operands.groups import Grouping
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import Axes, Shape, View, Views
from .._ring import StagedRing
from .._stage import Int, State, constant, is_within, maximum, where


class _Keys(Sum):
    """From an index, its limit and a mask to a key, which is the limit for an edge that is dropped."""

    def __init__(self) -> None:
        super().__init__((int32,), (int32,))
        self.key = "keys"

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        index, limit, *mask = item
        return (where(is_within(index, limit) & (mask[0] if mask else True), index.to(int64), limit).to(int32),)


class _Largest(Sum):
    """Of numbers from -1 up."""

    def __init__(self) -> None:
        super().__init__((int32,), (int32,))
        self.key, self.zero_numbers, self.native = "largest", (int32.numpy.type(-1),), ("max",)

    def zero(self) -> State:
        return (constant(-1, int32),)

    def add(self, a: State, b: State) -> State:
        return (maximum(a[0], b[0]),)


_KEYS, _LARGEST = _Keys(), _Largest()


def grouped(backend: Backend, index: View, size: int, mask: View | None) -> tuple[View, View]:
    """An order of all the edges and the offsets of `size` groups. Edges that are masked or out of range come last."""
    keys, order, offsets = (backend.scratch(int32, shape) for shape in (index.shape, index.shape, (size + 2,)))
    if index.size:
        fields = [index, number_like(size, index.shape), *([mask] if mask else [])]
        backend.scale(Items(_KEYS, fields), Results(_KEYS, [keys]))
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
    stay_put: bool = False  # whether a scan takes the rows as they lie, and not in `order`; it then has no seeds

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
        """Each segment is scanned from its own number, so a row in none gets -1."""
        if self.keys or not self.offsets:
            return self
        ring, index = _LARGEST, backend.scratch(int32, self.items[:1])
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
        if self.stay_put and self.keys and self.order and self.offsets:
            groups = Grouping(self.keys, self.order, self.offsets)
            return backend.scan_groups(Items(results.ring, fields), results, groups, True, reverse)
        items = Items(results.ring, fields, window=self.offsets if self.is_partial else None)
        results = Results(results.ring, results.out, *map(self.as_seeds, results[2:]))
        backend.scan(items, results, self.along, True, reverse, self.offsets)

    def in_order(self, views: Sequence[View]) -> list[View]:
        return [each.through(self.order) if self.order and not self.stay_put else each for each in views]
