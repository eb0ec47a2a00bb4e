"""The benchmarks' oracle, inputs and checks, against plain Python and NumPy."""

import functools
import operator

import numpy as np
import pytest

import rings
from benches import _oracle
from benches._arrays import each, fields, interleave
from benches._check import WrongResult, check
from benches._machine import Host
from benches._oracle import Oracle
from benches._rings import SUBJECTS, user_subject
from benches.workloads._common import destinations
from benches.workloads.spmv import random_pattern, stencil_pattern

from ..support.without_numba_cuda import device_function


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(_oracle, "_CHUNK", 16)


def item(x, at):
    return each(lambda array: array[at], x)


def fold(ring, items):
    return functools.reduce(ring.add, items, ring.zero)


@pytest.mark.parametrize("name", ["bitset", "affine", "saturating"])
def test_oracle_combines_in_order(name):
    subject = SUBJECTS[name]
    ring, oracle, x = subject.ring, Oracle(subject), subject.items((2, 41, 3), span=41)
    flat, rows = each(np.ravel, x), each(lambda array: array.reshape(82, 3), x)
    assert item(oracle.reduce(flat), 0) == fold(ring, (item(flat, at) for at in range(246)))

    scanned = oracle.scan(x, axis=1)
    for b, t, c in np.ndindex(2, 41, 3):
        assert item(scanned, (b, t, c)) == fold(ring, (item(x, (b, s, c)) for s in range(t + 1)))

    index, offsets = destinations(82, 9, zipf=True), np.array([0, 0, 5, 70, 82], np.int32)
    scattered, segments = oracle.scatter_reduce(rows, index, 9), oracle.segmented_reduce(rows, offsets)
    for node, c in np.ndindex(9, 3):
        assert item(scattered, (node, c)) == fold(ring, (item(rows, (e, c)) for e in np.flatnonzero(index == node)))
    for s, c in np.ndindex(4, 3):
        assert item(segments, (s, c)) == fold(ring, (item(rows, (e, c)) for e in range(*offsets[s : s + 2])))


def test_oracle_multiplies():
    subject = SUBJECTS["min-plus"]
    oracle, (offsets, columns) = Oracle(subject), stencil_pattern(4)
    values, x = subject.items(columns.shape, 1, seed=1), subject.items((16, 2), 1)
    dense = np.full((16, 16), np.inf, np.float32)
    dense[np.repeat(np.arange(16), np.diff(offsets)), columns] = values
    np.testing.assert_array_equal(oracle.spmv(offsets, columns, values, x), (dense[:, :, None] + x).min(axis=1))
    np.testing.assert_array_equal(oracle.scale(x, 3), x + 3)


def test_oracle_lifts_and_finishes():
    x = np.random.default_rng(0).random(100, np.float32)
    count, mean, variance = Oracle(user_subject(rings.Welford)).reduce(x)
    assert (count[0], mean[0], variance[0]) == pytest.approx((100, x.mean(), x.var()), rel=1e-5)
    assert item(Oracle(user_subject(rings.ArgMin)).reduce(x), 0) == (x.min(), x.argmin())


@device_function
def device_sum(a, b):
    return a + b


class Helpers:
    @staticmethod
    def plus(a, b):
        return device_sum(a, b)


@pytest.mark.parametrize("add", [np.add, operator.add, device_sum, lambda a, b: Helpers.plus(a, b)])
def test_oracle_takes_any_spelling_of_add(add):
    subject = user_subject(type("Ring", (), {"dt": np.int64, "zero": 0, "add": staticmethod(add)}))
    x = subject.items((50,), span=50)
    assert Oracle(subject).reduce(x)[0] == x.sum() > 0


class Weighted:
    dt, zero, offset = np.int64, 0, 100

    def __init__(self, modulus, weights):
        self.modulus, self.weights, self.helpers = modulus, weights, Helpers()

    def wrapped(self, value):
        return value % self.modulus

    def lift(self, x, position):
        return self.wrapped(x * self.weights[position % 2])

    def add(self, a, b):
        return self.wrapped(self.helpers.plus(a, b))

    @classmethod
    def finish(cls, total):
        return total + cls.offset


@pytest.mark.parametrize("modulus", [7, 11])
def test_oracle_takes_methods(modulus):
    x, weights = np.arange(50), np.array([2, 3])
    right = (x * np.tile(weights, 25)).sum() % modulus + 100
    assert Oracle(user_subject(Weighted(modulus, weights))).reduce(x)[0] == right


def test_bitset_inputs_reach_the_high_word_without_filling_it():
    total = int(np.bitwise_or.reduce(SUBJECTS["bitset"].items((2**21,), span=2**21)))
    assert total >> 32
    assert 8 < total.bit_count() < 56


def test_zipf_has_one_node_with_its_share_of_the_edges():
    counts = np.bincount(destinations(2**16, 2**10, zipf=True))
    assert counts.max() / 2**16 == pytest.approx(1 / 10, rel=0.1)


@pytest.mark.parametrize("pattern", [lambda: random_pattern(256, 2048, True), lambda: stencil_pattern(16)])
def test_matrices_have_sorted_distinct_columns(pattern):
    offsets, columns = pattern()
    assert offsets[-1] == columns.size
    assert columns.min() >= 0
    assert columns.max() < 256
    assert all((np.diff(row) > 0).all() for row in np.split(columns, offsets[1:-1]))


def test_interleave():
    first, second = np.arange(5, dtype=np.float32), -np.arange(5, dtype=np.float32)
    np.testing.assert_array_equal(interleave(first, second).view(np.float32), np.c_[first, second].ravel())


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("wrong", [np.nan, 2.0])
def test_check_names_the_first_wrong_item(exact, wrong):
    right = np.ones(2**20 + 5, np.float32)
    found = right.copy()
    check(Host(), (right, found), (right, right), exact)
    found[-2] = wrong
    with pytest.raises(WrongResult, match=f"field 1, item {2**20 + 3} is {wrong}"):
        check(Host(), (right, found), (right, right), exact)


def test_check_allows_rounding_only_when_told_to():
    right, found = np.array([1000.0]), np.array([1000.001], np.float32)
    check(Host(), found, right, exact=False)
    with pytest.raises(WrongResult):
        check(Host(), found, right, exact=True)


@pytest.mark.parametrize("found", [np.zeros(3), np.zeros(5), (np.zeros(4), np.zeros(4))])
def test_check_refuses_another_size(found):
    with pytest.raises(WrongResult, match=f"has {found.size if len(fields(found)) == 1 else 2} "):
        check(Host(), found, np.zeros(4), exact=True)
