"""Spreads host work over the cores. NumPy and `nogil` Numba code both release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_pool = ThreadPoolExecutor(CORES, thread_name_prefix="benches")


def for_ranges(work: Callable[[int, int], object], count: int, step: int = 1 << 20) -> None:
    """Call `work(start, stop)` for consecutive ranges of `step` that cover `range(count)`."""
    for _ in _pool.map(lambda start: work(start, min(start + step, count)), range(0, count, step)):
        pass


def share(count: int, parts_per_core: int = 4) -> int:
    """The step that gives each core that many ranges."""
    return max(1, -(-count // (CORES * parts_per_core)))
