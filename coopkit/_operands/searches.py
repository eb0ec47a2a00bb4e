"""Many binary searches whose answers never decrease, in a few steps each.

A first pass answers every so many of them, and each of the others then lies between two answers that are known.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._dtypes import DType, int32, int64
from .._stage import Value, Var, as_value, ceil_div, emitter, maximum, minimum, repeat, where
from .._stage.records import Fixed, Int64
from .each import Batch
from .fields import Field, field_of
from .views import INT32_LIMIT, View

# The log of how far apart the first answers lie, and how many searches each number of a step stands for. On the host a
# batch has one number, and a miss of the cache costs more steps.
_ON_GPU, _ON_HOST = (Fixed(5), Fixed(1)), (Fixed(7), Fixed(8))
_STEPS_OF_A_WHOLE_SEARCH = 16


Question = tuple[Value, Value, Callable[[Value], Value]]


class Searches(NamedTuple):
    """`questions.ask(number)` gives bounds on an answer, and a test that holds of just the places before it.

    `questions.answer(number, place, exists)` takes the answer.
    """

    questions: Any
    count: Int64
    known: Any
    spacing_bits: Fixed
    width: Fixed

    def widened(self, batch: Batch, count: Value) -> Batch:
        if self.width == 1:
            return batch
        numbers = [each * self.width + k for each, _ in batch for k in range(self.width)]
        return [(each, each < count) for each in numbers]

    def whole(self, number: Value) -> Question:
        """With bounds that all the questions share, so that their first steps find the cache warm."""
        low, high, is_before = self.questions.ask(number)

        def is_before_anywhere(place: Value) -> Value:
            return (place < low) | ((place < high) & is_before(minimum(place, maximum(high - 1, 0))))  # type: ignore[no-any-return]

        return as_value(0, low.dtype), maximum(high, self.count.to(low.dtype)), is_before_anywhere

    def between(self, number: Value) -> Question:
        (low, high, is_before), earlier = self.questions.ask(number), number >> self.spacing_bits
        return maximum(low, self.known.load(earlier)), minimum(high, self.known.load(earlier + 1)), is_before


def _bisect(questions: Iterable[Question]) -> list[Value]:
    """Side by side, so that their loads overlap."""
    searches = [(Var((low, maximum(high - low, 0) + 1)), is_before) for low, high, is_before in questions]
    for _ in repeat(lambda: functools.reduce(operator.or_, [each.value[1] for each, _ in searches]) > 1):
        for state, is_before in searches:
            (first, length), half = state.value, state.value[1] >> 1
            first = where(is_before(maximum(first + half - 1, 0)), first + half, first)
            if not emitter().on_gpu:  # or else it becomes a branch
                first.llvm.set_metadata("unpredictable", emitter().builder.module.add_metadata([]))
            state.value = first, length - half
    return [each.value[0] for each, _ in searches]


def place_dtype(count: int) -> DType:
    return int32 if count < INT32_LIMIT else int64


def _count_known(count: Any, spacing_bits: int) -> Any:
    return (count >> spacing_bits) + 2


def search_some(searches: Searches, batch: Batch) -> None:
    batch = searches.widened(batch, _count_known(searches.count, searches.spacing_bits))
    numbers = [minimum(each << searches.spacing_bits, searches.count - 1).to(searches.known.dtype) for each, _ in batch]
    for (number, exists), place in zip(batch, _bisect(map(searches.whole, numbers))):
        searches.known.store(number, place, exists)


def search_between(searches: Searches, batch: Batch) -> None:
    known, batch = searches.known, searches.widened(batch, searches.count)
    numbers = [where(exists, each, 0).to(known.dtype) for each, exists in batch]
    for number, place, (_, exists) in zip(numbers, _bisect(map(searches.between, numbers)), batch):
        searches.questions.answer(number, place, exists)


def search_all(backend: Any, questions: Any, count: int, dtype: DType) -> None:
    """There is at least one. `dtype` holds their numbers and their answers."""
    spacing_bits, width = _ON_GPU if backend.on_gpu else _ON_HOST
    some = _count_known(count, spacing_bits)
    searches = Searches(questions, count, backend.scratch(dtype, (some,)).data, spacing_bits, width)
    backend.for_each(search_some, ceil_div(some, width), searches, weight=width * _STEPS_OF_A_WHOLE_SEARCH)
    backend.for_each(search_between, ceil_div(count, width), searches, weight=width)


class _Keys(NamedTuple):
    keys: Field
    length: Int64
    stop: Field | None
    offsets: Any

    def ask(self, key: Value) -> Question:
        return as_value(0, key.dtype), self.length.to(key.dtype), lambda row: self.keys.load(row) < key

    def answer(self, key: Value, row: Value, exists: Any) -> None:
        self.offsets.store(key, minimum(row, self.stop.load(0).to(row.dtype)) if self.stop else row, exists)


def offsets_of_sorted(backend: Any, keys: View, size: int, stop: View | None = None) -> View:
    """Where each of `size` keys starts, and then where the last ends. None is past the one entry of `stop`."""
    offsets = backend.scratch(place_dtype(max(keys.size, size)), (size + 1,))
    search_all(backend, _Keys(field_of(keys), keys.size, field_of(stop), offsets.data), size + 1, offsets.dtype)
    return offsets  # type: ignore[no-any-return]
