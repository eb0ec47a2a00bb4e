"""torch-scatter's five reductions, for any layout. Torch differentiates whatever surrounds the operators."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._arguments import require_out
from ._extreme import group_extreme
from ._gathered import gathered_sum, message_dtype
from ._groups import Groups, joined, widened, with_trailing_axes, within, without_dropped
from ._layouts import Layout
from ._mean import group_mean, long_mean
from ._plans import planned
from ._product import group_product
from ._sum import group_sum


class Messages(NamedTuple):
    """Item `e` is `weights[e] * src[sources.keys[e]]`."""

    sources: Groups
    weights: Any
    drops: bool  # whether some items are in no group


def require_reduction(reduce: Any, known: tuple[str, ...]) -> None:
    if reduce not in known:
        raise ValueError(f"reduce must be one of {', '.join(known)}, not {reduce!r}")


def _counts(groups: Groups) -> Tensor:
    if groups.offsets is None:
        return group_sum(groups.keys.new_ones(groups.keys.shape, dtype=torch.int32), *groups)
    return groups.offsets.diff()


def divisors(groups: Groups, rows: Tensor) -> Tensor:
    """The number of items in each group, or 1 if it is empty, shaped to divide `rows`."""
    return with_trailing_axes(_counts(groups).clamp(min=1), rows.dim())


def _sum(rows: Tensor, groups: Groups, messages: Messages | None) -> Tensor:
    if messages is None:
        return group_sum(rows, *groups)
    if not messages.drops:
        return gathered_sum(rows, messages.weights, *groups[:3], *messages.sources[:3], groups.size)
    # The backward pass gathers by group, so the items that have none get a spare one.
    keys, order, offsets, size = groups
    spare = within(keys, size), order, joined([offsets, offsets.new_full((1,), keys.shape[0])])
    weights = None if messages.weights is None else without_dropped(messages.weights, groups)
    return gathered_sum(rows, weights, *spare, *messages.sources[:3], size + 1)[:size]


def _result_dtype(src: Tensor, layout: Layout, out: Any, messages: Messages | None) -> torch.dtype:
    """Also checks that `out` can hold the result."""
    dtype = message_dtype(src, None if messages is None else messages.weights)
    if out is not None:
        require_out(out, src, layout.result_shape, dtype)
    return dtype


def _mean(src: Tensor, layout: Layout, out: Any, messages: Messages | None, rounding: str) -> Tensor:
    dtype = _result_dtype(src, layout, out, messages)
    if dtype is torch.bool:
        raise TypeError("a mean of torch.bool is not a truth value; convert src to a floating-point dtype first")
    groups, rows, held = layout.groups, layout.item_rows(src), None if out is None else layout.group_rows(out)
    if dtype.is_floating_point and messages is None and out is None:
        groups = planned(groups, rows, is_sum=True)
        return layout.as_groups(group_mean(rows, _counts(groups), *groups))
    counts, is_integer = divisors(groups, rows), not (dtype.is_floating_point or dtype.is_complex)
    if is_integer and dtype.itemsize == 8 and (messages is None or messages.weights is None):
        means = long_mean(lambda half: _sum(half, groups, messages), rows, held, counts, rounding)
    else:  # a sum of narrow numbers can overflow where their mean does not
        if is_integer and messages is not None and messages.weights is not None:
            messages = messages._replace(weights=messages.weights.long())
        totals = _sum(rows.long() if is_integer else widened(rows), groups, messages)
        if held is not None:
            totals = totals + held.to(totals.dtype)
        means = torch.div(totals, counts, rounding_mode=rounding if is_integer else None)
    means = layout.as_groups(means.to(dtype))
    return means if out is None else out.copy_(means)


def extreme(
    src: Tensor, layout: Layout, out: Any, largest: bool, messages: Messages | None = None
) -> tuple[Tensor, Tensor]:
    if _result_dtype(src, layout, out, messages).is_complex:
        raise TypeError("complex numbers have no minimum or maximum")
    weights, gather = (None, None) if messages is None else (messages.weights, messages.sources.keys)
    values, rows = group_extreme(layout.item_rows(src), weights, gather, *layout.groups, largest)
    values, positions = layout.as_groups(values), layout.as_positions(rows)
    if out is None:
        return values, positions
    # What `out` holds counts as the first item of its group, at no position.
    nowhere = layout.shape[layout.dim]
    stays = (positions == nowhere) | out.isnan() | (out >= values if largest else out <= values)
    return out.copy_(torch.where(stays, out, values)), positions.masked_fill(stays, nowhere)


def reduction(
    src: Tensor, layout: Layout, out: Any, reduce: str, messages: Messages | None = None, rounding: str = "floor"
) -> Tensor:
    """Combines into `out` if there is one. `rounding` is for the mean of integers."""
    if reduce == "mean":
        return _mean(src, layout, out, messages, rounding)
    if reduce in ("min", "max"):
        return extreme(src, layout, out, reduce == "max", messages)[0]
    if out is not None:
        _result_dtype(src, layout, out, messages)
        src = widened(src)  # so that nothing is rounded, or overflows, before it meets what `out` holds
    if reduce == "mul":
        products = layout.as_groups(group_product(layout.item_rows(src), *layout.groups))
        return products if out is None else out.mul_(products)
    totals = layout.as_groups(_sum(layout.item_rows(src), layout.groups, messages))
    return totals if out is None else out.add_(totals)
