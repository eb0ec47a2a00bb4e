"""What the examples share: NumPy or CuPy, and a graph in the form that `coopkit.spmv` reads."""

from __future__ import annotations

import importlib.util
from typing import Any

import numpy as np
from numba import cuda


def array_library() -> Any:
    """CuPy if it is installed and there is a GPU, or else NumPy. The arrays pick coopkit's back end."""
    return importlib.import_module("cupy") if importlib.util.find_spec("cupy") and cuda.is_available() else np


class Graph:
    """Row `v` of `matrix` lists the edges into `v`, so a product with it moves values along the edges."""

    def __init__(self, size: int, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, xp: Any = np) -> None:
        order = np.argsort(targets, kind="stable")
        offsets = np.searchsorted(targets[order], np.arange(size + 1))
        self.size, self.xp, self.sources = size, xp, xp.asarray(sources[order])
        self.matrix = xp.asarray(offsets), self.sources, xp.asarray(weights[order])


def random_graph(size: int, edges: int, xp: Any = np) -> Graph:
    random = np.random.default_rng(0)
    sources, targets = random.integers(0, size, (2, edges))
    return Graph(size, sources, targets, random.uniform(1, 10, edges), xp)
