"""Sums and products."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ._typed import Typed, computed, floating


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


@functools.cache
def _log_add(real: Any) -> Any:
    def add(a: Any, b: Any) -> Any:
        gap = real(0) if a == b else -abs(a - b)  # the difference of two equal infinities is NaN
        return max(a, b) + math.log1p(math.exp(gap))

    return add


class LogSumExp(Typed):
    """Plus and times on logarithms."""

    _kinds = "f"
    zero, one = -math.inf, 0.0
    commutative = True

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return floating(data)

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt, self.add = dtype.type, _log_add(computed(dtype))

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a + b
