"""One member of a ring applied to many operands, with nothing else in between, for `check_ring`."""

from __future__ import annotations

import numpy as np

from ..._dtypes import DTypes, int32
from ..._operands import load, store
from ..._ring import BoundRing
from ..._stage import Value
from ..._stage.function import Arguments
from ..runtime.launch import Task, compiled


def _computed(dtypes: DTypes) -> DTypes:
    """NumPy cannot hold bfloat16."""
    return tuple(dtype.computed for dtype in dtypes)


def _results(ring: BoundRing, member: str) -> DTypes:
    """The fields, and then the failure code if the ring can fail."""
    return (_computed(ring.outputs) if member == "finish" else ring.field_dtypes) + (int32,) * ring.can_fail


@compiled
def apply_member(arguments: Arguments, ring: BoundRing, member: str) -> Task:
    dtypes = _computed(ring.inputs) if member == "lift" else ring.field_dtypes
    operands = [arguments.arrays(dtypes) for _ in range(2 if member in ("add", "mul") else 1)]
    out = arguments.arrays(_results(ring, member))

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
    apply_member(ring, member).run(count, 1, [array.ctypes.data for array in inputs + outputs])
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
