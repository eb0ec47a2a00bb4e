"""Finds the first index or offset that is out of range."""

from __future__ import annotations

from ..._arrays.array import Array
from ..._arrays.host import as_numpy
from ..._dtypes import UNSIGNED, DType, int64, uint64
from ..._faults import Fault
from ..._stage import Value, Var, as_value, ceil_div, loop, maximum, minimum
from ..._stage.function import Arguments
from ..runtime.job import Job
from ..runtime.launch import Task, compiled, threads_for

_ITEMS_PER_TASK = 1 << 16


@compiled
def look_for_faults(arguments: Arguments, dtype: DType, are_offsets: bool) -> Task:
    array = arguments.array(dtype)
    count, limit = arguments.integers(2)

    def check_offsets(first: Value, stop: Value) -> Value:
        is_bad = Var((array.load(0) != 0) | (array.load(count - 1).to(int64) != limit))
        for position in loop(maximum(first, 1), stop):
            is_bad.value |= array.load(position) < array.load(position - 1)
        return is_bad.value

    def check_indices(first: Value, stop: Value) -> Value:
        largest = Var(as_value(0, UNSIGNED[dtype.size]))  # as unsigned, negative numbers are the largest
        for position in loop(first, stop):
            largest.value = maximum(largest.value, array.load(position).to(UNSIGNED[dtype.size]))
        return largest.value.to(dtype).to(int64).to(uint64) >= limit.to(uint64)

    check = check_offsets if are_offsets else check_indices
    return lambda number: check(number * _ITEMS_PER_TASK, minimum((number + 1) * _ITEMS_PER_TASK, count))


def validate(job: Job, fault: Fault, array: Array, limit: int) -> None:
    count, look = array.shape[0], look_for_faults(array.dtype, fault is Fault.OFFSETS)
    if not job.run(look, ceil_div(count, _ITEMS_PER_TASK), threads_for(count), [array.address, count, limit]):
        return
    values = as_numpy(array)
    if fault is Fault.OFFSETS:
        is_bad = values > limit
        is_bad[1:] |= values[1:] < values[:-1]
        is_bad[0] |= values[0] != 0
        is_bad[-1] |= values[-1] != limit
    else:
        is_bad = (values < 0) | (values >= limit)
    if is_bad.any():
        position = int(is_bad.argmax())
        raise fault.error(position, int(values[position]), limit)
