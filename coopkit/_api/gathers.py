"""A plan's reduction in which each field of `x` is read through an index of its own."""

from __future__ import annotations

from collections.abc import Sequence

from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._gradients.targets import Gather
from .._operands.backend import Backend
from .._operands.faults import Check, Fault
from .._operands.lookups import by_index
from .._operands.sink import Results
from .._operands.views import INT32_LIMIT, Shape, View, Views
from .._ring import BoundRing
from .._run.arguments import broadcast_together, chosen, mask_for_rows, require_accumulable
from .._run.operation import Description, Mode, OperandKind, operation, results_of
from .by_index import weights_for_rows
from .segments import count_rows, segmented_shape


def with_one_row_shape(x: Views, edges: int) -> list[View]:
    """The rows of the fields broadcast against each other. A number serves every edge."""
    rows = broadcast_together([each.without((0,)) if each.shape else each for each in x], "x")
    return [
        row._replace(shape=(each.shape[0], *row.shape), strides=(each.strides[0], *row.strides))
        if each.shape
        else row.repeated((0,), (edges, *row.shape))
        for each, row in zip(x, rows)
    ]


def _require_edges(k: int, field: Shape, index: View | None, edges: int) -> None:
    if index and not field:
        raise ValueError(f"x[{k}] has no rows to gather, so gather[{k}] must be None")
    if field and (length := (index.shape if index else field)[0]) != edges:
        raise ValueError(f"{'gather' if index else 'x'}[{k}] has length {length}, but index has length {edges}")
    if index and field[0] > INT32_LIMIT:
        raise ValueError(f"x[{k}] has {field[0]} rows; at most {INT32_LIMIT} can be gathered from")


@operation(
    {
        "x": OperandKind.FIELDS,
        "the plan": OperandKind.INDEX,
        "the plan's offsets": OperandKind.INDEX,
        "gather": OperandKind.INDICES,
        "weights": OperandKind.WEIGHTS,
        "where": OperandKind.MASK,
        "the plan's index": OperandKind.OPTIONAL_INDEX,
        "the plans of gather": OperandKind.INDICES,
    },
    Mode.REDUCE,
    name="plan_reduce_fields",
    shape=segmented_shape,
    widens=True,
)
def reduce_fields(
    ring: BoundRing,
    x: Views,
    order: View,
    offsets: View,
    gather: Views,
    weights: Views,
    where: View | None,
    index: View | None,
    sortings: Sequence[View | None],
    choices: tuple[int | None, ...],
    accumulate: bool,
) -> Description:
    """`gather` has each distinct index once, and `choices` says which of them each field takes."""
    if len(choices) != len(x):
        raise ValueError(f"gather has {len(choices)} entries, but needs one for each of the {len(x)} fields of x")
    if accumulate:
        require_accumulable(ring)
    edges, indices = order.shape[0], chosen(gather, choices)
    for k, (field, own) in enumerate(zip(x, indices)):
        _require_edges(k, field.shape, own, edges)
    x, mask = with_one_row_shape(x, edges), mask_for_rows(where, edges)
    count_rows(x)
    weights = weights_for_rows(weights, x, edges) if weights else ()
    gathers = {
        f"x{k}": Gather.of(gather[choice], x[k].shape, mask, sortings[2 * choice :][:2])
        for k, choice in enumerate(choices)
        if choice is not None
    }
    lines = Lines((edges, *x[0].shape[1:]), (0,), offsets, True, index, order, offsets.shape[0] - 1)
    forward = Forward(ring, lines, x, weights, mask=mask, gathers=gathers)
    fields = [each.through(own) if own else each for each, own in zip(x, indices)]
    items = by_index(ring, fields, weights)._replace(order=order, mask=mask)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        checks = [Check(Fault.GATHER, each.index, each.rows, mask) for each in forward.checks]
        backend.validate(checks, is_left_to_work=False, protects_out=is_callers)
        if 0 not in lines.shape:
            backend.segmented_reduce(items, offsets, Results(items.ring, out, out if accumulate else ()))

    return Description(results_of(ring, lines.shape), plan, forward, needs_out=bool(accumulate))
