"""`scan` against the oracle."""

import numpy as np
import pytest

import coopkit
import rings
from coopkit import scan
from coopkit._cuda import tuning

from ..support import cases, oracle
from ..support.cases import CHAIN, SUM, check, check_misaligned, draw_number, each_case, run, sized
from ..support.oracle import assert_same
from ..support.shapes import COLUMNS, LENGTHS, MIDDLE_AXIS, ROWS, WITHOUT_ITEMS

BACKWARDS = {"exclusive": True, "reverse": True}
FORMS = [(SUM, {}), (CHAIN, {}), (CHAIN, BACKWARDS), (CHAIN, {"exclusive": True}), (CHAIN, {"reverse": True})]


def each_form(forms):
    ids = ["-".join([case.name, *options]) for case, options in forms]
    return pytest.mark.parametrize(("case", "options"), forms, ids=ids)


@each_form(FORMS)
def test_every_length(backend, case, options, rng):
    for length in LENGTHS:
        check(backend, scan, case, case.draw(rng, (length,)), **options)


@each_form(FORMS[:3])
def test_hundreds_of_tiles(backend, case, options, rng):
    length = sized(backend, 1_000_003, 9_000_011) if case is SUM else sized(backend, 300_007, 1_500_007)
    check(backend, scan, case, case.draw(rng, (length,)), **options)


@each_case(*map(cases.sum_of, cases.DTYPES), *cases.BUILT_IN, cases.MIXED)
def test_every_dtype_and_ring(backend, case, rng):
    for length in (0, 1, 77, 20_011):
        check(backend, scan, case, case.draw(rng, (length,)))


@each_form([*FORMS[:3], (cases.sum_of("uint8"), {})])
def test_misaligned(backend, case, options, rng):
    for length in (1, 2, 5, 17, 4096, 20_003):
        for shifts in ((1, 1), (0, 3), (2, 0), (3, 2)):
            check_misaligned(backend, scan, case, case.draw(rng, (length,)), shifts=shifts, **options)
    for shape, axis in (((65, 128), 1), ((3, 8192), 1), ((700, 16), 0), ((5, 90, 4), 1)):
        check_misaligned(backend, scan, case, case.draw(rng, shape), axis=axis, **options)


@each_form(FORMS[:3])
@pytest.mark.parametrize(
    ("shapes", "axis"), [(ROWS, -1), (COLUMNS, 0), (MIDDLE_AXIS, 1)], ids=["rows", "columns", "middle"]
)
def test_axis(backend, case, options, shapes, axis, rng):
    for shape in shapes:
        check(backend, scan, case, case.draw(rng, shape), axis=axis, **options)


@each_form([(cases.ARG_MIN, BACKWARDS), (cases.WELFORD, {})])
def test_lift_sees_positions_along_the_axis_and_finish_runs_once(backend, case, options, rng):
    for shape, axis in (((18_001,), 0), ((301, 37), 1), ((2, 9001), 1), ((6001, 3), 0), ((3, 41, 100), 1)):
        check(backend, scan, case, case.draw(rng, shape), axis=axis, **options)


@pytest.mark.sanitize
@each_form([*FORMS[1:3], (cases.sum_of("int16"), {"reverse": True}), (cases.ARG_MIN, {})])
def test_rows_and_strips_that_carry_their_own_totals(device_backend, case, options, rng, monkeypatch):
    """They are taken where there are thousands, which the emulator would be slow on."""
    monkeypatch.setattr(tuning, "ENOUGH_WARPS", 1)
    monkeypatch.setattr(tuning, "ENOUGH_BLOCKS", 1)
    monkeypatch.setattr(tuning, "ENOUGH_HEAVY_BLOCKS", 1)
    for shape in ((5, 1312), (2, 600, 40)):
        x = case.draw(rng, shape)
        check(device_backend, scan, case, x, axis=1, **options)
        check(device_backend, scan, case, x, axis=1, where=rng.random(shape) < 0.8, **options)
    if case is CHAIN:
        offsets = np.array([0, 0, 1, 130, 131, 128 * 3, 600])
        check(device_backend, coopkit.segmented_scan, case, case.draw(rng, (600, 40)), offsets, **options)


def test_shapes_without_items(backend, rng):
    for shape in WITHOUT_ITEMS:
        for axis in range(len(shape)):
            check(backend, scan, CHAIN, CHAIN.draw(rng, shape), axis=axis)


@each_form(FORMS[1:3])
def test_initial_number_combines_once_on_the_left(backend, case, options, rng):
    for shape, axis in (((1,), 0), ((50_001,), 0), ((90, 33), 1), ((2, 20_000), 1), ((9000, 4), 0)):
        check(backend, scan, case, case.draw(rng, shape), axis=axis, initial=draw_number(case, rng), **options)


def test_initial_array_covers_the_other_axes(backend, rng):
    for shape, axis, kept in (
        ((40_001,), 0, ()),
        ((900, 33), 1, (900,)),
        ((2, 20_000), 1, (2,)),
        ((9000, 4), 0, (4,)),
        ((5, 70, 3), 1, (5, 3)),
        ((5, 70, 3), 1, (5, 1)),
    ):
        initial = tuple(map(np.asarray, CHAIN.draw(rng, kept)))
        check(backend, scan, CHAIN, CHAIN.draw(rng, shape), axis=axis, initial=initial, **BACKWARDS)


@each_form(FORMS[:3])
def test_in_place(backend, case, options, rng):
    long = sized(backend, 70_001, 400_001)
    for shape, axis in (
        ((5,), 0),
        ((long,), 0),
        ((300, 37), 1),
        ((2, long // 2), 1),
        ((long // 3, 3), 0),
        ((90, 256), 0),
    ):
        x = case.draw(rng, shape)
        arrays = backend.to(x)
        assert scan(arrays, case.ring, axis=axis, out=arrays, **options) is arrays
        assert_same(backend.back(arrays), oracle.scan(x, case.model, axis, **options), context=str(shape))


def test_operands_keep_their_order_at_tile_edges(backend):
    class Latest:
        dt, zero = np.float32, 0

        @staticmethod
        def add(a, b):
            return b if b != 0 else a

    for length in (2, 33, 129, 5000, 40_000):
        x = np.arange(1, length + 1, dtype=np.float32)
        assert_same(run(backend, scan, x, Latest), x)
        assert run(backend, coopkit.reduce, x, Latest) == length


def test_reverse_is_flip_scan_flip(backend):
    result = run(backend, scan, (np.float32([2, 3, 5]), np.float32([1, 1, 1])), rings.Affine, reverse=True)
    assert_same(result, (np.float32([30, 15, 5]), np.float32([9, 4, 1])))
