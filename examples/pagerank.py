"""PageRank by power iteration, in ordinary plus and times."""

from __future__ import annotations

from typing import Any

from graphs import Graph, array_library, random_graph

import coopkit


def pagerank(graph: Graph, iterations: int = 100, damping: float = 0.85) -> Any:
    """Weights are ignored. A vertex with no way out shares its rank among all."""
    xp, size = graph.xp, graph.size
    degree = coopkit.scatter_add(xp.ones(len(graph.sources)), graph.sources, size)
    rank = xp.full(size, 1 / size)
    for _ in range(iterations):
        received = coopkit.spmv(graph.matrix, rank / xp.maximum(degree, 1), pattern=True)
        stranded = coopkit.reduce(rank * (degree == 0))
        rank = (1 - damping) / size + damping * (received + stranded / size)
    return rank


if __name__ == "__main__":
    ranks = pagerank(random_graph(100_000, 800_000, array_library()))
    print(f"vertex {int(ranks.argmax())} ranks highest, with {float(ranks.max()):.2e}")
