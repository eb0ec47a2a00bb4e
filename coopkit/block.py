"""Primitives that all the threads of a block call together, inside a `@cuda.jit` kernel.

Threads count in the order x, y, z, and each holds consecutive items. Reductions and scans need no barrier between
them; `load` and `store` have none, so threads that pass items through an array need their own. A launch with another
number of threads than `threads_per_block` prints that and traps.
"""

from __future__ import annotations

from typing import Any

from ._bindings.combine import make_reduce, make_scan
from ._bindings.scopes import BlockScope
from ._bindings.transfer import make_transfer

__all__ = ["load", "reduce", "scan", "store"]

_Threads = int | tuple[int, ...]


def reduce(ring: Any, threads_per_block: _Threads, *, items_per_thread: int = 1, broadcast: bool = True) -> Any:
    """`f(x)` or `f(x, valid)` gives the total of the block's items, or of its first `valid`.

    `valid` counts all of thread 0's items, then thread 1's, and so on, which is not the array's order after a
    striped `load`. With `broadcast=False` only thread 0 gets it, which is cheaper.
    """
    return make_reduce(BlockScope(threads_per_block), ring, items_per_thread, broadcast)


def scan(
    ring: Any, threads_per_block: _Threads, *, items_per_thread: int = 1, exclusive: bool = False, total: bool = False
) -> Any:
    """`f(x, valid=None, prefix=None)` gives the running totals in the form of `x`; a local array is overwritten.

    `prefix` combines on the left. With `total=True` the result is a pair whose second part, the prefix combined
    with every item, is the next tile's prefix. Items come, and `valid` counts, in the same order as in `reduce`.
    """
    return make_scan(BlockScope(threads_per_block), ring, items_per_thread, exclusive, total)


def load(ring: Any, threads_per_block: _Threads, *, items_per_thread: int = 1, striped: bool = False) -> Any:
    """`f(array, items)` or `f(array, items, valid)` fills each thread's local array from the start of `array`.

    Items past `valid` or the array's end become `ring.zero`, or 0 if `ring` is just a dtype. With `striped=True`
    neighbouring threads get neighbouring items, instead of a run each. A commutative ring can reduce those, but
    without a `valid` of its own, which would count other items: the padding already leaves the total as it is.
    """
    return make_transfer(BlockScope(threads_per_block), True, ring, items_per_thread, striped)


def store(ring: Any, threads_per_block: _Threads, *, items_per_thread: int = 1, striped: bool = False) -> Any:
    """`f(array, items)` or `f(array, items, valid)` is the reverse of `load`."""
    return make_transfer(BlockScope(threads_per_block), False, ring, items_per_thread, striped)
