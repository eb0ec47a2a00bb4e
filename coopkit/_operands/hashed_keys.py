"""Groups rows whose keys repeat often: each looks its key up in a hash table, and only one row of each key is sorted.

If the table fills up, the keys are so many that hashing would save little. `sorted_keys.py` then takes over.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

from .._dtypes import int32, uint64
from .._stage import State, Value, Var, as_value, repeat, when, where
from .._stage.records import Int32
from .backend import Backend
from .each import Batch, in_any_lane
from .groups import to_starts
from .keys import Keys
from .pairs import Pairs
from .sorted_keys import Distinct, Summary, count_dropped, sort_rows
from .views import View

FEWEST_HASHED_ROWS = 1 << 14
# A table has a slot for every few rows while it fits the cache. Beyond, finding it too small would cost too much.
CACHED_SLOTS, ROWS_PER_SLOT, ROWS_PER_UNCACHED_SLOT = 1 << 22, 4, 16
_MOST_PROBES = 64  # which a table that is a third full as good as never takes
_EMPTY = 0
_SALT, _MULTIPLIERS = 0x243F6A8885A308D3, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # of pi, and of SplitMix64


def slots_for(rows: int) -> int:
    if rows < FEWEST_HASHED_ROWS:
        return 0
    return 1 << max(min(CACHED_SLOTS, rows // ROWS_PER_SLOT), rows // ROWS_PER_UNCACHED_SLOT).bit_length() - 1


def _fingerprint(words: State) -> Value:
    """Each step can be undone, so keys of one word keep apart."""
    mixed = as_value(_SALT, uint64)
    for word in words:
        mixed ^= word
        for multiplier in _MULTIPLIERS:
            mixed = (mixed ^ mixed >> 32) * multiplier
    return mixed


class Table(NamedTuple):
    keys: Keys
    summary: Summary
    fingerprints: Any
    owners: Any  # the row that filled each slot
    slots: Any
    size: Int32
    shift: Int32  # from a fingerprint to its first slot
    places: Any  # of each filled slot, among those
    listed: Any  # their owners

    def give_up(self) -> None:
        self.summary.has_given_up.store(0, 1)

    def is_given_up(self) -> Value:
        return in_any_lane(self.summary.has_given_up.peek(0) != 0)


def clear_table(table: Table, batch: Batch) -> None:
    for slot, exists in batch:
        table.fingerprints.store(slot, _EMPTY, exists)
        with when(slot == 0):
            table.summary.clear()


def hash_rows(table: Table, batch: Batch) -> None:
    """A slot never changes once it is filled, so only an empty one can have been seen out of date."""
    fingerprints = [_fingerprint(words) for words in [table.keys.words(*each) for each in batch]]
    with when(~table.is_given_up()):
        slots = [Var((each >> table.shift.to(uint64)).to(int32)) for each in fingerprints]
        seen = [
            Var(where(on, table.fingerprints.peek(slot.value), own))
            for slot, own, (_, on) in zip(slots, fingerprints, batch)
        ]
        probes = Var(0)

        def is_searching() -> Value:
            return functools.reduce(operator.or_, [each.value != own for each, own in zip(seen, fingerprints)])

        for _ in repeat(lambda: in_any_lane(is_searching()) & (probes.value < _MOST_PROBES)):
            for (row, _), slot, found, own in zip(batch, slots, seen, fingerprints):
                with when((found.value == _EMPTY) & (own != _EMPTY)):
                    before = table.fingerprints.swap(slot.value, _EMPTY, own)
                    table.owners.store(slot.value, row, before == _EMPTY)
                    found.value = where(before == _EMPTY, own, before)
            for slot, found, own in zip(slots, seen, fingerprints):
                with when(found.value != own):
                    slot.value = (slot.value + 1) & (table.size - 1)
                    found.value = table.fingerprints.peek(slot.value)
            probes.value += 1
        for (row, exists), slot, found, own in zip(batch, slots, seen, fingerprints):
            table.slots.store(row, slot.value, exists)
            with when(((found.value != own) | (own == _EMPTY)) & exists, likely=False):
                table.give_up()


def compare_with_owners(table: Table, batch: Batch) -> None:
    """Two keys of several words may have one fingerprint."""
    with when(~table.is_given_up()):
        owners = [table.owners.load(slot) for slot in [table.slots.load(*each) for each in batch]]
        differ = [table.keys.differ(row, owner, exists) for (row, exists), owner in zip(batch, owners)]
        with when(functools.reduce(operator.or_, differ), likely=False):
            table.give_up()


def list_owners(table: Table, batch: Batch) -> None:
    for slot, exists in batch:
        is_filled, place = table.fingerprints.load(slot, exists) != _EMPTY, table.places.load(slot, exists)
        table.listed.store(place, table.owners.load(slot, is_filled), is_filled)
        table.summary.keys.store(0, place + is_filled, slot == table.size - 1)


def flag_filled(table: Table, batch: Batch) -> None:
    for slot, exists in batch:
        table.places.store(slot, table.fingerprints.load(slot, exists) != _EMPTY, exists)


def hash_keys(backend: Backend, keys: Keys, summary: View, slots: View, listed: View) -> None:
    """Finds each row's slot, and lists a row of each key. `listed` is as long as the table."""
    rows, size, cells = slots.size, listed.size, Summary.of(summary)
    fingerprints, owners, places = (backend.scratch(dtype, (size,)) for dtype in (uint64, int32, int32))
    shift = 64 - (size - 1).bit_length()
    table = Table(keys, cells, fingerprints.data, owners.data, slots.data, size, shift, places.data, listed.data)
    backend.for_each(clear_table, size, table)
    backend.for_each(hash_rows, rows, table)
    if len(keys.widths()) > 1:
        backend.for_each(compare_with_owners, rows, table)
    backend.for_each(flag_filled, size, table)
    to_starts(backend, places)
    backend.for_each(list_owners, size, table)
    count_dropped(backend, keys, rows, summary)


class Numbering(NamedTuple):
    distinct: Distinct
    pairs: Pairs  # with a row of each key
    slots: Any
    by_slot: Any  # the group in each
    by_row: Any


def number_slots(numbering: Numbering, batch: Batch) -> None:
    distinct, (_, rows) = numbering.distinct, numbering.pairs.current()
    for group, exists in batch:
        with when(exists):
            row = rows.load(group)
            numbering.by_slot.store(numbering.slots.load(row), where(group < distinct.size, group, -1))
            distinct.store(group, row)


def number_rows(numbering: Numbering, batch: Batch) -> None:
    slots = [numbering.slots.load(*each) for each in batch]
    for (row, exists), group in zip(batch, [numbering.by_slot.load(slot) for slot in slots]):
        numbering.by_row.store(row, group, exists)


def find_index(backend: Backend, distinct: Distinct, slots: View, listed: View, count: int, index: View) -> None:
    """From what `hash_keys` found, which is `count` keys. It also stores those."""
    pairs, by_slot = sort_rows(backend, distinct.keys, count, listed), backend.scratch(int32, listed.shape)
    numbering = Numbering(distinct, pairs, slots.data, by_slot.data, index.data)
    backend.for_each(number_slots, count, numbering)
    backend.for_each(number_rows, index.size, numbering)
