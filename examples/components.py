"""Connected components: a product over `Min` hands each vertex the smallest label among its neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np
from graphs import Graph, array_library

import coopkit
import rings


def components(graph: Graph) -> Any:
    """The lowest vertex of each vertex's component. The graph must hold every edge in both directions."""
    labels = graph.xp.arange(graph.size)
    while True:
        lower = coopkit.spmv(graph.matrix, labels, rings.Min(), pattern=True, out=labels.copy(), accumulate=True)
        if (lower == labels).all():
            return labels
        labels = lower


if __name__ == "__main__":
    ends = np.random.default_rng(0).integers(0, 100_000, (2, 100_000))
    found = components(Graph(100_000, ends.ravel(), ends[::-1].ravel(), np.ones(ends.size), array_library()))
    print(f"{len(set(found.tolist()))} components")
