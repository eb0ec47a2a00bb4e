"""`linear_recurrence`: checks its arguments, and brings them into the form of a scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._api.scans import scan_axis, scan_segments
from ._arguments import checked_axis, checked_index, require_data, require_one_device
from ._complex import RECURRENCES_IN_PARTS, needs_parts, pairs_of
from ._groups import apply
from ._rings import RECURRENCES


def _broadcast(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    """The common shape, if there is one. torch's own function imports SymPy on its first call."""
    length = max(len(first), len(second))
    pairs = list(zip([1] * (length - len(first)) + list(first), [1] * (length - len(second)) + list(second)))
    if any(m != n and m != 1 and n != 1 for m, n in pairs):
        return None
    return tuple([n if m == 1 else m for m, n in pairs])


def _require_fit(value: Any, name: str, like: Tensor, like_name: str, shape: tuple[int, ...]) -> None:
    require_data(value, name)
    require_one_device(like, like_name, value, name)
    if _broadcast(value.shape, shape) != shape:
        raise ValueError(f"{name} has shape {tuple(value.shape)}, which does not broadcast to {shape}")


def _checked_offsets(offsets: Any, b: Tensor) -> Tensor:
    offsets = checked_index(offsets, "offsets", b, "b")
    if offsets.dim() != 1 or not offsets.shape[0]:
        raise ValueError(f"offsets must be a vector of the sequences' bounds, not of shape {tuple(offsets.shape)}")
    return offsets


def _operand(tensor: Any, dtype: torch.dtype, rank: int) -> Any:
    """The kernels widen floats as they load them. Other mixtures follow torch's rules, which are not NumPy's."""
    if tensor is None:
        return None
    if tensor.dtype is not dtype and not (tensor.is_floating_point() and dtype.is_floating_point):
        tensor = tensor.to(dtype)
    return tensor if tensor.dim() == rank else tensor[(None,) * (rank - tensor.dim())]


def _result_dtype(a: Any, b: Tensor) -> torch.dtype:
    if isinstance(a, Tensor):
        return torch.promote_types(a.dtype, b.dtype)
    if isinstance(a, complex):
        return torch.promote_types(b.dtype, torch.complex64)
    is_inexact = b.is_floating_point() or b.is_complex()
    return torch.get_default_dtype() if isinstance(a, float) and not is_inexact else b.dtype


def linear_recurrence(
    a: Tensor | complex,
    b: Tensor,
    h0: Tensor | None = None,
    dim: int = -1,
    *,
    reverse: bool = False,
    offsets: Tensor | None = None,
    reset: Tensor | None = None,
    return_final: bool = False,
) -> Any:
    """Every `h[t] = a[t] * h[t - 1] + b[t]` along `dim`, where `h[-1]` is `h0`, or 0. `reverse` uses `h[t + 1]`.

    `a`, which may be a number, and `b` broadcast against each other, and `h0` to their shape without `dim`. `offsets`
    cuts `dim` into sequences, and `h0` then has an entry for each along `dim`. Where `reset` is true, `h[t] = b[t]`.
    `return_final` gives `(h, final)`, with the last state of each sequence in at least float32.
    """
    is_number = isinstance(a, int | float | complex)
    if not is_number:
        require_data(a, "a")
    require_data(b, "b")
    slopes: Any = None if is_number else a
    shape, dtype = tuple(b.shape), _result_dtype(a, b)
    if slopes is not None:
        require_one_device(slopes, "a", b, "b")
        if slopes.shape != b.shape and (shape := _broadcast(slopes.shape, b.shape)) is None:  # type: ignore[assignment]
            raise ValueError(f"a has shape {tuple(slopes.shape)} and b has {tuple(b.shape)}, which do not broadcast")
    dim, rank = checked_axis(dim, shape), len(shape)
    offsets = None if offsets is None else _checked_offsets(offsets, b)
    if reset is not None:
        _require_fit(reset, "reset", b, "b", shape)
        if reset.dtype is not torch.bool:
            raise TypeError(f"reset must hold bools, not {reset.dtype}")
    if h0 is not None:
        state = (*shape[:dim], *(() if offsets is None else (offsets.shape[0] - 1,)), *shape[dim + 1 :])
        _require_fit(h0, "h0", b, "b", state)
        dtype = torch.promote_types(dtype, h0.dtype)
        h0 = _operand(h0, dtype, len(state))
    a, b = a if is_number else _operand(a, dtype, rank), _operand(b, dtype, rank)
    resets = () if reset is None else (_operand(reset, torch.bool, rank),)
    options, is_complex = (dim, False, bool(reverse), None, bool(return_final)), needs_parts(b, a, h0)
    if is_complex:
        ring, x = (
            RECURRENCES_IN_PARTS[len(resets)][dtype],
            (pairs_of(b.new_full((), a) if is_number else a), pairs_of(b)),
        )
        initial = None if h0 is None else (0, pairs_of(h0))
    else:
        ring, x = RECURRENCES[len(resets)][dtype], (a, b if b.shape == shape else b.expand(shape))
        initial = None if h0 is None else (1, h0)
    if offsets is None:
        found = apply(scan_axis, ring, ((*x, *resets), initial, None), *options)
    else:
        found = apply(scan_segments, ring, ((*x, *resets), offsets, initial, None), False, *options)
    arrays = (found[0], found[1][1]) if return_final else (found,)
    arrays = tuple([torch.view_as_complex(each) for each in arrays]) if is_complex else arrays
    return arrays if return_final else arrays[0]
