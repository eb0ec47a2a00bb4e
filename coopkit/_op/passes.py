"""Runs the two passes of a call on real arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._run.perform import Arguments, run
from .backward import backward
from .record import ARRAY, Op

T = TypeVar("T")


def forward_pass(op: Op, operands: Arguments, values: Arguments) -> Any:
    """`values` are the ring's `runtime` values."""
    if op.ring is None:
        return run(op.operation, None, operands, op.options, None, op.check)
    return op.ring.run(values, lambda ring: run(op.operation, ring, operands, op.options, None, op.check))


def backward_pass(
    op: Op,
    arrays: Sequence[T],
    results: Sequence[T],
    cotangents: Sequence[T | None],
    wanted: Sequence[bool],
    empty_like: Callable[[T], T],
) -> list[T | None]:
    """For each array, its gradient if that is wanted. `results` are those that the call `keeps_results` for."""
    found: list[T | None] = []
    operands, gradients = [], []
    for operand in op.layout:
        fields, own = [], []
        for field in operand if type(operand) is tuple else (operand,):
            gradient = None
            if field is ARRAY:
                field = arrays[len(found)]
                found.append(gradient := empty_like(field) if wanted[len(found)] else None)
            fields.append(field)
            own.append(gradient)
        operands.append(tuple(fields) if type(operand) is tuple else fields[0])
        gradients.append(own)
    values = operands.pop()
    arguments = tuple(operands), op.options, results, cotangents, gradients
    if op.ring is None:
        backward(op.operation, None, *arguments)
    else:
        op.ring.run(values, lambda ring: backward(op.operation, ring, *arguments))
    return found
