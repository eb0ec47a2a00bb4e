"""`segmented_reduce`, and the steps that scatters, plans and `spmv` share with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._operands.backend import Backend
from .._operands.faults import Check
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, Shape, View, Views
from .._ring import BoundRing
from .._run.arguments import broadcast, mask_for_rows, require_accumulable
from .._run.operation import Description, Mode, OperandKind, operation, results_of
from .door import call


def segmented_reduce(
    x: Any,
    offsets: Any,
    ring: Any = None,
    *,
    initial: Any = None,
    where: Any = None,
    partial: bool = False,
    accumulate: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Row `s` of the result combines the rows `x[offsets[s]:offsets[s + 1]]`.

    With `partial=True` the offsets may start above 0 and end before `len(x)`.
    """
    return call(reduce_segments, ring, (x, offsets, initial, where), (partial, accumulate), out, stream, check)


def count_rows(x: Views) -> int:
    """Trailing axes count as one row."""
    shape = x[0].shape
    if not shape:
        raise ValueError("x must have at least one dimension")
    Lines(shape).require_columns_within_limit()
    return shape[0]


def count_segments(offsets: View) -> int:
    if not offsets.shape[0]:
        raise ValueError("offsets is empty, but needs one entry more than there are segments")
    return offsets.shape[0] - 1


def grouped_shape(x: Shape, size: int) -> Shape:
    return (size, *x[1:])


def segmented_shape(x: Shape, offsets: Shape) -> Shape:
    return grouped_shape(x, offsets[0] - 1)


def describe_groups(
    items: Items,
    lines: Lines,
    checks: list[Check],
    work: Callable[[Backend, Results], None],
    accumulate: bool,
    initial: Views = (),
    sorting: Sequence[View | None] = (),
) -> Description:
    """For any operation whose result has a row for each of some groups of rows."""
    ring, shape = items.ring, lines.shape
    if accumulate and initial:
        raise ValueError("accumulate=True starts from out, so there can be no initial")
    if accumulate:
        require_accumulable(ring)
    seeds = broadcast(initial, "initial", shape)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        backend.validate(checks, is_left_to_work=0 not in shape, protects_out=is_callers)
        if 0 not in shape:
            work(backend, Results(ring, out, out if accumulate else seeds))

    return Description(
        results_of(ring, shape), plan, Forward.of(items, lines, seeds, sorting), needs_out=bool(accumulate)
    )


def describe_segments(
    items: Items,
    offsets: View,
    accumulate: bool,
    initial: Views = (),
    index: View | None = None,
    sorting: Sequence[View | None] = (),
) -> Description:
    """With an order they are the groups of a plan, whose `index` a backward pass needs, as it may the `sorting`."""
    shape, is_partial = (items.edges, *items.x[0].shape[1:]), bool(items.window or items.order)  # a plan may drop rows
    lines = Lines(shape, (0,), offsets, is_partial, index, items.order, count_segments(offsets))
    checks = lines.offsets_checks
    if items.gather and items.gather_fault:
        if (rows := items.x[0].shape[0]) > INT32_LIMIT:
            raise ValueError(f"x has {rows} rows; at most {INT32_LIMIT} can be gathered from")
        checks.append(Check(items.gather_fault, items.gather, rows, items.mask))

    def work(backend: Backend, results: Results) -> None:
        backend.segmented_reduce(items, offsets, results)

    return describe_groups(items, lines, checks, work, accumulate, initial, sorting)


SEGMENTED = {
    "x": OperandKind.ITEMS,
    "offsets": OperandKind.INDEX,
    "initial": OperandKind.STATE,
    "where": OperandKind.MASK,
}


@operation(SEGMENTED, Mode.REDUCE, name="segmented_reduce", shape=segmented_shape, widens=True)
def reduce_segments(
    ring: BoundRing, x: Views, offsets: View, initial: Views, where: View | None, partial: bool, accumulate: bool
) -> Description:
    items = Items(ring, x, mask_for_rows(where, count_rows(x)), offsets if partial else None)
    return describe_segments(items, offsets, accumulate, initial)
