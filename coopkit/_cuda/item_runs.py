"""A thread's run of consecutive items, through whichever of a plan's order, a gather and weights there are."""

from __future__ import annotations

import functools
import operator

from .._operands import StagedItems
from .._ring import BoundRing
from .._stage import State, Value, is_within, loop, minimum, when, where
from .faults import Reporter
from .memory import Fields, all_aligned, load_runs


def _by_edge(items: StagedItems) -> Fields:
    return [items.gather, *items.weights] if items.gather else [*items.x, *items.weights]


def streamed(items: StagedItems) -> Fields:
    """The arrays that are read in order."""
    return [items.order] if items.order else _by_edge(items)


def load_states(
    ring: BoundRing, items: StagedItems, first: Value, count: Value, run: int, is_inside: Value, reporter: Reporter
) -> list[State]:
    """States past `count` are arbitrary. `is_inside` says that the whole run lies within the arrays."""
    (loaded,) = load_runs(streamed(items), [first], [count], run, all_aligned(streamed(items), run) & is_inside)
    edges, wanted = [first + k for k in range(run)], [count > k for k in range(run)]
    # Each step issues all its loads before the next needs any of them.
    if items.order:
        edges = [each[0] for each in loaded]
        wanted = [each & is_within(edge, items.count) for each, edge in zip(wanted, edges)]
        loaded = [tuple(array.load(edge, each) for array in _by_edge(items)) for edge, each in zip(edges, wanted)]
    first_weight = 1 if items.gather else len(items.x)
    rows, values = edges, [each[:first_weight] for each in loaded]
    if items.gather:
        rows = [each[0] for each in loaded]
        # An item that was not loaded reads row 0, which is harmless, and cheaper than asking.
        wanted = [is_within(row, items.rows) for row in rows]
        values = [tuple(array.load(row, each) for array in items.x) for row, each in zip(rows, wanted)]
    states = [
        ring.lift(value, items.position(edge, row), each[first_weight:] or None)
        for value, edge, row, each in zip(values, edges, rows, loaded)
    ]
    if not items.gather:
        return states
    with when(~functools.reduce(operator.and_, wanted), likely=False):
        for k in loop(0, minimum(count, run)):
            edge = items.order.load(first + k) if items.order else first + k
            with when(is_within(edge, items.count)):
                reporter.check_index(items.types.gather_fault, edge, items.gather.load(edge), items.rows)
    return [where(each, state, ring.zero()) for each, state in zip(wanted, states)]
