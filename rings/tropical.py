"""Minima and maxima. All of them propagate NaN."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ._typed import Typed, highest, lowest


def _smaller(a: Any, b: Any) -> Any:
    return np.minimum(a, b)


def _larger(a: Any, b: Any) -> Any:
    return np.maximum(a, b)


@functools.cache
def _path_sum(dtype: np.dtype, unreachable: Any) -> Callable[[Any, Any], Any]:
    """Addition in which `unreachable` absorbs everything. Integers saturate, so that it acts as infinity."""
    if dtype.kind == "f":
        return lambda a, b: a + b
    low, high, integer = lowest(dtype), highest(dtype), dtype.type

    def saturating(a: Any, b: Any) -> Any:
        if a == unreachable or b == unreachable:
            return unreachable
        if b > 0 and a > high - b:
            return high
        if b < 0 and a < low - b:
            return low
        return integer(a + b)

    return saturating


class Min(Typed):
    """The smallest item."""

    _kinds = "biuf"
    commutative = True
    add = staticmethod(_smaller)

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt, self.zero = dtype.type, highest(dtype)


class Max(Typed):
    """The largest item."""

    _kinds = "biuf"
    commutative = True
    add = staticmethod(_larger)

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt, self.zero = dtype.type, lowest(dtype)


class MinPlus(Min):
    """Shortest paths."""

    _kinds = "iuf"
    one = 0

    def _set_dtype(self, dtype: np.dtype) -> None:
        super()._set_dtype(dtype)
        self.mul = _path_sum(dtype, self.zero)


class MaxPlus(Max):
    """Longest paths, and Viterbi on logarithms. Unsigned types have no room for minus infinity."""

    _kinds = "if"
    one = 0

    def _set_dtype(self, dtype: np.dtype) -> None:
        super()._set_dtype(dtype)
        self.mul = _path_sum(dtype, self.zero)


class MaxMin(Max):
    """Widest paths."""

    mul = staticmethod(_smaller)

    def _set_dtype(self, dtype: np.dtype) -> None:
        super()._set_dtype(dtype)
        self.one = highest(dtype)
