"""The operations over rows that are read through indices, against NumPy's own indexing."""

import numpy as np
import pytest

import coopkit
from coopkit._api.gathers import reduce_fields
from coopkit._run.perform import run

from ..support.calls import Products
from ..support.edges import lift_edges, take_rows

pytestmark = pytest.mark.sanitize


class Dot(Products):
    dt = np.float32


def taken(x, index):
    is_good = (index >= 0) & (index < len(x))
    return np.concatenate([x, np.zeros((1, *x.shape[1:]), x.dtype)])[np.where(is_good, index, len(x))]


@pytest.mark.parametrize(
    ("shape", "dtype", "edges"),
    [
        ((50,), np.float32, 3001),
        ((50, 8), np.float32, 700),
        ((50, 8), np.float32, 1),
        ((0, 8), np.float32, 5),
        ((7, 3, 5), np.float16, 300),
        ((9, 2), np.complex64, 40),
        ((9, 16), np.bool_, 400),
    ],
)
def test_rows_are_taken_and_bad_ones_are_zeros(backend, rng, shape, dtype, edges):
    x, index = rng.integers(0, 9, shape).astype(dtype), rng.integers(-1, shape[0] + 2, edges)
    index[0] = shape[0] - 1
    for _ in range(2):
        np.testing.assert_array_equal(backend.back(take_rows(*backend.to((x, index)))), taken(x, index))


def test_a_bad_index_is_reported_if_asked(backend):
    with pytest.raises(IndexError, match=r"index\[1\] = 3 is out of range for size 3"):
        take_rows(*backend.to((np.ones(3, np.float32), np.array([0, 3]))), reports=True)
        coopkit.synchronize()


@pytest.mark.parametrize(("edges", "row"), [(900, (2, 16)), (1, (2, 16)), (300, (3, 5)), (2000, (1, 1))])
def test_three_arrays_by_two_indices(backend, rng, edges, row):
    x = tuple(rng.integers(0, 4, shape).astype(np.float32) for shape in ((30, *row), (20, *row), (edges, row[0], 1)))
    first, second = rng.integers(0, 31, edges), rng.integers(0, 20, edges).astype(np.int32)
    groups = rng.integers(0, 11, edges)
    products = taken(x[0], first) * x[1][second] * x[2]
    fields, indices = backend.to(x), backend.to((first, second))
    plan = coopkit.ScatterPlan(backend.to(groups), 12)
    offsets = np.array([0, 0, edges // 3, edges])

    def reduced(order, offsets, initial=None):
        operands = fields, order, offsets, indices, None, None, initial
        return backend.back(run(reduce_fields, Dot, operands, ((0, 1, None), False, False)))

    for _ in range(2):
        np.testing.assert_array_equal(backend.back(lift_edges(Dot, fields, indices, (0, 1, None))), products)
        np.testing.assert_array_equal(
            reduced(plan._order, plan._offsets), [products[groups == group].sum(0) for group in range(12)]
        )
    np.testing.assert_array_equal(
        reduced(None, backend.to(offsets), backend.to(x[1][0])),
        [x[1][0] + part.sum(0) for part in np.split(products, offsets[1:-1])],
    )
