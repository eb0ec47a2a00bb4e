"""The parts of a plan, from what `distinct.py` found and the size that the host has read."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._dtypes import int32
from .._stage import Value, when, where
from .._stage.records import Int64
from .backend import Backend
from .derived import copy_of
from .distinct import Found, slots_for
from .each import Batch
from .groups import Grouping, grouped, to_starts
from .keys import Keys
from .sink import Results
from .source import Items
from .views import Views


class Numbering(NamedTuple):
    keys: Keys
    distinct: tuple[Any, ...]  # an array for each column
    size: Int64
    rows: Int64
    order: Any
    groups: Any  # of each row
    numbers: Any  # the group of each slot, or of each sorted row, where that replaces the count of the heads before it
    slots: Any = None
    heads: Any = None
    offsets: Any = None

    def group(self, number: Value) -> Value:
        return where(number < self.size, number.to(int32), -1)  # type: ignore[no-any-return]

    def store_key(self, number: Value, row: Value) -> None:
        with when(number < self.size):
            for column, out in zip(self.keys.columns, self.distinct):
                out.store(number, column.standard(row))


def number_slots(numbering: Numbering, batch: Batch) -> None:
    for number, exists in batch:
        with when(exists):
            row = numbering.order.load(number)
            numbering.numbers.store(numbering.slots.load(row), numbering.group(number))
            numbering.store_key(number, row)


def number_rows(numbering: Numbering, batch: Batch) -> None:
    slots = [numbering.slots.load(*each) for each in batch]
    for (row, exists), group in zip(batch, [numbering.numbers.load(slot) for slot in slots]):
        numbering.groups.store(row, group, exists)


def number_sorted_rows(numbering: Numbering, batch: Batch) -> None:
    loaded = [[each.load(*own) for each in (numbering.order, numbering.numbers, numbering.heads)] for own in batch]
    for (place, exists), (row, earlier, is_head) in zip(batch, loaded):
        number = earlier + is_head - 1
        numbering.numbers.store(place, numbering.group(number), exists)
        numbering.offsets.store(numbering.size, place + 1, (place == numbering.rows - 1) & (number < numbering.size))
        with when(is_head):
            numbering.offsets.store(number, place)
            numbering.store_key(number, row)


def _numbering(keys: Keys, found: Found, plan: Grouping, distinct: Views, numbers: Any) -> Numbering:
    arrays = tuple([each.data for each in distinct])
    return Numbering(keys, arrays, distinct[0].size, plan.keys.shape[0], found.order.data, plan.keys.data, numbers.data)


def number_sorted(backend: Backend, keys: Keys, found: Found, plan: Grouping, distinct: Views) -> None:
    """The plan's order is the one that was found."""
    to_starts(backend, found.heads, earlier := backend.scratch(int32, plan.keys.shape))
    numbering = _numbering(keys, found, plan, distinct, earlier)
    backend.for_each(
        number_sorted_rows, numbering.rows, numbering._replace(heads=found.heads.data, offsets=plan.offsets.data)
    )
    backend.permute(earlier, found.order, plan.keys)


def number_hashed(backend: Backend, keys: Keys, found: Found, plan: Grouping, distinct: Views, drops: bool) -> None:
    """It leaves the order and the offsets alone if they are empty."""
    numbers = backend.scratch(int32, (slots_for(plan.keys.shape[0]),))
    numbering = _numbering(keys, found, plan, distinct, numbers)._replace(slots=found.slots.data)
    backend.for_each(number_slots, numbering.size + drops, numbering)
    backend.for_each(number_rows, numbering.rows, numbering)
    if drops:
        copy, offsets = copy_of((int32,)), grouped(backend, plan.keys, plan.size, None, plan.order)[1]
        backend.scale(Items(copy, [offsets]), Results(copy, [plan.offsets]))
    elif plan.order.size:
        backend.group(*plan)
