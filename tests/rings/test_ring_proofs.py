"""A ring gets a native instruction, or a free order, only by proof: never by its name or by sampled values."""

import operator
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
import rings
from coopkit._dtypes import BY_NAME
from coopkit._ring import bind

from ..support.cases import run


def bound(add, name, **members):
    return bind(SimpleNamespace(dt=name, zero=0, add=add, **members), (BY_NAME[name],))


def in_steps(a, b):
    c = a
    c += b
    return c


def with_min_meaning_max(min=max):
    return lambda a, b: min(a, b)


NATIVE = {
    "a + b": (lambda a, b: a + b, "float32", "add"),
    "b + a": (lambda a, b: b + a, "float64", "add"),
    "in steps": (in_steps, "int32", "add"),
    "through a helper": (lambda a, b: in_steps(a, b), "uint64", "add"),
    "narrow": (operator.add, "int8", "add"),
    "complex": (np.add, "complex64", "add"),
    "or": (lambda a, b: a | b, "uint64", "or"),
    "and": (np.bitwise_and, "uint32", "and"),
    "xor": (operator.xor, "int64", "xor"),
    "min": (min, "int32", "min"),
    "min by hand": (lambda a, b: a if a < b else b, "uint32", "min"),
    "max": (np.maximum, "int64", "max"),
    "a name that lies": (with_min_meaning_max(), "int32", "max"),
    "bools add as or": (lambda a, b: a + b, "bool", "or"),
}

IMPOSTORS = {
    "saturating": (lambda a, b: min(a + b, 2**31 - 1), "int32"),
    "differs at one value": (lambda a, b: 0 if a == 123_456_789 else a + b, "int32"),
    "differs at NaN": (lambda a, b: b if a != a else a + b, "float32"),
    "drops the top bit": (lambda a, b: (a | b) & np.uint64(2**63 - 1), "uint64"),
    "signed order on unsigned": (lambda a, b: a if np.int32(a) < np.int32(b) else b, "uint32"),
    "float compare and select": (lambda a, b: a if a < b else b, "float32"),
    "a maximum that skips NaN": (lambda a, b: a if b != b else max(a, b), "float32"),
    "difference": (operator.sub, "int32"),
}


@pytest.mark.parametrize(("add", "name", "instruction"), NATIVE.values(), ids=NATIVE)
def test_native_operations_are_recognised(add, name, instruction):
    ring = bound(add, name)
    assert (tuple(ring.native), ring.commutative) == ((instruction,), True)


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_float_extremes_are_recognised_for_a_gpu(name):
    for add, instruction in ((min, "min"), (np.maximum, "max"), (lambda a, b: max(b, a), "max")):
        assert tuple(bound(add, name).native) == (instruction,)


@pytest.mark.parametrize(("add", "name"), IMPOSTORS.values(), ids=IMPOSTORS)
def test_impostors_are_not(add, name):
    assert tuple(bound(add, name).native) == (None,)


def test_each_field_is_judged_on_its_own():
    fields = SimpleNamespace(dt=("int32",) * 3, zero=(0,) * 3, add=lambda a, b: (a[0] + b[0], a[1] + b[0], a[2] | b[2]))
    ring = bind(fields, (BY_NAME["int32"],) * 3)
    assert (tuple(ring.native), ring.commutative) == (("add", None, "or"), False)


def test_order_is_free_only_by_proof_or_by_claim():
    def latest(a, b):
        return b if b != 0 else a

    assert bound(operator.mul, "int32").commutative
    assert not bound(latest, "int32").commutative
    assert bound(latest, "int32", commutative=True).commutative
    assert not bound(*IMPOSTORS["differs at one value"]).commutative
    assert not bound(*IMPOSTORS["float compare and select"]).commutative


@pytest.mark.parametrize(
    ("ring", "name", "instruction"),
    [(None, "float16", "add"), (rings.BitsetRing, "uint64", "or"), (rings.MinPlus, "int32", "min")],
)
def test_built_in_rings_earn_theirs_the_same_way(ring, name, instruction):
    assert tuple(bind(ring, (BY_NAME[name],)).native) == (instruction,)


def test_an_impostor_named_like_a_built_in_keeps_its_own_meaning(backend):
    class PlusTimes:
        dt, zero, commutative = np.int32, 0, True

        @staticmethod
        def add(a, b):
            return min(a + b, 1000)

    ones = np.ones(5000, np.int32)
    assert run(backend, coopkit.reduce, ones, PlusTimes) == 1000
    assert run(backend, coopkit.scatter_reduce, ones, ones, 2, PlusTimes).tolist() == [0, 1000]
