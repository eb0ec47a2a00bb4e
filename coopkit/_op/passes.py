"""Runs the two passes of a call on real arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from .._arrays import Array
from .._run.operation import Operation
from .._run.perform import Arguments, run
from .backward import backward_of
from .keeping import keeping_of
from .record import ARRAY, Op, fields_of, filled

T = TypeVar("T")


def _run(op: Op, operation: Operation, operands: Arguments, values: Arguments, out: Any, check: bool) -> Any:
    if not (op.ring and values):
        return run(operation, op.ring and op.ring.blank(), operands, op.options, out, check)
    return op.ring.run(values, lambda ring: run(operation, ring, operands, op.options, out, check))


def forward_pass(op: Op, operands: Arguments, values: Arguments, out: Any = None) -> Any:
    """One array, or a plain tuple of them all. `values` are the ring's `runtime` values."""
    found = _run(op, keeping_of(op.operation, op.parts) if op.parts else op.operation, operands, values, out, op.check)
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
    op: Op,
    backward: Operation,
    arrays: Sequence[T],
    kept: tuple[T, ...],
    cotangents: tuple[T | None, ...],
    out: Any = None,
) -> tuple[T, ...]:
    """`backward` is from `backward_for`."""
    *operands, values = filled(op.layout, iter(arrays))
    gradients: tuple[T, ...] = _run(op, backward, (*operands, kept, cotangents), values, out, False)
    return gradients


def split_cotangents(arrays: Sequence[T], given: Sequence[bool]) -> tuple[Sequence[T], tuple[T | None, ...]]:
    """For a list that ends in the cotangents that are `given`: the rest of it, and an entry for each result."""
    remaining = iter(arrays[(first := len(arrays) - sum(given)) :])
    return arrays[:first], tuple([next(remaining) if is_given else None for is_given in given])


def require_differentiable(op: Op, stand_ins: Sequence[Array], wanted: Sequence[bool]) -> None:
    ring = op.ring
    if any(each.dtype.kind == "c" for each in stand_ins) or (ring is not None and ring.is_complex):
        raise NotImplementedError(
            "coopkit has no gradients through complex numbers, except in coopkit.torch; "
            "write the ring with a real and an imaginary field, or detach the arrays"
        )
    are_tables = op.named([flag and bool(each.shape) for each, flag in zip(stand_ins, wanted)])["runtime"]
    for name, field, is_table in zip(ring.names if ring else (), op.layout[-1], are_tables):
        if ring and field is ARRAY and is_table:
            raise NotImplementedError(
                f"runtime value {name} of ring {ring.name} is a table that requires a gradient, which only one of "
                "shape () can get; index the table outside the ring and pass that as a field of x, or detach it"
            )
