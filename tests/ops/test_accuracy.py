"""The built-in rings are as accurate as a plain loop, and a scatter is under any skew."""

import numpy as np
import pytest
from numba import cuda
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import coopkit
import rings

from ..support.backends import GPU
from ..support.kernels import run_kernel


@pytest.fixture
def far_from_zero(rng):
    return np.float32(1e6 + rng.standard_normal(10**4))


def test_variances_far_from_zero(backend, far_from_zero):
    exact, x, ring = far_from_zero.astype(float), backend.to(far_from_zero), rings.Welford()
    index = np.arange(len(exact)) % 4
    for result, expected in [
        (coopkit.reduce(x, ring), exact.var()),
        (coopkit.scan(x, ring), exact.var()),
        (coopkit.scatter_reduce(x, backend.to(index), 4, ring), exact[index == 3].var()),
        (coopkit.segmented_reduce(x, backend.to(np.array([0, 7, len(exact)])), ring), exact[7:].var()),
    ]:
        assert_allclose(backend.back(result)[2].flat[-1], expected, rtol=1e-4)
    windows = backend.back(coopkit.rolling(x, 5, ring))[2]
    assert_allclose(windows[4:], sliding_window_view(exact, 5).var(axis=1), rtol=1e-4)


def test_a_variance_in_a_kernel(device_backend, far_from_zero):
    members, reduce = coopkit.thread.members(ring := rings.Welford(np.float32)), coopkit.block.reduce(ring, 128)
    lift, finish, x, out = members.lift, members.finish, far_from_zero[:128], np.zeros(128)

    def kernel(x, out):
        out[cuda.threadIdx.x] = finish(reduce(lift(x[cuda.threadIdx.x])))[2]

    run_kernel(device_backend, kernel, 1, 128, x, out)
    assert_allclose(out[0], x.astype(float).var(), rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("items", [range(1000), [0.5, 2] * 5000, [2.0**-100, 2.0**100, -1] * 999], ids=lambda x: x[1])
def test_a_product_stays_in_range_where_a_loop_does(backend, items, dtype):
    x = np.array(items, dtype)
    assert_array_equal(backend.back(coopkit.scan(backend.to(x), rings.Product)), x.cumprod())
    assert backend.back(coopkit.reduce(backend.to(x), rings.Product)) == x.cumprod()[-1]


@pytest.mark.parametrize("seed", range(4))
def test_products_of_random_walks(backend, seed):
    exponents = np.random.default_rng(seed).integers(-50, 50, 3000)
    x = np.float32(np.ldexp(1.0, np.diff(exponents, prepend=0)))
    assert_array_equal(backend.back(coopkit.scan(backend.to(x), rings.Product)), np.ldexp(1.0, exponents))


def test_log_sum_exp_of_many_equal_items_far_from_zero(backend):
    x = np.full(4096, -1e5, np.float32)
    expected = np.float32(-1e5 + np.log(np.arange(1, 4097)))
    assert_allclose(backend.back(coopkit.scan(backend.to(x), rings.LogSumExp)), expected, rtol=1e-7)


@pytest.mark.parametrize("first", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_a_slope_that_is_given_as_0_forgets(backend, first, dtype):
    slopes, offsets = np.full(4000, 0.5, dtype), np.ones(4000, dtype)
    slopes[3900], offsets[0] = 0, first
    states = backend.back(coopkit.scan(backend.to((slopes, offsets)), rings.Affine))[1]
    assert_array_equal(states[:3900], first)
    assert_allclose(states[3900:], 2 - 0.5 ** np.arange(100), rtol=1e-6)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_recurrence_keeps_a_nan_in_both_passes(device):
    torch = pytest.importorskip("torch")
    from coopkit.torch import linear_recurrence

    b = torch.ones(4000, device=device)
    b[0] = np.nan
    states = linear_recurrence(0.5, b.requires_grad_())
    states.backward(b.detach().flip(0))
    assert states.isnan().all() and b.grad.isnan().all()


def assert_accurate_scatter(backend, count, size, share, row=()):
    rng = np.random.default_rng(0)
    index = np.where(rng.random(count, np.float32) < share, size // 2, rng.integers(0, size, count, np.int32))
    x = backend.to(np.full((count, *row), 0.1, np.float32))
    totals = backend.back(coopkit.scatter_add(x, backend.to(index), size))
    assert_allclose(totals.T, np.broadcast_to(np.bincount(index, minlength=size) * 0.1, totals.T.shape), rtol=1e-3)


@pytest.mark.parametrize(("size", "share", "row"), [(10**5, 0.9, ()), (1, 1, ()), (10**4, 1, (4,))], ids=str)
def test_a_skewed_scatter(backend, size, share, row):
    assert_accurate_scatter(backend, 2**19, size, share, row)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("count", "size", "share", "row"),
    [
        (2**27, 10**6, 0.03, ()),
        (2**27, 10**6, 0.003, ()),
        (2**27, 10**6, 1, ()),
        (2**27, 3000, 0, ()),
        (2**22, 10**5, 0.5, (32,)),
    ],
    ids=str,
)
def test_a_long_skewed_scatter(count, size, share, row):
    assert_accurate_scatter(GPU, count, size, share, row)
