"""Runs the two passes of a call on real arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from .._run.operation import Operation
from .._run.perform import Arguments, run
from .backward import backward_of
from .keeping import keeping_of
from .record import ARRAY, Op, fields_of, filled

T = TypeVar("T")


def _run(op: Op, operation: Operation, operands: Arguments, values: Arguments, check: bool) -> Any:
    if op.ring is None:
        return run(operation, None, operands, op.options, None, check)
    return op.ring.run(values, lambda ring: run(operation, ring, operands, op.options, None, check))


def forward_pass(op: Op, operands: Arguments, values: Arguments) -> Any:
    """One array, or a plain tuple of them all. `values` are the ring's `runtime` values."""
    found = _run(op, keeping_of(op.operation, op.parts) if op.parts else op.operation, operands, values, op.check)
    if isinstance(found, tuple) and (type(found) is not tuple or op.by_line):
        return tuple([each for own in found for each in fields_of(own)])
    return found


def backward_for(op: Op, wanted: Sequence[bool]) -> Operation:
    """The operation that gives the gradient of each array that is `wanted`, as one must be."""
    flags = iter(wanted)
    by_field = [
        tuple([each is ARRAY and next(flags) for each in (operand if type(operand) is tuple else (operand,))])
        for operand in op.layout
    ]
    return backward_of(op.operation, tuple(by_field), op.parts)


def backward_pass(
    op: Op, backward: Operation, arrays: Sequence[T], kept: tuple[T, ...], cotangents: tuple[T | None, ...]
) -> tuple[T, ...]:
    """`backward` is from `backward_for`."""
    *operands, values = filled(op.layout, iter(arrays))
    gradients: tuple[T, ...] = _run(op, backward, (*operands, kept, cotangents), values, False)
    return gradients
