"""One array or, for a tuple ring, a tuple of arrays; and quick ways to make large ones."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from benches._threads import for_ranges

Arrays = Any


def fields(arrays: Arrays) -> tuple[Any, ...]:
    return arrays if isinstance(arrays, tuple) else (arrays,)


def each(function: Callable[[Any], Any], arrays: Arrays) -> Arrays:
    return tuple(map(function, arrays)) if isinstance(arrays, tuple) else function(arrays)


def nbytes(*all_arrays: Arrays) -> int:
    return sum(array.nbytes for arrays in all_arrays for array in fields(arrays))


def generate(sample: Callable[[np.random.Generator, int], Arrays], shape: tuple[int, ...], seed: int = 0) -> Arrays:
    """Arrays of `shape` drawn by `sample(rng, count)`: the same values on any number of cores."""
    count = math.prod(shape)
    arrays = each(lambda probe: np.empty(count, probe.dtype), sample(np.random.default_rng(seed), 1))

    def draw(start: int, stop: int) -> None:
        drawn = sample(np.random.default_rng([seed, start]), stop - start)
        for array, values in zip(fields(arrays), fields(drawn)):
            array[start:stop] = values

    for_ranges(draw, count)
    return each(lambda array: array.reshape(shape), arrays)


def interleave(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two vectors of 4-byte items as one vector of 8-byte pairs."""
    pairs = np.empty((first.size, 2), first.dtype)
    for_ranges(lambda a, b: np.stack((first[a:b], second[a:b]), axis=1, out=pairs[a:b]), first.size)
    return pairs.view(np.uint64).reshape(-1)
