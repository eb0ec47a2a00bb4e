"""Finds the first index or offset that is out of range."""

from __future__ import annotations

import ctypes

import numpy as np

from .._arrays.array import Array
from .._arrays.host import as_numpy
from .._dtypes import DType, int64, uint8, uint64
from .._faults import Fault
from .._stage import Value, Var, as_value, ceil_div, loop, maximum, minimum, when
from .._stage.function import Arguments
from .launch import Task, compiled, threads_for

_ITEMS_PER_TASK = 1 << 16


@compiled
def look_for_faults(arguments: Arguments, dtype: DType, are_offsets: bool) -> Task:
    array, found, (count, limit) = arguments.array(dtype), arguments.array(uint8), arguments.integers(2)

    def task(number: Value) -> None:
        is_bad, first = Var(as_value(False)), number * _ITEMS_PER_TASK
        for position in loop(maximum(first, int(are_offsets)), minimum(first + _ITEMS_PER_TASK, count)):
            value = array.load(position).to(int64)
            if are_offsets:
                is_bad.value |= value < array.load(position - 1).to(int64)
            else:  # as unsigned, negative numbers are huge
                is_bad.value |= value.to(uint64) >= limit.to(uint64)
        with when(is_bad.value):
            found.store(0, 1)

    return task


def _is_sound(fault: Fault, array: Array, values: np.ndarray, limit: int) -> bool:
    are_offsets, count, found = fault is Fault.OFFSETS, len(values), ctypes.c_uint8()
    words = [array.address, ctypes.addressof(found), count, limit]
    look_for_faults(array.dtype, are_offsets).run(ceil_div(count, _ITEMS_PER_TASK), threads_for(count // 4), words)
    return not found.value and (not are_offsets or (int(values[0]), int(values[-1])) == (0, limit))


def validate(fault: Fault, array: Array, limit: int) -> None:
    """Only a long array is worth compiling a loop for."""
    values = as_numpy(array)
    if len(values) > _ITEMS_PER_TASK and _is_sound(fault, array, values, limit):
        return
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
