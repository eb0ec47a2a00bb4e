"""Finds the first index or offset that is out of range."""

from __future__ import annotations

import ctypes

import numpy as np

from ..._dtypes import UNSIGNED, int64
from ..._operands.faults import Check, Checked, Fault
from ..._operands.program import Words
from ..._stage import Value, Var, as_value, ceil_div, is_within, loop, maximum, minimum, when, where
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for

_ITEMS_PER_TASK = 1 << 16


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
            faults.report_failure(code.value)

    return task


def validate(job: Job, check: Check) -> None:
    fault, array, limit, _ = check
    length, (buffer, offset, dtype) = array.shape[0], array.data
    notes = [job.note(each) for each in (length, limit, offset, array.strides[0])]

    def explain(code: int, words: Words, addresses: list[int]) -> Exception:
        length, limit, offset, stride = [words[note] for note in notes]
        found = ctypes.string_at(addresses[buffer] + offset + (length - code) * stride * dtype.size, dtype.size)
        return fault.error(length - code, int(np.frombuffer(found, dtype.numpy)[0]), limit)

    arguments = check.record(job.faults(explain))
    job.add(look_for_faults, ceil_div(length, _ITEMS_PER_TASK), threads_for(length), arguments)
