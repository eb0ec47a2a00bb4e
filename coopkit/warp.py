"""Primitives that the lanes of a warp call together, inside a `@cuda.jit` kernel.

They take the same calls as those of `coopkit.block`. Each warp splits into groups of `width` lanes, and one group
may call while the others do not. As there, `valid` in `reduce` and `scan` counts each lane's items in turn, so after
a striped `load`, give it to the `load` only.
"""

from __future__ import annotations

from typing import Any

from ._bindings.combine import make_reduce, make_scan
from ._bindings.scopes import WarpScope
from ._bindings.transfer import make_transfer

__all__ = ["load", "reduce", "scan", "store"]


def reduce(ring: Any, *, width: int = 32, items_per_thread: int = 1, broadcast: bool = True) -> Any:
    """`f(x)` or `f(x, valid)` gives the group's total. With `broadcast=False` only its first lane gets it."""
    return make_reduce(WarpScope(width), ring, items_per_thread, broadcast)


def scan(ring: Any, *, width: int = 32, items_per_thread: int = 1, exclusive: bool = False, total: bool = False) -> Any:
    """`f(x, valid=None, prefix=None)` gives the group's running totals, and with `total=True` the last as well."""
    return make_scan(WarpScope(width), ring, items_per_thread, exclusive, total)


def load(ring: Any, *, width: int = 32, items_per_thread: int = 1, striped: bool = False) -> Any:
    """`f(array, items)` or `f(array, items, valid)` fills each lane's local array from the start of `array`."""
    return make_transfer(WarpScope(width), True, ring, items_per_thread, striped)


def store(ring: Any, *, width: int = 32, items_per_thread: int = 1, striped: bool = False) -> Any:
    """`f(array, items)` or `f(array, items, valid)` is the reverse of `load`."""
    return make_transfer(WarpScope(width), False, ring, items_per_thread, striped)
