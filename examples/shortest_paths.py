"""Bellman-Ford: a product over `MinPlus` relaxes every edge."""

from __future__ import annotations

from typing import Any

import numpy as np
from graphs import Graph, array_library, random_graph

import coopkit
import rings


def distances(graph: Graph, start: int) -> Any:
    """The least total weight from `start` to each vertex, or infinity."""
    known = graph.xp.full(graph.size, np.inf)
    known[start] = 0
    for _ in range(graph.size):
        better = coopkit.spmv(graph.matrix, known, rings.MinPlus(), out=known.copy(), accumulate=True)
        if (better == known).all():
            return known
        known = better
    raise ValueError("the graph has a negative cycle")


if __name__ == "__main__":
    found = distances(random_graph(100_000, 800_000, array_library()), 0)
    print(f"the farthest vertex that 0 reaches is {float(found[found < np.inf].max()):.2f} away")
