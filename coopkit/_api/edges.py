"""Operations whose items are rows of several arrays, each read through an index of its own. None is public.

`indices` has an index or None for each array of `x`, and the item of edge `e` is `(x[0][indices[0][e]], x[1][e], ...)`.
The rows broadcast. An edge with an index out of range counts as `zero`, silently.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._operands.backend import Backend
from .._operands.derived import copy_of
from .._operands.faults import Check, Fault
from .._operands.lookups import by_index
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import View, Views
from .._ring import BoundRing, StagedRing
from .._run.arguments import broadcast, chosen, distinct
from .._run.operation import Description, OperandKind, operation, results_of
from .door import call
from .gathers import with_one_row_shape


def map_edges(ring: Any, x: tuple[Any, ...], indices: tuple[Any, ...]) -> Any:
    """`finish(lift(item))` for each edge and column."""
    return reduce_rows(ring, x, indices, None)


def reduce_rows(ring: Any, x: tuple[Any, ...], indices: tuple[Any, ...], kept: int | None) -> Any:
    """Each edge's row, reduced over all but its first `kept` axes."""
    indices, choices = distinct(indices)
    return call(_reduce_rows, ring, (x, indices), (choices, kept))


def reduce_edges(
    ring: Any, x: tuple[Any, ...], indices: tuple[Any, ...], offsets: Any, order: Any = None, initial: Any = None
) -> Any:
    """The edges reduced by segments, or by the groups of a plan. `initial` broadcasts to the result."""
    indices, choices = distinct(indices)
    return call(_reduce_edges, ring, (x, indices, offsets, order, initial), (choices,))


def take_rows(x: Any, index: Any, check: bool = False) -> Any:
    """`x[index]`, with zeros for a bad index. With `check` that is also reported, without waiting for a GPU."""
    return call(_take_rows, None, ((x,), index), (check,))


def _items(ring: StagedRing, x: Views, indices: Sequence[View | None]) -> Items:
    lengths = [(index or each).shape[0] for each, index in zip(x, indices, strict=True) if not each.is_number]
    if any(length != lengths[0] for length in lengths):
        raise ValueError(f"the arrays and their indices have different numbers of edges: {lengths}")
    fields = zip(with_one_row_shape(x, lengths[0]), indices)
    return by_index(ring, [each.through(index) if index else each for each, index in fields])


@operation({"x": OperandKind.FIELDS, "indices": OperandKind.ARRAYS})
def _reduce_rows(ring: BoundRing, x: Views, indices: Views, choices: Any, kept: int | None) -> Description:
    items = _items(ring, x, chosen(indices, choices))
    shape = items.x[0].shape
    along = () if kept is None else tuple(range(1 + kept, len(shape)))
    result = shape[: len(shape) - len(along)]

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if 0 not in result and not along:
            backend.scale(items, Results(items.ring, out))
        elif 0 not in result:
            backend.reduce(items, Results(items.ring, [each.repeated(along, shape) for each in out]), along)

    return Description(results_of(ring, result), plan)


@operation(
    {
        "x": OperandKind.FIELDS,
        "indices": OperandKind.ARRAYS,
        "offsets": OperandKind.INDEX,
        "order": OperandKind.OPTIONAL_INDEX,
        "initial": OperandKind.STATE,
    }
)
def _reduce_edges(
    ring: BoundRing, x: Views, indices: Views, offsets: View, order: View | None, initial: Views, choices: Any
) -> Description:
    items = _items(ring, x, chosen(indices, choices))._replace(order=order)
    shape = (offsets.shape[0] - 1, *items.x[0].shape[1:])
    seeds = broadcast(initial, "initial", shape)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        checks = [] if order else [Check(Fault.OFFSETS, offsets, items.edges)]
        backend.validate(checks, is_left_to_work=0 not in shape, protects_out=False)
        if 0 not in shape:
            backend.segmented_reduce(items, offsets, Results(items.ring, out, seeds))

    return Description(results_of(ring, shape), plan)


@operation({"x": OperandKind.ARRAYS, "index": OperandKind.INDEX})
def _take_rows(ring: None, x: Views, index: View, check: bool) -> Description:
    items = _items(copy_of((x[0].dtype,)), x, [index])

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if check:
            backend.validate([Check(Fault.INDEX, index, x[0].shape[0])], is_left_to_work=False, protects_out=False)
        if out[0].size:
            backend.scale(items, Results(items.ring, out))

    return Description([(items.x[0].shape, x[0].dtype)], plan)
