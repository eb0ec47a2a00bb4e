"""The k largest items of each row: a block keeps the best so far, and sorts them together with the row's next tile."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import cuda

from coopkit import block
from coopkit.testing import emulate

THREADS, ITEMS = 128, 4
TILE = THREADS * ITEMS

sort = block.sort(np.float32, THREADS, items_per_thread=ITEMS, descending=True)
store_scores = block.store(np.float32, THREADS, items_per_thread=ITEMS)
store_columns = block.store(np.int32, THREADS, items_per_thread=ITEMS)


@cuda.jit
def keep_largest(table: Any, best: Any, best_columns: Any) -> None:
    row, length = cuda.blockIdx.x, table.shape[1]
    scores, columns = cuda.local.array(ITEMS, np.float32), cuda.local.array(ITEMS, np.int32)
    kept = start = 0  # the first `kept` places of the tile hold the best of the columns before `start`
    while start < length:
        for k in range(ITEMS):
            column = start + cuda.threadIdx.x * ITEMS + k - kept
            if start <= column < length:
                scores[k], columns[k] = table[row, column], column
        sort(scores, columns, kept + length - start)
        start, kept = start + TILE - kept, best.shape[1]
    store_scores(best[row], scores)  # a store stops at the end of its array
    store_columns(best_columns[row], columns)


def top_k(table: np.ndarray, k: int, on_gpu: bool) -> tuple[np.ndarray, np.ndarray]:
    """The largest float32 first, and their columns. Of equal ones the leftmost wins, and NaN loses to any number."""
    rows, length = table.shape
    if not 1 <= k <= min(length, TILE // 2):
        raise ValueError(f"k must be from 1 to {min(length, TILE // 2)}, not {k}")
    kernel, move = (keep_largest, cuda.to_device) if on_gpu else (emulate(keep_largest), np.asarray)
    best, columns = (move(np.empty((rows, k), dtype)) for dtype in (np.float32, np.int32))
    kernel[rows, THREADS](move(table), best, columns)
    return (best.copy_to_host(), columns.copy_to_host()) if on_gpu else (best, columns)


if __name__ == "__main__":
    logits = np.random.default_rng(0).normal(size=(16, 5000)).astype(np.float32)
    _, tokens = top_k(logits, 5, cuda.is_available())
    print(f"the likeliest tokens of the first row are {tokens[0].tolist()}")
