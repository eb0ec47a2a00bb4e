"""`scale` against the oracle."""

import numpy as np

import rings
from coopkit import scale

from ..support import cases, oracle
from ..support.cases import CHAIN, SUM, check, check_misaligned, draw_number, each_case, run, sized
from ..support.oracle import assert_same
from ..support.shapes import LENGTHS, WITHOUT_ITEMS


@each_case(SUM, CHAIN)
def test_every_shape(backend, case, rng):
    for shape in [*zip(LENGTHS), (sized(backend, 300_007, 5_000_011),), (3, 5, 7), *WITHOUT_ITEMS]:
        check(backend, scale, case, case.draw(rng, shape), draw_number(case, rng))


@each_case(*map(cases.sum_of, ["int8", "uint64", "float16", "complex128"]), cases.MIN_PLUS, cases.BOOLEAN)
def test_other_widths_and_rings(backend, case, rng):
    for length in (1, 77, 20_011):
        check(backend, scale, case, case.draw(rng, (length,)), draw_number(case, rng))


@each_case(SUM, CHAIN, cases.sum_of("int8"))
def test_misaligned(backend, case, rng):
    for length in (1, 2, 5, 17, 4096, 20_003):
        for shifts in ((1, 1), (0, 3), (2, 0), (3, 2)):
            check_misaligned(backend, scale, case, case.draw(rng, (length,)), draw_number(case, rng), shifts=shifts)


@each_case(SUM, CHAIN)
def test_in_place(backend, case, rng):
    x, alpha = case.draw(rng, (30_001,)), draw_number(case, rng)
    arrays = backend.to(x)
    assert scale(arrays, alpha, case.ring, out=arrays) is arrays
    assert_same(backend.back(arrays), oracle.scale(x, alpha, case.model))


def test_alpha_may_be_an_array_beside_x(backend, rng):
    check(backend, scale, SUM, SUM.draw(rng, (9001,)), np.array(2.5, np.float32))


def test_division_by_zero_follows_ieee(backend):
    class Quotient(rings.PlusTimes):
        @staticmethod
        def mul(a, b):
            return a / b

    x = np.float32([2, 0, 4, -0.0])
    assert_same(run(backend, scale, x, 8, Quotient()), np.float32([4, np.inf, 2, -np.inf]))
    assert_same(run(backend, scale, x, 0, Quotient()), np.float32([0, np.nan, 0, np.nan]))
