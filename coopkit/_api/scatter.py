"""`scatter_reduce` and `scatter_add`."""

from __future__ import annotations

from typing import Any

from .._operands.backend import Backend
from .._operands.faults import Check, Fault
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import View, Views
from .._ring import BoundRing
from .arguments import mask_for_rows
from .description import Description, Role
from .handover import wants_repeats
from .perform import operation
from .plan import ScatterPlan as ScatterPlan  # pickles of 0.1.0 look for it here
from .plan import checked_size, require_length
from .segments import count_rows, describe_groups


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

    `deterministic=True` rules out float atomics, so that every run gives the same bits.
    """
    return _scatter(ring, (x, index, where), (size, deterministic or wants_repeats(x), accumulate), out, stream, check)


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
    return _scatter(None, (x, index, where), (size, deterministic or wants_repeats(x), accumulate), out, stream, check)


@operation({"x": Role.ITEMS, "index": Role.INDEX, "where": Role.MASK}, name="scatter_reduce")
def _scatter(
    ring: BoundRing, x: Views, index: View, where: View | None, size: Any, deterministic: bool, accumulate: bool
) -> Description:
    groups = checked_size(size, index)
    require_length("x", count_rows(x), index.shape[0])
    items = Items(ring, x, mask_for_rows(where, index.shape[0]))

    def work(backend: Backend, results: Results) -> None:
        backend.scatter(items, index, results, bool(deterministic))

    return describe_groups(items, groups, [Check(Fault.INDEX, index, groups, items.mask)], work, accumulate)
