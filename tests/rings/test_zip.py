"""`rings.Zip` gives what its rings give one by one."""

import copy
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda

import coopkit
import rings
from coopkit import RingError, block, thread
from coopkit._dtypes import float32, int32
from coopkit._ring import bind
from rings import Zip

from ..support import cases
from ..support.backends import CPU
from ..support.backward import Gradients, Operands, backward
from ..support.compiles import nothing_compiled, only_replays
from ..support.kernels import run_kernel
from ..support.oracle import assert_same, fields


class Last:
    """It does not commute."""

    dt, zero = np.float32, 0

    def add(a, b):
        return b if b != 0 else a


class Scaled:
    dt, zero, runtime = np.float32, 0, ("factor",)

    def __init__(self, factor):
        self.factor = factor

    def lift(self, x):
        return self.factor * x

    def add(self, a, b):
        return a + b


class Looked(Scaled):
    def lift(self, x):
        return self.factor[int(x)]


class Statistics(Zip):
    def __init__(self):
        super().__init__(rings.Min, rings.Welford(ddof=1))


def one_by_one(call, parts):
    return tuple(field for part in parts for field in fields(call(part)))


def assert_zips(backend, call, *parts, tolerance=1e-5):
    assert_same(backend.back(call(Zip(*parts))), backend.back(one_by_one(call, parts)), tolerance)


@pytest.mark.sanitize
@pytest.mark.parametrize("operation", ["reduce", "plan.reduce", "plan.scan"])
def test_operations(backend, rng, operation):
    x, index = rng.integers(-3, 4, 700).astype(np.float32), rng.integers(0, 9, 700)
    parts = rings.PlusTimes, Zip(rings.ArgMax(), Last), Scaled(2.0)
    expected, found = (
        getattr(coopkit.ScatterPlan(own.to(index), 10) if "." in operation else coopkit, operation.split(".")[-1])
        for own in (CPU, backend)
    )
    by_part = one_by_one(lambda ring: expected(x, ring), (rings.PlusTimes, rings.ArgMax, Last, Scaled(2.0)))
    assert_same(backend.back(found(backend.to(x), Zip(*parts))), CPU.back(by_part))


PARTS = [None, rings.Max, rings.ArgMin(), rings.Welford(), rings.BitsetRing, rings.Min(np.int64)]


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=4), st.lists(st.integers(-99, 99), max_size=40))
def test_any_rings_and_their_partial_results(parts, numbers):
    x = np.array(numbers, np.int32)
    assert_zips(CPU, lambda ring: coopkit.reduce(x, ring), *parts)
    ring, half = Zip(*parts), len(x) // 2
    states = [coopkit.reduce(each, coopkit.raw(ring, lift=True), keepdims=True) for each in (x[:half], x[half:])]
    merged = coopkit.reduce(tuple(map(np.concatenate, zip(*states))), coopkit.raw(ring))
    assert_same(CPU.back(coopkit.reduce(x[:0], ring, initial=merged)), CPU.back(coopkit.reduce(x, ring)), 1e-9)


def test_tuple_items_weights_and_accumulation(rng):
    pairs = cases.CHAIN.draw(rng, (50,))
    assert_zips(CPU, lambda ring: coopkit.scan(pairs, ring, reverse=True), cases.Chain, rings.Affine)
    matrix, x = ([0, 2, 2, 3], [0, 1, 1], np.float32([2, 3, 4])), np.float32([5, 7])
    assert_zips(CPU, lambda ring: coopkit.spmv(matrix, x, ring), rings.MinPlus, rings.PlusTimes)
    with pytest.raises(RingError, match="ring Max has no member 'mul'"):
        coopkit.spmv(matrix, x, Zip(rings.MinPlus, rings.Max))
    out = np.float32([1, 9]), np.float32([1, 9])
    coopkit.scatter_reduce(x, [1, 1], 2, Zip(rings.Min, rings.PlusTimes), out=out, accumulate=True)
    assert [each.tolist() for each in out] == [[1, 5], [1, 21]]


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_each_ring_keeps_its_own_dtypes(name):
    x = np.arange(300).astype(cases.dtype_named(name))
    assert_zips(CPU, lambda ring: coopkit.reduce(x, ring), rings.Welford, rings.PlusTimes(np.float32), rings.Max)


def test_what_is_proven_of_the_parts_holds_for_the_whole():
    class Plain:
        dt, zero, add = np.int32, 0, lambda a, b: a ^ b

    ring = bind(Zip(Plain, Zip(rings.PlusTimes, rings.Welford)), (int32,))
    assert (ring.commutative, ring.native[:3], ring.can_fail) == (True, ("xor", "add", None), False)
    assert not bind(Zip(rings.Max, Last), (float32,)).commutative


def test_runtime_values_of_one_name_stay_apart_and_compile_nothing():
    x, first, second = np.float32([0, 1, 1]), Scaled(2.0), Looked(np.float32([5, 7]))
    ring = Zip(first, Zip(rings.Max, coopkit.raw(second, lift=True)))
    for _ in range(2):
        assert coopkit.reduce(x, ring) == (4, 1, 19)
    first.factor, second.factor = 3.0, np.float32([1, 10])
    with nothing_compiled(), only_replays():
        assert coopkit.reduce(x, ring) == (6, 1, 21)
    with pytest.raises(RingError, match="ring Scaled has runtime values"):
        block.reduce(ring, 32)


def test_edits_are_seen_and_equal_zips_are_replayed():
    x, ring = np.float32([1, 3]), Zip(rings.Max(), welford := rings.Welford())
    assert coopkit.reduce(x, ring) == (3, 2, 2, 1)
    welford.ddof = 1
    assert coopkit.reduce(x, ring) == (3, 2, 2, 2)
    ring.rings = (rings.Min(),)
    assert coopkit.reduce(x, ring) == coopkit.reduce(x, Zip(rings.Min())) == (1,)
    with only_replays():
        assert coopkit.reduce(x, Zip(rings.Min())) == (1,)


def test_pickles_copies_and_subclasses():
    x = np.float32([1, 3])
    for ring in (Statistics, Statistics(), Zip(rings.Min, Zip(rings.Welford(ddof=1)))):
        for twin in (ring, pickle.loads(pickle.dumps(ring)), copy.deepcopy(ring)):
            assert coopkit.reduce(x, twin) == (1, 2, 2, 2)
    assert repr(Zip(rings.Min, Zip(rings.Max()))) == "Zip(Min, Zip(Max()))"


def test_a_failure_names_its_part(backend):
    ring, x = Zip(rings.Max, Zip(Looked(backend.to(np.float32([5, 7]))), Last)), backend.to(np.float32([0, 1, 2]))
    with pytest.raises(IndexError, match="ring Looked: lift"):
        coopkit.reduce(x, ring)
    assert backend.back(coopkit.reduce(x[:2], ring)) == (1, 12, 1)


def test_bad_zips():
    class Finished(Zip):
        def finish(self, total):
            return total[0]

    x = np.float32([1, 3])
    for call, error, words in [
        (lambda: Zip(), TypeError, "at least one ring"),
        (lambda: Zip([rings.Max, rings.Min]), TypeError, "one ring for each argument"),
        (lambda: coopkit.reduce(x, Zip), RingError, "cannot be made without arguments"),
        (lambda: coopkit.reduce(x, Zip(rings.Max, max)), RingError, "max is a function, not a ring"),
        (lambda: Zip(rings.Max, "mean"), TypeError, "not 'mean'"),
        (lambda: coopkit.reduce(x, Finished(rings.Max)), RingError, "is a Zip, which can have no finish"),
        (lambda: coopkit.reduce(x, Zip(rings.Max, rings.Affine)), TypeError, "ring Affine .* a tuple of 2"),
        (lambda: coopkit.reduce(x, coopkit.raw(Statistics)), TypeError, "ring Statistics .* a tuple of 4"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_check_ring_checks_each_part():
    class Difference:
        dt, zero, add = np.float32, 0, lambda a, b: a - b

    coopkit.check_ring(Zip(rings.Max, Zip(Scaled(2.0))), dtype=np.float32, gradients=True)
    coopkit.check_ring(coopkit.raw(Zip(rings.Max, Last)), values=(np.float32([1, 2]), np.float32([0, 3])))
    with pytest.raises(RingError, match="ring Difference breaks"):
        coopkit.check_ring(Zip(rings.Max, Zip(Difference)), dtype=np.float32)


def test_in_a_users_kernel(device_backend, rng):
    ring = Zip(rings.ArgMin, rings.PlusTimes(np.int64), rings.Welford)
    load, total = block.load(ring, 64, items_per_thread=2, lift=True), block.reduce(ring, 64, items_per_thread=2)
    members = thread.members(ring)

    def kernel(x, out):
        state = total(load(x))
        if cuda.threadIdx.x == 0:
            out[0], out[1], out[2], out[3], out[4], out[5] = members.finish(members.add(state, members.lift(x[0], 128)))

    x, out = rng.integers(-99, 99, 128, np.int16), np.zeros(6)
    run_kernel(device_backend, kernel, 1, 64, x, out)
    np.testing.assert_allclose(out, coopkit.reduce(np.append(x, x[0]), ring))


class Doubled(Scaled):
    """Its override is wrong on purpose, so that it shows. Its loop keeps it out of the graph."""

    def lift(self, x):
        for _ in range(int(self.factor)):
            x = math.sin(x)
        return x

    def lift_vjp(self, x, g):
        return self.factor * g

    def finish(self, total):
        return total * total


def test_gradients_keep_overrides_and_reach_each_runtime_value(backend, rng):
    def gradients(on, ring, cotangents, learns):
        out = on.to((np.zeros_like(x), *np.zeros(2, np.float32)))
        runtime = tuple(each if flag else None for each, flag in zip((out[1], out[2], None), learns))
        backward("scan", ring, Operands(on.to(x)), (), on.to(cotangents), Gradients(out[:1], runtime=runtime), axis=0)
        return np.concatenate([each.ravel() for each in on.back(out)])

    def parts(on):
        first, second = (Scaled(on.to(np.float32(each))) for each in (2, 5))
        return first, rings.LogSumExp, second, Doubled(3.0)

    x, cotangents = rng.random(90, np.float32), tuple(rng.random((4, 90), np.float32))
    by_part = zip(parts(CPU), cotangents, ([True], [], [True], [False]))
    first, other, second, doubled = (gradients(CPU, ring, (each,), learns) for ring, each, learns in by_part)
    expected = first + other + doubled + np.concatenate([second[:-2], second[:-3:-1]])
    found = gradients(backend, Zip(parts(backend)[0], Zip(*parts(backend)[1:])), cotangents, [True, True, False])
    np.testing.assert_allclose(found, expected, rtol=1e-4)
