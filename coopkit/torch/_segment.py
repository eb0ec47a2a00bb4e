"""Reductions over consecutive items, given by offsets (CSR) or by a sorted index (COO), and their inverses."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._arguments import checked_index, group_count, length_along, require_data, require_out
from ._groups import spread, with_trailing_axes
from ._layouts import Layout, index_layout, segment_layout
from ._reductions import extreme, reduction, require_reduction

_REDUCTIONS = ("sum", "add", "mean", "min", "max")


def _checked_keys(src: Tensor, keys: Tensor, name: str) -> tuple[Tensor, int]:
    """The keys and their last axis, which is the one that is reduced."""
    require_data(src, "src")
    keys = checked_index(keys, name, src)
    if not 0 < keys.dim() <= src.dim():
        raise ValueError(
            f"{name} has shape {tuple(keys.shape)}, but needs from 1 to {src.dim()} dimensions, as src has"
        )
    return keys, keys.dim() - 1


def _checked_indptr(src: Tensor, indptr: Tensor) -> tuple[Tensor, int]:
    """One with no entries means no segments, as one with a single entry does."""
    indptr, dim = _checked_keys(src, indptr, "indptr")
    return indptr.new_zeros((*indptr.shape[:dim], 1)) if indptr.shape[dim] == 0 else indptr, dim


def _csr_layout(src: Tensor, indptr: Tensor) -> Layout:
    indptr, _ = _checked_indptr(src, indptr)
    return segment_layout(src.shape, indptr)


def _coo_layout(src: Tensor, index: Tensor, out: Any, dim_size: Any) -> Layout:
    index, dim = _checked_keys(src, index, "index")
    return index_layout(src, src.shape, index, dim, out, dim_size)


def _stored(result: Tensor, out: Any) -> Tensor:
    if out is None:
        return result
    require_out(out, result, result.shape, result.dtype)
    return out.copy_(result)


def _spread(src: Tensor, layout: Layout) -> Tensor:
    return layout.as_items(spread(layout.group_rows(src), layout.groups, layout.row_count, True))


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduces the items from each entry of `indptr` to the next, along its last axis. `out` is overwritten."""
    require_reduction(reduce, _REDUCTIONS)
    return _stored(reduction(src, _csr_layout(src, indptr), None, reduce, rounding="trunc"), out)


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """`scatter` along the last axis of `index`, except that the mean of integers is rounded towards zero."""
    require_reduction(reduce, _REDUCTIONS)
    return reduction(src, _coo_layout(src, index, out, dim_size), out, reduce, rounding="trunc")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each item of `src` over its segment. Places outside every segment hold 0, or what `out` held."""
    indptr, dim = _checked_indptr(src, indptr)
    if indptr.shape[dim] != src.shape[dim] + 1:
        raise ValueError(f"indptr has {indptr.shape[dim]} entries, but the {src.shape[dim]} items of src need one more")
    length = group_count(indptr[..., -1], 0, "out") if out is None else length_along(out, dim, src)
    result = _spread(src, segment_layout((*src.shape[:dim], length, *src.shape[dim + 1 :]), indptr))
    if out is None:
        return result
    require_out(out, src, result.shape, result.dtype)
    places = torch.arange(length, device=src.device)
    is_covered = with_trailing_axes((indptr[..., :1] <= places) & (places < indptr[..., -1:]), src.dim())
    return out.copy_(torch.where(is_covered, result, out))


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The items of `src` that `index` names, along its last axis."""
    index, dim = _checked_keys(src, index, "index")
    shape = (*src.shape[:dim], index.shape[dim], *src.shape[dim + 1 :])
    return _stored(_spread(src, index_layout(src, shape, index, dim, None, src.shape[dim])), out)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The sum of each segment."""
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The mean of each segment."""
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The first smallest item of each segment, and its position in `src`."""
    values, positions = extreme(src, _csr_layout(src, indptr), None, largest=False)
    return _stored(values, out), positions


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The first largest item of each segment, and its position in `src`."""
    values, positions = extreme(src, _csr_layout(src, indptr), None, largest=True)
    return _stored(values, out), positions


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """The sum of each segment."""
    return segment_coo(src, index, out, dim_size, "sum")


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """The mean of each segment."""
    return segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The first smallest item of each segment, and its position in `src`."""
    return extreme(src, _coo_layout(src, index, out, dim_size), out, largest=False)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The first largest item of each segment, and its position in `src`."""
    return extreme(src, _coo_layout(src, index, out, dim_size), out, largest=True)


segment_add_csr, segment_add_coo = segment_sum_csr, segment_sum_coo
