"""Statistics that take one pass."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ._typed import Typed, computed, floating, highest, lowest


def _pick(a: Any, b: Any, b_is_better: bool) -> Any:
    """NaN beats numbers, and the lower position wins a tie. As unsigned, the -1 of an empty state is the highest."""
    a_is_nan, b_is_nan = a[0] != a[0], b[0] != b[0]
    is_tie = (a[0] == b[0]) | (a_is_nan & b_is_nan)
    b_is_first = np.uint64(b[1]) < np.uint64(a[1])
    return b if (b_is_first if is_tie else b_is_better | b_is_nan) else a


class _Arg(Typed):
    _kinds = "biuf"
    commutative = True

    @staticmethod
    def lift(x: Any, position: int) -> Any:
        return x, position


class ArgMin(_Arg):
    """`(value, position)` of the smallest item: the first of ties, and the first NaN if there is one."""

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt, self.zero = (dtype.type, np.int64), (highest(dtype), -1)

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return _pick(a, b, b[0] < a[0])


class ArgMax(_Arg):
    """`(value, position)` of the largest item: the first of ties, and the first NaN if there is one."""

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt, self.zero = (dtype.type, np.int64), (lowest(dtype), -1)

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return _pick(a, b, b[0] > a[0])


@functools.cache
def _welford(real: Any, ddof: int) -> tuple[Any, Any, Any]:
    def lift(x: Any) -> Any:
        return 1, real(x), real(x) - real(x)  # the spread of an infinity is NaN

    def add(a: Any, b: Any) -> Any:
        if a[0] == 0:
            return b
        if b[0] == 0:
            return a
        count, gap = a[0] + b[0], b[1] - a[1]
        share = real(b[0]) / real(count)
        # The second form keeps an infinite mean, which the first would turn into NaN.
        mean = a[1] + gap * share if abs(gap) < real(math.inf) else a[1] * (real(1) - share) + b[1] * share
        return count, mean, a[2] + b[2] + gap * gap * share * real(a[0])

    def finish(total: Any) -> Any:
        count, mean, squares = total
        variance = squares / real(count - ddof) if count > max(ddof, 0) else real(math.nan)
        return count, mean if count > 0 else real(math.nan), variance

    return lift, add, finish


class Welford(Typed):
    """`(count, mean, variance)`. Its state is the count, the mean and the sum of squared deviations."""

    _kinds = "f"
    zero = (0, 0.0, 0.0)
    commutative = True

    def __init__(self, dtype: Any = None, ddof: int = 0) -> None:
        self.ddof = ddof
        super().__init__(dtype)

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return floating(data)

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt = (np.int64, dtype.type, dtype.type)
        self.lift, self.add, self.finish = _welford(computed(dtype), self.ddof)
