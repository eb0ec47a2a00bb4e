"""Primitives that the lanes of a warp call together, inside a `@cuda.jit` kernel.

They take the same calls as those of `coopkit.block`. Each warp splits into groups of `width` lanes, and one group
may call while the others do not. As there, `valid` in `reduce` and `scan` counts each lane's items in turn, so after
a striped `load`, give it to the `load` only.
"""

from __future__ import annotations

from typing import Any

from ._bindings.combine import make_reduce, make_scan
from ._bindings.exchange import make_exchange, make_shift
from ._bindings.scopes import WarpScope
from ._bindings.sort import make_sort
from ._bindings.transfer import make_transfer

__all__ = ["exchange", "load", "reduce", "scan", "shift", "sort", "store"]


def reduce(ring: Any, *, width: int = 32, items_per_thread: int = 1, broadcast: bool = True) -> Any:
    """`f(x)` or `f(x, valid)` gives the group's total. With `broadcast=False` only its first lane gets it."""
    return make_reduce(WarpScope(width), ring, items_per_thread, broadcast)


def scan(
    ring: Any,
    *,
    width: int = 32,
    items_per_thread: int = 1,
    exclusive: bool = False,
    total: bool = False,
    segmented: bool = False,
) -> Any:
    """`f(x, valid=None, prefix=None)` gives the group's running totals, and with `total=True` the last as well.

    With `segmented=True` the call is `f(x, heads, valid=None, prefix=None)`.
    """
    return make_scan(WarpScope(width), ring, items_per_thread, exclusive, total, segmented)


def load(ring: Any, *, width: int = 32, items_per_thread: int = 1, striped: bool = False, lift: bool = False) -> Any:
    """`f(array, items=None, valid=None, start=0)` fills each lane's local array from `array[start:]`, or returns it."""
    return make_transfer(WarpScope(width), True, ring, items_per_thread, striped, lift)


def store(ring: Any, *, width: int = 32, items_per_thread: int = 1, striped: bool = False) -> Any:
    """`f(array, items, valid=None, start=0)` is the reverse of `load`."""
    return make_transfer(WarpScope(width), False, ring, items_per_thread, striped)


def sort(dtype: Any, *, width: int = 32, items_per_thread: int = 1, descending: bool = False, less: Any = None) -> Any:
    """`f(keys, values=None, valid=None)` sorts the group's keys, stably, and their values with them."""
    return make_sort(WarpScope(width), dtype, items_per_thread, descending, less)


def exchange(dtype: Any, *, width: int = 32, items_per_thread: int, to: str = "blocked") -> Any:
    """`f(items)` turns a striped tile into runs, or back. `f(items, ranks, valid=None)` sends each to its rank."""
    return make_exchange(WarpScope(width), dtype, items_per_thread, to)


def shift(dtype: Any, *, width: int = 32, items_per_thread: int = 1) -> Any:
    """`f(x, first)` gives each item's predecessor, and `first` for the group's first item."""
    return make_shift(WarpScope(width), dtype, items_per_thread)
