"""Folds the batch of `vmap` into one call: as a first axis, or as a further column of the rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .._batching import with_batch
from .request import FORMS, Request, fields_of
from .shapes import reduced_axes


class Folded(NamedTuple):
    request: Request
    tensors: list[Tensor]
    axis: int  # of the batch, in those tensors that have it and in the results


def _ranks(request: Request, shapes: dict[str, list[Any]], needs_batch: set[str]) -> dict[str, int]:
    """For each operand that gets the batch, the rank of one sample once its fields are lined up."""
    operation, shape = request.operation, max(shapes["x"], key=len)
    rank = len(shape)
    if operation == "scale":
        return {"x": rank}
    if operation == "matmul":  # with a batch, a vector would count as a matrix
        own = max(map(len, shapes.get("weights", [()])))
        return dict.fromkeys(("x", "weights"), max(rank, own)) if min(rank, own) > 1 else {}
    if operation == "rolling":  # with offsets, a mask may be by row, and the axis may be left out
        return {} if "offsets" in shapes else {"x": rank, "where": rank}
    if operation == "scan":
        return {"x": rank, "where": rank, "state": rank - 1}
    if operation == "reduce":
        kept = rank - len(reduced_axes(request.options[0], shape))
        return {
            "x": rank,
            "where": rank,
            "state": rank if request.options[1] and _has_kept_axes(shapes, rank) else kept,
        }
    ranks = {"x": rank, "state": rank}
    if "weights" in shapes:
        own = max(map(len, shapes["weights"]))
        if own > 1 or "weights" in needs_batch:  # a weight for each edge serves all its columns as it is
            ranks["weights"] = own
    return ranks


def _has_kept_axes(shapes: dict[str, list[Any]], rank: int) -> bool:
    return all(len(each) in (0, rank) for each in shapes.get("state", ()))


def fold(
    request: Request, tensors: Sequence[Tensor], axes: Sequence[Any], size: int, wanted: Sequence[bool]
) -> Folded | None:
    """None if what differs between the samples, or gets a gradient for each, is shared by a whole call."""
    names, has_rows = request.names(), FORMS[request.operation].has_rows
    shapes: dict[str, list[Any]] = {}
    for name, tensor, axis in zip(names, tensors, axes):
        shapes.setdefault(name, []).append(tuple([length for k, length in enumerate(tensor.shape) if k != axis]))
    needs_batch = {name for name, axis, is_wanted in zip(names, axes, wanted) if is_wanted or axis is not None}
    if "x" not in shapes or any(type(each) is list for operand in request.layout for each in fields_of(operand)):
        return None
    ranks = _ranks(request, shapes, needs_batch)
    # A call that is wrong for one sample must not become right for the batch.
    has_bad_rank = any(len(each) > ranks[name] for name in ranks for each in shapes.get(name, ()))
    place = FORMS[request.operation].options.index("axis") if "axis" in FORMS[request.operation].options else None
    lacks_axis = (
        place is not None and request.operation != "reduce" and request.options[place] is None and ranks.get("x") != 1
    )
    if needs_batch - set(ranks) or has_bad_rank or lacks_axis or (has_rows and 0 in ranks.values()):
        return None

    def lined_up(tensor: Tensor, axis: Any, rank: int) -> Tensor:
        tensor = with_batch(tensor, axis, size, 0)
        return tensor[(slice(None), *[None] * (rank + 1 - tensor.dim()))].movedim(0, int(has_rows))

    folded = [
        lined_up(each, axis, ranks[name]) if name in ranks else each for each, axis, name in zip(tensors, axes, names)
    ]
    if place is not None:
        options = list(request.options)
        along = tuple([axis + 1 for axis in reduced_axes(options[place], max(shapes["x"], key=len))])
        options[place] = along if request.operation == "reduce" or isinstance(options[place], tuple) else along[0]
        request = request._replace(options=tuple(options))
    if request.operation == "spmv" and "weights" in ranks:
        batch_axes = sum(request.options[2:])
        if ranks["weights"] != 1 + batch_axes:
            return None
        request = request._replace(options=(*request.options[:2], batch_axes + 1))
    return Folded(request, folded, int(has_rows))
