"""The ways to write a ring. Each must mean the same on every back end."""

import math
import operator
import pickle
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numba
import numba.extending
import numpy as np
import pytest
from numba import cuda

import coopkit
import rings
from coopkit._compiler.cache import PROCESS_LOCAL
from coopkit._dtypes import int32
from coopkit._ring import bind

from ..support.cases import dtype_named, run
from ..support.catalogue import ring_kernels
from ..support.oracle import assert_same
from ..support.processes import output_of, start
from ..support.without_numba_cuda import device_function

X = np.int32([12, 18, 30, 42])


def plain_helper(a, b):
    return a + b


njit_helper = numba.njit(plain_helper)
device_helper = device_function(plain_helper)


@numba.extending.register_jitable
def jitable_helper(a, b):
    return a + b


class Helpers:
    STEP = 0

    @staticmethod
    def plus(a, b):
        return a + b + Helpers.STEP


class Static:
    dt, zero = np.int32, 0

    @staticmethod
    def add(a, b):
        return a + b


class WithoutDecorator:
    dt, zero = numba.int32, 0

    def add(a, b):
        return a + b


class SetInInit:
    def __init__(self):
        self.dt, self.zero, self.step = np.int32, 0, 0

    def add(self, a, b):
        return self.plus(a, b) + self.step

    def plus(self, a, b):
        return a + b


class ClassMethod:
    dt, zero, STEP = "int32", 0, 0

    @classmethod
    def add(cls, a, b):
        return a + b + cls.STEP


class Properties(Static):
    @property
    def dt(self):
        return np.dtype("int32")


@dataclass(frozen=True, slots=True)
class Slots:
    dt: type = np.int32
    zero: int = 0
    add = staticmethod(plain_helper)


class Fields(NamedTuple):
    dt: type
    zero: int
    add: object


class Callable:
    step = 0

    def __call__(self, a, b):
        return a + b + self.step


def ring_of(add, dt=np.int32, zero=0, **members):
    return SimpleNamespace(dt=dt, zero=zero, add=add, **members)


def with_nested_function(a, b):
    def plus(x, y):
        return x + y

    return plus(a, b)


SUMS = {
    "class": Static,
    "instance": Static(),
    "no decorator": WithoutDecorator,
    "class with __init__": SetInInit,
    "classmethod": ClassMethod,
    "property": Properties,
    "slots": Slots(),
    "named tuple": Fields(np.int32, 0, plain_helper),
    "operator": ring_of(operator.add),
    "ufunc": ring_of(np.add),
    "njit": ring_of(njit_helper),
    "device function": ring_of(device_helper),
    "default argument": ring_of(lambda a, b, step=0: a + b + step),
    "callable object": ring_of(Callable()),
    "nested function": ring_of(with_nested_function),
    "every kind of helper": ring_of(
        lambda a, b: plain_helper(njit_helper(a, 0), device_helper(jitable_helper(b, 0), Helpers.plus(0, 0)))
    ),
}


@pytest.mark.parametrize("ring", SUMS.values(), ids=SUMS)
def test_forms_of_a_sum(backend, ring):
    assert_same(run(backend, coopkit.reduce, X, ring), np.int32(102))


def test_library_functions_that_numba_lacks_on_a_gpu(backend):
    def lift(x):
        return np.sqrt(np.square(np.abs(x))) + np.where(x > 20, np.exp(0.0), np.log(1.0)) + np.clip(x, 0, 1)

    ring = ring_of(np.logaddexp, np.float64, -math.inf, lift=lift)
    assert_same(run(backend, coopkit.reduce, X, ring), np.logaddexp.reduce([13.0, 19, 32, 44]), tolerance=1e-12)
    assert run(backend, coopkit.reduce, X, ring_of(np.gcd)) == 6


@pytest.mark.parametrize("rounded", [np.floor, np.ceil, np.trunc, np.rint])
def test_rounding_keeps_a_float(backend, rounded):
    x, ring = np.float32([-2.5, -0.7, 1.5, 3e20]), ring_of(operator.add, np.float32, lift=lambda x: rounded(x))
    assert_same(run(backend, coopkit.reduce, x[:, None], ring, axis=1), rounded(x))


def test_the_host_also_rounds_complex_numbers():
    ring = ring_of(operator.add, np.complex128, lift=lambda x: np.rint(x))
    assert coopkit.reduce(np.array([1.4 + 2.6j]), ring) == 1 + 3j


def test_a_constant_table_and_a_tuple_of_constants(backend):
    table, (low, high) = np.int32([5, 7, 11]), (1, 100)
    bounds = (low, high)
    ring = ring_of(operator.add, lift=lambda x: min(max(table[x % 4 // 2], bounds[0]), bounds[1]))
    assert run(backend, coopkit.reduce, X, ring) == 5 + 7 + 7 + 7


def test_lift_may_take_several_arrays_and_finish_may_change_the_type(backend):
    weighted_mean = ring_of(
        lambda a, b: (a[0] + b[0], a[1] + b[1]),
        (np.int64, np.int64),
        (0, 0),
        lift=lambda item: (item[0] * item[1], item[1]),
        finish=lambda total: total[0] / total[1],
    )
    assert_same(run(backend, coopkit.reduce, (X, np.uint8([1, 1, 0, 2])), weighted_mean), np.float64(28.5))


def test_a_set_of_256_bits(backend, rng):
    union = ring_of(lambda a, b: (a[0] | b[0], a[1] | b[1], a[2] | b[2], a[3] | b[3]), (np.uint64,) * 4, (0,) * 4)
    words = tuple(np.uint64(1) << rng.integers(0, 64, (4, 50), np.uint64))
    assert_same(run(backend, coopkit.reduce, words, union), tuple(map(np.bitwise_or.reduce, words)))


def test_a_tuple_of_one_field_stays_a_tuple(backend):
    ring = ring_of(lambda a, b: (a[0] + b[0],), (np.int32,), (0,))
    assert_same(run(backend, coopkit.reduce, (X,), ring), (np.int32(102),))


def test_data_is_cast_on_load_where_that_is_safe(backend):
    assert_same(run(backend, coopkit.reduce, np.full(1000, 200, np.uint8), Static), np.int32(200_000))


def byte_sum(a, b):
    return a + b


@pytest.mark.parametrize("is_helper", [False, True])
def test_a_declared_signature_still_converts(backend, is_helper):
    wrapping = numba.njit("uint8(uint8, uint8)")(byte_sum)
    ring = ring_of((lambda a, b: wrapping(a, b)) if is_helper else wrapping, np.int32, 0)
    assert_same(run(backend, coopkit.reduce, np.int32([200, 100]), ring), np.int32(44))
    assert_same(run(backend, coopkit.reduce, np.int32([200, 100]), ring_of(byte_sum, np.int32, 0)), np.int32(300))


@pytest.mark.parametrize("dtype", [None, np.float32, "bfloat16"])
def test_built_in_rings_survive_pickle(dtype):
    x = np.array([1, 2, 6], dtype_named(dtype) if isinstance(dtype, str) else np.float32)
    for ring, data in (
        (rings.Welford(dtype, ddof=1), x),
        (rings.LogSumExp(dtype), x),
        (rings.Matrix(rings.MinPlus(dtype), 2), (x,) * 4),
    ):
        result = coopkit.reduce(data, pickle.loads(pickle.dumps(ring)))
        assert result == coopkit.reduce(data, ring)
        assert (result[-1] if isinstance(result, tuple) else result).dtype == x.dtype


@pytest.mark.parametrize("variable", ["NUMBA_DISABLE_JIT", "NUMBA_ENABLE_CUDASIM"])
def test_the_cpu_back_end_works_under_numbas_debugging_switches(variable):
    program = "import coopkit, rings; print(coopkit.reduce([1, 3, 2], rings.Max))"
    assert output_of(start(program, **{variable: 1})) == "3"


def with_local_array(x):
    bits = cuda.local.array(2, np.int32)
    bits[0], bits[1] = cuda.popc(x), cuda.libdevice.abs(x)
    return bits[0] + bits[x & 1] * 0


def test_a_ring_for_a_gpu_may_use_its_intrinsics():
    ring = bind(ring_of(operator.add, lift=with_local_array), (int32,))
    kernel, tune, *options = ring_kernels(ring)["reduce"]
    assert PROCESS_LOCAL not in ring.key and "llvm.ctpop" in "".join(kernel.ir(75, tune, *options)[0])
