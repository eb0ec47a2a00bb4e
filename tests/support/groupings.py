"""Ways to split items into segments and groups, from even to as skewed as can be."""

import numpy as np


def offsets_of(lengths, dtype=np.int64):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(dtype)


def segment_lengths(rng, items):
    """For each pattern's name, lengths that add up to at most about `items`."""
    none = np.zeros(items // 2, int)
    heavy_tail = np.minimum(rng.zipf(1.5, items) - 1, items // 5)
    return {
        "no segments": [],
        "all empty": none,
        "one item": [0, 1, 0],
        "ones": np.ones(items // 8, int),
        "tiny": rng.integers(0, 5, items // 8),
        "about a warp": rng.integers(28, 37, items // 64),
        "powers of two": [1 << k for k in (5, 5, 6, 7, 8, 9, 10, 11, 12, 13, 12) if 4 << k <= items],
        "one huge": [items],
        "huge among tiny": [3, 0, items // 2, 1, 0, 0, 2, items // 3, 5],
        "runs of empties": np.concatenate([none, [7], none, [items // 4, 1], none]),
        "heavy tail": heavy_tail[np.cumsum(heavy_tail) <= items // 2],
    }


def mixed_lengths(rng, items):
    """Empty, tiny and huge segments in one list."""
    tiny = rng.integers(0, 6, items // 16)
    return np.concatenate([[0, 0], tiny, [items // 2], np.zeros(items // 4, int), tiny[::-1], [items // 8, 0]])


def skewed_index(rng, items, size, dtype=np.int64):
    """A few groups, anywhere in the range, get most of the items."""
    return ((rng.zipf(1.4, items) % size * 7919) % size).astype(dtype)


def indices(rng, items, size, dtype=np.int64):
    uniform = rng.integers(0, size, items)
    patterns = {
        "uniform": uniform,
        "sorted": np.sort(uniform),
        "skewed": skewed_index(rng, items, size),
        "all in the last group": np.full(items, size - 1),
    }
    return [index.astype(dtype) for index in patterns.values()]


def plan_parts(index, size):
    """The order and the offsets of a plan, in which the rows with the index -1 are dropped."""
    keys = np.where(index < 0, size, index)
    return np.argsort(keys, kind="stable").astype(np.int32), offsets_of(np.bincount(keys, None, size)[:size], np.int32)
