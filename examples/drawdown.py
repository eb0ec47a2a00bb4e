"""The worst fall from a peak within each window of a series of prices. Its ring has no inverse and does not commute."""

from __future__ import annotations

from typing import Any

import numpy as np
from graphs import array_library

import coopkit


class Drawdown:
    """The highest price, the lowest, and the least ratio of a price to an earlier one."""

    dt, zero = (np.float64,) * 3, (0, np.inf, 1)
    lift = staticmethod(lambda price: (price, price, 1))
    add = staticmethod(lambda a, b: (max(a[0], b[0]), min(a[1], b[1]), min(a[2], b[2], b[1] / a[0])))
    finish = staticmethod(lambda total: 1 - total[2])


def drawdowns(prices: Any, days: int) -> Any:
    """As shares of the peak. There is a row of positive prices for each day, and a column for each asset."""
    return coopkit.rolling(prices, days, Drawdown, axis=0)


if __name__ == "__main__":
    prices = np.exp(np.random.default_rng(0).normal(0, 0.01, (2500, 400)).cumsum(axis=0))
    print(f"the worst fall within 250 days is {float(drawdowns(array_library().asarray(prices), 250).max()):.0%}")
