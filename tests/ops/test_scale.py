"""`scale` against the oracle."""

import numpy as np
import pytest

import coopkit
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


@pytest.mark.parametrize("library", ["numpy", "torch", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_a_new_result_has_the_layout_of_x(library, rng):
    module = pytest.importorskip(library)
    for length in (5, 5, 6, 7, 1):  # later sizes are replayed
        whole = module.asarray(rng.random((2 * length, 3, 4)))
        x = whole[::2].swapaxes(0, 2).swapaxes(0, 1)
        found = coopkit.scale(x, 2)
        steps = found.stride() if library == "torch" else tuple(each // 8 for each in found.strides)
        assert (found == 2 * x).all() and steps[:2] == (4, 1) and (length == 1 or steps[2] == 12)


def test_the_layout_with_small_arrays_and_repeated_axes(rng):
    class Entries:
        dt, zero = np.dtype((np.float64, (2, 2))), 0
        add, mul = staticmethod(lambda a, b: a + b), staticmethod(lambda a, b: a * b)

    x = rng.random((3, 4, 2, 2)).swapaxes(0, 1)
    found = coopkit.scale(x, np.ones((2, 2)), Entries)
    assert (found == x).all() and found.strides == x.strides
    assert coopkit.scale(np.broadcast_to(np.ones((3, 1)), (3, 4)), 2).flags.c_contiguous


def test_the_layout_under_autograd_and_in_a_graph():
    torch = pytest.importorskip("torch")
    x = torch.ones(3, 4, requires_grad=True)
    found = coopkit.scale(x.T, 2.0)
    assert found.stride() == (1, 4)
    assert (torch.autograd.grad(found.mul_(3).sum(), x)[0] == 6).all()
    traced = torch.compile(lambda x: coopkit.scale(x.T, 2.0).view(-1), backend="aot_eager", fullgraph=True)
    assert (traced(x) == 2).all()
