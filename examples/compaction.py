"""Stream compaction in one launch: a scan across the grid tells each thread where the items that it keeps go."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import cuda

import rings
from coopkit import block, grid
from coopkit.testing import emulate

THREADS, ITEMS = 128, 8
COUNTS = rings.PlusTimes(np.int64)

load = block.load(None, THREADS, items_per_thread=ITEMS)
count_before = grid.scan(COUNTS, THREADS, exclusive=True)


@cuda.jit
def keep_above(space: Any, x: Any, threshold: float, out: Any, count: Any) -> None:
    items = load(x, start=cuda.blockIdx.x * THREADS * ITEMS)
    real = len(x) - cuda.grid(1) * ITEMS  # the rest of this thread's items are padding
    kept = 0
    for k in range(ITEMS):
        kept += k < real and items[k] > threshold
    place = count_before(space, kept)
    for k in range(ITEMS):
        if k < real and items[k] > threshold:
            out[place] = items[k]
            place += 1
    if cuda.grid(1) == cuda.gridsize(1) - 1:
        count[0] = place


def above(x: np.ndarray, threshold: float, on_gpu: bool) -> np.ndarray:
    """`x[x > threshold]`."""
    kernel, move = (keep_above, cuda.to_device) if on_gpu else (emulate(keep_above), np.asarray)
    x, out, count = move(x), move(np.empty_like(x)), move(np.zeros(1, np.int64))
    blocks = max(1, math.ceil(len(x) / (THREADS * ITEMS)))
    kernel[blocks, THREADS](grid.workspace(COUNTS, blocks, like=x), x, threshold, out, count)
    return (out.copy_to_host() if on_gpu else out)[: count[0]]


if __name__ == "__main__":
    readings = np.random.default_rng(0).normal(size=300_000).astype(np.float32)
    outliers = above(readings, 3.0, cuda.is_available())
    print(f"{len(outliers)} of {len(readings)} readings are above 3, and the first is {outliers[0]:.2f}")
