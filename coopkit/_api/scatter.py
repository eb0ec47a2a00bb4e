"""`scatter_reduce` and `scatter_add`."""

from __future__ import annotations

from typing import Any

from .._ring.keyed import Keyed
from .by_index import index_by_function, scatter, scatter_by_function
from .door import call, concerns_a_framework, wants_repeats
from .plan import ScatterPlan as ScatterPlan  # pickles of 0.1.0 look for it here


def scatter_reduce(
    x: Any,
    index: Any,
    size: int,
    ring: Any = None,
    *,
    where: Any = None,
    deterministic: bool = False,
    accumulate: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Row `g` of the result combines the rows `x[e]` with `index[e] == g`, in their original order.

    `index` may be a function that gives an item's group. `deterministic=True` rules out float atomics, so that every
    run gives the same bits.
    """
    options = size, deterministic or wants_repeats(x), accumulate
    if callable(index):
        return _by_function(ring, x, index, where, options, out, stream, check)
    return call(scatter, ring, (x, index, where), options, out, stream, check)


def scatter_add(
    x: Any,
    index: Any,
    size: int,
    *,
    where: Any = None,
    deterministic: bool = False,
    accumulate: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """`result[index[e]] += x[e]`, starting from zeros: `scatter_reduce` with plus and times."""
    options = size, deterministic or wants_repeats(x), accumulate
    if callable(index):
        return _by_function(None, x, index, where, options, out, stream, check)
    return call(scatter, None, (x, index, where), options, out, stream, check)


def _by_function(ring: Any, x: Any, function: Any, where: Any, *rest: Any) -> Any:
    keyed = Keyed(ring, function)
    if not concerns_a_framework(ring, (x, where)):
        return call(scatter_by_function, keyed, (x, where), *rest)
    return call(scatter, ring, (x, call(index_by_function, keyed, (x, where), ()), where), *rest)
