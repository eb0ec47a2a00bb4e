"""A JAX array gives a JAX array, which is ready."""

import numpy as np
import pytest

import coopkit
import rings

from ..support.gpu_libraries import CuPy

jax = pytest.importorskip("jax")


@pytest.fixture
def to(device):
    return lambda array: jax.device_put(array, device)


def test_results_are_arrays_on_the_same_device(to):
    x, index = to(np.float32([1, 2, 4])), to(np.int32([1, 0, 1]))
    plan = coopkit.ScatterPlan.from_keys(index)
    for result, expected in [
        (coopkit.reduce(x), 7),
        (coopkit.scan(x), [1, 3, 7]),
        (coopkit.scatter_add(x, index, 2), [2, 5]),
        (plan.scan(x), [1, 2, 5]),
        (plan.keys, [0, 1]),
        (coopkit.scan(x[:0]), []),
    ]:
        assert isinstance(result, jax.Array) and result.devices() == x.devices()
        assert result.tolist() == expected


def test_results_share_no_memory(to):
    totals = [coopkit.reduce(to(np.float32([k, k]))) for k in range(4)]
    assert [each.item() for each in totals] == [0, 2, 4, 6]
    assert not jax.numpy.zeros(1).any()


def test_without_x64_totals_positions_and_counts_are_int32(to):
    x = to(np.int8([100, 101, 100]))
    counts = coopkit.ScatterPlan(to(np.int32([0, 0, 0])), 1).counts[0]
    results = coopkit.reduce(x), coopkit.reduce(x, rings.ArgMax)[1], counts
    assert [(each.dtype, each.item()) for each in results] == [(np.int32, 301), (np.int32, 1), (np.int32, 3)]


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_other_64_bit_results_need_x64(to, dtype):
    x, ring = to(np.int32([2**30] * 4)), rings.PlusTimes(dtype)
    with pytest.raises(TypeError, match=f"gives {dtype}, which JAX holds only with jax_enable_x64"):
        coopkit.reduce(x, ring)
    with jax.enable_x64(True):
        assert coopkit.reduce(x, ring).item() == coopkit.reduce(x).item() == 2**32


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_a_result_is_ready_behind_a_busy_stream(to):
    cupy = CuPy()
    x, spare = to(np.ones(1 << 20, np.float32)), cupy.to(np.zeros(1))
    for _ in range(4):
        cupy.fill_late(spare, 0)
        scanned = coopkit.scan(x)
        with cupy.new_stream():
            assert cupy.module.asarray(scanned)[-1].item() == len(x)
        cupy.fill_late(spare, 0)
        assert (jax.numpy.asarray(coopkit.scan(x)) + 0)[-1] == len(x)
