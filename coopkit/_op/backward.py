"""The backward pass of any operation, on any library's arrays. It is an operation too, made from the forward one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress
from typing import Any, TypeAlias

from .._dtypes import int32
from .._gradients.chains import of_chain
from .._gradients.formulas import named
from .._gradients.forward import Cotangents, Forward, Named, with_first
from .._gradients.lines import Lines
from .._gradients.reductions import of_reduction
from .._gradients.scans import of_scan
from .._gradients.summed_scans import of_summed_scan, suits_tiles
from .._gradients.windows import of_windows
from .._operands.backend import Backend
from .._operands.groups import clear
from .._operands.views import INT32_LIMIT, View, Views, by_number
from .._ring import BoundRing, RingError
from .._ring.layouts import spread, with_axes
from .._run.operation import Description, Mode, Operation
from .._run.perform import Arguments

Wanted: TypeAlias = tuple[tuple[bool, ...], ...]  # for each field of each operand, and then of the `runtime` values


@functools.cache
def backward_of(operation: Operation, wanted: Wanted, parts: tuple[str, ...] = ()) -> Operation:
    """It takes two more tuples, what the forward pass kept and an array or None for each result's cotangent.

    What was kept is those `parts` of the totals, or else any results of a scan. It gives the gradients that are
    `wanted`, and a broadcast operand gets the sum. It never waits, and its bits repeat.
    """

    def describe(ring: BoundRing, *arguments: Any) -> Description:
        operands, (kept, cotangents, *options) = arguments[:count], arguments[count:]
        trailing = [*operation.trailing(ring), ()]
        flags = tuple(map(spread, wanted, trailing))
        plain = operation.description(ring, operands, options)
        types, forward = plain.results, plain.forward
        of_results = ring.result_axes if plain.trailing is None else plain.trailing
        kept, cotangents = kept if parts else by_number(kept, ring.result_axes), by_number(cotangents, of_results)
        assert forward is not None
        _require_differentiable(forward)
        for view, (shape, _) in (*zip(cotangents, types), *zip(() if parts else kept, types)):
            if view and view.shape != shape:
                raise ValueError(f"a cotangent or a result has shape {view.shape}, but the call's result has {shape}")
        if not parts:
            forward = forward._replace(results=kept)
        elif forward.summed or forward.lines.place_dtype is int32:  # or else the places of the winners did not fit
            forward = forward._replace(kept=dict(zip(parts, _by_line(forward.lines, kept))))

        def plan(backend: Backend, out: Views, is_callers: bool) -> None:
            targets = _targets(operation, ring, operands, options, flags, out)
            if of_times := targets.pop("by", None):  # a small change of them changes no window
                clear(backend, of_times)
            if targets:
                _differentiate(backend, operation.mode, forward, cotangents, targets)

        values = [View.of_number(0, each.dtype) for each in ring.runtime]
        chosen = [each for fields, own in zip((*operands, values), flags) if any(own) for each in compress(fields, own)]
        axes = [shape for own, each in zip(wanted, trailing) for flag, shape in with_axes(own, each) if flag]
        return Description([(each.shape, each.dtype) for each in chosen], plan, trailing=tuple(axes))

    count = len(operation.kinds)
    return operation.derive(describe, "what was kept", "the cotangents")


def _by_line(lines: Lines, views: Cotangents) -> list[Any]:
    """A dense operation's result usually lacks the axes that it combines along."""
    rank = len(lines.items)
    return [each.repeated(lines.along, lines.shape) if each and len(each.shape) < rank else each for each in views]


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
    views |= named("emission", placed.emissions)
    # An empty gradient has nothing to write, and its strides do not tell where it was broadcast.
    pointers, ones = [each.data for each in out if each.size], (1,) * len(placed.lines.items)
    targets = {name: each.compact() for name, each in views.items() if not each.is_number and each.data in pointers}
    if placed.times and placed.times.by.data in pointers:
        targets["by"] = placed.times.by
    learnt = [next(remaining).broadcast(ones) if flag else None for flag in wanted[len(operands)]]
    return targets | named("runtime", learnt)


def _differentiate(backend: Backend, mode: Mode | None, forward: Forward, given: Cotangents, targets: Named) -> None:
    lines, count = forward.lines, len(forward.ring.outputs)
    if mode is Mode.SCAN:  # one that keeps each line's last state has those after its results
        finals = [*given[count:], *[None] * len(forward.ring.field_dtypes)][: len(forward.ring.field_dtypes)]
        given = [
            *[each and each.repeated(forward.summed, lines.items) for each in given[:count]],
            *_by_line(lines, finals),
        ]
    if checks := lines.offsets_checks:
        backend.validate(checks, is_left_to_work=True, protects_out=False)
    if forward.window or (lines.offsets and lines.along != (0,)):
        (axis,), forward = lines.along, forward.along_rows()
        given, targets = with_first(given, axis), dict(zip(targets, with_first([*targets.values()], axis)))
    if mode is Mode.WINDOW:
        of_windows(backend, forward, given, targets)
    elif mode is Mode.CHAIN:
        of_chain(backend, forward, _by_line(lines, given), targets)
    elif mode is Mode.SCAN:
        in_tiles = forward.summed or suits_tiles(forward, targets)
        (of_summed_scan if in_tiles else of_scan)(backend, forward, given[:count], targets, given[count:])
    else:
        of_reduction(backend, forward, _by_line(lines, given), targets)
