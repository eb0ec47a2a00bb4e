"""One member of a ring applied to many operands, with nothing else in between, for `check_ring`."""

from __future__ import annotations

import numpy as np

from ..._operands import load, store
from ..._ring import BoundRing
from ..._stage import Value
from ..._stage.function import Arguments
from ..runtime.launch import Task, compiled


@compiled
def apply_member(arguments: Arguments, ring: BoundRing, member: str) -> Task:
    items = tuple(dtype.computed for dtype in ring.inputs)  # NumPy cannot hold bfloat16
    operands = [arguments.arrays(dtypes) for dtypes in ([items] if member == "lift" else [ring.dtypes] * 2)]
    out = arguments.arrays(ring.dtypes)

    def task(item: Value) -> None:
        values = [load(arrays, item) for arrays in operands]
        store(out, item, ring.lift(values[0], item) if member == "lift" else getattr(ring, member)(*values))

    return task


def apply(ring: BoundRing, member: str, *operands: np.ndarray) -> np.ndarray:
    """The operands and the result are record arrays of one length. `lift` is told each item's place in its array."""
    count = len(operands[0])
    inputs = [np.ascontiguousarray(operand[name]) for operand in operands for name in operand.dtype.names or ()]
    outputs = [np.empty(count, dtype.numpy) for dtype in ring.dtypes]
    apply_member(ring, member).run(count, 1, [array.ctypes.data for array in inputs + outputs])
    return records(outputs)


def records(fields: list[np.ndarray]) -> np.ndarray:
    packed = np.empty(len(fields[0]), [("", field.dtype) for field in fields])
    for name, field in zip(packed.dtype.names or (), fields):
        packed[name] = field
    return packed


def fields_of(packed: np.ndarray) -> list[np.ndarray]:
    return [packed[name] for name in packed.dtype.names or ()]
