"""NaN, infinities, signed zeros, overflow and rounding mean the same on every back end."""

from types import SimpleNamespace

import numpy as np
import pytest

import rings
from coopkit import raw, reduce, scale, scan, scatter_add, scatter_reduce, segmented_reduce, segmented_scan, spmv

from ..support import cases
from ..support.backends import CPU, GPU
from ..support.cases import run, sized
from ..support.oracle import assert_same

nan, inf = np.nan, np.inf
PLACES = [(3, 0), (3, 1), (3, 2), (40, 31), (40, 32), (20_000, 0), (20_000, 8192), (20_000, 19_999)]


@pytest.mark.parametrize(
    "ring",
    [rings.Min(), rings.Max(), SimpleNamespace(dt=np.float32, zero=inf, add=min)],
    ids=["Min", "Max", "builtin-min"],
)
def test_nan_wins_wherever_it_stands(backend, ring):
    for length, place in PLACES:
        x = np.ones(length, np.float32)
        x[place] = nan
        assert np.isnan(run(backend, reduce, x, ring))
        assert_same(run(backend, scan, x, ring), np.minimum.accumulate(x))


def test_every_spelling_of_an_extreme_lets_nan_win_and_orders_zeros(backend):
    def mul(a, b):
        return min(a[0], b[0]), max(a[1], b[1]), np.minimum(a[2], b[2]), np.maximum(a[3], b[3])

    ring = SimpleNamespace(dt=(np.float32,) * 4, zero=(0,) * 4, add=lambda a, b: b, mul=mul)
    assert np.isnan(run(backend, scale, (np.float32([1]),) * 4, (nan,) * 4, ring)).all()
    assert np.isnan(run(backend, scale, (np.float32([nan]),) * 4, (1,) * 4, ring)).all()
    for zero in (0.0, -0.0):
        result = run(backend, scale, (np.float32([zero]),) * 4, (-zero,) * 4, ring)
        assert np.signbit(result).ravel().tolist() == [True, False, True, False]


def test_nan_stays_in_its_own_group(backend):
    x = np.float32([1, nan, 2, inf, -inf, 3, inf])
    index, offsets = np.int32([0, 0, 1, 2, 2, 3, 3]), np.int64([0, 2, 3, 5, 7])
    assert_same(run(backend, scatter_add, x, index, 4), np.float32([nan, 2, nan, inf]))
    assert_same(run(backend, segmented_reduce, x, offsets), np.float32([nan, 2, nan, inf]))
    assert_same(run(backend, scatter_reduce, x, index, 4, rings.Max()), np.float32([nan, 2, inf, inf]))


def test_unused_infinities_do_not_leak_into_a_product(backend):
    matrix = np.int32([0, 1, 1, 2]), np.int32([1, 1]), np.float32([2, 3])
    assert_same(run(backend, spmv, matrix, np.float32([inf, 5, nan])), np.float32([10, 0, 15]))


def test_negative_zero_is_below_zero(backend):
    for x in (np.float32([0.0, -0.0]), np.float32([-0.0, 0.0])):
        assert np.signbit(run(backend, reduce, x, rings.Min()))
        assert not np.signbit(run(backend, reduce, x, rings.Max()))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_min_and_max_of_every_pair_of_special_values(backend, dtype):
    values = dtype([-inf, -2.5, -1e-45, 0, 1, np.finfo(dtype).max, inf, nan, -nan])
    pairs = np.stack(np.meshgrid(values, values), axis=-1)
    assert_same(run(backend, reduce, pairs, rings.Min(), axis=2), pairs.min(axis=2))
    assert_same(run(backend, reduce, pairs, rings.Max(), axis=2), pairs.max(axis=2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ring", [rings.Min, rings.Max])
def test_scattered_extremes_of_every_three_special_values(backend, dtype, ring):
    positive = dtype([0, np.finfo(dtype).smallest_subnormal, 2.5, np.finfo(dtype).max, inf, nan])
    triples = np.stack(np.meshgrid(*[np.r_[positive, -positive]] * 3), axis=-1).reshape(-1, 3)
    expected = triples.min(axis=1) if ring is rings.Min else triples.max(axis=1)
    # NumPy does not order the two zeros.
    has_winning_zero = ((triples == 0) & (np.signbit(triples) == (ring is rings.Min))).any(axis=1)
    is_zero, size = expected == 0, len(triples)
    is_negative_zero = (has_winning_zero == (ring is rings.Min))[is_zero]
    for repeats in (1, 26):  # many items pass through shared memory
        x, index = np.tile(triples.ravel(), repeats), np.tile(np.arange(3 * size) // 3, repeats)
        from_nothing = run(backend, scatter_reduce, x, index, size, ring, deterministic=True)
        onto_first = run(backend, scatter_reduce, x[1::3], index[1::3], size, ring, accumulate=True, out=triples[:, 0])
        onto_first = run(backend, scatter_reduce, x[2::3], index[2::3], size, ring, accumulate=True, out=onto_first)
        for result in (from_nothing, onto_first):
            assert np.array_equal(result, expected, equal_nan=True)
            assert np.array_equal(np.signbit(result[is_zero]), is_negative_zero)


def test_a_sum_of_negative_zeros_starts_from_zero(backend):
    for length in (1, 4096, 20_001):
        x = np.full(length, -0.0, np.float32)
        assert not np.signbit(run(backend, reduce, x))
        assert not np.signbit(run(backend, scan, x)).any()


def test_subnormals_are_kept(backend):
    tiny = np.float32(1e-45)
    x = np.full(300, tiny)
    assert_same(run(backend, reduce, x), 300 * tiny)
    assert_same(run(backend, scale, x, 2), 2 * x)
    assert_same(run(backend, scatter_add, x, np.zeros(300, np.int64), 1, deterministic=True), np.float32([300 * tiny]))


def test_two_infinities_meet_in_log_sum_exp(backend):
    for x, expected in (
        ([-inf, -inf, 0, 0], [-inf, -inf, 0, np.log(2)]),
        ([inf, inf], [inf, inf]),
        ([-inf, inf, -inf], [-inf, inf, inf]),
        ([1, nan, 1], [1, nan, nan]),
        ([1000, 1000, -1000], [1000, 1000 + np.log(2), 1000 + np.log(2)]),
    ):
        assert_same(run(backend, scan, np.float32(x), rings.LogSumExp()), np.float32(expected), tolerance=1e-6)


@pytest.mark.parametrize(("ring", "find", "sign"), [(rings.ArgMin, np.argmin, 1), (rings.ArgMax, np.argmax, -1)])
def test_positions_of_extremes_follow_numpy(backend, ring, find, sign):
    for length, place in PLACES:
        for background, special in ((1, 0), (1, nan), (inf, inf), (-inf, nan), (nan, nan), (0.0, -0.0)):
            x = np.full(length, sign * background, np.float32)
            x[place:] = sign * special
            assert_same(run(backend, reduce, x, ring), (x[find(x)], np.int64(find(x))))


def test_arg_max_of_the_lowest_integer_is_not_empty(backend):
    assert_same(run(backend, reduce, np.int16([-(2**15)] * 3), rings.ArgMax()), (np.int16(-(2**15)), np.int64(0)))


def test_welford_survives_a_large_mean(backend, rng):
    x = (1e4 + rng.standard_normal(50_000)).astype(np.float32)
    count, mean, variance = run(backend, reduce, x, rings.Welford())
    assert count == len(x)
    np.testing.assert_allclose(mean, x.mean(dtype=float), rtol=1e-5)
    np.testing.assert_allclose(variance, x.var(dtype=float), rtol=1e-2)


def test_welford_of_few_items_and_of_infinities(backend):
    for x, expected in (
        ([], (0, nan, nan)),
        ([5], (1, 5, nan)),
        ([1, 3], (2, 2, 2)),
        ([1, inf, 2], (3, inf, nan)),
        ([-inf] * 70, (70, -inf, nan)),
        ([3e38] * 70, (70, np.float32(3e38), 0)),
        ([0.1] * 7001, (7001, np.float32(0.1), 0)),
    ):
        np.testing.assert_array_equal(run(backend, reduce, np.float32(x), rings.Welford(ddof=1)), expected)


def test_welford_merges_lopsided_and_empty_states():
    merge = raw(rings.Welford(np.float32))
    for first, second, expected in (
        ((1, inf, nan), (2**40, 1, 0), (2**40 + 1, inf, nan)),
        ((0, nan, nan), (3, 1, 2), (3, 1, 2)),
        ((1, -3e38, 0), (3, 3e38, 0), (4, 1.5e38, inf)),
    ):
        for pair in ((first, second), (second, first)):
            states = tuple(np.array(each, dtype) for each, dtype in zip(zip(*pair), ("int64", "float32", "float32")))
            np.testing.assert_allclose(reduce(states, merge), expected, rtol=1e-6)


def test_an_overflowing_slope_leaves_a_zero_state_at_zero(backend):
    slopes, offsets = np.full(9000, 1e10, np.float32), np.zeros(9000, np.float32)
    assert_same(run(backend, scan, (slopes, offsets), rings.Affine, reverse=True)[1], offsets)


@pytest.mark.parametrize("reset", [5, 512, 600])
def test_a_slope_of_zero_forgets_the_state_however_large_the_later_slopes(backend, reset):
    slopes, offsets = np.full(3000, 1e30, np.float32), np.zeros(3000, np.float32)
    slopes[:reset], slopes[reset], offsets[0] = 1, 0, 1
    expected = (np.arange(3000) < reset).astype(np.float32)
    assert_same(run(backend, scan, (slopes, offsets), rings.Affine), (expected, expected))
    assert run(backend, reduce, (slopes, offsets), rings.Affine) == (0, 0)


def every_grouping(add, items):
    if len(items) == 1:
        return items
    halves = [(every_grouping(add, items[:k]), every_grouping(add, items[k:])) for k in range(1, len(items))]
    return [add(a, b) for left, right in halves for a in left for b in right]


def test_a_slope_of_zero_ends_an_overflow_in_every_grouping():
    steps = list(zip(np.float32([1, 1e30, 1e10, 0, 2]), np.float32([1e-30, 0, 0, 1, 1])))
    with np.errstate(all="ignore"):
        assert set(every_grouping(rings.Affine.add, steps)) == {(0, 3)}


@pytest.mark.parametrize("place", [0, 1, 2, 3, 30, 4094])
def test_a_slope_of_zero_ends_an_overflow(backend, place):
    slopes, offsets = np.ones(place + 4, np.float32), np.zeros(place + 4, np.float32)
    slopes[place:], offsets[place:] = [1e30, 1e10, 0, 2], [0, 0, 1, 1]
    assert run(backend, scan, (slopes, offsets), rings.Affine, initial=(1, 1e-30))[1][-2:].tolist() == [1, 3]
    assert run(backend, reduce, (slopes, offsets), rings.Affine, initial=(1, 1e-30)) == (0, 3)


def test_nan_in_an_affine_map_lasts_until_a_slope_of_zero(backend):
    slopes, offsets = np.float32([nan, 2, 2, 0, inf, 3, nan, 2, 0]), np.float32([0, nan, 1, 0, 0, 5, 0, 1, 4])
    expected = np.float32([nan, nan, nan, 0, 0, 0, 0, 0, 0]), np.float32([0, nan, nan, 0, 0, 5, nan, nan, 4])
    assert_same(run(backend, scan, (slopes, offsets), rings.Affine), expected)


def test_zero_times_infinity_is_nan_and_a_wider_dtype_avoids_the_overflow(backend):
    assert np.isnan(run(backend, reduce, np.float32([0, inf]), rings.Product()))
    assert np.isnan(run(backend, scale, np.float32([inf]), 0))
    assert np.isnan(run(backend, reduce, (np.float32([0, inf]),), rings.Matrix(rings.PlusTimes, 1))).all()
    assert_same(run(backend, reduce, np.float32([0] + [1e30] * 7), rings.Product(np.float64)), np.float64(0))


@pytest.mark.parametrize("ring", [rings.MinPlus, rings.MaxPlus])
def test_opposite_infinities_in_a_path_give_nan(backend, ring):
    assert_same(run(backend, scale, np.float32([-inf, 1, inf]), inf, ring), np.float32([nan, inf, inf]))


def test_float_division_by_zero_follows_ieee(backend):
    ring = SimpleNamespace(dt=np.float32, zero=0, add=max, mul=lambda a, b: b / a)
    assert_same(run(backend, scale, np.float32([2, 0, -3]), 0, ring), np.float32([inf, nan, -inf]))


def test_only_a_ring_with_a_lift_takes_an_unsafe_cast(backend):
    with pytest.raises(TypeError, match="does not cast safely"):
        run(backend, reduce, np.float64([1, 3]), rings.PlusTimes(np.float32))
    assert_same(run(backend, reduce, np.float64([1, 3]), rings.ArgMax(np.float32)), (np.float32(3), np.int64(1)))


def test_longest_integer_paths_saturate(backend):
    assert_same(run(backend, scale, np.int8([-128, -120, 100]), 100, rings.MaxPlus()), np.int8([-128, -20, 127]))
    assert_same(run(backend, scale, np.int8([-128, -120, 100]), -9, rings.MaxPlus()), np.int8([-128, -128, 91]))


def test_integer_paths_saturate(backend):
    top, bottom = 2**31 - 1, -(2**31)
    x = np.int32([top, top - 1, 5, bottom + 1])
    for alpha, expected in ((7, [top, top, 12, bottom + 8]), (-7, [top, top - 8, -2, bottom]), (top, [top] * 4)):
        assert_same(run(backend, scale, x, alpha, rings.MinPlus()), np.int32(expected))


@pytest.mark.parametrize("name", ["int8", "uint8", "int64", "uint64"])
def test_saturation_at_every_edge_of_a_type(name):
    low, high = np.iinfo(name).min, np.iinfo(name).max
    edges = [low, low + 1, 0, 1, high // 2 + 1, high - 1, high]
    for alpha in edges:
        expected = [high if high in (alpha, each) else min(max(alpha + each, low), high) for each in edges]
        assert scale(np.array(edges, name), alpha, rings.MinPlus()).tolist() == expected


def test_integer_division_by_zero_does_not_raise(backend):
    ring = SimpleNamespace(dt=np.int32, zero=0, add=max, mul=lambda a, b: a // b)
    assert_same(run(backend, scale, np.int32([2, 0, -3]), 8, ring), np.int32([4, 0, -3]))


def test_viterbi_as_a_matrix_product(rng):
    steps = rng.integers(-9, 0, (50, 3, 3)).astype(np.float32)
    steps[rng.random(steps.shape) < 0.2] = -inf
    best = steps[0]
    for step in steps[1:]:
        best = (best[:, :, None] + step[None]).max(axis=1)
    assert_same(reduce(tuple(steps.reshape(50, 9).T), rings.Matrix(rings.MaxPlus, 3)), tuple(best.ravel()))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_floats_load_exactly_and_round_to_nearest_even(backend, name):
    x = np.arange(2**16, dtype=np.uint16).view(cases.dtype_named(name))
    for alpha in (1, 1.5, 3):
        with np.errstate(all="ignore"):
            expected = (x.astype(np.float32) * np.float32(alpha)).astype(x.dtype)
        assert_same(run(backend, scale, x, alpha), expected)


def test_half_floats_may_overflow_on_the_way(backend):
    assert_same(run(backend, reduce, np.float16([60_000, 60_000, -60_000])), np.float16(60_000))


@pytest.mark.parametrize("backend", [CPU, pytest.param(GPU, marks=pytest.mark.gpu)], ids=repr)
def test_float32_sums_do_not_stall(backend):
    x = backend.to(np.ones(2**25, np.float32))
    assert backend.back(reduce(x)) == 2**25
    assert backend.back(scan(x)[-1:]) == 2**25
    assert backend.back(segmented_reduce(x, backend.to(np.int64([0, 2**25])))) == 2**25
    index = backend.to(np.zeros(2**25, np.int32))
    for size, deterministic in ((1, False), (2**22, False), (2**22, True)):
        assert backend.back(scatter_add(x, index, size, deterministic=deterministic)[:1]) == 2**25


def test_float_results_repeat_bit_for_bit(backend, rng):
    items, repeats = sized(backend, 2**16, 2**22), 20 if backend.name == "gpu" else 2
    x, index = backend.to((rng.standard_normal(items, np.float32), rng.integers(0, 1000, items)))
    offsets = backend.to(np.int64([0, 5, items // 3, items]))
    rows = x.reshape(-1, 64)
    for compute in (
        lambda: reduce(x),
        lambda: scan(x),
        lambda: reduce(rows, axis=0),
        lambda: scan(rows, axis=0),
        lambda: segmented_reduce(x, offsets),
        lambda: segmented_scan(x, offsets),
        lambda: scatter_add(x, index, 1000, deterministic=True),
        lambda: spmv((offsets, index, x), x),
    ):
        assert len({backend.back(compute()).tobytes() for _ in range(repeats)}) == 1
