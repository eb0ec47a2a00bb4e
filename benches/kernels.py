"""Sum, scan, scale and scatter-add over any ring, as a user would write them on the public primitives.

Each function makes a kernel in which each of `threads` takes `items` items. docs/grid.md walks through this very text.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopkit import atomic, block, grid, thread, warp


def make_scale(ring: Any, threads: int, items: int) -> Any:
    load = block.load(ring, threads, items_per_thread=items)
    store = block.store(None, threads, items_per_thread=items)
    members = thread.members(ring)

    @cuda.jit
    def scale_kernel(x: Any, alpha: Any, out: Any) -> None:
        start = cuda.blockIdx.x * threads * items
        store(out, members.mul(alpha, load(x, start=start)), start=start)

    return scale_kernel


def make_sum(ring: Any, threads: int, items: int) -> Any:
    load = block.load(ring, threads, items_per_thread=items, lift=True, streaming=True)
    reduce = grid.reduce(ring, threads, items_per_thread=items)
    store_one = warp.store(None, width=1)
    members = thread.members(ring)

    @cuda.jit
    def sum_kernel(space: Any, x: Any, out: Any) -> None:
        total, is_holder = reduce(space, load(x, start=cuda.blockIdx.x * threads * items))
        if is_holder:
            store_one(out, members.finish(total))

    return sum_kernel


def make_scan(ring: Any, threads: int, items: int) -> Any:
    load = block.load(ring, threads, items_per_thread=items, lift=True, prefetch=128)
    scan = grid.scan(ring, threads, items_per_thread=items)
    store = block.store(None, threads, items_per_thread=items)
    members = thread.members(ring)

    @cuda.jit
    def scan_kernel(space: Any, x: Any, out: Any) -> None:
        start = cuda.blockIdx.x * threads * items
        totals = scan(space, load(x, start=start))
        store(out, members.finish(totals), start=start)

    return scan_kernel


def make_scatter_add(ring: Any, threads: int, items: int) -> tuple[Any, Any]:
    load = block.load(ring, threads, items_per_thread=items)
    store = block.store(None, threads, items_per_thread=4)
    add = atomic.add(ring, items=items)
    members = thread.members(ring)

    @cuda.jit
    def clear_kernel(out: Any) -> None:
        zero = members.zero()
        store(out, (zero, zero, zero, zero), start=cuda.blockIdx.x * threads * 4)

    @cuda.jit
    def scatter_kernel(x: Any, index: Any, width: int, out: Any) -> None:
        values = load(x, start=cuda.blockIdx.x * threads * items)
        edge, column = divmod(np.uint64(cuda.grid(1) * items), np.uint64(width))
        if edge < len(index):
            add(out, (index[edge], column), values)

    return clear_kernel, scatter_kernel
