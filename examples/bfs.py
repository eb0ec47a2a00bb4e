"""64 breadth-first searches at once: each has one bit of a uint64, and a product over `BitsetRing` advances all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from graphs import Graph, array_library, random_graph

import coopkit
import rings


def hops(graph: Graph, starts: Sequence[int]) -> Any:
    """`result[v, k]` is the least number of edges from `starts[k]` to `v`, or -1."""
    if len(starts) > 64:
        raise ValueError(f"a uint64 holds 64 searches, not {len(starts)}")
    xp = graph.xp
    bits = xp.asarray(np.uint64(1) << np.arange(len(starts), dtype=np.uint64))
    frontier = coopkit.scatter_reduce(bits, xp.asarray(starts), graph.size, rings.BitsetRing())
    seen, result, depth = frontier, xp.full((graph.size, len(starts)), -1, np.int32), 0
    while frontier.any():
        result[(frontier[:, None] & bits) != 0] = depth
        # Without `pattern` the weights would be intersected with the sets.
        frontier = coopkit.spmv(graph.matrix, frontier, rings.BitsetRing(), pattern=True) & ~seen
        seen, depth = seen | frontier, depth + 1
    return result


if __name__ == "__main__":
    found = hops(random_graph(100_000, 800_000, array_library()), list(range(64)))
    print(f"64 searches reach {float((found >= 0).mean()):.1%} of the vertices, in at most {int(found.max())} hops")
