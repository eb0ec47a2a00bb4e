"""Softmax, log-sum-exp and the standard deviation of groups."""

from __future__ import annotations

import torch
from torch import Tensor

from ._arguments import Index, drops_rows, require_out
from ._groups import reduce_groups, spread, sum_groups, widened, with_plan, without_dropped
from ._layouts import Layout
from ._reductions import divisors
from ._rings import PEAKS_AND_SUMS
from ._scatter import scatter_layout
from ._softmax import softmax


def _float_rows(src: Tensor, layout: Layout, name: str) -> Tensor:
    if not src.is_floating_point():
        raise ValueError(f"{name} needs floating-point data, not {src.dtype}")
    return layout.item_rows(src)


def _normalized(src: Tensor, layout: Layout, name: str, eps: float | None) -> Tensor:
    """A GPU would otherwise group the index in each pass."""
    groups = with_plan(layout.groups) if src.is_cuda else layout.groups
    return layout.as_items(softmax(_float_rows(src, layout, name), groups, eps))


def scatter_softmax(src: Tensor, index: Index, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """The softmax of the items within each group."""
    return _normalized(src, scatter_layout(src, index, dim, None, dim_size), "scatter_softmax", None)


def scatter_log_softmax(
    src: Tensor, index: Index, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`. `eps` is added to each group's sum, whose largest term is 1."""
    return _normalized(src, scatter_layout(src, index, dim, None, dim_size), "scatter_log_softmax", float(eps))


def scatter_logsumexp(
    src: Tensor, index: Index, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None, eps: float = 1e-12
) -> Tensor:
    """`log(sum(exp(x)))` of each group, and 0 for an empty one. What `out` holds counts as one more item."""
    layout = scatter_layout(src, index, dim, out, dim_size)
    rows = _float_rows(src, layout, "scatter_logsumexp")
    peaks, totals = reduce_groups(rows, PEAKS_AND_SUMS[rows.dtype], layout.groups)
    # Such a group is empty or all -inf, and its peak is the answer. The gradient of log(0) would be NaN.
    is_void = totals == 0
    logs = (totals + eps).masked_fill(is_void, 1).log() + torch.where(is_void, peaks.detach(), peaks)
    if out is None:
        return layout.as_groups(logs).to(src.dtype)
    require_out(out, src, layout.result_shape, src.dtype)
    held = layout.group_rows(out).to(logs.dtype, copy=True)
    return out.copy_(layout.as_groups(torch.where(is_void, held, torch.logaddexp(held, logs.masked_fill(is_void, 0)))))


def scatter_std(
    src: Tensor,
    index: Index,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviation of each group. What `out` holds is added to the sum of squared deviations."""
    layout = scatter_layout(src, index, dim, out, dim_size)
    if not (src.is_floating_point() or src.is_complex()):
        src = src.to(torch.get_default_dtype())
    rows, groups = widened(_float_rows(src, layout, "scatter_std")), layout.groups
    rows = without_dropped(rows, groups) if drops_rows(index) else rows
    counts = divisors(groups, rows).to(rows.dtype)
    deviations = rows - spread(sum_groups(rows, groups) / counts, groups, rows.shape[0], False)
    squares = sum_groups(deviations * deviations, groups)
    if out is not None:
        require_out(out, src, layout.result_shape, src.dtype)
        squares = squares + layout.group_rows(out)
    # The 1e-6 is torch-scatter's, kept so that models give the same numbers.
    variances = squares / (((counts - 1).clamp(min=1) if unbiased else counts) + 1e-6)
    is_flat = variances == 0  # where the gradient of the square root would be NaN
    result = layout.as_groups(variances.masked_fill(is_flat, 1).sqrt().masked_fill(is_flat, 0)).to(src.dtype)
    return result if out is None else out.copy_(result)
