"""The backward pass of any operation, on any library's arrays. It is an operation too, made from the forward one."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from .._gradients.forward import Cotangents, Forward, Named, named
from .._gradients.reductions import of_reduction
from .._gradients.scans import of_scan
from .._gradients.windows import of_windows
from .._operands.backend import Backend
from .._operands.faults import Check, Fault
from .._operands.views import INT32_LIMIT, View, Views
from .._ring import BoundRing, RingError
from .._run.arguments import broadcast
from .._run.operation import Description, Mode, OperandKind, Operation
from .._run.perform import Arguments, run

Wanted: TypeAlias = tuple[tuple[bool, ...], ...]  # for each field of each operand, and then of the `runtime` values


def backward(
    operation: Operation,
    ring: Any,
    operands: Arguments,
    options: Arguments,
    results: Sequence[object],
    cotangents: Sequence[object],
    gradients: Sequence[Sequence[object]],
) -> None:
    """Writes the `gradients`, given an array or None for each result's cotangent. It never waits, and its bits repeat.

    `gradients` has a sequence for each operand and then for the `runtime` values, with None or an array like the
    operand's for each field. A broadcast operand gets the sum. `results` may spare a scan working its totals out again.
    """
    if out := tuple([each for fields in gradients for each in fields if each is not None]):
        wanted = tuple([tuple([each is not None for each in fields]) for fields in gradients])
        run(_backward_of(operation), ring, (*operands, tuple(results), tuple(cotangents)), (wanted, *options), out)


@functools.cache
def _backward_of(operation: Operation) -> Operation:
    def describe(ring: BoundRing, *arguments: Any) -> Description:
        count = len(operation.kinds)
        operands, (results, cotangents, wanted), options = (
            arguments[:count],
            arguments[count:][:3],
            arguments[count + 3 :],
        )
        types, _, forward, *_ = operation.describe(ring, *operands, *options)
        assert types is not None and forward is not None
        _require_differentiable(forward)
        for given in (results, cotangents):
            for view, (shape, _) in zip(given, types):
                if view and view.shape != shape:
                    raise ValueError(
                        f"a cotangent or a result has shape {view.shape}, but the call's result has {shape}"
                    )

        def plan(backend: Backend, out: Views, is_callers: bool) -> None:
            targets = _targets(operation, ring, operands, options, wanted, out)
            _differentiate(backend, operation.mode, forward._replace(results=results), cotangents, targets)

        return Description(None, plan)

    kinds = operation.kinds | dict.fromkeys(("the results", "the cotangents"), OperandKind.ARRAYS)
    return Operation(describe, kinds, operation.mode, differentiates=True)


def _require_differentiable(forward: Forward) -> None:
    ring, lines = forward.ring, forward.lines
    if any(dtype.kind == "c" for dtype in (*ring.inputs, *ring.field_dtypes, *ring.outputs)):
        raise RingError(f"ring {ring.name} has complex values, which have no gradient here; use two real fields")
    if max(lines.items[0] if forward.gathers else 0, lines.number or 0) >= INT32_LIMIT:
        raise ValueError(f"a backward pass takes fewer than {INT32_LIMIT} groups, and as many gathered rows")
    if forward.window and (columns := math.prod([lines.items[axis] for axis in lines.across])) > INT32_LIMIT:
        raise ValueError(f"a row of x has {columns} items; the limit is {INT32_LIMIT}")


def _targets(
    operation: Operation, ring: BoundRing, operands: Arguments, options: Arguments, wanted: Wanted, out: Views
) -> Named:
    """The gradients by name, each with the rank of the items, and with length 1 where its operand is broadcast.

    The call is described again with the gradients in place of their operands, which lines them up in the same way.
    """
    for each in out:
        if each.dtype.kind != "f":
            raise TypeError(f"only floats have a gradient, and not an array of {each.dtype}")
    remaining = iter(out)

    def replaced(operand: Any, flags: tuple[bool, ...]) -> Any:
        if not any(flags):
            return operand
        pairs = zip(operand, (*flags, *[False] * len(operand)))
        return [broadcast([next(remaining)], "a gradient", own.shape)[0] if flag else own for own, flag in pairs]

    placed = operation.describe(ring, *map(replaced, operands, wanted), *options).forward
    assert placed is not None
    views = named("x", placed.x) | named("weight", placed.weights) | named("before", placed.initial)
    pointers, ones = [each.data for each in out], (1,) * len(placed.lines.items)
    targets = {name: each.compact() for name, each in views.items() if not each.is_number and each.data in pointers}
    learnt = [next(remaining).broadcast(ones) if flag else None for flag in wanted[len(operands)]]
    return targets | named("runtime", learnt)


def _differentiate(backend: Backend, mode: Mode | None, forward: Forward, given: Cotangents, targets: Named) -> None:
    lines = forward.lines
    if lines.offsets and not lines.order:  # a plan's are our own
        check = Check(Fault.PARTIAL_OFFSETS if lines.is_partial else Fault.OFFSETS, lines.offsets, lines.rows)
        backend.validate([check], is_left_to_work=True, protects_out=False)

    def by_line(view: View | None) -> View | None:
        """A dense operation's result usually lacks the axes that it combines along."""
        return view.repeated(lines.along, lines.shape) if view and len(view.shape) < len(lines.items) else view

    if mode is Mode.WINDOW:
        of_windows(backend, forward, given, targets)
    elif mode is Mode.SCAN:  # one that keeps each line's last state has those after its results
        count = len(forward.ring.outputs)
        of_scan(backend, forward, given[:count], targets, list(map(by_line, given[count:])))
    else:
        of_reduction(backend, forward, list(map(by_line, given)), targets)
