"""Primitives that all the threads of a one-dimensional grid call together, inside a `@cuda.jit` kernel.

Items count block by block, and within a block as in `coopkit.block`. Every thread calls, once in a launch for each
workspace. `valid` counts the items of the caller's own block.
"""

from __future__ import annotations

from typing import Any

from ._bindings.grid import make_grid_reduce, make_grid_scan
from ._bindings.workspace import make_workspace

__all__ = ["reduce", "scan", "workspace"]

_Threads = int | tuple[int, ...]


def workspace(ring: Any, blocks: int, *, like: Any) -> Any:
    """An array beside `like`, through which up to `blocks` blocks meet. A ring without a dtype takes that of `like`.

    It serves launch after launch on one stream at a time, replays of CUDA graphs too, and is never cleared.
    """
    return make_workspace(ring, blocks, like)


def reduce(ring: Any, threads_per_block: _Threads, *, items_per_thread: int = 1) -> Any:
    """`f(space, x, valid=None)` gives `(total, is_holder)`. One thread of the grid holds the total of all the items."""
    return make_grid_reduce(ring, threads_per_block, items_per_thread)


def scan(ring: Any, threads_per_block: _Threads, *, items_per_thread: int = 1, exclusive: bool = False) -> Any:
    """`f(space, x, valid=None)` gives the grid's running totals in the form of `x`; a local array is overwritten."""
    return make_grid_scan(ring, threads_per_block, items_per_thread, exclusive)
