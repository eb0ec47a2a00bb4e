"""Sums and products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ._typed import Derived, Typed, computed, floating


class PlusTimes(Typed):
    """Ordinary arithmetic. Integers wrap around. Without a dtype, bools are counted in int64."""

    zero, one = 0, 1

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return np.dtype(np.int64) if data.kind == "b" else data

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a + b

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a * b


class Product(Typed):
    """The product of the items."""

    zero = 1
    commutative = True

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a * b


def _log_add(dt: Any) -> Any:
    real = computed(dt)

    def add(a: Any, b: Any) -> Any:
        # With `max` and `abs` the value would be the same, but the slopes at a tie would not be a half each.
        high, low = (a, b) if a >= b else (b, a)
        gap = low - high
        are_infinite = (a == b) & (gap != gap)  # the difference of two equal infinities is NaN
        return high + math.log1p(math.exp(real(0) if are_infinite else gap))

    return add


class LogSumExp(Typed):
    """Plus and times on logarithms."""

    _kinds = "f"
    zero, one = -math.inf, 0.0
    commutative = True
    add = Derived(_log_add, "dt")

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return floating(data)

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a + b
