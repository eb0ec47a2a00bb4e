"""Whether writing `out` could change an input, or `out` itself, before it has been read."""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np

from .._arrays import Array

_MOST_STEPS = 100_000  # of NumPy's search, which is exponential at worst


def overlaps_itself(array: Array) -> bool:
    """Also true of the few layouts, made only by hand, whose axes interleave without meeting."""
    if array.strides is None or not array.size:
        return False
    reach = array.dtype.size
    for stride, length in sorted((abs(stride), length) for stride, length in zip(array.strides, array.shape)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False


def is_same(a: Array, b: Array) -> bool:
    """Whether each item of one is in the very place of that of the other."""
    if (a.address, a.shape, a.dtype.size) != (b.address, b.shape, b.dtype.size):
        return False
    return all(length == 1 or one == other for length, one, other in zip(a.shape, a.steps(), b.steps()))


def overlap(a: Array, b: Array) -> bool:
    """Arrays may interleave, as two columns of one matrix do, without sharing a byte."""
    (a_start, a_stop), (b_start, b_stop) = a.extent(), b.extent()
    if max(a_start, b_start) >= min(a_stop, b_stop):
        return False
    try:
        return bool(np.shares_memory(_outline(a), _outline(b), max_work=_MOST_STEPS))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _outline(array: Array) -> np.ndarray:
    """A NumPy array at the same addresses. They may be a GPU's, so it must never be read."""
    interface = {"version": 3, "shape": array.shape, "strides": array.strides, "data": (array.address, True)}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"typestr": f"|V{array.dtype.size}"}))
