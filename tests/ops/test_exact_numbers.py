"""Numbers keep their bits on the way in, and long sums their accuracy."""

import numpy as np
import pytest

import coopkit
import rings


class Pair:
    dt, zero = (np.float32, np.complex64), (0, 0)

    @staticmethod
    def add(a, b):
        return a[0] + b[0], a[1] + b[1]


@pytest.mark.parametrize(("size", "row"), [(10**7, ()), (1, ()), (10**5, (4,))], ids=str)
def test_a_scatter_on_the_cpu_is_as_accurate_as_a_plan(size, row):
    count = 2**23 // (np.prod(row, dtype=int))
    index = np.full(count, size - 1, np.int32)
    threes, tenths = (np.broadcast_to(np.float32(each), (count, *row)) for each in (3, 0.1))
    assert (coopkit.scatter_add(threes, index, size)[-1] == 3 * count).all()
    for total in coopkit.scatter_reduce((tenths, tenths), index, size, Pair):
        np.testing.assert_allclose(total[-1], count * float(np.float32(0.1)), rtol=1e-5)


def test_the_subtotals_of_a_scatter_keep_the_order(rng):
    """Signs and small whole numbers, on which floats are exact."""
    count, index = 200_000, (rng.random(200_000) < 0.1).astype(np.int64)
    x = rng.choice([-1.0, 1.0], count), rng.integers(-3, 4, count).astype(float)
    out = np.ones(100_000), np.full(100_000, 5.0)
    expected = [coopkit.reduce(tuple(each[index == k] for each in x), rings.Affine, initial=(1, 5)) for k in (0, 1)]
    coopkit.scatter_reduce(x, index, 100_000, rings.Affine, out=out, accumulate=True)
    assert list(zip(*out))[:3] == [*expected, (1, 5)]


def test_lists_of_large_integers_are_exact():
    large = 2**63 + 1
    assert coopkit.reduce(np.zeros((1, 2), np.uint64), axis=0, initial=[large, 1]).tolist() == [large, 1]
    assert coopkit.reduce(np.zeros((1, 2), np.int64), axis=0, initial=[2**53 + 1, 1.0]).tolist() == [2**53 + 1, 1]
    assert coopkit.scan([large, 1]).tolist() == [large, large + 1]
    assert coopkit.scan([2.0**63, 1]).dtype == np.float64
    with pytest.raises(ValueError, match="which no one dtype can"):
        coopkit.reduce([large, -1])


def test_a_sparse_matrix_may_have_spare_room():
    matrix = pytest.importorskip("scipy.sparse").csr_array(np.array([[1.0, 0], [2, 3]]))
    matrix.indices, matrix.data = np.append(matrix.indices, [99, -1]), np.append(matrix.data, [np.nan, 7])
    assert coopkit.spmv(matrix, np.array([1.0, 10])).tolist() == [1, 32]


def test_partial_states_of_16_bit_data_merge_and_can_still_be_rounded_into_out():
    x, partial = np.float16([0, 100] * 50), coopkit.raw(rings.Welford(), lift=True)
    state = coopkit.reduce(x, partial)
    assert (
        coopkit.reduce(x[:0], rings.Welford(), initial=state) == coopkit.reduce(x, rings.Welford()) == (100, 50, 2500)
    )
    out = np.zeros(1, np.int64), np.zeros(1, np.float16), np.zeros(1, np.float16)
    assert np.concatenate(coopkit.reduce(x[:2], partial, out=out)).tolist() == [2, 50, 5000]
