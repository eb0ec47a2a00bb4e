"""Numbers, cells and tables that a ring names in `runtime`: read at each call, and never compiled in."""

import contextlib
import gc
import math
from unittest import mock

import numpy as np
import pytest

import coopkit
from coopkit._api import perform
from coopkit._cpu.runtime.launch import Loop
from coopkit._cuda.runtime.kernel import Kernel
from coopkit._ring import binding

from ..support.backends import CPU


class SoftMean:
    dt, zero = (np.float32, np.float32), (0, 0)
    runtime = ("beta",)

    def __init__(self, beta):
        self.beta = beta

    def lift(self, x):
        weight = math.exp(self.beta * x)
        return weight * x, weight

    @staticmethod
    def add(a, b):
        return a[0] + b[0], a[1] + b[1]

    @staticmethod
    def finish(total):
        return total[0] / total[1]


def soft_mean(x, beta):
    return np.average(x, weights=np.exp(beta * x.astype(float)))


class Modular:
    """Every member reads the modulus."""

    dt, zero, one = np.int64, 0, 1
    runtime = ("modulus",)

    def __init__(self, modulus):
        self.modulus = modulus

    def add(self, a, b):
        return (a + b) % self.modulus

    def mul(self, a, b):
        return a * b % self.modulus

    def lift(self, x):
        return x % self.modulus

    def finish(self, total):
        return total + self.modulus


class Lookup:
    dt, zero = np.float64, 0
    runtime = ("table",)

    def __init__(self, table):
        self.table = table

    def lift(self, x):
        return self.table[x] + len(self.table)

    def add(self, a, b):
        return a + b


@contextlib.contextmanager
def nothing_compiled():
    """Nor loaded from the disk cache."""

    def loaded():
        kernels = [each for each in gc.get_objects() if type(each) in (Kernel, Loop)]
        return len(binding._by_code), sum(len(each._loaded) for each in kernels)

    before = loaded()
    yield
    assert loaded() == before


@contextlib.contextmanager
def only_replays():
    with (
        mock.patch.object(perform, "Call", side_effect=AssertionError("the call was planned")),
        mock.patch.object(binding, "Definition", side_effect=AssertionError("the ring was read again")),
    ):
        yield


def replays_if_possible(backend, x):
    return only_replays() if backend.can_replay(x) else nothing_compiled()


def test_a_changed_number_is_a_warm_call(backend, rng):
    x, ring = rng.random(300, np.float32), SoftMean(0.5)
    data, out = backend.to(x), backend.to(np.zeros((), np.float32))
    for _ in range(2):
        coopkit.reduce(data, ring), coopkit.reduce(data, ring, out=out), coopkit.reduce(data, SoftMean(0.25))
    with replays_if_possible(backend, x):
        for beta in (2.0, -3.0, 0.0):
            ring.beta = beta
            results = (
                coopkit.reduce(data, ring),
                coopkit.reduce(data, SoftMean(beta)),
                coopkit.reduce(data, ring, out=out),
            )
            assert [backend.back(each) for each in results] == pytest.approx([soft_mean(x, beta)] * 3, rel=1e-5)


def test_a_cell_is_read_where_it_is(backend, rng):
    x, ring = rng.random(300, np.float32), SoftMean(backend.to(np.float32(2)))
    data = backend.to(x)
    for _ in range(2):
        assert backend.back(coopkit.reduce(data, ring)) == pytest.approx(soft_mean(x, 2), rel=1e-5)
    coopkit.reduce(backend.to(np.float32([1, 2])), out=ring.beta)
    with replays_if_possible(backend, x):
        assert backend.back(coopkit.reduce(data, ring)) == pytest.approx(soft_mean(x, 3), rel=1e-5)
        ring.beta = backend.to(np.float32(-1))
        assert backend.back(coopkit.reduce(data, ring)) == pytest.approx(soft_mean(x, -1), rel=1e-5)


def test_a_table_of_any_size_and_layout_compiles_nothing(backend, rng):
    ring, x = Lookup(backend.to(np.arange(5.0))), rng.integers(-5, 5, 100)
    data = backend.to(x)
    coopkit.reduce(data, ring)
    with nothing_compiled():
        for size, step in ((5, 1), (5, 1), (300_000, 1), (40, 3), (40, -1 if backend is CPU else 2)):
            table = rng.integers(0, 99, size).astype(float)
            ring.table = backend.to(table)[::step]
            assert backend.back(coopkit.reduce(data, ring)) == (table[::step][x] + len(table[::step])).sum()


@pytest.mark.parametrize(("size", "index"), [(5, 5), (5, -6), (5, 2**62), (0, 0)])
def test_a_read_outside_a_table_is_an_index_error(backend, size, index):
    ring = Lookup(backend.to(np.ones(size)))
    for _ in range(3):
        with pytest.raises(IndexError, match=r"ring Lookup: lift .*out of its table's bounds"):
            coopkit.reduce(backend.to(np.int64([0, index, 1])), ring)


def test_every_operation_and_member_gets_the_values(backend, rng):
    x, index, offsets = rng.integers(0, 99, 600), rng.integers(0, 7, 600), np.int64([0, 100, 100, 600])
    on, ring, pieces = backend.to, Modular(1), [slice(0, 100), slice(0, 0), slice(100, 600)]
    plan, rows = coopkit.ScatterPlan(on(index), 7), x.reshape(150, 4)
    calls = [
        (lambda: coopkit.reduce(on(x), ring), x.sum()),
        (lambda: coopkit.reduce(on(rows), ring, axis=0), rows.sum(axis=0)),
        (lambda: coopkit.scan(on(x), ring), x.cumsum()),
        (lambda: coopkit.scan(on(rows), ring, axis=0), rows.cumsum(axis=0)),
        (lambda: coopkit.segmented_reduce(on(x), on(offsets), ring), np.array([x[each].sum() for each in pieces])),
        (lambda: coopkit.segmented_scan(on(x), on(offsets), ring), np.hstack([x[each].cumsum() for each in pieces])),
        (lambda: coopkit.scatter_reduce(on(x), on(index), 7, ring), np.bincount(index, x)),
        (lambda: plan.reduce(on(x), ring, weights=on(x)), np.bincount(index, x * x)),
        (
            lambda: coopkit.spmv(on((offsets, index, x)), on(x), ring),
            np.array([(x * x[index])[k].sum() for k in pieces]),
        ),
    ]
    for ring.modulus in (101, 13, 1009):
        for call, total in calls:
            np.testing.assert_array_equal(backend.back(call()), total % ring.modulus + ring.modulus)
        np.testing.assert_array_equal(backend.back(coopkit.scale(on(x), 7, ring)), 7 * x % ring.modulus)
        assert backend.back(coopkit.reduce(on(x), coopkit.raw(ring))) == x.sum() % ring.modulus
