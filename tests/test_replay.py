"""A repeated call reuses the first one's launch, and must notice everything that differs."""

import numpy as np
import pytest

import coopkit
import rings
from coopkit._api import perform

from .backends import CPU


@pytest.fixture
def long_ways(device_backend, monkeypatch):
    """Counts the calls that were not replayed."""
    coopkit.reduce(device_backend.to(np.ones(1)))  # a kind of array is only replayed once it is known
    calls, real = [], perform.Call
    monkeypatch.setattr(perform, "Call", lambda *arguments: calls.append(1) or real(*arguments))
    perform.recordings.clear()
    return calls


def operations(backend, rng):
    x, index = rng.integers(0, 9, (2000, 8)).astype(np.float32), rng.integers(0, 50, 2000)
    offsets, column = np.r_[0, np.sort(index[:9] * 40), 2000], x[:, 0].copy()
    on = backend.to
    plan = coopkit.ScatterPlan(on(index), 50)
    return [
        lambda **more: coopkit.reduce(on(x), **more),
        lambda **more: coopkit.scan(on(x), axis=0, initial=2, **more),
        lambda **more: coopkit.scale(on(x), 3, **more),
        lambda **more: coopkit.scatter_add(on(x), on(index), 50, check=False, **more),
        lambda **more: coopkit.segmented_reduce(on(x), on(offsets), check=False, **more),
        lambda **more: coopkit.spmv(on((offsets, index, column)), on(column), check=False, **more),
        lambda **more: plan.reduce(on(x), gather=on(index), weights=on(column), check=False, **more),
    ]


@pytest.mark.sanitize
@pytest.mark.parametrize("has_out", [False, True])
def test_replays_read_and_write_the_new_arrays(device_backend, long_ways, has_out):
    for seed in range(3):
        expected = [call() for call in operations(CPU, np.random.default_rng(seed))]
        long_ways.clear()
        for call, answer in zip(operations(device_backend, np.random.default_rng(seed)), expected):
            out = device_backend.to(np.full_like(answer, -1)) if has_out else None
            assert np.array_equal(device_backend.back(call(out=out)), answer)
        assert len(long_ways) == (0 if seed else len(expected))


def test_a_replay_still_waits_for_its_check(device_backend, long_ways):
    x = device_backend.to(np.ones(3, np.float32))
    coopkit.scatter_add(x, device_backend.to(np.array([0, 1, 1])), 2)
    with pytest.raises(IndexError, match=r"index\[2\] = 7"):
        coopkit.scatter_add(x, device_backend.to(np.array([0, 1, 7])), 2)
    assert len(long_ways) == 1


def test_a_repeated_call_still_checks_before_it_writes(device_backend):
    x, out = device_backend.to(np.ones(3, np.float32)), device_backend.to(np.zeros(2, np.float32))
    coopkit.scatter_add(x, device_backend.to(np.array([0, 1, 1])), 2, out=out)
    with pytest.raises(IndexError):
        coopkit.scatter_add(x, device_backend.to(np.array([0, 0, 7])), 2, out=out)
    assert device_backend.back(out).tolist() == [1, 2]


def test_an_array_passed_twice_is_two_arguments(device_backend):
    a, b = device_backend.to(np.array([2, 3], np.int32)), device_backend.to(np.array([5, 7], np.int32))
    totals = [device_backend.back(coopkit.reduce(pair, rings.Affine())) for pair in ((a, a), (a, b), (b, a))]
    assert totals == [(6, 9), (6, 22), (35, 17)]


def test_equal_options_are_not_the_same_options(device_backend):
    x = device_backend.to(np.ones((2, 2), np.float32))
    assert [np.signbit(device_backend.back(coopkit.scale(x, alpha))).all() for alpha in (0.0, -0.0)] == [False, True]
    coopkit.reduce(x, axis=1)
    with pytest.raises(TypeError, match="axis must be an integer"):
        coopkit.reduce(x, axis=True)


def test_options_that_print_alike_are_not_the_same_options(device_backend):
    x = device_backend.to(np.ones(2))
    with np.printoptions(legacy="1.21"):  # as NumPy 1 does
        for alpha in (0.1, np.float32(0.1), np.int32(1036831949), np.float16(0.1)) * 2:
            assert device_backend.back(coopkit.scale(x, alpha))[0] == float(alpha)


def test_an_overlap_is_still_refused(device_backend):
    x, other = device_backend.to(np.ones(64, np.int32)), device_backend.to(np.ones(32, np.int32))
    coopkit.scan(x[:32], out=other)
    with pytest.raises(ValueError, match="out overlaps x"):
        coopkit.scan(x[:32], out=x[28:60])
    assert (device_backend.back(x) == 1).all()
