"""Integers are totalled in the dtype that their own library's `sum` gives, unless a ring or `out` says otherwise."""

import numpy as np
import pytest

import coopkit
import rings

HUNDREDS = np.int8([100] * 3)
# Each takes the items and a function that moves an array to them.
TOTALS = {
    "reduce": lambda x, to: coopkit.reduce(x, axis=0),
    "scan": lambda x, to: coopkit.scan(x),
    "segmented_reduce": lambda x, to: coopkit.segmented_reduce(x, to(np.array([0, 3]))),
    "segmented_scan": lambda x, to: coopkit.segmented_scan(x, to(np.array([0, 3]))),
    "scatter_add": lambda x, to: coopkit.scatter_add(x, to(np.zeros(3, int)), 1),
    "scatter_reduce": lambda x, to: coopkit.scatter_reduce(x, to(np.zeros(3, int)), 1, rings.PlusTimes),
    "plan.reduce": lambda x, to: coopkit.ScatterPlan(to(np.zeros(3, int)), 1).reduce(x),
    "plan.scan": lambda x, to: coopkit.ScatterPlan.from_keys(to(np.zeros(3, int))).scan(x),
    "rolling": lambda x, to: coopkit.rolling(x, 3),
    "zip": lambda x, to: coopkit.scan(x, rings.Zip(rings.Max, rings.PlusTimes()))[1],
}


@pytest.mark.parametrize("name", TOTALS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint32])
def test_every_total_is_widened(backend, name, dtype):
    x = np.full(3, np.iinfo(dtype).max, dtype)
    total = backend.back(TOTALS[name](backend.to(x), backend.to))
    assert (total.dtype, total.flat[-1]) == (x.sum().dtype, x.sum())


def test_long_totals_and_products(backend):
    assert backend.back(coopkit.reduce(backend.to(np.full(10**6, 200, np.uint8)))) == 2 * 10**8
    assert backend.back(coopkit.scan(backend.to(np.int32([2**30] * 3))))[-1] == 3 * 2**30
    assert backend.back(coopkit.scan(backend.to(HUNDREDS), rings.Product)).tolist() == [100, 10**4, 10**6]


def test_a_rings_dtype_or_out_decides(backend):
    wrapped, x = HUNDREDS.cumsum(dtype=np.int8), backend.to(HUNDREDS)
    own = backend.back(coopkit.scan(x, rings.PlusTimes(np.int8)))
    assert (own.dtype, own.tolist()) == (np.int8, wrapped.tolist())
    coopkit.scan(x, out=(out := backend.to(np.zeros(3, np.int16))))
    assert backend.back(out).tolist() == [100, 200, 300]
    coopkit.scan(x, out=x)
    assert backend.back(x).tolist() == wrapped.tolist()


def test_what_is_no_total_keeps_its_dtype():
    square = np.ones((2, 2), np.int8)
    matrices = coopkit.reduce((HUNDREDS,) * 4, rings.Matrix(rings.PlusTimes, 2))
    results = coopkit.scale(HUNDREDS, 2), coopkit.matmul(square, square), coopkit.reduce(HUNDREDS, rings.Max), *matrices
    assert {each.dtype for each in results} == {np.dtype(np.int8)}


@pytest.mark.parametrize("name", TOTALS)
def test_tensors_follow_torch(name):
    torch = pytest.importorskip("torch")
    total = TOTALS[name](torch.full((3,), 200, dtype=torch.uint8), torch.from_numpy)
    assert (total.dtype, total.flatten()[-1]) == (torch.int64, 600)


def test_compiled_and_in_the_functions_that_stand_for_torchs():
    torch = pytest.importorskip("torch")
    from coopkit.torch import scatter

    x = torch.full((3,), 100, dtype=torch.int8)
    total = torch.compile(lambda x: coopkit.scan(x) + 1, backend="aot_eager", fullgraph=True)(x)
    assert (total.dtype, total.tolist()) == (torch.int64, [101, 201, 301])
    assert scatter(x, torch.zeros(3, dtype=torch.int64)).dtype == torch.int8


@pytest.mark.parametrize("ring", [rings.ArgMin(np.int32), rings.Zip(rings.Max, rings.ArgMax(np.int32))], ids=repr)
def test_integers_that_a_ring_of_positions_would_cut_are_refused(ring):
    with pytest.raises(TypeError, match="works in int32, to which int64, the dtype of the data, does not cast safely"):
        coopkit.reduce(np.int64([2**32, 5]), ring)
    assert coopkit.reduce(np.int16([5, 5]), ring)[-2:] == (5, 0)
