"""Shortest paths between all pairs of vertices: each square of the matrix doubles the edges that a path may have."""

from __future__ import annotations

from typing import Any

import numpy as np
from graphs import array_library

import coopkit


class Via:
    """The shortest of the routes through each `k`, and that `k`."""

    dt, zero = (np.float64, np.int32), (np.inf, -1)
    mul = staticmethod(lambda first_leg, second_leg: first_leg + second_leg)
    lift = staticmethod(lambda length, k: (length, k))
    add = staticmethod(lambda a, b: b if b[0] < a[0] else a)


def all_pairs(weights: Any) -> tuple[Any, list[Any]]:
    """The distances, and for each square the vertex that shortened a path, or -1. A missing edge weighs infinity."""
    distances, stops, vertices = weights.copy(), [], list(range(len(weights)))
    distances[vertices, vertices] = weights.diagonal().clip(max=0)
    for _ in range(len(weights).bit_length()):
        shorter, via = coopkit.matmul(distances, distances, Via)
        if (shorter == distances).all():
            break
        via[shorter == distances] = -1
        distances, stops = shorter, [*stops, via]
    if (distances.diagonal() < 0).any():
        raise ValueError("the graph has a negative cycle")
    return distances, stops


def path(stops: list[Any], start: int, end: int) -> list[int]:
    """The vertices after `start` on a shortest path to `end`, whose distance must be finite."""
    if not stops:
        return [] if start == end else [end]
    earlier, via = stops[:-1], int(stops[-1][start, end])
    return path(earlier, start, end) if via < 0 else path(earlier, start, via) + path(earlier, via, end)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    roads = np.where(random.random((500, 500)) < 0.02, random.uniform(1, 10, (500, 500)), np.inf)
    found, stops = all_pairs(array_library().asarray(roads))
    print(f"from 0 to 499 is {float(found[0, 499]):.2f}, by way of {path(stops, 0, 499)[:-1]}")
