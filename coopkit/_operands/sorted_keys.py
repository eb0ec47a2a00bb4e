"""Groups rows by sorting their keys. The host reads how many groups there are before their offsets can be stored."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

from .._dtypes import bool_, int32, uint64
from .._stage import Value, when
from .._stage.records import Fixed, Int64
from .backend import Backend
from .derived import sum_of
from .each import Batch
from .groups import to_starts
from .keys import Keys
from .pairs import Pairs
from .sink import Results
from .source import Items
from .views import View, Views


class Summary(NamedTuple):
    """All that the host waits for."""

    keys: Any  # with that of the dropped rows
    dropped: Any  # rows
    has_given_up: Any  # only hashing does

    @classmethod
    def of(cls, summary: View) -> Summary:
        return cls(*[summary.rows(k, 1).data for k in range(len(cls._fields))])

    def clear(self) -> None:
        for cell in self:
            cell.store(0, 0)


class Distinct(NamedTuple):
    """Where the groups' keys go."""

    keys: Keys
    out: tuple[Any, ...]  # an array for each column
    size: Int64  # a group with this number is that of the dropped rows

    @classmethod
    def of(cls, keys: Keys, out: Views) -> Distinct:
        return cls(keys, tuple([each.data for each in out]), out[0].size)

    def store(self, group: Value, row: Value) -> None:
        with when(group < self.size):
            for column, out in zip(self.keys.columns, self.out):
                out.store(group, column.standard(row))


class Sorting(NamedTuple):
    keys: Keys
    pairs: Pairs
    word: Fixed
    is_first: bool
    listed: Any  # the rows to sort, unless they are all


def start_sort(sorting: Sorting, batch: Batch) -> None:
    pairs = sorting.pairs
    for _, exists in batch:
        for cell in (pairs.differences, pairs.length, *[pairs.side] * sorting.is_first):
            cell.store(0, 0, exists)


def load_words(sorting: Sorting, batch: Batch) -> None:
    words, rows = sorting.pairs.current()
    source = sorting.listed if sorting.is_first else rows
    own = [source.load(place, exists) if source else place for place, exists in batch]
    loaded = [sorting.keys.words(row, exists)[sorting.word] for row, (_, exists) in zip(own, batch)]
    for (place, exists), row, word in zip(batch, own, loaded):
        words.store(place, word, exists)
        if sorting.is_first:
            rows.store(place, row, exists)


def look_for_disorder(pairs: Pairs, batch: Batch) -> None:
    """Keys often come in order already. The sort then finds no pairs to move."""
    words, _ = pairs.current()
    with when(pairs.length.peek(0) == 0):
        falls = [words.load(place, on) < words.load(place - 1, (place > 0) & on) for place, on in batch]
        with when(functools.reduce(operator.or_, falls)):
            pairs.length.store(0, pairs.capacity)


def sort_rows(backend: Backend, keys: Keys, count: int, listed: View | None = None) -> Pairs:
    """The first `count` rows, or of the `listed` ones, with the first word of each one's key."""
    words, rows = backend.scratch(uint64, (2 * count,)), backend.scratch(int32, (2 * count,))
    length_side_and_differences = [backend.scratch(dtype, (1,)).data for dtype in (int32, int32, uint64)]
    pairs, widths = Pairs(words.data, rows.data, count, *length_side_and_differences), keys.widths()
    for word in reversed(range(len(widths))):
        sorting = Sorting(keys, pairs, Fixed(word), word == len(widths) - 1, listed and listed.data)
        backend.for_each(start_sort, 1, sorting)
        backend.for_each(load_words, count, sorting)
        backend.for_each(look_for_disorder, count, pairs)
        pairs = backend.sort_pairs(pairs, sum(widths[word]))
    return pairs


class Marking(NamedTuple):
    keys: Keys
    pairs: Pairs
    summary: Summary
    order: Any
    heads: Any


def mark_heads(marking: Marking, batch: Batch) -> None:
    arrays = marking.pairs.current()
    loaded = [
        [each.load(place - back, (place >= back) & on) for each in arrays for back in (0, 1)] for place, on in batch
    ]
    for (place, exists), (word, word_before, row, row_before) in zip(batch, loaded):
        is_head = (place == 0) | (word != word_before)
        if len(marking.keys.widths()) > 1:
            is_head |= marking.keys.differ(row, row_before, ~is_head & exists)
        marking.order.store(place, row, exists)
        marking.heads.store(place, is_head, exists)
        with when(place == 0, likely=False):
            marking.summary.clear()


class Flagging(NamedTuple):
    keys: Keys
    flags: Any


def flag_dropped(arguments: Flagging, batch: Batch) -> None:
    for (row, exists), flag in zip(batch, [arguments.keys.is_dropped(*each) for each in batch]):
        arguments.flags.store(row, flag, exists)


def _count(backend: Backend, flags: View, summary: View, name: str) -> None:
    sums, total = sum_of((bool_,), (int32,)), summary.rows(Summary._fields.index(name), 1)
    backend.reduce(Items(sums, [flags]), Results.starting(sums, [total.broadcast(flags.shape)]), (0,))


def count_dropped(backend: Backend, keys: Keys, rows: int, summary: View) -> None:
    if keys.may_drop:
        flags = backend.scratch(bool_, (rows,))
        backend.for_each(flag_dropped, rows, Flagging(keys, flags.data))
        _count(backend, flags, summary, "dropped")


def sort_keys(backend: Backend, keys: Keys, summary: View, order: View, heads: View) -> None:
    """A head has another key than the row before it in the order. There must be some rows."""
    pairs = sort_rows(backend, keys, order.size)
    backend.for_each(mark_heads, order.size, Marking(keys, pairs, Summary.of(summary), order.data, heads.data))
    _count(backend, heads, summary, "keys")
    count_dropped(backend, keys, order.size, summary)


class Sorted(NamedTuple):
    distinct: Distinct
    order: Any
    heads: Any
    earlier: Any  # how many heads come before each row
    offsets: Any
    rows: Int64


def note_heads(arguments: Sorted, batch: Batch) -> None:
    distinct, _, heads, earlier, offsets, rows = arguments
    for (place, _), (is_head, group) in zip(batch, [(heads.load(*each), earlier.load(*each)) for each in batch]):
        offsets.store(group, place, is_head)
        offsets.store(distinct.size, rows, (place == rows - 1) & (group + is_head == distinct.size))


def store_keys(arguments: Sorted, batch: Batch) -> None:
    for group, exists in batch:
        is_group = (group < arguments.distinct.size) & exists
        arguments.distinct.store(group, arguments.order.load(arguments.offsets.load(group, is_group), is_group))


def find_offsets(backend: Backend, distinct: Distinct, order: View, heads: View, offsets: View) -> None:
    """From what `sort_keys` found. It also stores the keys."""
    to_starts(backend, heads, earlier := backend.scratch(int32, heads.shape))
    arguments = Sorted(distinct, order.data, heads.data, earlier.data, offsets.data, earlier.size)
    backend.for_each(note_heads, earlier.size, arguments)
    backend.for_each(store_keys, max(distinct.size, 1), arguments)
