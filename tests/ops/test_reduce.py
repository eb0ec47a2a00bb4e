"""`reduce` against the oracle."""

import numpy as np
import pytest

import coopkit
import rings
from coopkit import reduce
from coopkit._cuda import tuning

from ..support import cases
from ..support.cases import CHAIN, SUM, check, check_misaligned, draw_number, each_case, run, sized
from ..support.oracle import assert_same
from ..support.shapes import COLUMNS, LENGTHS, MIDDLE_AXIS, ROWS, WITHOUT_ITEMS


@each_case(SUM, CHAIN)
def test_every_length(backend, case, rng):
    for length in LENGTHS:
        check(backend, reduce, case, case.draw(rng, (length,)))


@each_case(SUM, CHAIN)
def test_hundreds_of_tiles(backend, case, rng):
    length = sized(backend, 1_000_003, 9_000_011) if case is SUM else sized(backend, 400_009, 1_500_007)
    check(backend, reduce, case, case.draw(rng, (length,)))


@each_case(*map(cases.sum_of, cases.DTYPES), *cases.BUILT_IN, cases.MIXED)
def test_every_dtype_and_ring(backend, case, rng):
    for length in (0, 1, 77, 20_011):
        check(backend, reduce, case, case.draw(rng, (length,)))


def test_sixteen_fields(backend, rng):
    for length in (0, 3, 4099):
        check(backend, reduce, cases.MATRIX4, cases.MATRIX4.draw(rng, (length,)))


@each_case(SUM, CHAIN, cases.sum_of("uint8"))
def test_misaligned(backend, case, rng):
    for length in (1, 2, 5, 17, 4096, 35_003):
        for shift in (1, 2, 3):
            check_misaligned(backend, reduce, case, case.draw(rng, (length,)), shifts=(shift, 1))
    for shape, axis in (((65, 128), 1), ((3, 8192), 1), ((700, 16), 0), ((5, 90, 4), 1)):
        check_misaligned(backend, reduce, case, case.draw(rng, shape), axis=axis)


@each_case(SUM, CHAIN)
@pytest.mark.parametrize(
    ("shapes", "axis"), [(ROWS, -1), (COLUMNS, 0), (MIDDLE_AXIS, 1)], ids=["rows", "columns", "middle"]
)
def test_axis(backend, case, shapes, axis, rng):
    for shape in shapes:
        check(backend, reduce, case, case.draw(rng, shape), axis=axis)


@each_case(cases.ARG_MIN, cases.WELFORD)
def test_lift_sees_positions_along_the_axis_and_finish_runs_once(backend, case, rng):
    for shape, axis in (((301, 37), 1), ((2, 18_001), 1), ((6001, 3), 0), ((3, 41, 100), 1), ((7, 9, 11), None)):
        check(backend, reduce, case, case.draw(rng, shape), axis=axis)


@each_case(SUM, CHAIN)
def test_shapes_without_items(backend, case, rng):
    for shape in WITHOUT_ITEMS:
        for axis in (None, *range(len(shape))):
            check(backend, reduce, case, case.draw(rng, shape), axis=axis)


def test_every_axis_of_four(backend, rng):
    x = SUM.draw(rng, (3, 1, 5, 6))
    for axis in (None, *range(-4, 4)):
        assert_same(run(backend, reduce, x, axis=axis), x.sum(axis))
    assert_same(run(backend, reduce, np.array(7, np.float32)), np.float32(7))


def test_initial_number_combines_once_on_the_left(backend, rng):
    for shape, axis in (((0,), None), ((1,), None), ((50_001,), None), ((90, 33), 1), ((2, 20_000), 1), ((9000, 4), 0)):
        check(backend, reduce, CHAIN, CHAIN.draw(rng, shape), axis=axis, initial=draw_number(CHAIN, rng))


def test_initial_array_covers_the_other_axes(backend, rng):
    for shape, axis, kept in (
        ((40_001,), 0, ()),
        ((90, 33), 1, (90,)),
        ((2, 20_000), 1, (2,)),
        ((9000, 4), 0, (4,)),
        ((5, 0, 3), 1, (5, 3)),
        ((5, 70, 3), 1, (5, 3)),
        ((5, 70, 3), 1, (3,)),
        ((5, 70, 3), 1, (5, 1)),
    ):
        initial = tuple(map(np.asarray, CHAIN.draw(rng, kept)))
        check(backend, reduce, CHAIN, CHAIN.draw(rng, shape), axis=axis, initial=initial)


def test_padding_never_wins(backend):
    for length in (1, 33, 1025, 8193, 16_385):
        x = np.full(length, -3, np.float32)
        x[-1] = -1
        assert run(backend, reduce, x, rings.Max()) == -1
        assert run(backend, reduce, -x, rings.Min()) == 1


def test_partial_results_merge_through_raw(backend, rng):
    x, ring = rng.standard_normal(9000).astype(np.float32) + 5, rings.Welford(np.float32)
    parts = [run(backend, reduce, part, coopkit.raw(ring, lift=True)) for part in np.split(x, [0, 10, 7000])]
    state = run(backend, reduce, tuple(map(np.array, zip(*parts))), coopkit.raw(ring))
    count, mean, variance = run(backend, reduce, x[:0], ring, initial=tuple(each.item() for each in state))
    assert count == 9000
    np.testing.assert_allclose([mean, variance], [x.mean(dtype=float), x.var(dtype=float)], rtol=1e-5)


@pytest.mark.sanitize
@each_case(cases.ARG_MIN, cases.WELFORD, cases.MATRIX2)
def test_a_few_lanes_take_a_short_row_in_turns(backend, case, rng, monkeypatch):
    monkeypatch.setattr(tuning, "BUSY_THREADS", 0)
    for length in (66, 128, 154, 333):
        check(backend, reduce, case, case.draw(rng, (19, length)), axis=1)
