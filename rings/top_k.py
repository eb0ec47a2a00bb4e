"""The best few items, and where they are."""

from __future__ import annotations

import copy
import operator
from typing import Any, NamedTuple

import numpy as np

from ._typed import highest, lowest, numpy_dtype


class Best(NamedTuple):
    values: Any
    positions: Any


def _with(best: Best, wins: Any, value: Any, position: Any) -> Best:
    """The new item takes the first place where it `wins`, and the rest move down."""
    moved = np.concatenate((np.full(1, False), wins))[: len(wins)]

    def shifted(new: Any, old: Any) -> Any:
        return np.where(moved, np.concatenate((old[:1], old))[: len(old)], np.where(wins, new, old))

    return Best(shifted(value, best.values), shifted(position, best.positions))


class TopK:
    """`(values, positions)` of the `k` largest or smallest items, best first. Ties and NaN are as in `ArgMax`.

    Where there are fewer than `k` items, the other positions are -1.
    """

    dt: Any = None
    zero: Any = None
    commutative = associative = True

    def __init__(self, k: int, largest: bool = True) -> None:
        self.k, self.largest = operator.index(k), bool(largest)
        if self.k < 1:
            raise ValueError(f"k must be at least 1, not {k}")

    def for_dtype(self, dtype: Any) -> TopK:
        if (own := numpy_dtype(dtype)).kind not in "biuf":
            raise TypeError(f"ring TopK is not defined for dtype {own}")
        typed = copy.copy(self)
        typed.dt = Best(np.dtype((own, (self.k,))), np.dtype((np.int64, (self.k,))))
        typed.zero = Best(lowest(own) if self.largest else highest(own), -1)
        return typed

    def lift(self, x: Any, position: int) -> Best:
        values, positions = np.full(self.k, x), np.full(self.k, -1)
        values[:], positions[0] = self.zero[0], position
        values[0] = x
        return Best(values, positions)

    def _beats(self, x: Any, x_position: Any, y: Any, y_position: Any) -> Any:
        """As unsigned, the -1 of an empty place is the last position."""
        x_is_as_good, y_is_as_good = (x >= y, y >= x) if self.largest else (x <= y, y <= x)
        is_earlier = np.uint64(x_position) < np.uint64(y_position)
        return np.where(is_earlier, x_is_as_good | (x != x), ~(y_is_as_good | (y != y)))

    def _inserted(self, best: Best, value: Any, position: Any) -> Best:
        values, positions = best
        if ((value > values) | (value < values)).all():  # as is usual, it meets no tie and no NaN
            return _with(best, value > values if self.largest else value < values, value, position)
        return _with(best, self._beats(value, position, values, positions) & (position >= 0), value, position)

    def _loses(self, value: Any, best: Best) -> Any:
        return value < best.values[-1] if self.largest else value > best.values[-1]

    def add(self, a: Best, b: Best) -> Best:
        """Each of `b` is inserted in turn, until one loses to the last of `a`. Most single items do so at once."""
        if self._loses(b.values[0], a):
            return a
        best = self._inserted(a, b.values[0], b.positions[0])
        for k in range(1, self.k):
            if b.positions[k] < 0 or self._loses(b.values[k], best):
                break
            best = self._inserted(best, b.values[k], b.positions[k])
        return best

    def __repr__(self) -> str:
        return f"TopK({self.k}, largest={self.largest})"
