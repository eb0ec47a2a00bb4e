"""The dtypes and the shapes of a call's results, for a tracer. The call itself checks the rest when it runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._arrays import Array
from .._gradients.summed_scans import shape_of_checkpoints, summed_dtype
from .._operands.views import Shape
from .._ring.layouts import for_each_field, with_axes
from .._run.arguments import one_axis
from .._run.operation import Mode, OperandKind
from .._run.perform import applied_ring
from .record import ARRAY, Op, fields_of, filled

T = TypeVar("T")


def with_result_dtypes(op: Op, stand_ins: Sequence[Array]) -> Op:
    """Only the dtypes, the ranks and the devices of the `stand_ins` count."""
    ring = applied_ring(op.operation, op.ring and op.ring.blank(), filled(op.layout[:-1], iter(stand_ins)))
    operands = zip(op.layout, op.operation.trailing(ring))
    trailing = [own for operand, axes in operands for each, own in with_axes(fields_of(operand), axes) if each is ARRAY]
    op = op._replace(trailing=tuple(trailing) if any(trailing) else ())
    if op.operation.types:
        types = _apply(op.operation.types, op, [each.shape for each in stand_ins], max)
        names = tuple([dtype.name for _, dtype in types])
        return op._replace(results=names if len(names) > 1 else names[0])
    assert ring is not None and ring.result_layout is not None
    layout, sums = ring.result_layout, op.option("sum_over") not in (None, ())
    names = tuple([(summed_dtype(each) if sums else each).name for each in for_each_field(ring.outputs, layout.shapes)])
    op = op._replace(results=names if layout.is_tuple else names[0], result_axes=ring.result_axes, written=(layout,))
    if not op.option("has_finals"):
        return op
    finals = tuple([each.name for each in for_each_field(ring.field_dtypes, ring.state_axes)])
    return op._replace(
        by_line=finals, result_axes=ring.axes_with_finals, written=(layout, ring.definition.stored_layout)
    )


def result_shapes(op: Op, shapes: Sequence[Shape], broadcast: Callable[..., Shape]) -> list[Shape]:
    """From the `shapes` of its arrays, whose lengths may be a framework's symbols, which it can `broadcast`."""
    shapes, operation = op.leading(shapes), op.operation
    if operation.types:
        return [shape for shape, _ in _apply(operation.types, op, shapes, broadcast)]
    rules = [operation.shape] * len(fields_of(op.results)) + [operation.line_shape] * (len(op.by_line) - len(op.parts))
    rules += [_shape_of_checkpoints if operation.mode is Mode.SCAN else operation.line_shape] * len(op.parts)
    return [(*_apply(rule, op, shapes, broadcast), *own) for rule, own in with_axes(rules, op.result_axes)]


def _shape_of_checkpoints(x: Shape, axis: Any) -> Shape:
    return shape_of_checkpoints(x, one_axis(axis or 0, x))


def _apply(rule: Callable[..., T], op: Op, shapes: Sequence[Shape], broadcast: Callable[..., Shape]) -> T:
    """A rule's parameters name the options that it takes, and the operands whose shapes it takes."""
    by_operand: dict[str, list[Shape]] = {}
    for name, shape in zip(op.names(), shapes):
        by_operand.setdefault(name, []).append(shape)

    def argument(name: str) -> Any:
        if name in op.operation.options:
            return op.option(name)
        own = by_operand.get(name, [()])
        if op.operation.kind_of(name) is OperandKind.FIELDS:  # only their rows broadcast
            own = [(*own[0][:1], *broadcast((), *[each[1:] for each in own]))]
        return tuple(own[0] if len(own) == 1 else broadcast(*own))

    return rule(*map(argument, inspect.signature(rule).parameters))
