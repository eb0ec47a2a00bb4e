"""The radix sort of `_operands/pairs.py`. Each task counts, and then moves, one span of the pairs."""

from __future__ import annotations

from ..._dtypes import int32, uint64
from ..._operands.groups import to_starts
from ..._operands.pairs import Pairs, Pass, passes
from ..._stage import Memory, Value, Var, as_value, ceil_div, loop, minimum, when
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for

_BITS = 11
_DIGITS = 1 << _BITS


def _span(arguments: Pass, number: Value, has_work: Value) -> tuple[Value, Value]:
    length = arguments.length(has_work)
    each = ceil_div(length, arguments.spans)
    return number * each, minimum((number + 1) * each, length)


@Loop
def count_words(arguments: Pass) -> Task:
    counts, (words, _) = Memory.local(int32, _DIGITS), arguments.pairs.current()

    def task(number: Value) -> None:
        differences = Var(as_value(0, uint64))
        for digit in loop(0, _DIGITS):
            counts.store(digit, 0)
        first = words.load(0)
        for place in loop(*_span(arguments, number, (arguments.shift == 0) | arguments.moves(_BITS))):
            digit = arguments.digit(word := words.load(place), _BITS)
            counts.store(digit, counts.load(digit) + 1)
            differences.value |= word ^ first
        for digit in loop(0, _DIGITS):
            arguments.table.store(digit * arguments.spans + number, counts.load(digit))
        with when(arguments.shift == 0):
            arguments.pairs.differences.update("or", 0, differences.value)

    return task


@Loop
def move_pairs(arguments: Pass) -> Task:
    cursors, pairs, moves = Memory.local(int32, _DIGITS), arguments.pairs, arguments.moves(_BITS)
    side = pairs.side.load(0)
    (words, rows), (new_words, new_rows) = pairs.on(side), pairs.on(1 - side)

    def task(number: Value) -> None:
        arguments.next_side.store(0, side ^ moves, number == 0)
        for digit in loop(0, _DIGITS):
            cursors.store(digit, arguments.table.load(digit * arguments.spans + number))
        for place in loop(*_span(arguments, number, moves)):
            digit = arguments.digit(word := words.load(place), _BITS)
            target = cursors.load(digit)
            cursors.store(digit, target + 1)
            new_words.store(target, word)
            new_rows.store(target, rows.load(place))

    return task


def sort_pairs(job: Job, pairs: Pairs, bits: int) -> Pairs:
    spans = threads_for(pairs.capacity)
    table = job.scratch(int32, (_DIGITS * spans,))
    for each in passes(job, Pass(pairs, table.data, spans), bits, _BITS):
        job.add(count_words, spans, spans, each)
        to_starts(job, table)
        job.add(move_pairs, spans, spans, each)
    return each.after
