"""A linear recurrence without its loop: each step is a map, and a scan over `Affine` composes them."""

from __future__ import annotations

from typing import Any

import numpy as np
from graphs import array_library

import coopkit
import rings


def recurrence(a: Any, b: Any, start: float = 0.0) -> Any:
    """Every `h[t] = a[t] * h[t - 1] + b[t]` along the first axis."""
    # The map with slope 0 puts `start` in, whatever came before.
    _, states = coopkit.scan((a, b), rings.Affine(), axis=0, initial=(0, start))
    return states


if __name__ == "__main__":
    xp, random = array_library(), np.random.default_rng(0)
    gaps, readings = xp.asarray(random.exponential(1, 1_000_000)), xp.asarray(random.normal(20, 5, 1_000_000))
    kept = xp.exp(-gaps / 1000)  # a moving average of readings that come at uneven times
    print(f"the average ends at {float(recurrence(kept, (1 - kept) * readings)[-1]):.2f}")
