"""What both back ends need of a rolling total.

The rows are cut into *chunks*, none longer than the window. The window that ends at some place of a chunk has three
parts: the rest of the *far* chunk, which lies one window back; the *middle*, which all windows of the chunk share; and
the chunk's own items up to that place. That is three additions an item, and no inverse. The middle is a few *loose*
items and then whole chunks, so it is itself a rolling total, of the chunks' totals.
"""

from __future__ import annotations

from typing import Any

from .bundles import scratch_fields
from .sink import Results
from .source import Items
from .stored import Stored
from .views import Arrangement, Shape, View, arrange


def scratch_states(backend: Any, ring: Stored, shape: Shape) -> list[View]:
    return scratch_fields(backend, ring.dtypes, shape)


def roll_chunks(backend: Any, ring: Stored, totals: list[View], window: int) -> list[View]:
    """The rolling totals of the chunks' totals, whose last two axes are the chunk and the column."""
    rolled = scratch_states(backend, ring, totals[0].shape)
    backend.rolling(Items(ring, totals), Results(ring, rolled), len(totals[0].shape) - 2, window)
    return rolled


def arrange_lines(items: Items, results: Results, axis: int, has_offsets: bool) -> Arrangement:
    """The axes that are faster than `axis` in either array are columns. So are all others, if offsets cut it."""
    by_x, by_out = arrange(items.x, (axis,)), arrange(results.out, (axis,))
    outer, _, inner = by_out if by_out.inner else by_x if by_x.inner else by_out
    return Arrangement((), (axis,), outer + inner) if has_offsets else Arrangement(outer, (axis,), inner)
