"""Folds the batch of `vmap` into one call: as a first axis, or as a further column of the rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._operands.views import Shape
from .._ring.layouts import with_axes
from .._run.arguments import axes_of
from .._run.operation import Mode, OperandKind
from .record import Op, fields_of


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


def batch(op: Op, sample_shapes: Sequence[Shape], differ: Sequence[bool]) -> Batched | None:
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
