"""Statistics that take one pass. Their `add` runs once for each item, so it selects where it could branch."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._typed import Accumulator, Derived, Typed, computed, field, floating, highest, lowest


class Extreme(NamedTuple):
    value: Any
    position: Any


class Moments(NamedTuple):
    count: Any  # type: ignore[assignment]
    mean: Any
    squares: Any  # of the deviations from the mean


class Statistics(NamedTuple):
    count: Any  # type: ignore[assignment]
    mean: Any
    variance: Any


def _pick(a: Any, b: Any, a_is_as_good: bool, b_is_as_good: bool) -> Any:
    """NaN beats numbers, and the lower position wins a tie. As unsigned, the -1 of an empty state is the highest."""
    a_may_win, b_may_win = a_is_as_good | (a[0] != a[0]), b_is_as_good | (b[0] != b[0])
    # Where the compiler knows the order of the positions, half of the comparisons fold away.
    b_wins = b_may_win if np.uint64(b[1]) < np.uint64(a[1]) else not a_may_win
    return b if b_wins else a


class _Arg(Typed):
    _kinds, _State = "biuf", Extreme
    _lift_keeps_item = True  # so integers that would be cut, and then out of order, are refused

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt = Extreme(dtype.type, np.int64)

    @staticmethod
    def lift(x: Any, position: int) -> Any:
        return x, position


class ArgMin(_Arg):
    """`(value, position)` of the smallest item: the first of ties, and the first NaN if there is one."""

    zero = Derived(lambda dt: (highest(field(dt, 0)), -1), "dt")
    commutative = associative = True

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return _pick(a, b, a[0] <= b[0], b[0] <= a[0])


class ArgMax(_Arg):
    """`(value, position)` of the largest item: the first of ties, and the first NaN if there is one."""

    zero = Derived(lambda dt: (lowest(field(dt, 0)), -1), "dt")
    commutative = associative = True

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return _pick(a, b, a[0] >= b[0], b[0] >= a[0])


def _moments_of_one(dt: Any) -> Callable[[Any], Any]:
    real = computed(field(dt, 1))

    def lift(x: Any) -> Any:
        return 1, real(x), real(x) - real(x)  # the spread of an infinity is NaN

    return lift


def _merged_moments(dt: Any) -> Callable[[Any, Any], Any]:
    real = computed(field(dt, 1))
    whole = np.nextafter(real(1), real(2))  # above any share, so that what is left of it never rounds to 0

    def add(a: Any, b: Any) -> Any:
        count, gap = a[0] + b[0], b[1] - a[1]
        # These two fold away where the counts are constants. The 1s keep 0 out of the division, which is slow on it.
        share = (real(1) if b[0] == 0 else real(b[0])) / (real(1) if b[0] == 0 else real(count))
        weight = share * real(a[0])
        # The second form keeps an infinite mean, which the first would turn into NaN.
        mean = a[1] + gap * share if abs(gap) < real(math.inf) else a[1] * (whole - share) + b[1] * share
        squares = a[2] + b[2] + gap * weight * gap
        a_is_empty, b_is_empty = a[0] == 0, b[0] == 0
        mean = b[1] if a_is_empty else a[1] if b_is_empty else mean
        return count, mean, b[2] if a_is_empty else a[2] if b_is_empty else squares

    return add


def _precise_moments(dt: Any) -> Accumulator:
    """A fourth field holds what rounding took from the mean, which on data far from 0 would swamp the deviations."""
    real = computed(field(dt, 1))

    def lift(state: Any) -> Any:
        return state[0], state[1], state[2], real(0)

    def add(a: Any, b: Any) -> Any:
        # The mean of the larger part moves by the shorter step, and so loses the least.
        large, small = (b, a) if a[0] < b[0] else (a, b)
        count, gap = a[0] + b[0], (small[1] - large[1]) + (small[3] - large[3])
        is_empty = small[0] == 0
        # These two fold away where the counts are constants. The 1s keep 0 out of the division, which is slow on it.
        share = (real(1) if is_empty else real(small[0])) / (real(1) if is_empty else real(count))
        step = gap * share + large[3]
        is_finite = abs(gap) < real(math.inf)
        # The second form keeps an infinite mean, which the first would turn into NaN.
        mean = large[1] + step if is_finite else large[1] * (real(1) - share) + small[1] * share
        lost = step - (mean - large[1]) if is_finite else real(0)
        squares = a[2] + b[2] + gap * (share * real(large[0])) * gap
        return (count, large[1], large[2], large[3]) if is_empty else (count, mean, squares, lost)

    def finish(total: Any) -> Any:
        return total[0], total[1], total[2]

    def share(state: Any, total: Any, g: Any) -> Any:
        count, deviation = real(state[0]), (state[1] - total[1]) - total[3]
        of_mean = g[1] * (count / real(total[0])) + g[2] * (real(2) * count * deviation)
        return (0, real(0), real(0)) if state[0] == 0 else (0, of_mean, g[2])

    return Accumulator((np.int64, real, real, real), (0, 0, 0, 0), lift, add, finish, share)


def _statistics(dt: Any, ddof: int) -> Callable[[Any], Any]:
    real = computed(field(dt, 1))

    def finish(total: Any) -> Any:
        count, mean, squares = total
        variance = squares / real(count - ddof) if count > max(ddof, 0) else real(math.nan)
        return Statistics(count, mean if count > 0 else real(math.nan), variance)

    return finish


class _Unstated(enum.IntEnum):
    """The default of an argument, which leaves a subclass's attribute in force where a caller's 0 would not."""

    ZERO = 0  # `torch.compile` can follow an enum, and no other subclass of int
    __repr__ = int.__repr__


_UNSTATED = _Unstated(0)


class Welford(Typed):
    """`(count, mean, variance)`. Its state is the count, the mean and the sum of squared deviations."""

    _kinds, _State = "f", Moments
    zero = (0, 0.0, 0.0)
    ddof = 0
    commutative = associative = True
    lift = Derived(_moments_of_one, "dt")
    add = Derived(_merged_moments, "dt")
    _accumulator = Derived(_precise_moments, "dt")
    finish = Derived(_statistics, "dt", "ddof")

    def __init__(self, dtype: Any = None, ddof: int = _UNSTATED) -> None:
        if ddof is not _UNSTATED:
            self.ddof = ddof
        super().__init__(dtype)

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return floating(data)

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt = Moments(np.int64, dtype.type, dtype.type)


class Count:
    """The number of items, whatever they are."""

    dt, zero = np.int64, 0
    commutative = associative = True

    @staticmethod
    def lift(x: Any) -> int:
        return 1

    @staticmethod
    def add(a: int, b: int) -> int:
        return a + b
