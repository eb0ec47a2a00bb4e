"""Data larger than one GPU: coopkit reduces each chunk of a Dask array, and the ring combines the results.

The chunks pick the back end, so the same code serves NumPy chunks and CuPy chunks.
Run it with `python examples/dask_chunks.py`.
"""

from __future__ import annotations

from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.distributed import Client

import coopkit
import rings

FAN_IN = 8


def _merge(ring: Any, *states: Any) -> Any:
    """The states are stacked in their order, so `add` need not commute."""
    if isinstance(states[0], tuple):
        return coopkit.reduce(tuple(map(np.stack, zip(*states))), coopkit.raw(ring), axis=0)
    return coopkit.reduce(np.stack(states), coopkit.raw(ring), axis=0)


def _finish(ring: Any, state: Any, like: Any) -> Any:
    """A reduction of no items from `initial` is the finished `initial`."""
    shape = (state[0] if isinstance(state, tuple) else state).shape
    return coopkit.reduce(np.empty_like(like, shape=(0, *shape)), ring, axis=0, initial=state)


def _combined(ring: Any, states: list[Any], x: da.Array) -> Any:
    while len(states) > 1:
        states = [dask.delayed(_merge)(ring, *states[k : k + FAN_IN]) for k in range(0, len(states), FAN_IN)]
    has_finish = hasattr(ring.for_dtype(x.dtype) if hasattr(ring, "for_dtype") else ring, "finish")
    return dask.delayed(_finish)(ring, states[0], da.utils.meta_from_array(x)) if has_finish else states[0]


def _chunks(x: da.Array) -> list[Any]:
    """One chunk for each range of rows."""
    return list(x.rechunk(dict.fromkeys(range(1, x.ndim), -1)).to_delayed().ravel())


def reduce(x: da.Array, ring: Any) -> Any:
    """`coopkit.reduce(x, ring, axis=0)`, delayed. Positions that `lift` sees count from the start of each chunk."""
    partial = dask.delayed(coopkit.reduce)
    return _combined(ring, [partial(chunk, coopkit.raw(ring, lift=True), axis=0) for chunk in _chunks(x)], x)


def scatter_reduce(x: da.Array, index: da.Array, size: int, ring: Any) -> Any:
    """`coopkit.scatter_reduce(x, index, size, ring)`, delayed."""
    partial = dask.delayed(coopkit.scatter_reduce)
    pairs = zip(_chunks(x), _chunks(index.rechunk(x.chunks[:1])))
    return _combined(ring, [partial(rows, keys, size, coopkit.raw(ring, lift=True)) for rows, keys in pairs], x)


def main() -> None:
    random = da.random.default_rng(0)
    group = random.integers(0, 4, 4_000_000, chunks=250_000)
    x = random.standard_normal(4_000_000, chunks=250_000) * (1 + group) + 10 * (1 + group)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        largest, moments = dask.compute(reduce(x, rings.Max()), scatter_reduce(x, group, 4, rings.Welford(np.float64)))
    print(f"largest item {largest:.3f}")
    for number, (count, mean, variance) in enumerate(zip(*moments)):
        print(f"group {number}: {count} items, mean {mean:.1f}, deviation {variance**0.5:.1f}")


if __name__ == "__main__":
    main()
