"""A compiled ring means what its Python means, or is refused."""

import dataclasses
import enum
import functools
import importlib.util
import logging
import math
import operator
from types import SimpleNamespace
from typing import NamedTuple

import numba
import numpy as np
import pytest

import coopkit
import rings
from coopkit import RingError
from coopkit._compiler.cache import PROCESS_LOCAL
from coopkit._dtypes import BY_NAME, int64
from coopkit._ring import bind

from ..support.cases import run

X = np.int64([5, 6, 9])  # 20, which is 6 modulo 7
HAS_CUDA = importlib.util.find_spec("numba_cuda") is not None


def ring_of(add, dt=np.int64, **members):
    return SimpleNamespace(__name__="Tried", dt=dt, zero=0, add=add, **members)


class Base:
    dt, zero, mod = np.int64, 0, 7

    def add(self, a, b):
        return a + b

    def wrap(self, value, by=1):
        return value % (self.mod * by)


def method(add, **attributes):
    return type("Tried", (Base,), {"add": add, **attributes})()


def modulo(a, b, mod=100):
    return (a + b) % mod


def through(ring, a, b):
    return (a + b) % ring.mod


def aliased(self, a, b):
    me = self
    return (a + b) % me.mod if self.zero == 0 else 0


def keyword_only(a, b=0, *, step=0, mod=7):
    return (a + b + step) % mod


def passes_on(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


class Super(Base):
    def add(self, a, b):
        return super().add(a, b) % super().mod


class SuperTwice(Super):
    def add(self, a, b):
        return super(SuperTwice, self).add(*(a, b))  # noqa: UP008


class StaticSuper(rings.PlusTimes):
    def add(self, a, b):
        return super().add(a, b) % 7


class Decorated(Base):
    @passes_on
    def add(self, a, b):
        return (a + b) % self.mod


@dataclasses.dataclass(slots=True)
class Slotted:
    mod: int
    dt = np.int64
    zero = 0

    def add(self, a, b):
        return through(self, a, b)


class Record(NamedTuple):
    half: int
    dt: type = np.int64
    zero: int = 0

    @property
    def mod(self):
        return 2 * self.half + 1

    def add(self, a, b):
        return (a + b) % self.mod


class Pair(NamedTuple):
    low: int
    high: int


class Size(enum.IntEnum):
    WEEK = 7


SEVEN, HUNDRED, PAIR, NAME = SimpleNamespace(mod=7), SimpleNamespace(mod=100), Pair(0, 7), "mod"

MODULO_7 = {
    "getattr": method(lambda self, a, b: (a + b) % getattr(self, "mod", 100)),
    "getattr of what is absent": method(lambda self, a, b: (a + b) % getattr(self, "other", 7)),
    "getattr by a global": method(lambda self, a, b: (a + b) % getattr(self, NAME, 100)),
    "getattr beside a read": method(lambda self, a, b: (a + b + self.zero) % getattr(self, "mod", 100)),
    "hasattr": method(lambda self, a, b: (a + b) % (7 if hasattr(self, "mod") else 100)),
    "self passed on": method(lambda self, a, b: through(self, a, b)),
    "self aliased": method(aliased),
    "self in a nested function": method(lambda self, a, b: (lambda: (a + b) % self.mod)()),
    "a method given a keyword": method(lambda self, a, b: self.wrap(a + b, by=1)),
    "a base's function": method(lambda self, a, b: Base.wrap(self, a + b)),
    "a property that raises, unread": method(
        lambda self, a, b: through(self, a.real, b), real=property(lambda self: 1 // 0)
    ),
    "classmethod": method(classmethod(lambda cls, a, b: through(cls, a, b))),
    "partialmethod": method(functools.partialmethod(lambda self, a, b, by: self.wrap(a + b, by), by=1)),
    "object passed on": ring_of(lambda a, b: through(SEVEN, a, b)),
    "two objects passed on": ring_of(lambda a, b: through(SEVEN, a, through(HUNDRED, b, 100))),
    "identity of objects": ring_of(lambda a, b, config=SEVEN: (a + b) % (7 if config is SEVEN else 100)),
    "identity of functions": ring_of(lambda a, b, f=modulo: (a + b) % (100 if f is not modulo else 7)),
    "object as a default": ring_of(lambda a, b, config=SEVEN: (a + b) % config.mod),
    "module aliased": ring_of(lambda a, b, xp=np: xp.add(a, b) % 7),
    "wraps a builtin": ring_of(functools.wraps(operator.add)(lambda a, b: (a + b) % 7)),
    "wraps a dispatcher": ring_of(functools.wraps(numba.njit(modulo))(lambda a, b: (a + b) % 7)),
    "decorated method": Decorated,
    "keyword-only defaults": ring_of(keyword_only),
    "keyword-only argument": ring_of(lambda a, b: keyword_only(a + b + 1, step=-1)),
    "partial by keyword": ring_of(functools.partial(modulo, mod=7)),
    "partial by position": ring_of(functools.partial(lambda mod, a, b: (a + b) % mod, 7)),
    "partial of a builtin": ring_of(operator.add, finish=functools.partial(min, 6)),
    "partial of a method": ring_of(operator.add, finish=functools.partial(Base().wrap, by=1)),
    "super": Super,
    "super with arguments": SuperTwice(),
    "super of a built-in ring": StaticSuper,
    "slots": Slotted(7),
    "named tuple with a property": Record(3),
    "named tuples": ring_of(lambda a, b: Pair(a + b, 0).low % PAIR.high),
    "enum": ring_of(lambda a, b: (a + b) % Size.WEEK.value),
}


@pytest.mark.parametrize("ring", MODULO_7.values(), ids=MODULO_7)
def test_forms_of_a_sum_modulo_7(ring):
    assert coopkit.reduce(X, ring_of(operator.add)) == 20  # which must not be mistaken for it
    assert coopkit.reduce(X, ring) == 6
    assert not HAS_CUDA or not bind(ring, (int64,)).can_fail


class Modular(int):
    def __radd__(self, other):
        return (other + int(self)) % 7


class Scaled(Pair):
    def __new__(cls, low, high):
        return super().__new__(cls, low % 7, high)


def marked(a, b):
    return a + b


marked.mod, NOTHING, SETTINGS = 7, Modular(0), {"mod": 7}

DOUBTFUL = {
    "attribute of a function": ring_of(lambda a, b: (a + b) % getattr(marked, "mod", 100)),
    "attribute of a tuple": ring_of(lambda a, b, record=Record(3): (a + b) % getattr(record, "mod", 100)),  # noqa: B008
    "operators of a subclass": ring_of(lambda a, b: a + b + NOTHING),
    "constructor of a subclass": ring_of(lambda a, b: Scaled(a + b, 0).low),
    "isinstance": method(lambda self, a, b: (a + b) % (7 if isinstance(self, Base) else 100)),
    "truth": method(lambda self, a, b: (a + b) % (100 if self else 7), __len__=lambda self: 0),
    "type": method(lambda self, a, b: (a + b) % type(self).mod),
    "__class__": method(lambda self, a, b: (a + b) % self.__class__.mod),
    "name of the object": method(lambda self, a, b: (a + b) % (100 if hasattr(self, "__name__") else 7)),
    "one of two objects": ring_of(lambda a, b: (a + b) % (SEVEN if a >= 0 else HUNDRED).mod),
    "dict": ring_of(lambda a, b: (a + b) % SETTINGS.get("mod", 100)),
}


@pytest.mark.parametrize("ring", DOUBTFUL.values(), ids=DOUBTFUL)
def test_doubtful_forms_are_right_or_refused(ring):
    assert functools.reduce(ring.add, X.tolist(), 0) == 6
    try:
        assert coopkit.reduce(X, ring) == 6
    except RingError as error:
        assert str(error).startswith("ring Tried: add")


def test_what_a_ring_merely_holds_does_not_keep_it_from_the_cache():
    ring = method(lambda self, a, b: through(self, a, b) + (math.log(1) > 0), log=logging.getLogger("ring"))
    assert PROCESS_LOCAL not in bind(ring, (int64,)).key


def test_a_property_that_raises_is_not_taken_for_an_absent_member():
    with pytest.raises(RingError, match="Tried: reading finish raises ValueError"):
        coopkit.reduce(X, method(Base.add, finish=property(lambda self: int("one"))))
    with pytest.raises(RingError, match=r"Tried: add.*raises ValueError"):
        coopkit.reduce(X, method(lambda self, a, b: through(self, a, b), mod=property(lambda self: int("one"))))


def item_as_attribute(self, name):
    try:
        return self[name]
    except KeyError:
        raise AttributeError(name) from None


@pytest.mark.parametrize("lookup", [dict.get, item_as_attribute])
def test_rings_that_subclass_dict_are_told_apart(lookup):
    class Members(dict):
        __getattr__ = lookup

    first, second = (Members(dt=np.int64, zero=0, add=add) for add in (operator.add, max))
    assert [coopkit.reduce(X, ring) for ring in (first, second, first)] == [20, 9, 20]
    first["add"] = operator.xor
    assert coopkit.reduce(X, first) == np.bitwise_xor.reduce(X)


def test_check_ring_sees_another_one():
    coopkit.check_ring(ring_of(operator.add, mul=operator.mul, one=1))
    with pytest.raises(RingError, match="one is not an identity"):
        coopkit.check_ring(ring_of(operator.add, mul=operator.mul, one=2))


def test_signed_overflow_wraps():
    def saturating(a, b):
        total = a + b
        return 2**63 - 1 if b > 0 and total < a else total

    assert coopkit.reduce(np.int64([2**62] * 3), ring_of(saturating)) == 2**63 - 1


INTEGERS = np.int64([-(2**63), -7, -1, 0, 1, 2, 63, 64, 65, 2**62, 2**63 - 1])
COMPLEX = np.complex128([0, 1, -4, 1e-9j, 0.5 - 2j, -3 + 1j])
ARITHMETIC = {
    "left shift": (lambda a, b: a << b, INTEGERS),
    "right shift": (lambda a, b: a >> b, INTEGERS),
    "unsigned shifts": (lambda a, b: (a >> b) ^ (a << b), INTEGERS.view(np.uint64)),
    "quotient": (lambda a, b: a // b, INTEGERS),
    "remainder": (lambda a, b: a % b, INTEGERS),
    "divmod": (lambda a, b: divmod(a, b)[0] ^ divmod(a, b)[1], INTEGERS),
    "overflow of a product": (lambda a, b: int(a * 2 // 2 == a) + 2 * int(a * b > 0), INTEGERS),
    "overflow of sum": (lambda a, b: int(sum((a, b)) > a), INTEGERS),
    "overflow of abs": (lambda a, b: int(abs(a) >= 0) + 2 * int(-b < 0), INTEGERS),
    "complex quotient": (lambda a, b: a / b, COMPLEX),
    "complex ufuncs": (lambda a, b: np.exp(a) + np.sqrt(b), COMPLEX),
    "complex ufuncs near 0": (lambda a, b: np.expm1(a) + np.log1p(b), COMPLEX),
    "narrow complex ufuncs": (lambda a, b: np.exp(a) * np.log(b + 5) + np.abs(b), COMPLEX.astype(np.complex64)),
    "real ufuncs": (lambda a, b: np.exp(a) + np.sqrt(b) + np.expm1(a) + np.log1p(b), np.float32([0, 0.5, 3])),
}


@pytest.mark.parametrize(("function", "values"), ARITHMETIC.values(), ids=ARITHMETIC)
def test_arithmetic_is_numpys_at_its_edges(backend, function, values):
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    with np.errstate(all="ignore"):
        expected = np.array([function(*pair) for pair in zip(a, b)], values.dtype)
    ring = ring_of(operator.add, values.dtype, lift=lambda pair: function(pair[0], pair[1]))
    result = run(backend, coopkit.segmented_reduce, (a, b), np.arange(len(a) + 1), ring)
    if values.dtype.kind in "iu":
        assert result.tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(result, expected, rtol=100 * np.finfo(values.dtype).eps)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("is_typed", [False, True])
def test_partial_states_of_a_16_bit_ring_are_not_rounded(dtype, is_typed):
    kind = np.float16 if dtype == "float16" else pytest.importorskip("ml_dtypes").bfloat16
    x, ring = np.array([[0, 100] * 50, [7, 301] * 50], kind), rings.Welford(dtype if is_typed else None)
    whole = coopkit.reduce(x, ring, axis=1)
    head = coopkit.reduce(x[:, :61], coopkit.raw(ring, lift=True), axis=1)
    assert [field.dtype for field in head] == [np.int64, np.float32, np.float32]
    merged = coopkit.reduce(x[:, 61:], ring, axis=1, initial=head)
    assert [(field.dtype, field.tolist()) for field in merged] == [(field.dtype, field.tolist()) for field in whole]
    states = coopkit.reduce(x.reshape(2, 4, 25), coopkit.raw(ring, lift=True), axis=2)
    count, _, squares = coopkit.reduce(states, coopkit.raw(ring), axis=1)
    np.testing.assert_allclose(squares / count, x.astype(np.float64).var(axis=1), rtol=1e-6)
    # Where a state is the result, it has the ring's dtype.
    assert coopkit.reduce(x, coopkit.raw(rings.ArgMin(), lift=True))[0].dtype == kind
    assert bind(coopkit.raw(ring), (int64, *[BY_NAME[dtype]] * 2), scales=True).outputs[1] is BY_NAME[dtype]
