"""Count, mean and variance of every group in one pass, by a scatter over `Welford`."""

from __future__ import annotations

from typing import Any

import numpy as np
from graphs import array_library

import coopkit
import rings


def statistics(values: Any, group: Any, groups: int) -> Any:
    """`(count, mean, sample variance)`. Unlike a sum of squares, this keeps its digits when the mean is large."""
    return coopkit.scatter_reduce(values, group, groups, rings.Welford(np.float64, ddof=1))


if __name__ == "__main__":
    xp, random = array_library(), np.random.default_rng(0)
    sensor = random.integers(0, 4, 1_000_000)
    found = statistics(xp.asarray(random.normal(1e9, 1 + sensor)), xp.asarray(sensor), 4)
    for number, (count, mean, variance) in enumerate(zip(*(field.tolist() for field in found))):
        print(f"sensor {number}: {count} readings, mean {mean:.0f}, deviation {variance**0.5:.1f}")
