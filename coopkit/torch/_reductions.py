"""torch-scatter's five reductions, for any layout. Torch differentiates whatever surrounds our calls."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._arguments import require_out
from ._complex import PRODUCTS_IN_PARTS, needs_parts, parts_of
from ._groups import (
    Groups,
    Messages,
    lift_rows,
    reduce_groups,
    sum_groups,
    sum_would_sort,
    widened,
    with_plan,
    with_trailing_axes,
    within,
)
from ._layouts import Layout
from ._long_mean import long_mean
from ._rings import LARGEST, PRODUCTS, QUOTIENTS, SMALLEST, SUMS, wide


def require_reduction(reduce: Any, known: tuple[str, ...]) -> None:
    if reduce not in known:
        raise ValueError(f"reduce must be one of {', '.join(known)}, not {reduce!r}")


def _counts(groups: Groups) -> Tensor:
    if groups.offsets is None:
        return sum_groups(groups.keys.new_ones(groups.keys.shape, dtype=torch.int32), groups)
    return groups.offsets.diff()


def divisors(groups: Groups, rows: Tensor) -> Tensor:
    """The number of items in each group, or 1 if it is empty, shaped to divide `rows`."""
    return with_trailing_axes(_counts(groups).clamp(min=1), rows.dim())


def _product(rows: Tensor, groups: Groups) -> Tensor:
    if needs_parts(rows):
        return torch.complex(*reduce_groups(parts_of(rows), PRODUCTS_IN_PARTS[rows.dtype], groups))
    return reduce_groups(rows, PRODUCTS[rows.dtype], groups)


def _result_dtype(src: Tensor, layout: Layout, out: Any, messages: Messages | None) -> torch.dtype:
    """Also checks that `out` can hold the result."""
    weights = None if messages is None else messages.weights
    dtype = src.dtype if weights is None else torch.promote_types(src.dtype, weights.dtype)
    if out is not None:
        require_out(out, src, layout.result_shape, dtype)
    return dtype


def _mean(src: Tensor, layout: Layout, out: Any, messages: Messages | None, rounding: str) -> Tensor:
    dtype = _result_dtype(src, layout, out, messages)
    if dtype is torch.bool:
        raise TypeError("a mean of torch.bool is not a truth value; convert src to a floating-point dtype first")
    groups, rows, held = layout.groups, layout.item_rows(src), None if out is None else layout.group_rows(out)
    if dtype.is_floating_point and messages is None and out is None:
        groups = with_plan(groups) if sum_would_sort(rows) else groups  # whose offsets give the counts
        # A 16-bit sum may overflow where the mean does not, so it is rounded only after the division.
        totals = reduce_groups(rows, None if wide(dtype) is dtype else SUMS[wide(dtype)], groups)
        return layout.as_groups(lift_rows(QUOTIENTS[dtype], totals, with_trailing_axes(_counts(groups), rows.dim())))
    counts, is_integer = divisors(groups, rows), not (dtype.is_floating_point or dtype.is_complex)
    if is_integer and dtype.itemsize == 8 and (messages is None or messages.weights is None):
        means = long_mean(lambda half: sum_groups(half, groups, messages), rows, held, counts, rounding)
    else:  # a sum of narrow numbers can overflow where their mean does not
        if is_integer and messages is not None and messages.weights is not None:
            messages = Messages(messages.sources, messages.weights.long())
        totals = sum_groups(rows.long() if is_integer else widened(rows), groups, messages)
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
    values, rows = reduce_groups(layout.item_rows(src), LARGEST if largest else SMALLEST, layout.groups, messages)
    values, positions = layout.as_groups(values), layout.as_positions(within(rows, layout.row_count))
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
        products = layout.as_groups(_product(layout.item_rows(src), layout.groups))
        return products if out is None else out.mul_(products)
    totals = layout.as_groups(sum_groups(layout.item_rows(src), layout.groups, messages))
    return totals if out is None else out.add_(totals)
