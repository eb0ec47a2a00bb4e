"""Runs the two passes of a call on real arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from .._run.perform import Arguments, run
from .backward import gradients
from .record import ARRAY, Op, filled

T = TypeVar("T")


def forward_pass(op: Op, operands: Arguments, values: Arguments) -> Any:
    """`values` are the ring's `runtime` values."""
    if op.ring is None:
        return run(op.operation, None, operands, op.options, None, op.check)
    return op.ring.run(values, lambda ring: run(op.operation, ring, operands, op.options, None, op.check))


def backward_pass(
    op: Op, arrays: Sequence[T], results: tuple[T, ...], cotangents: tuple[T | None, ...], wanted: Sequence[bool]
) -> list[T | None]:
    """For each array, its gradient if that is wanted, as one must be. `results` are those that the call keeps."""
    operands, flags = filled(op.layout, iter(arrays)), iter(wanted)
    by_field = [
        tuple([each is ARRAY and next(flags) for each in operand])
        if type(operand) is tuple
        else (operand is ARRAY and next(flags),)
        for operand in op.layout
    ]
    arguments = operands[:-1], op.options, results, cotangents, tuple(by_field)
    if op.ring is None:
        found = iter(gradients(op.operation, None, *arguments))
    else:
        found = iter(op.ring.run(operands[-1], lambda ring: gradients(op.operation, ring, *arguments)))
    return [next(found) if is_wanted else None for is_wanted in wanted]
