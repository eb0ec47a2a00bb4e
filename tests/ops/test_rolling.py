"""`rolling` against the oracle and against pandas."""

import numpy as np

from coopkit import rolling

from ..support.cases import CHAIN, SUM, check, each_case
from ..support.groupings import mixed_lengths, offsets_of


@each_case(SUM, CHAIN)
def test_every_small_window(backend, case, rng):
    x = case.draw(rng, (9000,))
    for window in (*range(1, 37), 51, 68, 255):
        check(backend, rolling, case, x, window)


def test_wide(backend, rng):
    for window in (1000, 1024, 1025, 2176, 2500, 5000, 12000):
        check(backend, rolling, CHAIN, CHAIN.draw(rng, (11000,)), window)


def test_axes(backend, rng):
    for shape, axis in (((50, 300), 1), ((900, 7), 1), ((700, 40), 0), ((3, 300, 5), 1), ((3, 5000), 1)):
        for window in (3, 20, 290, 3000):
            check(backend, rolling, CHAIN, CHAIN.draw(rng, shape), window, axis=axis)


def test_seg(backend, rng):
    for row in ((), (5,)):
        for window in (3, 20, 290, 3000):
            o = offsets_of(mixed_lengths(rng, 9000), np.int64)
            check(backend, rolling, CHAIN, CHAIN.draw(rng, (o[-1], *row)), window, offsets=o)
