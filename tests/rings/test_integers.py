"""Counts of bits and modular arithmetic in members, against Python's own integers."""

from types import SimpleNamespace

import numpy as np
import pytest

import coopkit


def applied(backend, function, dtype, *columns):
    """`function` of each row of the columns. The sum of one item is what `lift` makes of it."""
    ring = SimpleNamespace(dt=dtype, zero=0, add=lambda a, b: a + b, lift=lambda x: function(*x))
    x = tuple(each[:, None] for each in (*columns, *columns[:1] * (len(columns) == 1)))
    return backend.back(coopkit.reduce(backend.to(x), ring, axis=1)).tolist()


def awkward(rng, dtype, count=3000):
    """Numbers of every length, with long runs of equal bits, and the ends of the dtype."""
    limits = np.iinfo(dtype)
    noise, other = (rng.integers(limits.min, limits.max, count, dtype, endpoint=True) for _ in range(2))
    shifts = rng.integers(0, limits.bits, (2, count)).astype(dtype)
    masks = np.full(count, limits.max, dtype) >> shifts[1]
    kinds = [noise, noise >> shifts[0], noise | masks, noise & ~masks, masks, ~masks, other & 3]
    return np.choose(rng.integers(0, len(kinds), count), kinds)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_counts_of_bits(backend, rng, dtype):
    x = awkward(rng, dtype, 300)
    found = applied(backend, lambda a, _: a.bit_count() + 100 * a.bit_length(), np.int64, x)
    assert found == [each.bit_count() + 100 * each.bit_length() for each in x.tolist()]


@pytest.mark.skipif(not hasattr(np, "bitwise_count"), reason="needs NumPy 2")
@pytest.mark.parametrize("dtype", [np.int16, np.uint64, bool])
def test_numpys_count(backend, rng, dtype):
    x = awkward(rng, np.int64, 300).astype(dtype)
    assert applied(backend, lambda a, _: np.bitwise_count(a), np.uint8, x) == np.bitwise_count(x).tolist()


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_mulmod_and_pow_are_exact(backend, rng, dtype):
    a, b, m = (awkward(rng, dtype) for _ in range(3))
    m = np.maximum(m, 1, dtype=dtype)
    rows = list(zip(a.tolist(), b.tolist(), m.tolist()))
    assert applied(backend, coopkit.mulmod, dtype, a, b, m) == [a * b % m for a, b, m in rows]
    assert [coopkit.mulmod(*row) for row in zip(a, b, m)] == [a * b % m for a, b, m in rows]
    powers = applied(backend, pow, dtype, a[:200], np.maximum(b, 0, dtype=dtype)[:200], m[:200])
    assert powers == [pow(a, max(b, 0), m) for a, b, m in rows[:200]]


@pytest.mark.parametrize(
    ("function", "row", "words"),
    [
        (coopkit.mulmod, (2, 3, 0), "must be positive"),
        (pow, (2, 3, -5), "must be positive"),
        (pow, (2, -1, 5), "negative power"),
    ],
)
def test_bad_operands_are_named(backend, function, row, words):
    with pytest.raises(ValueError, match=words):
        applied(backend, function, np.int64, *np.array(row)[:, None])


def test_floats_are_refused():
    ring = SimpleNamespace(dt=np.int64, zero=1, add=lambda a, b: coopkit.mulmod(a, b * 0.5, 7))
    with pytest.raises(coopkit.RingError, match="cannot be compiled"):
        coopkit.reduce([1, 2], ring)
    with pytest.raises(TypeError, match="float"):
        coopkit.mulmod(1, 0.5, 7)


def test_a_constant_modulus_cannot_fail_and_the_ring_goes_to_the_disk_cache():
    ring = SimpleNamespace(dt=np.int64, zero=1, add=lambda a, b: coopkit.mulmod(a, b, 2**61 - 1))
    coopkit.check_ring(ring, values=[1, 5, 2**60, 2**61 - 2])
    bound = coopkit._ring.bind(ring, (coopkit._dtypes.int64,))
    assert not bound.can_fail and coopkit._compiler.cache.PROCESS_LOCAL not in bound.key
