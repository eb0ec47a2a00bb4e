"""Minima and maxima. All of them propagate NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ._typed import Derived, Typed, highest, lowest, numpy_dtype


def _smaller(a: Any, b: Any) -> Any:
    return np.minimum(a, b)


def _larger(a: Any, b: Any) -> Any:
    return np.maximum(a, b)


def _path_sum(dt: Any, zero: Any) -> Callable[[Any, Any], Any]:
    """Addition in which `zero` absorbs everything. Integers saturate, so that it acts as infinity."""
    dtype = numpy_dtype(dt)
    if dtype.kind == "f":
        return lambda a, b: a + b
    low, high, integer, nothing = lowest(dtype), highest(dtype), dtype.type, dtype.type(0)
    unreachable = integer(zero) if low <= zero <= high else zero  # a call refuses a `zero` that does not fit

    def clamped(a: Any, b: Any) -> Any:
        """Where 32 bits hold the sum, this takes no branch. A GPU would take twice as long over 64."""
        total = integer(min(max(np.int32(np.int32(a) + np.int32(b)), np.int32(low)), np.int32(high)))
        return unreachable if (a == unreachable) | (b == unreachable) else total

    def saturating(a: Any, b: Any) -> Any:
        """Cuts `b` to the room that `a` leaves. A product of matrices works that out once for a whole row."""
        least, most = integer(low - min(a, nothing)), integer(high - max(a, nothing))
        total = integer(a + min(max(b, least), most))
        return unreachable if (a == unreachable) | (b == unreachable) else total

    return clamped if dtype.itemsize < 4 else saturating


class Min(Typed):
    """The smallest item."""

    _kinds = "biuf"
    commutative = associative = True
    add = staticmethod(_smaller)
    zero = Derived(highest, "dt")


class Max(Typed):
    """The largest item."""

    _kinds = "biuf"
    commutative = associative = True
    add = staticmethod(_larger)
    zero = Derived(lowest, "dt")


class MinPlus(Min):
    """Shortest paths."""

    _kinds = "iuf"
    one = 0
    mul = Derived(_path_sum, "dt", "zero")


class MaxPlus(Max):
    """Longest paths, and Viterbi on logarithms. Unsigned types have no room for minus infinity."""

    _kinds = "if"
    one = 0
    mul = Derived(_path_sum, "dt", "zero")


class MaxMin(Max):
    """Widest paths."""

    mul = staticmethod(_smaller)
    one = Derived(highest, "dt")
