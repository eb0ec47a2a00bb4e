"""Operations on edges, whose fields are each read through an index of their own, or as they lie.

`gather` has each distinct index once, and `choices` says which of them each field takes. `sortings` has the order and
the offsets of a plan of each, or None. An edge with an index out of range counts as `zero`. Only the reduction is
public, as a method of a plan.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._gradients.formulas import named
from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._gradients.targets import Gather
from .._operands.backend import Backend
from .._operands.faults import Check, Fault
from .._operands.lookups import by_index
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, Shape, View, Views
from .._ring import BoundRing
from .._run.arguments import broadcast, broadcast_together, chosen, mask_for_rows, require_accumulable
from .._run.operation import Description, Mode, OperandKind, operation, results_of
from .by_index import weights_for_rows
from .segments import count_rows, segmented_shape

Choices = tuple[int | None, ...]
Sortings = Sequence[View | None]


def _with_one_row_shape(x: Views, edges: int) -> list[View]:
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


def _read(
    ring: BoundRing, x: Views, gather: Views, choices: Choices, sortings: Sortings, edges: int, mask: View | None = None
) -> Forward:
    """The call, as if each item were a line."""
    if len(choices) != len(x):
        raise ValueError(f"gather has {len(choices)} entries, but needs one for each of the {len(x)} fields of x")
    for k, (field, own) in enumerate(zip(x, chosen(gather, choices))):
        _require_edges(k, field.shape, own, edges)
    count_rows(x := _with_one_row_shape(x, edges))
    gathers = {
        f"x{k}": Gather.of(gather[choice], x[k].shape, mask, sortings[2 * choice :][:2])
        for k, choice in enumerate(choices)
        if choice is not None
    }
    return Forward(ring, Lines((edges, *x[0].shape[1:]), ()), x, mask=mask, gathers=gathers, combines=False)


def _items(forward: Forward) -> Items:
    views = forward.items
    items = by_index(forward.ring, [views[name] for name in named("x", forward.x)], forward.weights)
    return items._replace(order=forward.lines.order, mask=forward.mask)


def _shape_of_edges(x: Shape, gather: Shape) -> Shape:
    return (*(gather or x)[:1], *x[1:])


_FIELDS = {"x": OperandKind.FIELDS, "gather": OperandKind.INDICES, "the plans of gather": OperandKind.INDICES}


@operation(_FIELDS, Mode.LIFT, name="lift_fields", shape=_shape_of_edges)
def lift_fields(
    ring: BoundRing, x: Views, gather: Views, sortings: Sortings, choices: Choices, reports: bool, deterministic: bool
) -> Description:
    """If it `reports`, a bad index is an error, and so are bad offsets in a sorting that has no order."""
    edges = next(each for each in (*gather, *x) if each.shape).shape[0]
    forward = _read(ring, x, gather, choices, sortings, edges)
    gathers = {name: each._replace(repeats=bool(deterministic)) for name, each in forward.gathers.items()}

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        checks = [
            Check(Fault.OFFSETS, each.offsets, edges) if each.offsets else Check(Fault.INDEX, each.rows, each.shape[0])
            for each in gathers.values()
            if reports and not each.order
        ]
        backend.validate(checks, is_left_to_work=False, protects_out=False)
        if out[0].size:
            backend.scale(items := _items(forward), Results(items.ring, out))

    return Description(results_of(ring, forward.lines.items), plan, forward._replace(gathers=gathers))


@operation(
    {
        "x": OperandKind.FIELDS,
        "the plan": OperandKind.OPTIONAL_INDEX,
        "the plan's offsets": OperandKind.INDEX,
        "gather": OperandKind.INDICES,
        "weights": OperandKind.WEIGHTS,
        "where": OperandKind.MASK,
        "initial": OperandKind.STATE,
        "the plan's index": OperandKind.OPTIONAL_INDEX,
        "the plans of gather": OperandKind.INDICES,
    },
    Mode.REDUCE,
    name="reduce_fields",
    shape=segmented_shape,
    widens=True,
)
def reduce_fields(
    ring: BoundRing,
    x: Views,
    order: View | None,
    offsets: View,
    gather: Views,
    weights: Views,
    where: View | None,
    initial: Views,
    index: View | None,
    sortings: Sortings,
    choices: Choices,
    reports: bool,
    accumulate: bool,
) -> Description:
    """Without an order, the edges are sorted already. If it `reports`, a bad index in `gather` is an error."""
    edges = (order or gather[0]).shape[0]
    forward = _read(ring, x, gather, choices, sortings, edges, mask_for_rows(where, edges))
    lines = Lines(forward.lines.items, (0,), offsets, bool(order), index, order, offsets.shape[0] - 1)
    weights, shape = weights_for_rows(weights, forward.x, edges) if weights else (), lines.shape
    forward = forward._replace(
        lines=lines, combines=True, weights=weights, initial=broadcast(initial, "initial", shape)
    )
    if accumulate:
        require_accumulable(ring)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        checks = [Check(Fault.GATHER, each.index, each.rows, forward.mask) for each in forward.checks if reports]
        backend.validate(checks, is_left_to_work=False, protects_out=is_callers)
        if 0 not in shape:
            items = _items(forward)
            backend.segmented_reduce(items, offsets, Results(items.ring, out, out if accumulate else forward.initial))

    return Description(results_of(ring, shape), plan, forward, needs_out=bool(accumulate))
