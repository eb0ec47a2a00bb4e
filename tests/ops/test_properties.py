"""Seeded searches over rings, shapes, layouts and groupings. They reuse the kernels of the grid, so they are quick."""

import math

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import coopkit

from ..support import cases, oracle
from ..support.cases import CHAIN, SUM, check, draw_number, each_field, plan_reduce, run
from ..support.groupings import offsets_of
from ..support.oracle import assert_same

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)

generators = st.integers(0, 2**32).map(np.random.default_rng)
sum_or_chain = st.sampled_from([SUM, CHAIN])
near_a_power_of_two = st.builds(lambda k, step: max(0, 2**k + step), st.integers(0, 13), st.integers(-2, 2))
lengths = st.integers(0, 40) | near_a_power_of_two | st.integers(0, 20_000)
rows = st.sampled_from([(), (), (1,), (3,), (4,), (8,), (64,)])


@st.composite
def shapes(draw, most=30_000):
    shape = []
    for length in draw(st.lists(lengths, min_size=1, max_size=3)):
        shape.append(min(length, most // math.prod(max(1, each) for each in shape)))
    return tuple(draw(st.permutations(shape)))


@st.composite
def offsets_and_rows(draw):
    row = draw(rows)
    runs = draw(st.lists(st.tuples(lengths, st.sampled_from([1, 1, 2, 33, 3000])), max_size=5))
    sizes = np.array([length for length, times in runs for _ in range(times)], int)
    return offsets_of(sizes[np.cumsum(sizes) * math.prod(row) <= 20_000]), row


@seeded
@given(
    st.sampled_from([*map(cases.sum_of, ["bool", "int16", "uint64", "float16", "complex64"]), cases.MIN, cases.AFFINE]),
    lengths,
    st.integers(0, 5),
    generators,
)
def test_flat_arrays_of_any_ring(backend, case, length, shift, rng):
    x = case.draw(rng, (length,))
    there = cases.Window(backend, x, shift).view
    assert_same(backend.back(coopkit.reduce(there, case.ring)), oracle.reduce(x, case.model))
    assert_same(backend.back(coopkit.scan(there, case.ring)), oracle.scan(x, case.model))


@seeded
@given(sum_or_chain, shapes(), st.integers(0, 2), st.booleans(), generators)
def test_any_axis_of_any_shape(backend, case, shape, axis, backwards, rng):
    x, options = case.draw(rng, shape), {"axis": axis % len(shape), "initial": draw_number(case, rng)}
    check(backend, coopkit.reduce, case, x, **options)
    backwards &= case is CHAIN
    check(backend, coopkit.scan, case, x, exclusive=backwards, reverse=backwards, **options)


@seeded
@given(st.tuples(st.slices(40), st.slices(23)), generators)
def test_any_slice(backend, slices, rng):
    x = SUM.draw(rng, (40, 23))
    assert_same(backend.back(coopkit.scan(backend.to(x)[slices], axis=1)), x[slices].cumsum(axis=1))


@seeded
@given(sum_or_chain, offsets_and_rows(), generators)
def test_any_segments(backend, case, layout, rng):
    offsets, row = layout
    x = case.draw(rng, (offsets[-1], *row))
    check(backend, coopkit.segmented_reduce, case, x, offsets)
    check(backend, coopkit.segmented_scan, case, x, offsets)


@seeded
@given(sum_or_chain, offsets_and_rows(), st.sampled_from([coopkit.scatter_reduce, plan_reduce]), generators)
def test_any_groups(backend, case, layout, operation, rng):
    offsets, row = layout
    size = len(offsets) - 1
    index = rng.permutation(np.repeat(np.arange(size), np.diff(offsets)))
    check(backend, operation, case, case.draw(rng, (len(index), *row)), index, size)


@seeded
@given(lengths, st.floats(0, 1), generators)
def test_a_reduction_may_be_cut_anywhere_and_resumed(backend, length, share, rng):
    x, cut = CHAIN.draw(rng, (length,)), int(length * share)
    head = run(backend, coopkit.reduce, each_field(lambda field: field[:cut], x), CHAIN.ring)
    tail = each_field(lambda field: field[cut:], x)
    resumed = run(backend, coopkit.reduce, tail, CHAIN.ring, initial=tuple(map(int, head)))
    assert_same(resumed, oracle.reduce(x, CHAIN.model))
