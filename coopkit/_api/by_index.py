"""The operations on rows that an index puts in groups: the scatter, and those behind the methods of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._dtypes import bool_, int32, int64
from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._operands.backend import Backend
from .._operands.derived import by_row
from .._operands.each import Batch
from .._operands.faults import Check, Fault
from .._operands.fields import field_of
from .._operands.groups import Grouping, copy_into, grouped, number_segments
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, Applied, Shape, View, Views
from .._ring import BoundRing
from .._run.arguments import broadcast, mask_for_rows, whole_number
from .._run.operation import Description, Mode, OperandKind, ResultTypes, operation, results_of
from .segments import count_rows, describe_groups, describe_segments, grouped_shape, segmented_shape


@operation(
    {"x": OperandKind.ITEMS, "index": OperandKind.INDEX, "where": OperandKind.MASK},
    Mode.REDUCE,
    name="scatter_reduce",
    shape=grouped_shape,
    is_sized=True,
    widens=True,
)
def scatter(
    ring: BoundRing,
    x: Views,
    index: View,
    where: View | None,
    size: Any,
    deterministic: bool,
    accumulate: bool,
) -> Description:
    groups = _checked_size(size, index)
    _require_length("x", count_rows(x), index.shape[0])
    items = Items(ring, x, mask_for_rows(where, index.shape[0]))

    def work(backend: Backend, results: Results) -> None:
        backend.scatter(items, index, results, bool(deterministic))

    lines = Lines(x[0].shape, keys=None if index.indirection else index, number=groups)
    return describe_groups(items, lines, [Check(Fault.INDEX, index, groups, items.mask)], work, accumulate)


def _computed_index(keyed: BoundRing, x: Views) -> View:
    if len(shape := x[0].shape) != 1:
        raise ValueError(f"an index function needs items along one axis, and those of x have shape {shape}")
    if keyed.parts[1].lift_takes_position:
        raise TypeError("an index function takes one argument, the item")
    return View.counting(shape, (0,))._replace(indirection=Applied(keyed.parts[1], x))


@operation({"x": OperandKind.ITEMS, "where": OperandKind.MASK}, Mode.REDUCE, widens=True, is_keyed=True)
def scatter_by_function(
    ring: BoundRing, x: Views, where: View | None, size: Any, deterministic: bool, accumulate: bool
) -> Description:
    return scatter.describe(ring.parts[0], x, _computed_index(ring, x), where, size, deterministic, accumulate)


class Entries(NamedTuple):
    keys: Any
    mask: Any
    out: Any


def store_entries(arguments: Entries, batch: Batch) -> None:
    index, mask, out = arguments
    for row, exists in batch:
        out.store(row, index.load(row, mask.load(row, exists) if mask else exists), exists)


def _types_of_entries(x: Shape) -> ResultTypes:
    return [(x[:1], int64)]


@operation({"x": OperandKind.ITEMS, "where": OperandKind.MASK}, name="index_by_function", types=_types_of_entries)
def index_by_function(ring: BoundRing, x: Views, where: View | None) -> Description:
    """A framework needs the index as an array."""
    index = _computed_index(ring, x)
    mask = mask_for_rows(where, index.size)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if index.size:
            backend.for_each(store_entries, index.size, Entries(field_of(index), field_of(mask), out[0].data))

    return Description(_types_of_entries(index.shape), plan)


class Keeping(NamedTuple):
    groups: Any
    mask: Any
    kept: Any


def flag_kept(arguments: Keeping, batch: Batch) -> None:
    groups, mask, kept = arguments
    for (row, exists), group in zip(batch, [groups.load(*each) for each in batch]):
        kept.store(row, (group >= 0) & (mask.load(row, exists) if mask else True), exists)


@operation(
    {"x": OperandKind.ITEMS, "the plan": OperandKind.INDEX, "where": OperandKind.MASK},
    Mode.REDUCE,
    name="plan_scatter",
    shape=grouped_shape,
    is_sized=True,
    widens=True,
)
def scatter_groups(
    ring: BoundRing, x: Views, index: View, where: View | None, size: int, drops: bool, accumulate: bool
) -> Description:
    """A plan's reduction that needs no order. Its index is our own, and needs no check."""
    _require_length("x", count_rows(x), index.shape[0])
    items = Items(ring, x, mask_for_rows(where, index.shape[0]))

    def work(backend: Backend, results: Results) -> None:
        backend.validate([], is_left_to_work=False, protects_out=False)
        kept = backend.scratch(bool_, index.shape) if drops else items.mask
        if drops and kept:
            backend.for_each(flag_kept, index.size, Keeping(field_of(index), field_of(items.mask), kept.data))
        backend.scatter(items._replace(mask=kept), index, results, True)

    return describe_groups(items, Lines(x[0].shape, keys=index, number=size), [], work, accumulate)


def weights_for_rows(weights: Views, x: Views, edges: int) -> list[View]:
    shape, full = weights[0].shape, (edges, *x[0].shape[1:])
    leading = shape
    while len(leading) > 1 and leading[-1] == 1:
        leading = leading[:-1]
    if not shape or len(shape) > len(full) or leading != full[: len(leading)]:
        raise ValueError(f"weights has shape {shape}, but must match the leading dimensions of {full}")
    trailing = tuple(range(len(shape), len(full)))
    return [each.repeated(trailing, full) for each in broadcast(weights, "weights", full[: len(shape)])]


def _types_of_plan(index: Shape, size: int, copies: bool) -> ResultTypes:
    return [(index, int32), ((size + 1,), int32), *[(index, int32)] * copies]


@operation({"index": OperandKind.INDEX}, name="plan", types=_types_of_plan, is_sized=True)
def group(ring: None, index: View, size: Any, drops: bool, copies: bool) -> Description:
    """The order, the offsets and, if it `copies`, the index as int32.

    If it `drops`, the rows whose index is out of range come last, and are no error.
    """
    groups = _checked_size(size, index)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if drops:
            return copy_into(backend, grouped(backend, index, groups, None, out[0])[1], out[1])
        backend.validate([Check(Fault.INDEX, index, groups)], is_left_to_work=True, protects_out=False)
        backend.group(index, out[0], out[1], copy=out[2] if copies else None)

    return Description(_types_of_plan(index.shape, groups, copies), plan)


def _types_of_index(order: Shape) -> ResultTypes:
    return [(order, int32)]


@operation(
    {"the plan": OperandKind.INDEX, "the plan's offsets": OperandKind.INDEX}, name="plan_index", types=_types_of_index
)
def ungroup(ring: None, order: View, offsets: View) -> Description:
    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if order.size:
            number_segments(backend, offsets, True, numbers := backend.scratch(int32, order.shape))
            backend.permute(numbers, order, out[0])

    return Description(_types_of_index(order.shape), plan)


@operation({"the plan": OperandKind.ARRAYS})
def copy_array(ring: None, arrays: Views) -> Description:
    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if out[0].size:
            copy_into(backend, arrays[0], out[0])

    return Description([(arrays[0].shape, arrays[0].dtype)], plan)


class Neighbours(NamedTuple):
    offsets: Any
    out: Any


def subtract_neighbours(arguments: Neighbours, batch: Batch) -> None:
    for group, exists in batch:
        start, stop = (arguments.offsets.load(group + k, exists) for k in range(2))
        arguments.out.store(group, stop - start, exists)


def _types_of_counts(offsets: Shape) -> ResultTypes:
    return [((offsets[0] - 1,), int64)]


@operation({"the plan": OperandKind.INDEX}, name="plan_counts", types=_types_of_counts)
def count_groups(ring: None, offsets: View) -> Description:
    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if out[0].size:
            backend.for_each(subtract_neighbours, out[0].size, Neighbours(field_of(offsets), out[0].data))

    return Description(_types_of_counts(offsets.shape), plan)


@operation(
    {
        "x": OperandKind.ITEMS,
        "the plan": OperandKind.INDEX,
        "the plan's offsets": OperandKind.INDEX,
        "gather": OperandKind.OPTIONAL_INDEX,
        "weights": OperandKind.WEIGHTS,
        "where": OperandKind.MASK,
        "the plan's index": OperandKind.OPTIONAL_INDEX,
        "the plan of gather": OperandKind.INDICES,
    },
    Mode.REDUCE,
    name="plan_reduce",
    shape=segmented_shape,
    widens=True,
)
def reduce_plan(
    ring: BoundRing,
    x: Views,
    order: View,
    offsets: View,
    gather: View | None,
    weights: Views,
    where: View | None,
    index: View | None,
    sorting: Sequence[View | None],
    accumulate: bool,
) -> Description:
    edges, rows = order.shape[0], count_rows(x)
    _require_length("gather" if gather else "x", gather.shape[0] if gather else rows, edges)
    weights = weights_for_rows(weights, x, edges) if weights else ()
    return describe_segments(
        Items(ring, x, mask_for_rows(where, edges), None, order, gather, weights),
        offsets,
        accumulate,
        (),
        index,
        sorting,
    )


def _checked_size(size: Any, index: View) -> int:
    groups = whole_number(size, "size")
    if not 0 <= groups < INT32_LIMIT:
        raise ValueError(f"size must be from 0 to {INT32_LIMIT - 1}, not {groups}")
    if index.shape[0] > INT32_LIMIT:
        raise ValueError(f"index has {index.shape[0]} entries; the limit is {INT32_LIMIT}")
    return groups


def _require_length(name: str, length: int, edges: int) -> None:
    if length != edges:
        raise ValueError(f"{name} has length {length}, but index has length {edges}")


@operation(
    {
        "x": OperandKind.ITEMS,
        "the plan": OperandKind.INDEX,
        "the plan's offsets": OperandKind.INDEX,
        "where": OperandKind.MASK,
        "the plan's index": OperandKind.INDEX,
    },
    Mode.SCAN,
    name="plan_scan",
    widens=True,
)
def scan_groups(
    ring: BoundRing,
    x: Views,
    order: View,
    offsets: View,
    where: View | None,
    index: View,
    exclusive: bool,
    reverse: bool,
) -> Description:
    shape, rows = x[0].shape, count_rows(x)
    _require_length("x", rows, index.shape[0])
    mask = mask_for_rows(where, rows)
    items, groups = Items(ring, x, mask and by_row(mask, shape)), Grouping(index, order, offsets)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if 0 not in shape:
            backend.scan_groups(items, Results(ring, out), groups, bool(exclusive), bool(reverse))

    lines = Lines(shape, (0,), offsets, True, index, order, groups.size, stay_put=True)
    forward = Forward.of(items, lines)._replace(exclusive=bool(exclusive), reverse=bool(reverse))
    return Description(results_of(ring, shape), plan, forward, may_overwrite_x=True)
