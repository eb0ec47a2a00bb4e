"""Folds the batch of `vmap` into one call: as a first axis, or as a further column of the rows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from .._operands.views import Shape
from .._ring.layouts import with_axes
from .._run.arguments import axes_of
from .._run.operation import Mode, OperandKind
from .record import Op, fields_of

T = TypeVar("T")
BatchAxes = Sequence[int | None]  # of each array
Call = Callable[[Op, list[T]], Sequence[T]]


class Batched(NamedTuple):
    """An array with a rank gets the batch as a further axis, once a sample has that rank by leading axes of 1."""

    op: Op
    ranks: list[int | None]
    axis: int  # of the batch, in those arrays and in the results


def _ranks(op: Op, shapes: dict[str, list[Shape]], needs_batch: set[str]) -> dict[str, int]:
    """For each operand that gets the batch, the rank of one sample once its fields are lined up."""
    mode, shape = op.operation.mode, max(shapes["x"], key=len)
    rank, weight_rank = len(shape), max(map(len, shapes.get("weights", [()])))
    if op.operation.kind_of("x") is OperandKind.FIELDS and any(len(each) != rank for each in shapes["x"]):
        return {}  # leading axes would push a field's rows aside
    if op.operation.has_rows:
        # A weight for each edge serves all its columns as it is.
        has_weights = "weights" in shapes and (weight_rank > 1 or "weights" in needs_batch)
        return {"x": rank, "initial": rank} | ({"weights": weight_rank} if has_weights else {})
    if mode is Mode.MAP:
        return {"x": rank}
    if mode is Mode.PRODUCT:  # with a batch, a vector would count as a matrix
        return dict.fromkeys(("x", "weights"), max(rank, weight_rank)) if min(rank, weight_rank) > 1 else {}
    if mode is Mode.CHAIN:
        further = {"x": 1, "weights": -1, "emissions": 0, "where": -1}  # axes, beside those of the result
        whole = max([len(each) - further[name] for name in further for each in shapes.get(name, ())])
        has_steps = rank > 2 or any(
            len(each) > 1 + further[name] for name in ("emissions", "where") for each in shapes.get(name, ())
        )
        return {name: whole + more for name, more in further.items()} if has_steps and rank > 1 else {}
    if "offsets" in shapes:  # a mask may then be by row, and the axis may be left out
        return {}
    keeps_axes = op.option("keepdims") and all(len(each) in (0, rank) for each in shapes.get("initial", ()))
    combined = len(axes_of(op.option("axis"), shape)) if mode is Mode.REDUCE else 1
    return {"x": rank, "where": rank, "initial": rank if keeps_axes else rank - combined}


def _batch(op: Op, sample_shapes: Sequence[Shape], differ: Sequence[bool]) -> Batched | None:
    """`differ` says which arrays, or their gradients, are not the same for all samples.

    None if one of those is shared by a whole call, which must then run for each sample.
    """
    names, has_rows = op.names(), op.operation.has_rows
    shapes: dict[str, list[Shape]] = {}
    for name, shape in zip(names, op.leading(sample_shapes)):
        shapes.setdefault(name, []).append(shape)
    needs_batch = {name for name, does in zip(names, differ) if does}
    if (
        op.operation.types
        or "x" not in shapes
        or any(type(each) is list for operand in op.layout for each in fields_of(operand))
    ):
        return None
    ranks, axis, has_axis = _ranks(op, shapes, needs_batch), op.option("axis"), "axis" in op.operation.options
    # A call that is wrong for one sample must not become right for the batch.
    has_bad_rank = any(len(each) > ranks[name] for name in ranks for each in shapes.get(name, ()))
    lacks_axis = has_axis and op.operation.mode is not Mode.REDUCE and axis is None and ranks.get("x") != 1
    if needs_batch - set(ranks) or has_bad_rank or lacks_axis or (has_rows and 0 in ranks.values()):
        return None
    shape = max(shapes["x"], key=len)
    place = int(has_rows and not (has_axis and axes_of(axis, shape) != (0,)))
    if op.option("sum_over") is not None:
        op = op.with_option("sum_over", tuple([each + 1 for each in axes_of(op.option("sum_over"), shape)]))
    if has_axis and not place:
        along = tuple([each + 1 for each in axes_of(axis, shape)])
        op = op.with_option("axis", along if op.operation.mode is Mode.REDUCE or isinstance(axis, tuple) else along[0])
    if "weights" in ranks and "batch_axes" in op.operation.options:
        if ranks["weights"] != 1 + (op.option("batch_axes") or 0):
            return None
        op = op.with_option("batch_axes", ranks["weights"])
    whole = [ranks[name] + len(own) if name in ranks else None for name, own in with_axes(names, op.trailing)]
    return Batched(op, whole, place)


def _with_batch(library: Any, array: Any, axis: int | None, samples: int, target: int) -> Any:
    """An array that has no batch is repeated."""
    whole = library.broadcast_to(array, (samples, *array.shape)) if axis is None else array
    return library.moveaxis(whole, axis or 0, target)


def _sample_shape(array: Any, axis: int | None) -> Shape:
    return tuple([length for k, length in enumerate(array.shape) if k != axis])


def _folded(
    library: Any, op: Op, arrays: Sequence[T], axes: BatchAxes, samples: int, wanted: Sequence[bool]
) -> tuple[Op, list[T], int] | None:
    """The call for the whole batch, its arrays, and the axis of the batch in its results."""
    differ = [flag or axis is not None for flag, axis in zip(wanted, axes)]
    if (found := _batch(op, list(map(_sample_shape, arrays, axes)), differ)) is None:
        return None

    def lined_up(array: Any, axis: int | None, rank: int | None) -> Any:
        if rank is None:
            return array
        array = _with_batch(library, array, axis, samples, 0)
        return library.moveaxis(array[(slice(None), *[None] * (rank + 1 - array.ndim))], 0, found.axis)

    return found.op, list(map(lined_up, arrays, axes, found.ranks)), found.axis


def forward_in_batch(
    library: Any, call: Call[T], op: Op, arrays: Sequence[T], axes: BatchAxes, samples: int
) -> list[T] | None:
    """The results of one `call`, with the batch first, or None. `library` has `broadcast_to` and `moveaxis`."""
    if (found := _folded(library, op, arrays, axes, samples, [False] * len(arrays))) is None:
        return None
    return [library.moveaxis(each, found[2], 0) for each in call(*found[:2])]


def backward_in_batch(
    library: Any, call: Call[T], op: Op, arrays: Sequence[T], axes: BatchAxes, samples: int, wanted: Sequence[bool]
) -> list[T] | None:
    """Likewise for the gradients. After the inputs, the arrays have the shapes of results."""
    count = len(wanted)
    if (found := _folded(library, op, arrays[:count], axes[:count], samples, wanted)) is None:
        return None
    op, inputs, place = found
    rest = [_with_batch(library, each, axis, samples, place) for each, axis in zip(arrays[count:], axes[count:])]
    shapes = itertools.compress(map(_sample_shape, arrays, axes), wanted)
    gradients = call(op, [*inputs, *rest])
    return [library.moveaxis(each, place, 0).reshape((samples, *shape)) for each, shape in zip(gradients, shapes)]
