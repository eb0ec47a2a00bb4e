"""The backward pass of any operation, on any library's arrays. It is an operation too, made from the forward one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress
from typing import Any, TypeAlias

from .._gradients.formulas import named
from .._gradients.forward import Cotangents, Forward, Named
from .._gradients.reductions import of_reduction
from .._gradients.scans import of_scan
from .._gradients.windows import of_windows
from .._operands.backend import Backend
from .._operands.views import INT32_LIMIT, View, Views
from .._ring import BoundRing, RingError
from .._run.operation import Description, Mode, OperandKind, Operation
from .._run.perform import Arguments, run

Wanted: TypeAlias = tuple[tuple[bool, ...], ...]  # for each field of each operand, and then of the `runtime` values


def gradients(
    operation: Operation,
    ring: Any,
    operands: Arguments,
    options: Arguments,
    results: Arguments,
    cotangents: Arguments,
    wanted: Wanted,
    out: Arguments | None = None,
) -> Any:
    """A tuple of those that are `wanted`, given an array or None for each result's cotangent. There must be one.

    A broadcast operand gets the sum. `results` may spare a scan working its totals out again. It never waits, and its
    bits repeat.
    """
    return run(_backward_of(operation), ring, (*operands, results, cotangents), (wanted, out is None, *options), out)


def backward(
    operation: Operation,
    ring: Any,
    operands: Arguments,
    options: Arguments,
    results: Arguments,
    cotangents: Arguments,
    targets: Sequence[Sequence[object]],
) -> None:
    """`gradients` into the `targets`, which are laid out as `Wanted` is, with None or an array of any float dtype."""
    if out := tuple([each for fields in targets for each in fields if each is not None]):
        wanted = tuple([tuple([each is not None for each in fields]) for fields in targets])
        gradients(operation, ring, operands, options, results, cotangents, wanted, out)


@functools.cache
def _backward_of(operation: Operation) -> Operation:
    def describe(ring: BoundRing, *arguments: Any) -> Description:
        operands, (results, cotangents, wanted, are_new, *options) = arguments[:count], arguments[count:]
        types, _, forward, *_ = operation.description(ring, operands, options)
        assert types is not None and forward is not None
        _require_differentiable(forward)
        for given in (results, cotangents):
            for view, (shape, _) in zip(given, types):
                if view and view.shape != shape:
                    raise ValueError(
                        f"a cotangent or a result has shape {view.shape}, but the call's result has {shape}"
                    )

        def plan(backend: Backend, out: Views, is_callers: bool) -> None:
            if targets := _targets(operation, ring, operands, options, wanted, out):
                _differentiate(backend, operation.mode, forward._replace(results=results), cotangents, targets)

        values = [View.of_number(0, each.dtype) for each in ring.runtime]
        chosen = [
            each for fields, flags in zip((*operands, values), wanted) if any(flags) for each in compress(fields, flags)
        ]
        return Description([(each.shape, each.dtype) for each in chosen] if are_new else None, plan)

    count, extra = len(operation.kinds), dict.fromkeys(("the results", "the cotangents"), OperandKind.ARRAYS)
    return Operation(describe, operation.kinds | extra, operation.mode, differentiates=True)


def _require_differentiable(forward: Forward) -> None:
    ring, lines = forward.ring, forward.lines
    if any(dtype.kind == "c" for dtype in (*ring.inputs, *ring.field_dtypes, *ring.outputs)):
        raise RingError(f"ring {ring.name} has complex values, which have no gradient here; use two real fields")
    if max(lines.items[0] if forward.gathers else 0, lines.number or 0) >= INT32_LIMIT:
        raise ValueError(f"a backward pass takes fewer than {INT32_LIMIT} groups, and as many gathered rows")
    if forward.window:
        lines.require_columns_within_limit()


def _targets(
    operation: Operation, ring: BoundRing, operands: Arguments, options: Sequence[Any], wanted: Wanted, out: Views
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
        return [next(remaining) if flag else own for own, flag in pairs]

    placed = operation.description(ring, list(map(replaced, operands, wanted)), options).forward
    assert placed is not None
    views = named("x", placed.x) | named("weight", placed.weights) | named("before", placed.initial)
    # An empty gradient has nothing to write, and its strides do not tell where it was broadcast.
    pointers, ones = [each.data for each in out if each.size], (1,) * len(placed.lines.items)
    targets = {name: each.compact() for name, each in views.items() if not each.is_number and each.data in pointers}
    learnt = [next(remaining).broadcast(ones) if flag else None for flag in wanted[len(operands)]]
    return targets | named("runtime", learnt)


def _differentiate(backend: Backend, mode: Mode | None, forward: Forward, given: Cotangents, targets: Named) -> None:
    lines = forward.lines
    if checks := lines.offsets_checks:
        backend.validate(checks, is_left_to_work=True, protects_out=False)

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
