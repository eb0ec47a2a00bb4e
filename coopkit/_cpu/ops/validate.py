"""Finds the first index or offset that is out of range."""

from __future__ import annotations

import ctypes

import numpy as np

from ..._dtypes import UNSIGNED, int64
from ..._operands.faults import Check, Checked, Fault
from ..._operands.indirections import FAILED_ENTRY, Computing
from ..._operands.program import Words
from ..._operands.views import Applied
from ..._stage import Value, Var, as_value, ceil_div, clamp, is_within, loop, maximum, minimum, when, where
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for

_ITEMS_PER_TASK = 1 << 16
_FAILED, _HUGE, _BIAS = 0, 1, 1 << 31  # for a computed entry in 32 bits


def _encoded(entry: Value) -> Value:
    return where(entry == FAILED_ENTRY, _FAILED, clamp(entry, -_BIAS + _HUGE, _BIAS - 1) + _BIAS)  # type: ignore[no-any-return]


def _decoded(fault: Fault, position: int, word: int, limit: int) -> Exception:
    if word in (_HUGE, 2 * _BIAS - 1):
        return IndexError(f"index[{position}] is far out of range for size {limit}")
    return fault.error(position, FAILED_ENTRY if word == _FAILED else word - _BIAS, limit)


@Loop
def look_for_faults(arguments: Checked) -> Task:
    """Each task has a quick look, which fills vectors, and only then looks for the place."""
    fault, array, mask, length, limit, faults = arguments

    def index_at(position: Value) -> Value:
        return where(mask.load(position) if mask else True, array.load(position), as_value(0, array.dtype))

    def is_bad(position: Value) -> Value:
        value = array.load(position)
        if not fault.is_of_offsets:
            return ~is_within(value, limit) & (mask.load(position) if mask else True)
        is_wrong = ~is_within(value, limit + 1) | (value < array.load(maximum(position - 1, 0)))
        if fault is Fault.OFFSETS:
            is_wrong |= ((position == 0) & (value != 0)) | ((position == length - 1) & (value.to(int64) != limit))
        return is_wrong

    def has_bad_offsets(first: Value, stop: Value) -> Value:
        is_suspect = Var(is_bad(first) | is_bad(stop - 1))
        for position in loop(first + 1, stop):
            is_suspect.value |= array.load(position) < array.load(position - 1)
        return is_suspect.value

    def has_bad_indices(first: Value, stop: Value) -> Value:
        largest = Var(as_value(0, UNSIGNED[array.dtype.size]))  # as unsigned, negative numbers are the largest
        for position in loop(first, stop):
            largest.value = maximum(largest.value, index_at(position).to(UNSIGNED[array.dtype.size]))
        return ~is_within(largest.value.to(array.dtype), limit)

    def task(number: Value) -> None:
        first, stop = number * _ITEMS_PER_TASK, minimum((number + 1) * _ITEMS_PER_TASK, length)
        with when((has_bad_offsets if fault.is_of_offsets else has_bad_indices)(first, stop), likely=False):
            code = Var(as_value(0, int64))  # counts from the end, since the highest is kept
            for position in loop(first, stop):
                code.value = where((code.value == 0) & is_bad(position), length - position, code.value)
            if type(array) is Computing:  # the host cannot read such an entry, so it goes with its place
                code.value = code.value << 32 | _encoded(array.load(length - code.value))
            faults.report_failure(code.value)

    return task


def validate(job: Job, check: Check) -> None:
    fault, array, limit, _ = check
    length, (buffer, offset, dtype) = (
        array.shape[0],
        (0, 0, int64) if type(array.indirection) is Applied else array.data,
    )
    notes = [job.note(each) for each in (length, limit, offset, array.strides[0])]

    def explain(code: int, words: Words, addresses: list[int]) -> Exception:
        length, limit, offset, stride = [words[note] for note in notes]
        if type(array.indirection) is Applied:
            return _decoded(fault, length - (code >> 32), code % (1 << 32), limit)
        found = ctypes.string_at(addresses[buffer] + offset + (length - code) * stride * dtype.size, dtype.size)
        return fault.error(length - code, int(np.frombuffer(found, dtype.numpy)[0]), limit)

    arguments = check.record(job.faults(explain))
    job.add(look_for_faults, ceil_div(length, _ITEMS_PER_TASK), threads_for(length), arguments)
