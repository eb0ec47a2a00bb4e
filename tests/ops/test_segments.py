"""`segmented_reduce` and `segmented_scan` against the oracle."""

import numpy as np
import pytest

import rings
from coopkit import segmented_reduce, segmented_scan

from ..support import cases, oracle
from ..support.cases import CHAIN, SUM, check, check_misaligned, each_case, run, sized
from ..support.groupings import mixed_lengths, offsets_of, segment_lengths
from ..support.oracle import assert_same

WIDTHS = [1, 3, 4, 8, 64, 72, 130, 1030]
FORMS = {
    "reduce-sum": (segmented_reduce, SUM, {}),
    "reduce-Chain": (segmented_reduce, CHAIN, {}),
    "scan-sum": (segmented_scan, SUM, {}),
    "scan-Chain": (segmented_scan, CHAIN, {}),
    "scan-Chain-exclusive-reverse": (segmented_scan, CHAIN, {"exclusive": True, "reverse": True}),
}
each_form = pytest.mark.parametrize(("operation", "case", "options"), FORMS.values(), ids=FORMS)
each_operation = pytest.mark.parametrize("operation", [segmented_reduce, segmented_scan])


def segments(case, rng, lengths, row=(), dtype=np.int64):
    offsets = offsets_of(lengths, dtype)
    return case.draw(rng, (int(offsets[-1]), *row)), offsets


@each_form
@pytest.mark.parametrize(("row", "items"), [((), 40_000), ((3,), 8000), ((72,), 1200)], ids=["flat", "F3", "F72"])
def test_every_pattern_of_lengths(backend, operation, case, options, row, items, rng):
    for lengths in segment_lengths(rng, items).values():
        check(backend, operation, case, *segments(case, rng, lengths, row), **options)


@each_case(SUM, CHAIN)
def test_ends_on_the_edges_of_windows_and_of_batches_of_offsets(backend, case, rng):
    evens = [[length] * (12_000 // length) for length in (2, 3, 4, 5, 16, 32, 511, 512, 513)]
    crowds = [[items, *[0] * empties] for items in (255, 512) for empties in (30, 31, 32, 63, 126, 127, 128, 255, 256)]
    for lengths in (*evens, np.concatenate(crowds * 2)):
        check(backend, segmented_reduce, case, *segments(case, rng, lengths, dtype=np.int32))


@each_form
def test_every_row_width(backend, operation, case, options, rng):
    for row in [*zip(WIDTHS), (2, 4), (0,)]:
        lengths = mixed_lengths(rng, min(4000, 60_000 // max(1, row[0])))
        check(backend, operation, case, *segments(case, rng, lengths, row), **options)


@each_form
def test_one_segment_over_dozens_of_tiles(backend, operation, case, options, rng):
    items = sized(backend, 200_000, 700_000) * (3 if case is SUM else 1)
    for row, length in (((), items), ((4,), items // 8), ((64,), items // 64)):
        check(backend, operation, case, *segments(case, rng, [5, 0, length + 1, 0, 3, 2000], row), **options)


@each_form
def test_misaligned(backend, operation, case, options, rng):
    for row, items in (((), 20_000), ((4,), 2000), ((64,), 300)):
        for shifts in ((1, 0), (0, 1)):
            arguments = segments(case, rng, mixed_lengths(rng, items), row)
            check_misaligned(backend, operation, case, *arguments, shifts=shifts, **options)


@pytest.mark.parametrize("option", ["exclusive", "reverse"])
def test_scan_options_on_their_own(backend, option, rng):
    check(backend, segmented_scan, CHAIN, *segments(CHAIN, rng, mixed_lengths(rng, 30_000)), **{option: True})


@each_operation
@each_case(cases.ARG_MIN, cases.WELFORD, cases.MIXED, cases.sum_of("float16"))
def test_lift_finish_and_other_widths(backend, operation, case, rng):
    for row, items in (((), 20_000), ((8,), 2000)):
        check(backend, operation, case, *segments(case, rng, mixed_lengths(rng, items), row, np.int32))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
def test_unsigned_offsets(backend, dtype, rng):
    check(backend, segmented_reduce, SUM, *segments(SUM, rng, [0, 200, 0, 55], dtype=dtype))


def test_accumulate_combines_on_the_left(backend, rng):
    for row, items in (((), 40_000), ((3,), 8000), ((72,), 1200)):
        for lengths in (mixed_lengths(rng, items), [0, 0]):
            into = CHAIN.draw(rng, (len(lengths), *row))
            check(backend, segmented_reduce, CHAIN, *segments(CHAIN, rng, lengths, row), into=into)


def test_scan_in_place(backend, rng):
    for row, items in (((), sized(backend, 60_000, 400_000)), ((8,), 6000)):
        x, offsets = segments(CHAIN, rng, mixed_lengths(rng, items), row)
        arrays = backend.to(x)
        segmented_scan(arrays, backend.to(offsets), CHAIN.ring, out=arrays)
        assert_same(backend.back(arrays), oracle.segmented_scan(x, offsets, CHAIN.model))


def test_wide_integers_stay_exact(backend):
    value = 2**50 + 1
    result = run(backend, segmented_scan, np.full(3000, value), np.array([0, 1000, 3000]))
    assert result.tolist() == [value * k for k in (*range(1, 1001), *range(1, 2001))]


def test_empty_segments_hold_the_finished_zero(backend):
    x, offsets = np.float32([4]), np.int32([0, 0, 1, 1])
    nan, inf = np.nan, np.inf
    expected = (np.int64([0, 1, 0]), np.float32([nan, 4, nan]), np.float32([nan, 0, nan]))
    assert_same(run(backend, segmented_reduce, x, offsets, rings.Welford()), expected)
    expected = (np.float32([inf, inf, inf]), np.int64([-1, 0, -1]))
    assert_same(run(backend, segmented_reduce, x * inf, offsets, rings.ArgMin()), expected)
