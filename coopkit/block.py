"""Primitives that all the threads of a block call together, inside a `@cuda.jit` kernel.

Threads count in the order x, y, z, and each holds consecutive items. Calls need no barrier between them, except that
`load` and `store` have none, so threads that pass items through an array need their own. A launch with another number
of threads than `threads_per_block` prints that and traps.
"""

from __future__ import annotations

from typing import Any

from ._bindings.combine import make_reduce, make_scan
from ._bindings.exchange import make_exchange, make_shift
from ._bindings.scopes import BlockScope
from ._bindings.sort import make_sort
from ._bindings.transfer import make_transfer

__all__ = ["exchange", "load", "reduce", "scan", "shift", "sort", "store"]

_Threads = int | tuple[int, ...]


def reduce(ring: Any, threads_per_block: _Threads, *, items_per_thread: int = 1, broadcast: bool = True) -> Any:
    """`f(x)` or `f(x, valid)` gives the total of the block's items, or of its first `valid`.

    `valid` counts all of thread 0's items, then thread 1's, and so on, which is not the array's order after a
    striped `load`. With `broadcast=False` only thread 0 gets it, which is cheaper.
    """
    return make_reduce(BlockScope(threads_per_block), ring, items_per_thread, broadcast)


def scan(
    ring: Any,
    threads_per_block: _Threads,
    *,
    items_per_thread: int = 1,
    exclusive: bool = False,
    total: bool = False,
    segmented: bool = False,
) -> Any:
    """`f(x, valid=None, prefix=None)` gives the running totals in the form of `x`; a local array is overwritten.

    `prefix` combines on the left. With `total=True` the result is a pair whose second part, the prefix combined
    with every item, is the next tile's prefix. Items come, and `valid` counts, in the same order as in `reduce`.
    With `segmented=True` the call is `f(x, heads, valid=None, prefix=None)`, and starts afresh at each true head.
    """
    return make_scan(BlockScope(threads_per_block), ring, items_per_thread, exclusive, total, segmented)


def load(
    ring: Any,
    threads_per_block: _Threads,
    *,
    items_per_thread: int = 1,
    striped: bool = False,
    lift: bool = False,
    prefetch: int | None = None,
    streaming: bool = False,
) -> Any:
    """`f(array, items=None, valid=None, start=0)` fills each thread's local array from `array[start:]`.

    Without `items` it returns them: one, or a tuple of several. With `lift=True` they are the ring's states.
    `prefetch` asks the cache for the tile that is this many further on. With `streaming=True` the items are the
    first to leave the cache, which suits an array that is read once.

    Items past `valid` or the array's end become `ring.zero`, or 0 if `ring` is just a dtype. With `striped=True`
    neighbouring threads get neighbouring items, instead of a run each. A commutative ring can reduce those, but
    without a `valid` of its own, which would count other items: the padding already leaves the total as it is.
    """
    scope = BlockScope(threads_per_block)
    return make_transfer(scope, True, ring, items_per_thread, striped, lift, prefetch, streaming)


def store(ring: Any, threads_per_block: _Threads, *, items_per_thread: int = 1, striped: bool = False) -> Any:
    """`f(array, items, valid=None, start=0)` is the reverse of `load`."""
    return make_transfer(BlockScope(threads_per_block), False, ring, items_per_thread, striped)


def sort(
    dtype: Any, threads_per_block: _Threads, *, items_per_thread: int = 1, descending: bool = False, less: Any = None
) -> Any:
    """`f(keys, values=None, valid=None)` sorts the block's keys, or its first `valid`, and their values with them.

    Equal keys keep their order, and NaN is last in either direction. `less(a, b)` replaces `<`. Local arrays are
    sorted in place. The result is the keys in the form that they came in, or a pair of the keys and the values.
    """
    return make_sort(BlockScope(threads_per_block), dtype, items_per_thread, descending, less)


def exchange(dtype: Any, threads_per_block: _Threads, *, items_per_thread: int, to: str = "blocked") -> Any:
    """`f(items)` turns a striped tile into runs, or with `to="striped"` back. A local array is overwritten.

    `f(items, ranks, valid=None)` sends each item to the place that its rank names, in a tile laid out as `to` says.
    The ranks must name each place once.
    """
    return make_exchange(BlockScope(threads_per_block), dtype, items_per_thread, to)


def shift(dtype: Any, threads_per_block: _Threads, *, items_per_thread: int = 1) -> Any:
    """`f(x, first)` gives each item's predecessor, and `first` for the first item. A local array is overwritten."""
    return make_shift(BlockScope(threads_per_block), dtype, items_per_thread)
