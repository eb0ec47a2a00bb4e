"""One member of a ring applied to many operands, with nothing else in between, for `check_ring`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ..._dtypes import DTypes, int32
from ..._operands.fields import load, store
from ..._ring import BoundRing
from ..._stage import Value
from ..._stage.records import Pointer
from ..runtime.job import Job
from ..runtime.launch import Loop, Task

_runtime: ContextVar[tuple[tuple[Any, ...], list[int]]] = ContextVar("runtime")


@contextmanager
def supplying(records: tuple[Any, ...], addresses: list[int]) -> Iterator[None]:
    """The ring's `runtime` values for the calls made meanwhile, and the buffers that those refer to."""
    token = _runtime.set((records, addresses))
    try:
        yield
    finally:
        _runtime.reset(token)


def _computed(dtypes: DTypes) -> DTypes:
    """NumPy cannot hold bfloat16."""
    return tuple(dtype.computed for dtype in dtypes)


def _results(ring: BoundRing, member: str) -> DTypes:
    """The fields, and then the failure code if the ring can fail."""
    return (_computed(ring.outputs) if member == "finish" else ring.field_dtypes) + (int32,) * ring.can_fail


class Application(NamedTuple):
    ring: BoundRing
    member: str
    operands: Any  # for each, an array for each field
    out: Any


@Loop
def apply_member(arguments: Application) -> Task:
    ring, member, operands, out = arguments

    def task(item: Value) -> None:
        values = [load(arrays, item) for arrays in operands]
        result = ring.lift(values[0], item) if member == "lift" else getattr(ring, member)(*map(ring.cast, values))
        store(out, item, tuple(value.to(value.dtype.computed) for value in result))

    return task


def attempt(ring: BoundRing, member: str, *operands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The results, and a failure code for each. A call that failed gives zeros.

    The operands and the results are record arrays of one length. `lift` is told each item's place in its array.
    """
    count = len(operands[0])
    inputs = [np.ascontiguousarray(field) for operand in operands for field in fields_of(operand)]
    outputs = [np.empty(count, dtype.numpy) for dtype in _results(ring, member)]
    dtypes = _computed(ring.inputs) if member == "lift" else ring.field_dtypes
    values, addresses = _runtime.get(((), []))
    buffers = enumerate(dtypes * len(operands) + _results(ring, member), len(addresses))
    pointers = iter(Pointer(k, 0, dtype) for k, dtype in buffers)
    by_operand = tuple(tuple(next(pointers) for _ in dtypes) for _ in operands)
    job = Job(values)
    job.add(apply_member, count, 1, Application(ring, member, by_operand, tuple(pointers)))
    job.run(job.words(), addresses + [array.ctypes.data for array in inputs + outputs])
    codes = outputs.pop() if ring.can_fail else np.zeros(count, np.int32)
    return records([np.where(codes == 0, field, field.dtype.type(0)) for field in outputs]), codes


def apply(ring: BoundRing, member: str, *operands: np.ndarray) -> np.ndarray:
    return attempt(ring, member, *operands)[0]


def records(fields: list[np.ndarray]) -> np.ndarray:
    packed = np.empty(len(fields[0]), [("", field.dtype) for field in fields])
    for name, field in zip(packed.dtype.names or (), fields):
        packed[name] = field
    return packed


def fields_of(packed: np.ndarray) -> list[np.ndarray]:
    return [packed[name] for name in packed.dtype.names or ()]
