"""Finds the distinct keys, in order, before anyone knows how many there are. `numbering.py` then makes the plan.

Each row looks its key up in a hash table, and only one row of each key is sorted. If the table
fills up, the keys are so many that hashing would save little, and all the rows are sorted instead.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

from .._dtypes import bool_, int32, uint64
from .._stage import State, Value, Var, as_value, repeat, when, where
from .._stage.records import Fixed, Int32
from .backend import Backend
from .derived import sum_of
from .each import Batch, in_any_lane
from .groups import to_starts
from .keys import Keys
from .pairs import Pairs
from .sink import Results
from .source import Items
from .views import View

FEWEST_HASHED_ROWS = 1 << 14
# A table has a slot for every few rows while it fits the cache. Beyond, finding it too small would cost too much.
CACHED_SLOTS, ROWS_PER_SLOT, ROWS_PER_UNCACHED_SLOT = 1 << 22, 4, 16
_MOST_PROBES = 64  # which a table that is a third full as good as never takes
_EMPTY = 0
_SALT, _MULTIPLIERS = 0x243F6A8885A308D3, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # of pi, and of SplitMix64


class Summary(NamedTuple):
    """All that the host waits for."""

    heads: Any  # which means nothing unless all rows are sorted
    dropped: Any  # rows
    sorts_all: Any
    listed: Any  # how many rows are sorted


class Found(NamedTuple):
    summary: View
    slots: View  # each row's, in the table
    order: View  # of the rows that were sorted
    heads: View  # whether each of those has another key than the one before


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
        self.summary.sorts_all.store(0, 1)

    def is_given_up(self) -> Value:
        return in_any_lane(self.summary.sorts_all.peek(0) != 0)


def clear_table(table: Table, batch: Batch) -> None:
    for slot, _ in batch:
        table.fingerprints.store(slot, _EMPTY, slot < table.size)
        with when(slot == 0):
            table.summary.sorts_all.store(0, table.size == 0)
            table.summary.dropped.store(0, 0)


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
        table.summary.listed.store(0, place + is_filled, slot == table.size - 1)


class Sorting(NamedTuple):
    keys: Keys
    summary: Summary
    pairs: Pairs
    word: Fixed
    is_first: bool
    order: Any = None
    heads: Any = None


def start_sort(sorting: Sorting, batch: Batch) -> None:
    summary, pairs = sorting.summary, sorting.pairs
    for _, exists in batch:
        with when(exists):
            pairs.differences.store(0, 0)
            pairs.length.store(0, 0)
            if sorting.is_first:
                pairs.side.store(0, 0)
                summary.listed.store(0, pairs.capacity, summary.sorts_all.load(0) != 0)


def load_words(sorting: Sorting, batch: Batch) -> None:
    words, rows = sorting.pairs.current()
    is_new = sorting.is_first and sorting.summary.sorts_all.load(0) != 0
    own = [where(is_new, place, rows.load(place, where(is_new, False, exists))) for place, exists in batch]
    loaded = [sorting.keys.words(row, exists)[sorting.word] for row, (_, exists) in zip(own, batch)]
    for (place, exists), row, word in zip(batch, own, loaded):
        words.store(place, word, exists)
        if sorting.is_first:
            rows.store(place, row, is_new & exists)


def look_for_disorder(sorting: Sorting, batch: Batch) -> None:
    """Keys often come in order already. The sort then finds no pairs to move."""
    (words, _), length = sorting.pairs.current(), sorting.pairs.length
    with when(length.peek(0) == 0):
        falls = [words.load(place, on) < words.load(place - 1, (place > 0) & on) for place, on in batch]
        with when(functools.reduce(operator.or_, falls)):
            length.store(0, sorting.summary.listed.load(0))


def mark_heads(sorting: Sorting, batch: Batch) -> None:
    arrays = sorting.pairs.current()
    loaded = [
        [each.load(place - back, (place >= back) & on) for each in arrays for back in (0, 1)] for place, on in batch
    ]
    for (place, exists), (word, word_before, row, row_before) in zip(batch, loaded):
        is_head = (place == 0) | (word != word_before)
        if len(sorting.keys.widths()) > 1:
            is_head |= sorting.keys.differ(row, row_before, ~is_head & exists)
        sorting.order.store(place, row, exists)
        sorting.heads.store(place, is_head, exists)


class Flagging(NamedTuple):
    keys: Keys
    flags: Any


def flag_dropped(arguments: Flagging, batch: Batch) -> None:
    for (row, exists), flag in zip(batch, [arguments.keys.is_dropped(*each) for each in batch]):
        arguments.flags.store(row, flag, exists)


def flag_filled(table: Table, batch: Batch) -> None:
    for slot, exists in batch:
        table.places.store(slot, table.fingerprints.load(slot, exists) != _EMPTY, exists)


def _count(backend: Backend, flags: View, total: View) -> None:
    sums = sum_of((bool_,), (int32,))
    backend.reduce(Items(sums, [flags]), Results.starting(sums, [total.broadcast(flags.shape) or total]), (0,))


def _hash(backend: Backend, keys: Keys, summary: Summary, slots: View, listed: View) -> None:
    rows, size = listed.shape[0] // 2, slots_for(listed.shape[0] // 2)
    fingerprints, owners, places = (backend.scratch(dtype, (size,)) for dtype in (uint64, int32, int32))
    shift = 64 - (size - 1).bit_length()
    table = Table(keys, summary, fingerprints.data, owners.data, slots.data, size, shift, places.data, listed.data)
    backend.for_each(clear_table, max(size, 1), table)
    if size:
        backend.for_each(hash_rows, rows, table)
        if len(keys.widths()) > 1:
            backend.for_each(compare_with_owners, rows, table)
        backend.for_each(flag_filled, size, table)
        to_starts(backend, places)
        backend.for_each(list_owners, size, table)


def find_distinct(backend: Backend, keys: Keys, found: Found) -> None:
    """There must be some rows."""
    (count,), cells = found.order.shape, Summary(*[found.summary.rows(k, 1) for k in range(len(Summary._fields))])
    summary = Summary(*[each.data for each in cells])
    words, rows = backend.scratch(uint64, (2 * count,)), backend.scratch(int32, (2 * count,))
    _hash(backend, keys, summary, found.slots, rows)
    if keys.may_drop:
        backend.for_each(flag_dropped, count, Flagging(keys, found.heads.data))
        _count(backend, found.heads, cells.dropped)
    length_side_and_differences = [backend.scratch(dtype, (1,)).data for dtype in (int32, int32, uint64)]
    pairs, widths = Pairs(words.data, rows.data, count, *length_side_and_differences), keys.widths()
    for word in reversed(range(len(widths))):
        sorting = Sorting(keys, summary, pairs, Fixed(word), word == len(widths) - 1)
        backend.for_each(start_sort, 1, sorting)
        backend.for_each(load_words, count, sorting, cells.listed)
        backend.for_each(look_for_disorder, count, sorting, cells.listed)
        pairs = backend.sort_pairs(pairs, sum(widths[word]))
    sorting = sorting._replace(pairs=pairs, order=found.order.data, heads=found.heads.data)
    backend.for_each(mark_heads, count, sorting, cells.listed)
    _count(backend, found.heads, cells.heads)
