"""A part of the grid, emulated on cards whose kernels differ from those of sm_90.

sm_75 has no warp reduction of integers. Neither has vector atomics, prefetches, or launches that overlap.
"""

import pytest

from coopkit import scan, segmented_reduce, segmented_scan

from ..support import cases, emulator
from ..support.backends import EMULATOR
from ..support.cases import CHAIN, INT_SUM, SUM, each_case
from . import test_plans, test_reduce, test_scale, test_scan, test_scatter, test_segments, test_spmv


@pytest.fixture(params=[75, 80], ids="emulator_sm{}".format)
def backend(request):
    with emulator.architecture(request.param):
        yield EMULATOR


@each_case(SUM, INT_SUM, cases.MIN_PLUS, cases.XOR_AND, cases.BITSET, CHAIN)
def test_whole_arrays(backend, case, rng):
    test_reduce.test_every_dtype_and_ring(backend, case, rng)
    test_scan.test_every_dtype_and_ring(backend, case, rng)


@each_case(SUM, INT_SUM)
def test_axes_and_scaling(backend, case, rng):
    for shapes, axis in (([(257, 32), (3, 16_385)], 1), ([(4099, 16), (40, 1030)], 0)):
        test_reduce.test_axis(backend, case, shapes, axis, rng)
        cases.check(backend, scan, case, case.draw(rng, shapes[0]), axis=axis)
    test_scale.test_other_widths_and_rings(backend, case, rng)


@each_case(INT_SUM, CHAIN)
def test_segments_and_sparse_products(backend, case, rng):
    for operation in (segmented_reduce, segmented_scan):
        test_segments.test_lift_finish_and_other_widths(backend, operation, case, rng)
    test_spmv.test_other_rings(backend, case, rng)


@each_case(SUM, cases.MIN_PLUS, CHAIN)
def test_scatters(backend, case, rng):
    test_scatter.test_other_dtypes_and_rings(backend, case, rng)


def test_scatters_through_shared_memory_and_plans(backend, rng):
    test_scatter.test_many_skewed_items_in_narrow_rows(backend, SUM, rng)
    test_plans.test_weights_match_the_leading_dimensions(backend, SUM, rng)
