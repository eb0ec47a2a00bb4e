"""The first call with a ring tries its laws on the caller's items. It refuses wrong rings, and only those."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
import rings
from coopkit import RingError, ScatterPlan
from coopkit._run import perform

from ..support.cases import run

_names = itertools.count()
X = np.int64([1, 2, 3, 4, 5, 6])
INDEX, OFFSETS = np.int64([0, 1, 0, 1, 1, 0]), np.int64([0, 2, 6])


def ring_of(add, zero=0, dt=np.int64, **members):
    """Each has a name of its own, so that no earlier test's verdict holds for it."""
    return SimpleNamespace(__name__=f"Ring{next(_names)}", dt=dt, zero=zero, add=add, **members)


@pytest.mark.parametrize(
    ("add", "zero", "shown"),
    [
        (lambda a, b: a + b * b, 0, "zero is not an identity of add: add(0, 5) = 25, not 5"),
        (lambda a, b: a + 1, 0, "zero is not an identity of add: add(0, 2) = 1, not 2"),
        (lambda a, b: a + b, 10, "zero is not an identity of add: add(10, 3) = 13, not 3"),
        (lambda a, b: abs(a - b), 0, "add is not associative: add(add(1, 2), 3) = 2, but add(1, add(2, 3)) = 0"),
    ],
)
def test_a_wrong_ring_is_refused_every_time_with_its_values(backend, add, zero, shown):
    ring, out = ring_of(add, zero), backend.to(np.int64([7, 7, 7]))
    for _ in range(3):
        with pytest.raises(RingError, match=r"belongs in lift, and a starting value in initial") as caught:
            coopkit.scan(backend.to(X[:3]), ring, out=out)
        assert shown in str(caught.value)
    assert backend.back(out).tolist() == [7, 7, 7]


CALLS = {
    "reduce": lambda to, ring: coopkit.reduce(to(X.reshape(2, 3).T), ring, axis=(0, 1), where=to(X.reshape(3, 2) > 1)),
    "segmented_reduce": lambda to, ring: coopkit.segmented_reduce(to(X), to(OFFSETS), ring),
    "segmented_scan": lambda to, ring: coopkit.segmented_scan(to(X), to(OFFSETS), ring),
    "scatter_reduce": lambda to, ring: coopkit.scatter_reduce(to(X), to(INDEX), 2, ring),
    "plan.reduce": lambda to, ring: ScatterPlan(to(INDEX), 2).reduce(to(X), ring, gather=to(INDEX), weights=to(X)),
    "plan.scan": lambda to, ring: ScatterPlan.from_keys(to(INDEX)).scan(to(X), ring),
    "rolling": lambda to, ring: coopkit.rolling(to(X.reshape(2, 3)), 2, ring, axis=1),
    "spmv": lambda to, ring: coopkit.spmv(to((OFFSETS, INDEX, X)), to(X[:2]), ring),
    "matmul": lambda to, ring: coopkit.matmul(to(X.reshape(2, 3)), to(X.reshape(3, 2)), ring),
    "raw": lambda to, ring: coopkit.reduce(to(X), coopkit.raw(ring)),
    "Zip": lambda to, ring: coopkit.reduce(to(X), rings.Zip(rings.Welford, rings.Zip(ring, rings.Max))),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("call", CALLS)
def test_every_operation_tries_the_laws(backend, call):
    ring = ring_of(lambda a, b: a + b, 10, mul=lambda a, b: a * b)
    with pytest.raises(RingError, match=f"ring {ring.__name__} breaks a law"):
        CALLS[call](backend.to, ring)


def test_a_false_claim_to_commute_and_a_built_in_ring_with_another_zero_are_refused():
    class FromTen(rings.PlusTimes):
        zero = 10

    with pytest.raises(RingError, match=r"not commutative, as the ring claims: add\(1, 2\) = 2, but add\(2, 1\) = 1"):
        coopkit.reduce(X, ring_of(lambda a, b: b if b else a, commutative=True))
    with pytest.raises(RingError, match="zero is not an identity"):
        coopkit.reduce(X, FromTen)
    with pytest.raises(RingError, match="zero is not an identity"):
        coopkit.reduce(np.float32([1, 2, 3]), ring_of(lambda a, b: 0.999 * a + b, dt=np.float32))


def test_the_verdict_is_of_the_callers_items():
    with pytest.raises(RingError, match=r"add\(0, -1\) = 0, not -1"):
        coopkit.reduce(-X, longest := ring_of(max))
    assert coopkit.reduce(X, longest) == 6


def test_calls_with_too_few_items_do_not_settle_it():
    ring = ring_of(lambda a, b: abs(a - b))
    for length in (0, 1, 2, 1, 0, 2):
        assert coopkit.reduce(X[:length], ring) == min(length, 1)
    with pytest.raises(RingError, match="not associative"):
        coopkit.reduce(X, ring)


def _anchored_sum(a, b):
    """A count, an item, and the sum of the others' distances from it."""
    anchor, other = (a, b) if a[0] >= b[0] else (b, a)
    return a[0] + b[0], anchor[1], anchor[2] + other[2] + other[0] * (other[1] - anchor[1])


def _adjacent(a, b):
    if a[0] < 0 or b[0] < 0:
        return b if a[0] < 0 else a
    return (a[0], b[1]) if a[1] + 1 == b[0] else (a[0] + 1000, b[1])


def test_rings_that_are_right_on_their_own_items_are_accepted(backend, rng):
    floats, pair = rng.standard_normal(500).astype(np.float32), (np.float32, np.int64)
    norm = run(backend, coopkit.reduce, floats, ring_of(math.hypot, dt=np.float32))
    assert norm == pytest.approx(np.linalg.norm(floats), rel=1e-5)
    assert run(backend, coopkit.reduce, 100 * X, ring_of(lambda a, b: (a + b) % 11)) == 2100 % 11

    via = ring_of(lambda a, b: b if b[0] < a[0] else a, (np.inf, -1), pair, lift=lambda x, k: (x, k), commutative=True)
    assert run(backend, coopkit.reduce, np.float32([np.inf] * 50 + [3] * 50), via)[0] == 3

    anchored = ring_of(_anchored_sum, (0, 0, 0), (np.int64,) * 3, lift=lambda x: (1, x, 0), commutative=True)
    anchored.finish = lambda total: total[0] * total[1] + total[2]
    state = run(backend, coopkit.reduce, X, coopkit.raw(anchored, lift=True))
    assert anchored.finish(state) == run(backend, coopkit.reduce, X, anchored) == 21

    runs = ring_of(_adjacent, (-1, -1), (np.int64,) * 2, lift=lambda x, k: (k, k))
    assert [each.tolist() for each in run(backend, coopkit.reduce, np.zeros((9, 2)), runs, axis=0)] == [[0, 0], [8, 8]]


def test_a_finite_zero_may_bound_products():
    far, roads = 2**29, np.full((4, 4), 2**29, np.int32)
    shortest = ring_of(min, far, np.int32, mul=lambda a, b: a + b)
    assert (coopkit.matmul(roads, roads, shortest) == far).all()


def test_items_that_do_not_count_are_not_tried(backend):
    x, keys = np.int64([-9, -9, -9, 1, 2, 3]), np.float32([np.nan] * 3 + [0] * 3)
    assert run(backend, coopkit.reduce, x, ring_of(max), where=x > 0) == 3
    assert run(backend, coopkit.segmented_reduce, x, np.int64([3, 6]), ring_of(max), partial=True) == [3]
    plan = ScatterPlan.from_keys(backend.to(keys))
    assert backend.back(plan.reduce(backend.to(x), ring_of(max))) == [3]
    assert backend.back(plan.scan(backend.to(x), ring_of(max))).tolist() == [0, 0, 0, 1, 2, 3]


def test_only_rings_of_unknown_laws_are_tried_and_only_once(monkeypatch):
    tried, real = [], perform.try_laws
    monkeypatch.setattr(perform, "try_laws", lambda ring, *rest: tried.append(ring) or real(ring, *rest))
    unknown, rough = ring_of(lambda a, b: b if b else a), ring_of(lambda a, b: abs(a - b), associative=True)
    for ring in (None, rings.Welford, rings.ArgMin, rings.Product, ring_of(lambda a, b: a + b), rough, unknown):
        coopkit.reduce(X, ring)
        coopkit.scan(X, ring)
    assert tried == [unknown]


def test_replacing_add_drops_the_claims_that_it_would_inherit(backend):
    class FirstFinite(rings.Max):
        add = staticmethod(lambda a, b: a if math.isfinite(a) else b)

    class Largest(rings.Product):
        add, zero = staticmethod(max), 0

    x, edited = np.float32([-np.inf] * 5 + list(range(5, 1000))), rings.Max()
    assert run(backend, coopkit.reduce, x, edited) == 999
    edited.add = FirstFinite.add
    assert run(backend, coopkit.reduce, x, FirstFinite) == run(backend, coopkit.reduce, x, edited) == 5
    assert run(backend, coopkit.reduce, x[5:], Largest) == 999
    assert run(backend, coopkit.reduce, np.int8([1, 2, 3]), Largest).dtype == np.int8


def test_check_ring_tries_the_totals_of_long_runs():
    prime = 2**61 - 1
    polynomial = ring_of(
        lambda a, b: ((a[0] * b[1] + b[0]) % prime, a[1] * b[1] % prime),
        (0, 1),
        (np.int64, np.int64),
        lift=lambda byte: (np.int64(byte), 257),
    )
    with pytest.raises(RingError, match="not associative"):
        coopkit.check_ring(polynomial, dtype=np.uint8)


def test_an_edit_to_a_built_in_rings_dictionary_is_followed():
    x, ring = np.float32([1, 2, 6]), rings.Welford()
    for _ in range(3):
        assert coopkit.reduce(x, ring)[2] == pytest.approx(x.var())
    ring.__dict__.update(ddof=1)
    assert coopkit.reduce(x, ring)[2] == pytest.approx(x.var(ddof=1))
    del ring.__dict__["ddof"]
    assert coopkit.reduce(x, ring)[2] == pytest.approx(x.var())

    matrix, entries = rings.Matrix(rings.PlusTimes(), 1), (x,)
    assert coopkit.reduce(entries, matrix) == (12,)
    matrix.base.__dict__.update(mul=lambda a, b: a + b, one=0)
    assert coopkit.reduce(entries, matrix) == (9,)


def test_a_lift_of_two_arrays_is_told_what_its_second_argument_is():
    with pytest.raises(RingError, match="second argument of lift is the item's position"):
        coopkit.reduce((X, X), ring_of(lambda a, b: a + b, lift=lambda x, y: x * y))
