"""A reduction's gradient is as accurate on long lines as on short ones, and stores little for each item."""

import math

import numpy as np
import pytest

import rings
from coopkit import RingError
from coopkit._operands.program import Program

from ..support.backends import CPU, EMULATOR
from ..support.backward import Gradients, Operands, backward
from .own_rings import Paths

f32 = np.float32


class Moments:
    """Welford's merge as a user writes it. Its slope of `1 - 1 / n` rounds to 1 on a long line."""

    dt, zero = (np.int64, f32, f32), (0, 0, 0)

    def lift(x):
        return 1, x, f32(0)

    def add(a, b):
        count, gap = a[0] + b[0], b[1] - a[1]
        share = f32(b[0]) / f32(max(count, 1))
        return count, a[1] + gap * share, a[2] + b[2] + gap * gap * share * f32(a[0])

    def finish(total):
        return total[0], total[1], total[2] / f32(total[0])


class SoftMaximum:
    dt, zero = f32, -1e30

    def add(a, b):
        return max(a, b) + math.log1p(math.exp(-abs(a - b)))


class SoftMinimumOfDistances(rings.LogSumExp):
    @staticmethod
    def lift(pair):
        return -((pair[0] - pair[1]) ** 2)


class OwnSoftMinimumOfDistances(SoftMaximum):
    lift = SoftMinimumOfDistances.lift


def gradients(backend, ring, x, cotangents, **options):
    out = backend.to(tuple(np.full(each.shape, np.nan, f32) for each in x))
    given = tuple(None if each is None else backend.to(np.asarray(each, f32)) for each in cotangents)
    fields = backend.to(x if len(x) > 1 else x[0])
    backward("reduce", ring, Operands(fields), (), given, Gradients(out), **options)
    return backend.back(out)


def long_line(backend, rng):
    return rng.standard_normal(70_001 if backend is EMULATOR else 2**23 + 5, f32)


def assert_close(found, expected):
    assert np.abs(found - expected).max() < 1e-4 * np.abs(expected).max()


def softmax(x, axis=None):
    weights = np.exp(x.astype(float) - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@pytest.mark.parametrize(("ring", "centre"), [(rings.Welford(), 0), (rings.Welford(), 1e5), (Moments, 0)])
def test_the_mean_and_the_variance(backend, rng, ring, centre):
    x = long_line(backend, rng) + f32(centre)
    assert_close(gradients(backend, ring, (x,), (None, 1, None))[0], 1 / len(x))
    assert_close(gradients(backend, ring, (x,), (None, None, 1))[0], 2 * (x - x.mean(dtype=float)) / len(x))


@pytest.mark.parametrize(("ring", "centre"), [(rings.LogSumExp(), 0), (rings.LogSumExp(), -1e5), (SoftMaximum, 0)])
def test_a_logarithm_of_a_sum_gives_the_softmax(backend, rng, ring, centre):
    x = long_line(backend, rng) + f32(centre)
    assert_close(gradients(backend, ring, (x,), (1,))[0], softmax(x))


@pytest.mark.parametrize(("ring", "item"), [(rings.LogSumExp(), -1e5), (SoftMaximum, 0)])
@pytest.mark.parametrize("length", [2, 4096])
def test_equal_items_get_equal_shares(backend, ring, item, length):
    assert_close(gradients(backend, ring, (np.full(length, item, f32),), (1,))[0], 1 / length)


def test_infinite_logarithms_make_no_nan(backend):
    x = f32([[-np.inf] * 3, [-np.inf, 2, 2], [np.inf, 1, np.inf], [np.nan, 1, 2]])
    (found,) = gradients(backend, rings.LogSumExp(), (x,), ([1, 1, 1, 0],), axis=1)
    assert found.tolist() == [[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0, 0, 0]]


def test_a_subclass_with_its_own_derivative_keeps_it(backend):
    class Unweighted(rings.LogSumExp):
        @staticmethod
        def add_vjp(a, b, g):
            return g, g

    assert gradients(backend, Unweighted(), (f32([1, 2, 3]),), (2,))[0].tolist() == [2, 2, 2]


class Norm:
    dt, zero = f32, 0

    def add(a, b):
        return math.hypot(a, b)


class LargestSize(Norm):
    def add(a, b):
        return max(abs(a), abs(b))

    def finish(total):
        return total * total * total


def test_an_add_that_drops_the_signs_of_its_items(backend, rng):
    x = -rng.uniform(1, 2, 700).astype(f32)
    assert_close(gradients(backend, Norm, (x,), (1,))[0], x / np.linalg.norm(x))
    assert gradients(backend, LargestSize, (f32([-2, 1]),), (1,))[0].tolist() == [-12, 0]
    for operation, ring, options, expected in (
        ("scan", Norm, {}, [-1.6, -0.8]),
        ("scan", LargestSize, {"reverse": True}, [0, -96]),
        ("rolling", Norm, {"window": 2}, [-1.6, -0.8]),
    ):
        x, ones, out = backend.to((f32([-3, -4]), f32([1, 1]), f32([0, 0])))
        backward(operation, ring, Operands(x), (), (ones,), Gradients((out,)), **options)
        assert_close(backend.back(out), f32(expected))


def test_among_tied_paths_the_gradient_follows_one_of_the_best(backend, rng):
    x = Paths().items(rng, (1100,))
    found = np.stack(gradients(backend, Paths(), x, (None, 1, None, None)), 1)
    assert (np.sort(found) == [0, 0, 0, 1]).all()
    starts, ends = np.divmod(found.argmax(1), 2)
    assert [*starts, 1] == [0, *ends]
    best = Paths.zero
    for item in zip(*x):
        best = Paths().add(best, item)
    assert (found * np.stack(x, 1)).sum() == best[1]


@pytest.fixture
def scratch_bytes(monkeypatch):
    sizes, scratch = [], Program.scratch

    def counted(self, dtype, shape):
        sizes.append(int(math.prod(shape)) * dtype.size)
        return scratch(self, dtype, shape)

    monkeypatch.setattr(Program, "scratch", counted)
    return sizes


@pytest.mark.parametrize(
    ("ring", "bytes_a_pair"), [(SoftMinimumOfDistances(f32), 0.1), (OwnSoftMinimumOfDistances, 0.5)]
)
def test_the_gradients_of_broadcast_points_are_not_stored_by_pair(rng, scratch_bytes, ring, bytes_a_pair):
    x, y = rng.random((2000, 1), f32), rng.random((1, 1999), f32)
    found = gradients(CPU, ring, (x, y), (np.ones(2000),), axis=1)
    slopes = 2 * (x - y) * softmax(-((x - y) ** 2), axis=1)
    assert_close(found[0], -slopes.sum(1, keepdims=True))
    assert_close(found[1], slopes.sum(0, keepdims=True))
    assert 0 < sum(scratch_bytes) < bytes_a_pair * slopes.size


def test_a_scan_whose_derivative_is_too_large_is_refused(rng):
    class Dense:
        """Every field of its sum depends on every field of its operands, and one may tie."""

        dt, zero, associative = (f32,) * 26, (0,) * 26, True

    terms = [" + ".join(f"math.sin(a[{j}] * b[{k}])" for j in range(26)) for k in range(26)]
    Dense.add = eval(f"lambda a, b: (max(a[0], b[0]) + {', '.join(terms)})", {"math": math})
    x = tuple(rng.random(3, f32) for _ in range(26))
    with pytest.raises(RingError, match=r"derivative of its add takes \d+ bytes, and the limit is 2560"):
        backward("scan", Dense, Operands(x), x, x, Gradients(tuple(map(np.empty_like, x))))
