"""The call that gives the tangents of another's results. With its gradient, it makes that call's second derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeVar

from .._gradients.tangents import dual_of, tangent_of
from .._operands.backend import Backend
from .._operands.views import Views, by_number
from .._ring import BoundRing
from .._ring.layouts import for_each_field
from .._run.operation import Description, Mode, Operation
from .record import ARRAY, Op, fields_of

T = TypeVar("T")

_MOVING = ("x", "weights", "alpha", "initial", "emissions")


def second_derivative(
    forward: Callable[[Op, list[T]], Sequence[T]],
    backward: Callable[[Op, list[T], list[bool]], Sequence[T]],
    op: Op,
    saved: Sequence[T],
    of_gradients: Sequence[T | None],
    wanted: Sequence[bool],
    given: Sequence[bool],
    again: Sequence[bool],
) -> list[T | None]:
    """The gradient of each array that a backward pass took, if that is wanted `again`. A framework runs the passes.

    What the forward pass kept gets nothing, since all its part is in that of the inputs.
    """
    found: list[T | None] = [None] * len(saved)
    of_gradients = [None if name == "by" else each for name, each in zip(compress(op.names(), wanted), of_gradients)]
    if tangents := [each for each in of_gradients if each is not None]:
        remaining, count, first_cotangent = iter(of_gradients), len(wanted), len(saved) - sum(given)
        op = _with_tangents(op, [flag and next(remaining) is not None for flag in wanted])
        cut = count - op.layout[-1].count(ARRAY)
        arrays = [*saved[:cut], *tangents, *saved[cut:count]]
        if any(again[first_cotangent:]):
            found[first_cotangent:] = compress(forward(op, arrays), given)
        if any(again[:count]):
            flags = [*again[:cut], *[False] * len(tangents), *again[cut:count]]
            gradients = iter(backward(op, [*arrays, *saved[first_cotangent:]], flags))
            found[:count] = [next(gradients) if flag else None for flag in again[:count]]
    return found


def _with_tangents(op: Op, moves: Sequence[bool]) -> Op:
    """The call also takes a tangent for each array that `moves`. They come after its operands' own arrays."""
    if op.operation.is_derived:
        raise NotImplementedError("coopkit has first and second derivatives, and no higher ones")
    names, flags = op.names(), iter(moves)
    if any(does for name, does in zip(names, moves) if name == "runtime"):
        raise NotImplementedError(
            "the gradient of a runtime value cannot be differentiated again; pass the value as a field of x"
        )
    tangents: list[object] = []
    for name, operand in zip(op.operation.operands, op.layout):
        own = [ARRAY if each is ARRAY and next(flags) else None for each in fields_of(operand)]
        tangents += own if name in _MOVING else ()
    layout = (*op.layout[:-1], tuple(tangents), op.layout[-1])
    count = len(names) - op.layout[-1].count(ARRAY)
    trailing = op.trailing and (*op.trailing[:count], *compress(op.trailing, moves))
    by_line = op.by_line[: len(op.by_line) - len(op.parts)]
    return op._replace(operation=_tangent_of(op.operation), layout=layout, parts=(), by_line=by_line, trailing=trailing)


@functools.cache
def _tangent_of(operation: Operation) -> Operation:
    def describe(ring: BoundRing, *arguments: Any) -> Description:
        count = len(operation.operands)
        operands, remaining = dict(zip(operation.operands, arguments)), iter(arguments[count])
        options = dict(zip(operation.options, arguments[count + 1 :]))
        moving = {
            name: by_number([next(remaining) for _ in for_each_field(operands[name], axes)], axes)
            for name, axes in zip(operands, operation.trailing(ring))
            if name in _MOVING and operands[name]
        }
        factor = "alpha" if "alpha" in operands else "weights"
        of_x, of_weights = (tuple([each and each.dtype for each in moving.get(name, ())]) for name in ("x", factor))
        weights = tuple([each.dtype for each in operands.get(factor, ())])
        is_chain = operation.mode is Mode.CHAIN
        tangent = dual_of(ring) if is_chain else tangent_of(ring, weights, of_x, of_weights)
        plain = operation.description(ring, arguments[:count], [*options.values()])
        for name, own in moving.items():
            if own:
                fields, is_state = operands[name], is_chain or name == "initial"
                operands[name] = tangent.starting(fields, own) if is_state else [*fields, *filter(None, own)]
        if "choices" in options:  # a tangent is gathered as its field is
            options["choices"] += tuple([choice for choice, each in zip(options["choices"], of_x) if each])
        whole = operation.description(tangent, [*operands.values()], [*options.values()])

        def plan(backend: Backend, out: Views, is_callers: bool) -> None:
            """A chain, or a scan that keeps its last states, has more fields to store than the tangents."""
            spare = [backend.scratch(dtype, shape) for shape, dtype in whole.results[len(out) :]]
            whole.plan(backend, [*out, *spare], is_callers)

        return Description(plain.results, plan, whole.forward, trailing=plain.trailing)

    return operation.derive(describe, "the tangents", name=f"tangent of {operation.name}")
