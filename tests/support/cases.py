"""Rings paired with the oracle's own version of them, and with data in which every item and its place matter.

Floats are small whole numbers wherever that makes each order of additions exact, so most cases compare bits.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import coopkit
import rings

from . import oracle, replays
from .oracle import Model, assert_same, fields

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    ring: Any
    model: Model
    draw: Callable  # (rng, shape) -> an array, or a tuple of them
    tolerance: float = 0

    def __str__(self):
        return self.name


def each_case(*cases):
    return pytest.mark.parametrize("case", cases, ids=str)


def dtype_named(name):
    return np.dtype(pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def numbers(name):
    """Integers use every bit. No float is zero, so a lost item always changes a sum."""

    def draw(rng, shape):
        dtype = dtype_named(name)
        if dtype.kind == "b":
            return rng.integers(0, 2, shape).astype(bool)
        if dtype.kind in "iu":
            return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        real = rng.choice(np.float32([-3, -2, -1, 1, 2, 3]), shape)
        return np.asarray(real + 1j * rng.integers(-3, 4, shape) if dtype.kind == "c" else real).astype(dtype)

    return draw


def _between(low, high, dtype):
    return lambda rng, shape: rng.integers(low, high, shape).astype(dtype)


def _fieldwise(function):
    return lambda a, b: (function(a[0], b[0]),)


def _scalar(name, ring, dtype, zero, add, mul, draw, tolerance=0):
    return Case(f"{name}-{dtype}", ring, Model((dtype,), (zero,), add, mul and _fieldwise(mul)), draw, tolerance)


def sum_of(name, ring=None):
    """Integers stay in their own dtype, and so wrap around."""
    ring = ring or (rings.PlusTimes(name) if name in INTEGERS else None)
    state = {"bool": "int64", "float16": "float32", "bfloat16": "float32"}.get(name, name)
    case = _scalar("sum", ring, state, 0, np.add, np.multiply, numbers(name))
    finish = (lambda total: (total.astype(dtype_named(name)),)) if "float16" in name else None
    return dataclasses.replace(case, name=f"sum-{name}", model=dataclasses.replace(case.model, finish=finish))


def _compose(a, b):
    return a[0] * b[0], b[0] * a[1] + b[1]


def _odd_slopes(rng, shape):
    """An odd slope can be undone modulo 2^32, so no map ever erases those before it."""
    return numbers("uint32")(rng, shape) | np.uint32(1), numbers("uint32")(rng, shape)


class Chain:
    """Neither `add` nor `mul` commutes, so swapped operands show anywhere."""

    dt = (np.uint32, np.uint32)
    zero = one = (1, 0)
    add = mul = staticmethod(_compose)


class MixedFields:
    dt = (np.int8, np.float64)
    zero = (0, 0.0)

    @staticmethod
    def add(a, b):
        return a[0] + b[0], a[1] + b[1]


def _matrix(k, base, dtype, zero, one, add, mul, draw):
    def product(a, b):
        cells = [[mul(a[i * k + m], b[m * k + j]) for m in range(k)] for i in range(k) for j in range(k)]
        return tuple(add(terms) for terms in cells)

    identity = tuple(one if i == j else zero for i in range(k) for j in range(k))
    return Case(f"Matrix{k}-{dtype}", rings.Matrix(base, k), Model((dtype,) * (k * k), identity, product), draw)


def _invertible(k):
    """An odd diagonal and even entries below it give an odd determinant."""

    def draw(rng, shape):
        cells = [(i, j, numbers("uint32")(rng, shape)) for i in range(k) for j in range(k)]
        return tuple(cell | np.uint32(1) if i == j else cell << np.uint32(i > j) for i, j, cell in cells)

    return draw


def _arg(name, dtype, worst, is_better):
    def add(a, b):
        takes_b = (a[1] < 0) | is_better(b[0], a[0]) | ((a[0] == b[0]) & (b[1] < a[1]))
        return np.where(takes_b, b[0], a[0]), np.where(takes_b, b[1], a[1])

    model = Model((dtype, "int64"), (worst, -1), add, lift=lambda x, position: (x, position))
    return Case(f"{name}-{dtype}", getattr(rings, name)(), model, _between(-300, 300, dtype))  # many ties


def _moments(count, total, squares):
    mean = total / count
    return count, mean.astype(np.float32), (squares / count - mean * mean).astype(np.float32)


def _rare_bits(rng, shape):
    bits = np.uint64(1) << rng.integers(0, 64, shape, np.uint64)
    return np.where(rng.random(shape) < 64 / (64 + np.prod(shape) ** 0.8), bits, np.uint64(0))


def _mostly_false(rng, shape):
    return rng.random(shape) < 1 / (2 + np.prod(shape) ** 0.5)


def _normal(rng, shape):
    return rng.standard_normal(shape).astype(np.float32)


def _odd(rng, shape):
    return numbers("int64")(rng, shape) | 1


_TOP, _WIDE = np.iinfo(np.int32).max, _between(-(10**6), 10**6, np.float32)

SUM, INT_SUM = sum_of("float32"), sum_of("int32")
CHAIN = Case("Chain", Chain, Model(("uint32", "uint32"), (1, 0), _compose, _compose), _odd_slopes)
MIXED = Case(
    "MixedFields",
    MixedFields,
    Model(("int8", "float64"), (0, 0), np.add),
    lambda rng, shape: (numbers("int8")(rng, shape), numbers("float64")(rng, shape)),
)
PLUS_TIMES = dataclasses.replace(sum_of("float64", rings.PlusTimes(np.float64)), name="PlusTimes-float64")
PRODUCT = _scalar("Product", rings.Product(), "int64", 1, np.multiply, None, _odd)
MIN = _scalar("Min", rings.Min(), "float32", math.inf, np.minimum, None, _WIDE)
MAX = _scalar("Max", rings.Max(), "float32", -math.inf, np.maximum, None, _WIDE)
MIN_PLUS = _scalar("MinPlus", rings.MinPlus(), "int32", _TOP, np.minimum, np.add, _between(-(10**6), 10**6, np.int32))
MAX_PLUS = _scalar("MaxPlus", rings.MaxPlus(), "float64", -math.inf, np.maximum, np.add, _between(-999, 999, float))
MAX_MIN = _scalar("MaxMin", rings.MaxMin(), "uint16", 0, np.maximum, np.minimum, numbers("uint16"))
BITSET = _scalar("Bitset", rings.BitsetRing(), "uint64", 0, np.bitwise_or, np.bitwise_and, _rare_bits)
XOR_AND = _scalar("XorAnd", rings.XorAnd(), "uint32", 0, np.bitwise_xor, np.bitwise_and, numbers("uint32"))
BOOLEAN = _scalar("Boolean", rings.Boolean, "bool", False, np.logical_or, np.logical_and, _mostly_false)
LOG_SUM_EXP = Case(
    "LogSumExp-float32",
    rings.LogSumExp(),
    Model(("float64",), (-math.inf,), np.logaddexp, _fieldwise(np.add), finish=lambda t: (t.astype(np.float32),)),
    _normal,
    1e-4,
)
ARG_MIN, ARG_MAX = _arg("ArgMin", "float32", math.inf, np.less), _arg("ArgMax", "int16", -(2**15), np.greater)
WELFORD = Case(
    "Welford-float32",
    rings.Welford(),
    Model(("int64", "float64", "float64"), (0, 0, 0), np.add, None, lambda x, _: (x * 0 + 1, x, x * x), _moments),
    numbers("float32"),
    2e-4,
)
AFFINE = dataclasses.replace(CHAIN, name="Affine-uint32", ring=rings.Affine())
MATRIX2, MATRIX4 = (_matrix(k, rings.PlusTimes(), "uint32", 0, 1, sum, np.multiply, _invertible(k)) for k in (2, 4))

BUILT_IN = [PLUS_TIMES, PRODUCT, MIN, MAX, MIN_PLUS, MAX_PLUS, MAX_MIN, BITSET, XOR_AND, BOOLEAN, LOG_SUM_EXP]
BUILT_IN += [ARG_MIN, ARG_MAX, WELFORD, AFFINE, MATRIX2]


def sized(backend, emulator, elsewhere):
    return emulator if backend.name == "emulator" else elsewhere


def each_field(function, value):
    return tuple(map(function, value)) if isinstance(value, tuple) else function(value)


def draw_number(case, rng):
    """One state of a ring without `lift`, as plain Python numbers."""
    return each_field(lambda field: field.item(), case.draw(rng, (1,)))


def _moved(backend, value):
    if type(value) is tuple:
        return tuple(_moved(backend, each) for each in value)
    return backend.to(value) if isinstance(value, np.ndarray) else value


def plan_reduce(x, index, size, ring, **options):
    return coopkit.ScatterPlan(index, size).reduce(x, ring, **options)


def plan_scan(x, index, size, ring, **options):
    return coopkit.ScatterPlan(index, size).scan(x, ring, **options)


def run(backend, operation, *arguments, **options):
    """Moves the arrays among the arguments to the back end, and the result back."""
    moved = {name: _moved(backend, value) for name, value in options.items()}
    return backend.back(operation(*_moved(backend, arguments), **moved))


def expected_of(operation, case, *arguments, **options):
    """The oracle's answer. `into` is what `out` holds before a call with `accumulate=True`."""
    meaning = oracle.scatter_reduce if operation is plan_reduce else getattr(oracle, operation.__name__)
    options.pop("deterministic", None)
    return meaning(*arguments, case.model, **options)


def _context(arguments, options):
    def brief(value):
        return tuple(map(brief, value)) if isinstance(value, tuple) else getattr(value, "shape", value)

    return f"{brief(arguments)} { ({name: brief(value) for name, value in options.items()}) }"


def check(backend, operation, case, *arguments, into=None, **options):
    """`operation(*arguments, ring, **options)` on the back end must give the oracle's answer, replayed too."""
    ours, theirs = ({}, {}) if into is None else ({"out": into, "accumulate": True}, {"into": into})

    def place():
        moved = {name: _moved(backend, value) for name, value in (options | ours).items()}
        return (*_moved(backend, arguments), case.ring), moved

    given, named = place()
    first = operation(*given, **named)  # kept, so that a later result cannot inherit its memory and its values
    expected, context = expected_of(operation, case, *arguments, **options, **theirs), _context(arguments, options)
    assert_same(backend.back(first), expected, case.tolerance, context)
    if replays.is_worth_repeating(backend, arguments):
        third, was_replayed = replays.third_call(backend, operation, place)
        assert_same(backend.back(third), expected, case.tolerance, f"the third call with {context}")
        assert was_replayed or not replays.must_replay(backend, arguments, options), (
            f"the third call with {context} was not replayed"
        )


class Window:
    """Arrays that start `shift` items into larger ones, so that they are misaligned and stray writes show."""

    def __init__(self, backend, value, shift):
        self._backend, self._is_tuple, self._shift = backend, isinstance(value, tuple), shift
        self._shape, self._size = fields(value)[0].shape, fields(value)[0].size
        self._whole = backend.to(tuple(self._framed(each) for each in fields(value)))
        views = tuple(each[shift : shift + self._size].reshape(self._shape) for each in self._whole)
        self.view = views if self._is_tuple else views[0]

    def _framed(self, array):
        whole = np.full(self._shift + self._size + 67, 77, array.dtype)
        whole[self._shift : self._shift + self._size] = array.ravel()
        return whole

    def contents(self):
        whole = self._backend.back(self._whole)
        inside = tuple(each[self._shift : self._shift + self._size].reshape(self._shape) for each in whole)
        assert_same(whole, tuple(map(self._framed, inside)), context="written outside the array")
        return inside if self._is_tuple else inside[0]


def check_misaligned(backend, operation, case, *arguments, shifts=(1, 1), **options):
    """Like `check`, with every input and an `out` full of rubbish shifted off their alignment."""

    def shifted(value):
        if isinstance(value, tuple):
            return tuple(map(shifted, value))
        return Window(backend, value, shifts[0]).view if isinstance(value, np.ndarray) else value

    expected = expected_of(operation, case, *arguments, **options)
    out = Window(backend, each_field(lambda field: np.full_like(field, 99), expected), shifts[1])
    moved = {name: shifted(value) for name, value in options.items()}
    assert operation(*shifted(arguments), case.ring, out=out.view, **moved) is out.view
    assert_same(out.contents(), expected, case.tolerance, f"{_context(arguments, options)} {shifts}")
