"""The rings behind the operators. Each lives for good, so that calls find it quickly."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from rings import Affine, ArgMax, ArgMin, PlusTimes
    from rings import Product as Product
else:
    from ._built_in.affine import Affine
    from ._built_in.arithmetic import PlusTimes, Product  # noqa: F401
    from ._built_in.stats import ArgMax, ArgMin


def wide(dtype: torch.dtype) -> torch.dtype:
    """16-bit floats are computed in float32."""
    return torch.float32 if dtype is torch.float16 or dtype is torch.bfloat16 else dtype


class _Conventions:
    """torch-scatter's value for an empty group, which is 0, and weights."""

    @staticmethod
    def mul(weight: Any, x: Any) -> Any:
        return weight * x

    @staticmethod
    def finish(total: Any) -> Any:
        value, position = total
        return value if position >= 0 else type(value)(0), position


class Smallest(_Conventions, ArgMin):
    pass


class Largest(_Conventions, ArgMax):
    pass


class Recurrence(Affine):
    """Only the offset is stored: it is the map's value at 0."""

    _kinds = "biufc"

    @staticmethod
    def finish(total: Any) -> Any:
        return total[1]


class RecurrenceWithResets(Recurrence):
    @staticmethod
    def lift(item: Any) -> Any:
        a, b, reset = item
        return type(a)(0) if reset else a, b


class _SumOfProducts(PlusTimes):
    @staticmethod
    def lift(pair: Any) -> Any:
        return pair[0] * pair[1]


class RealSum:
    """A base for sums and maps of floats, which are stored as `dtype` and computed as `real`."""

    zero: Any = 0
    associative = True

    def __init__(self, dtype: torch.dtype) -> None:
        self.dt: Any = dtype
        self.real = np.float64 if dtype is torch.float64 else np.float32

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a + b


class Exponentials(RealSum):
    """The largest item, and the sum of `exp(item - largest)`, which cannot overflow. A NaN makes the sum NaN."""

    zero = (-math.inf, 0)
    commutative = associative = True

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.dt = self.real, self.real

    def lift(self, x: Any) -> Any:
        return x, self.real(1)

    def add(self, a: Any, b: Any) -> Any:  # type: ignore[override]
        high, low = (a, b) if a[0] >= b[0] else (b, a)
        gap = self.real(0) if a[0] == b[0] else low[0] - high[0]  # the difference of two equal infinities is NaN
        return high[0], high[1] + low[1] * math.exp(gap)


@functools.cache
def typed(kind: Any, dtype: torch.dtype) -> Any:
    return kind(dtype)


sum_in, sum_of_products = functools.partial(typed, PlusTimes), functools.partial(typed, _SumOfProducts)


SMALLEST, LARGEST = Smallest(), Largest()
