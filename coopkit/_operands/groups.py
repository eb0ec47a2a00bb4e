"""A plan's groups, and the ways between their forms.

A back end combines them in one of two ways. Through the plan's order, each group is a segment, but its rows are read
and written at random. Where a table can hold a running total for each group, the rows are instead walked as they lie.
They are cut into spans, and a first pass totals each span. For a scan, a scan down those totals then gives each span
its first table, and a second pass stores the results.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._dtypes import int32, int64
from .._stage import Int, State, constant, is_within, maximum, where
from .derived import Sum, copy_of, number_like, sum_of, zeros
from .sink import Results
from .source import Items
from .views import View


class Grouping(NamedTuple):
    keys: View  # each row's group. A row whose entry is out of range is dropped.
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


def grouped(backend: Any, index: View, size: int, mask: View | None, order: View | None = None) -> tuple[View, View]:
    """An order of all the edges and the offsets of `size` groups. Edges that are masked or out of range come last."""
    keys, offsets = backend.scratch(int32, index.shape), backend.scratch(int32, (size + 2,))
    order = order or backend.scratch(int32, index.shape)
    if index.size:
        fields = [index, number_like(size, index.shape), *([mask] if mask else [])]
        backend.scale(Items(_KEYS, fields), Results(_KEYS, [keys]))
    backend.group(keys, order, offsets)
    return order, offsets.rows(0, size + 1)


def number_segments(backend: Any, offsets: View, is_partial: bool, out: View) -> None:
    """Each row's segment. That is scanned from its own number, so a row in none gets -1."""
    if out.size:
        items = Items(_LARGEST, [number_like(-1, out.shape)], window=offsets if is_partial else None)
        numbers = View.counting((offsets.shape[0] - 1,), (0,))
        backend.scan(items, Results(_LARGEST, [out], [numbers]), (0,), False, False, offsets)


def to_starts(backend: Any, counts: View, starts: View | None = None) -> None:
    """Each count's start, if they are laid end to end. Without `starts`, those replace the counts."""
    sums = sum_of((counts.dtype,), (int32,))
    backend.scan(Items(sums, [counts]), Results.starting(sums, [starts or counts]), (0,), True, False)


def copy_into(backend: Any, values: View, out: View) -> None:
    copy = copy_of((out.dtype,))
    backend.scale(Items(copy, [values]), Results(copy, [out]))


def clear(backend: Any, out: View) -> None:
    copy_into(backend, zeros(out.dtype, out.shape), out)


def permute(backend: Any, values: View, rows: View, out: View) -> None:
    copy_into(backend, values, out.through(rows))
