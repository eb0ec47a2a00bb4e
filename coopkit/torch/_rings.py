"""The rings behind `coopkit.torch`. Those that need a dtype are made once for each, where Dynamo can look them up."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .._dtypes import BY_NAME

if TYPE_CHECKING:
    from rings import Affine, ArgMax, ArgMin, PlusTimes, Product
    from rings import Max as Max
    from rings._typed import Typed
else:
    from ._built_in._typed import Typed
    from ._built_in.affine import Affine
    from ._built_in.arithmetic import PlusTimes, Product
    from ._built_in.stats import ArgMax, ArgMin
    from ._built_in.tropical import Max as Max

_DTYPES = [getattr(torch, name) for name in BY_NAME if hasattr(torch, name)]
FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
COMPLEXES = (torch.complex64, torch.complex128)


def by_dtype(make: Callable[[torch.dtype], Any], dtypes: Any = _DTYPES) -> dict[torch.dtype, Any]:
    return {dtype: make(dtype) for dtype in dtypes}


def wide(dtype: torch.dtype) -> torch.dtype:
    """16-bit floats are computed in float32."""
    return torch.float32 if dtype is torch.float16 or dtype is torch.bfloat16 else dtype


class _Copy(PlusTimes):
    """For items that are only moved."""

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return data


class _Quotient(PlusTimes):
    @staticmethod
    def lift(item: Any) -> Any:
        total, count = item
        return total / type(total)(max(count, 1))


class _Conventions:
    """torch-scatter's value for an empty group, which is 0, and weights."""

    @staticmethod
    def mul(weight: Any, x: Any) -> Any:
        return weight * x

    @staticmethod
    def finish(total: Any) -> Any:
        value, position = total
        return value if position >= 0 else type(value)(0), position

    _unsaved, _sign = 0, 1

    def _restored(self, winners: Tensor, operands: dict[str, Any], options: tuple[Any, ...]) -> Tensor:
        """Items with the same winners, which is all that the derivatives depend on."""
        rows, dtype = operands["x"].shape[0], operands["x"].dtype
        blank = winners.new_zeros((rows + 1, *winners.shape[1:]), dtype=dtype)
        return blank.scatter(0, winners.long().masked_fill(winners < 0, rows), self._sign)[:rows]


class _Smallest(_Conventions, ArgMin):
    _sign = -1


class _Largest(_Conventions, ArgMax):
    pass


def _rescaled(state: Any, peak: Any) -> Any:
    """Under a peak that is not finite, the sum only tells that there are items."""
    return state[1] * math.exp(state[0] - peak if math.isfinite(peak) else type(peak)(0))


class _PeakAndSum(Typed):
    """The largest item, and the sum of `exp(item - largest)`, which cannot overflow."""

    zero = (-math.inf, 0)
    commutative = associative = True

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt = dtype.type, dtype.type

    def lift(self, x: Any) -> Any:
        return x, type(x)(1)

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        peak = max(a[0], b[0])
        return peak, _rescaled(a, peak) + _rescaled(b, peak)

    @staticmethod
    def finish(state: Any) -> Any:
        """An empty group has the peak 0. A peak that is not finite shifts nothing, so its sum is 0, infinite or NaN."""
        peak, total = state
        return type(peak)(0) if total == 0 else peak, total if math.isfinite(peak) else math.exp(peak)


class _Recurrence(Affine):
    """Only the offset is stored: it is the map's value at 0."""

    _kinds = "biufc"

    @staticmethod
    def finish(total: Any) -> Any:
        return total[1]

    _unsaved = 1

    @staticmethod
    def _restored(h: Tensor, operands: dict[str, Any], options: tuple[Any, ...]) -> Tensor:
        """`b`, from the other operands and the result."""
        (a, b, *resets), offsets, initial = operands["x"], operands.get("offsets"), operands["initial"]
        dim, _, reverse, *_ = options[-5:]
        places = torch.arange(h.shape[dim], device=h.device)
        bounds = places.new_tensor([0, h.shape[dim]]) if offsets is None else offsets.long()
        # A GPU reports bad offsets later, and they must not trip one of torch's device asserts before that.
        sequence = (torch.searchsorted(bounds, places, right=True) - 1).clamp(0, len(bounds) - 2)
        is_first = places == (bounds[sequence + 1] - 1 if reverse else bounds[sequence])
        first: Any = 0 if initial is None else initial[1].unsqueeze(dim) if offsets is None else initial[1]
        first = first if initial is None else first.index_select(dim, sequence * (first.shape[dim] > 1))
        before = torch.where(is_first.view(-1, *[1] * (h.dim() - dim - 1)), first, h.roll(1 - 2 * reverse, dim))
        carried = a * (before.masked_fill(resets[0], 0) if resets else before)
        return (h - carried).to(b.dtype)  # type: ignore[no-any-return]


class _RecurrenceWithResets(_Recurrence):
    @staticmethod
    def lift(item: Any) -> Any:
        a, b, reset = item
        return type(a)(0) if reset else a, b


COPY, SMALLEST, LARGEST = _Copy(), _Smallest(), _Largest()
SUMS, PRODUCTS, QUOTIENTS = by_dtype(PlusTimes), by_dtype(Product), by_dtype(_Quotient, FLOATS)
PEAKS_AND_SUMS = by_dtype(lambda dtype: _PeakAndSum(wide(dtype)), FLOATS)
RECURRENCES = by_dtype(_Recurrence), by_dtype(_RecurrenceWithResets)
