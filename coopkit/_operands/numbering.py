"""The parts of a plan, from what `distinct.py` found and the size that the host has read."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._dtypes import int32
from .._stage import Value, when, where
from .._stage.records import Int64
from .backend import Backend
from .distinct import Found, slots_for
from .each import Batch
from .groups import to_starts
from .keys import Keys
from .views import View, Views


class Distinct(NamedTuple):
    keys: Keys
    out: tuple[Any, ...]  # an array for each column
    size: Int64  # a group with this number is that of the dropped rows
    order: Any  # of the rows that were sorted

    @classmethod
    def of(cls, keys: Keys, found: Found, out: Views) -> Distinct:
        return cls(keys, tuple([each.data for each in out]), out[0].size, found.order.data)

    def store(self, group: Value, place: Value) -> None:
        with when(group < self.size):
            for column, out in zip(self.keys.columns, self.out):
                out.store(group, column.standard(self.order.load(place)))


class Hashed(NamedTuple):
    distinct: Distinct
    slots: Any
    by_slot: Any  # the group in each
    by_row: Any


def number_slots(hashed: Hashed, batch: Batch) -> None:
    distinct = hashed.distinct
    for group, exists in batch:
        with when(exists):
            slot = hashed.slots.load(distinct.order.load(group))
            hashed.by_slot.store(slot, where(group < distinct.size, group, -1))
            distinct.store(group, group)


def number_rows(hashed: Hashed, batch: Batch) -> None:
    slots = [hashed.slots.load(*each) for each in batch]
    for (row, exists), group in zip(batch, [hashed.by_slot.load(slot) for slot in slots]):
        hashed.by_row.store(row, group, exists)


def find_index(backend: Backend, distinct: Distinct, found: Found, index: View, has_dropped: bool) -> None:
    """Of rows that were hashed. It also stores the keys."""
    hashed = Hashed(distinct, found.slots.data, backend.scratch(int32, (slots_for(index.size),)).data, index.data)
    backend.for_each(number_slots, distinct.size + has_dropped, hashed)
    backend.for_each(number_rows, index.size, hashed)


class Sorted(NamedTuple):
    distinct: Distinct
    heads: Any
    earlier: Any  # how many heads come before each row
    offsets: Any
    rows: Int64


def note_heads(arguments: Sorted, batch: Batch) -> None:
    distinct, heads, earlier, offsets, rows = arguments
    for (place, _), (is_head, group) in zip(batch, [(heads.load(*each), earlier.load(*each)) for each in batch]):
        offsets.store(group, place, is_head)
        offsets.store(distinct.size, rows, (place == rows - 1) & (group + is_head == distinct.size))


def store_keys(arguments: Sorted, batch: Batch) -> None:
    for group, exists in batch:
        arguments.distinct.store(group, arguments.offsets.load(group, exists))


def find_offsets(backend: Backend, distinct: Distinct, found: Found, offsets: View) -> None:
    """Of rows that were all sorted. It also stores the keys."""
    to_starts(backend, found.heads, earlier := backend.scratch(int32, found.heads.shape))
    arguments = Sorted(distinct, found.heads.data, earlier.data, offsets.data, earlier.size)
    backend.for_each(note_heads, earlier.size, arguments)
    backend.for_each(store_keys, max(distinct.size, 1), arguments)
