"""The rings behind the operators. Each takes the data's dtype, and lives for good so that calls find it quickly."""

from __future__ import annotations

from typing import Any

import numpy as np


class _Typed:
    def __init__(self, dtype: Any = None) -> None:
        self.dtype = dtype

    def for_dtype(self, dtype: np.dtype) -> Any:
        return type(self)(dtype)


class Product(_Typed):
    zero = 1
    commutative = True

    @property
    def dt(self) -> Any:
        return self.dtype

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a * b


def _better(a: Any, b: Any, b_is_ahead: bool) -> Any:
    """Any item beats an empty state, NaN beats numbers, and the earlier position wins a tie."""
    a_is_nan, b_is_nan = a[0] != a[0], b[0] != b[0]
    is_tie = (a[0] == b[0]) | (a_is_nan & b_is_nan)
    b_wins = b[1] < a[1] if is_tie else b_is_ahead | b_is_nan
    return b if (a[1] < 0) | ((b[1] >= 0) & b_wins) else a


class _Extreme(_Typed):
    """`(value, position)`. The position marks an empty state, whose value can then be torch-scatter's 0."""

    zero = (0, -1)
    commutative = True

    @property
    def dt(self) -> Any:
        return self.dtype, np.int64

    @staticmethod
    def lift(x: Any, position: int) -> Any:
        return x, position

    @staticmethod
    def mul(weight: Any, x: Any) -> Any:
        return weight * x


class Smallest(_Extreme):
    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return _better(a, b, b[0] < a[0])


class Largest(_Extreme):
    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return _better(a, b, b[0] > a[0])


class Recurrence(_Typed):
    """Maps `h -> a * h + b` under composition. Only the offset is stored: it is the map's value at 0."""

    zero = (1, 0)

    @property
    def dt(self) -> Any:
        return self.dtype, self.dtype

    @staticmethod
    def add(earlier: Any, later: Any) -> Any:
        # Slopes may multiply up to infinity, which must not turn a slope or an offset of 0 into NaN.
        slope = earlier[0] if earlier[0] == 0 else later[0] if later[0] == 0 else earlier[0] * later[0]
        return slope, later[1] if earlier[1] == 0 else later[0] * earlier[1] + later[1]

    @staticmethod
    def finish(total: Any) -> Any:
        return total[1]


PRODUCT, SMALLEST, LARGEST, RECURRENCE = Product(), Smallest(), Largest(), Recurrence()
