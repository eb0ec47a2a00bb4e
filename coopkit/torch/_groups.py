"""The one form that `coopkit.torch` works in: rows along axis 0, each in a numbered group.

On a GPU nothing waits for the index check, so torch's own indexing must never be given a raw index: a bad one would
trip a device assert, which ends the CUDA context.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._api.by_index import group, reduce_plan, scatter
from .._api.door import call, wants_repeats
from .._api.gathers import lift_fields
from .._api.segments import reduce_segments
from .._arrays.torch_internals import is_compiled
from .._cuda import tuning
from .._run.operation import Operation
from .._torch.calls import with_dense_rows
from .._torch.eager import run_traced
from .._torch.registration import needs_operator
from ._complex import SUMS_IN_PARTS, needs_parts, parts_of
from ._rings import COPY, SUMS


class Groups(NamedTuple):
    """An index (`keys`) alone, all three tensors of a plan, or offsets with no order, for consecutive rows."""

    keys: Any
    order: Any
    offsets: Any
    size: int


class Messages(NamedTuple):
    """Item `e` is `weights[e] * src[sources.keys[e]]`. Either may be None."""

    sources: Groups | None
    weights: Any


def apply(operation: Operation, ring: Any, operands: tuple[Any, ...], *options: Any) -> Any:
    """A call that does not wait for its checks. Unlike the plain API, it takes any tensor that torch can."""
    if not is_compiled() and needs_operator(operands):
        return run_traced(operation, ring, operands, (), options, False)
    return call(operation, ring, operands, options)


def with_plan(groups: Groups) -> Groups:
    if groups.offsets is not None:
        return groups
    order, offsets = apply(group, None, (groups.keys,), groups.size, False, False)
    return Groups(groups.keys, order, offsets, groups.size)


def sum_would_sort(rows: Tensor) -> bool:
    """On a GPU, atomics suit narrow rows or few of them."""
    row_bytes = math.prod(rows.shape[1:]) * rows.element_size()
    # A compiled graph must not depend on the number of rows, which may not be known.
    is_large = torch.compiler.is_compiling() or rows.shape[0] * row_bytes > tuning.ATOMICS_BYTES
    return rows.is_cuda and row_bytes > tuning.NARROW_ROW_BYTES and is_large


def reduce_groups(src: Any, ring: Any, groups: Groups, messages: Messages | None = None) -> Any:
    src = src if isinstance(src, tuple) else with_dense_rows(src)
    if groups.offsets is not None and groups.order is None:
        return apply(reduce_segments, ring, (src, groups.offsets, None, None), False, False)
    if groups.order is None and messages is None:
        return apply(scatter, ring, (src, groups.keys, None), groups.size, wants_repeats(src), False)
    (index, order, offsets, _), (sources, weights) = with_plan(groups), messages or (None, None)
    gather, sorting = (None, ()) if sources is None else (sources.keys, (sources.order, sources.offsets))
    return apply(reduce_plan, ring, (src, order, offsets, gather, weights, None, index, sorting), False)


def sum_groups(src: Tensor, groups: Groups, messages: Messages | None = None) -> Tensor:
    """torch's sum, which keeps the dtype. So truth values are joined by "or", and not counted."""
    weights = None if messages is None else messages.weights
    if src.is_floating_point():
        return reduce_groups(src, None, groups, messages)
    if not needs_parts(src, weights):
        totals = reduce_groups(src, None if src.dtype is torch.bool else SUMS[src.dtype], groups, messages)
        return totals != 0 if src.dtype is torch.bool else totals
    if messages is None or weights is None:
        return torch.view_as_complex(reduce_groups(torch.view_as_real(src.resolve_conj()), None, groups, messages))
    messages = Messages(messages.sources, parts_of(weights))
    return torch.complex(*reduce_groups(parts_of(src), SUMS_IN_PARTS[src.dtype], groups, messages))


def spread(src: Tensor, groups: Groups, count: int, reports: bool) -> Tensor:
    """Each of `count` rows gets its group's row of `src`, or zeros if it has none. A bad index it `reports`."""
    if needs_parts(src):
        return torch.view_as_complex(spread(torch.view_as_real(src.resolve_conj()), groups, count, reports))
    operands = (with_dense_rows(src),), (group_of_each_row(groups, count),), (groups.order, groups.offsets)
    return apply(lift_fields, COPY, operands, (0,), reports, wants_repeats(src))


def lift_rows(ring: Any, *fields: Tensor) -> Tensor:
    """The ring's `lift` of each item. The rows of the fields broadcast."""
    return apply(lift_fields, ring, (fields, (), ()), (None,) * len(fields), False, True)


def group_of_each_row(groups: Groups, count: int) -> Tensor:
    if groups.keys is not None:
        return groups.keys
    rows = torch.arange(count, device=groups.offsets.device)
    return torch.searchsorted(groups.offsets, rows, right=True).sub_(1)


def within(index: Tensor, size: int) -> Tensor:
    """The index, with `size` in place of every entry that is out of range."""
    return index.clamp(-1, size).remainder_(size + 1)


def without_dropped(rows: Tensor, groups: Groups) -> Tensor:
    """With zeros in the rows that are in no group, since their gradient of 0 would not erase a NaN."""
    return rows.masked_fill(with_trailing_axes(groups.keys < 0, rows.dim()), 0)


def joined(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, which under the CPU's autocast refuses the 16-bit float that is not being cast to."""
    if not torch.is_autocast_enabled("cpu"):
        return torch.cat(parts, dim)
    with torch.autocast("cpu", enabled=False):
        return torch.cat(parts, dim)


def with_spare_row(rows: Tensor) -> Tensor:
    """A last row of zeros, for the entries that `within` sends there."""
    return joined([rows, rows.new_zeros((1, *rows.shape[1:]))])


def with_trailing_axes(tensor: Tensor, dimensions: int) -> Tensor:
    return tensor.reshape((*tensor.shape, *[1] * (dimensions - tensor.dim())))


def widened(tensor: Tensor) -> Tensor:
    """16-bit floats are computed in float32."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
