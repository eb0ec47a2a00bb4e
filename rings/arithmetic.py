"""Sums and products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ._typed import Accumulator, Derived, Typed, computed, floating, numpy_dtype, size_of_complex

# Of a product's scale, so that the sum of two fits in 32 bits.
_FEWEST_STEPS, _MOST_STEPS = np.int32(-(2**29)), np.int32(2**29)


class PlusTimes(Typed):
    """Ordinary arithmetic. Without a dtype, integers are totalled in the dtype that their library's `sum` gives."""

    zero, one = 0, 1
    associative = _widens_integers = True

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return np.dtype(np.int64) if data.kind == "b" else data

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a + b

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a * b


def _scaled_product(dt: Any) -> Accumulator | None:
    """`(m, k)` stands for `m * step**k`. The size of `m` is kept within `sqrt(step)` of 1, so no product overflows."""
    kind, number = numpy_dtype(dt).kind, computed(dt)
    if kind not in "fc":
        return None
    real, down = np.finfo(number).dtype.type, np.finfo(number).smallest_normal
    one, step, low, high = real(1), real(1) / down, np.sqrt(down), real(1) / np.sqrt(down)
    size: Any = abs if kind == "f" else size_of_complex
    # A complex product would multiply an infinite part by the factor's imaginary 0.
    times = (lambda x, by: x * by) if kind == "f" else (lambda z, by: number(complex(z.real * by, z.imag * by)))

    # These run once for each item, so they select where they could branch.
    def rescaled(x: Any, steps: Any) -> Any:
        is_large, is_small = size(x) > high, size(x) < low
        factor = down if is_large else step if is_small else one
        return times(x, factor), np.int32(steps + (1 if is_large else -1 if is_small else 0))

    def lift(x: Any) -> Any:
        return rescaled(x, np.int32(0))

    def add(a: Any, b: Any) -> Any:
        return rescaled(a[0] * b[0], min(max(np.int32(a[1] + b[1]), _FEWEST_STEPS), _MOST_STEPS))

    def finish(total: Any) -> Any:
        product, steps = total
        factor = step if steps > 0 else down if steps < 0 else one
        return times(times(product, factor), factor if (steps > 1) | (steps < -1) else one)  # two are past any float

    return Accumulator((number, np.int32), (1, 0), lift, add, finish)


class Product(Typed):
    """The product of the items. Integers widen as in `PlusTimes`, and floats do not overflow on the way."""

    zero = 1
    commutative = associative = _widens_integers = True
    _accumulator = Derived(_scaled_product, "dt")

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


def _peak_and_sum(dt: Any) -> Accumulator:
    """The largest item, and the sum of `exp(item - largest)`. A sum of logarithms would stall on large ones."""
    real = computed(dt)

    def lift(x: Any) -> Any:
        return x, real(1)

    def add(a: Any, b: Any) -> Any:
        high, low = (a, b) if a[0] >= b[0] else (b, a)
        gap = real(0) if a[0] == b[0] else low[0] - high[0]  # the difference of two equal infinities is NaN
        return high[0], high[1] + low[1] * math.exp(gap)

    def finish(total: Any) -> Any:
        return total[0] + math.log(total[1])

    def share(x: Any, total: Any, g: Any) -> Any:
        gap = real(0) if x == total[0] else x - total[0]
        return g / total[1] * (real(0) if x == -math.inf else math.exp(gap))

    return Accumulator((real, real), (-math.inf, 1), lift, add, finish, share)


class LogSumExp(Typed):
    """Plus and times on logarithms."""

    _kinds = "f"
    zero, one = -math.inf, 0.0
    commutative = associative = True
    add = Derived(_log_add, "dt")
    _accumulator = Derived(_peak_and_sum, "dt")
    _product = "exponentials"

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return floating(data)

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a + b
