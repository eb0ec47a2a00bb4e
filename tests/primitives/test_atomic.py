"""`coopkit.atomic.add`, in global and in shared memory."""

import numpy as np
import pytest
from numba import TypingError, cuda
from numba.cuda.typing.typeof import typeof

import coopkit
import rings
from coopkit import atomic
from coopkit._compiler import gpu as gpu_compiler
from coopkit._compiler.user_kernels import without_asking_the_device

from ..support.kernels import run_kernel
from ..support.traps import message_of_trap
from .test_grid import NoDebts
from .test_primitives import Compose

PLACES, BLOCKS, THREADS = 8, 3, 64
COUNT = BLOCKS * THREADS


class Saturating:
    dt, zero, commutative = np.uint32, 0, True

    @staticmethod
    def add(a, b):
        return min(a + b, 1200)


class FloatProduct:
    dt, zero = np.float64, 1

    @staticmethod
    def add(a, b):
        return a * b


class Best:
    """The largest score, and the first of its owners."""

    zero, commutative = (-1, 0), True

    def __init__(self, *dt):
        self.dt = dt

    @staticmethod
    def add(a, b):
        return a if a[0] > b[0] or (a[0] == b[0] and a[1] < b[1]) else b


class SumAndMax:
    dt, zero = (np.float32, np.int16), (0, 0)

    @staticmethod
    def add(a, b):
        return a[0] + b[0], max(a[1], b[1])


def both_spaces(ring, dtype):
    """Each block adds into global memory, and into a copy of it in shared memory that it then writes out."""
    add, kind = atomic.add(ring), np.dtype(dtype).type

    def kernel(x, index, direct, through_shared):
        shared, thread = cuda.shared.array(PLACES, kind), cuda.threadIdx.x
        if thread < PLACES:
            shared[thread] = through_shared[cuda.blockIdx.x, thread]
        cuda.syncthreads()
        add(direct, index[cuda.grid(1)], x[cuda.grid(1)])
        add(shared, index[cuda.grid(1)], x[cuda.grid(1)])
        cuda.syncthreads()
        if thread < PLACES:
            through_shared[cuda.blockIdx.x, thread] = shared[thread]

    return kernel


def check_both_spaces(backend, ring, x, index, start, oracle):
    direct, through_shared = start.copy(), np.tile(start, (BLOCKS, 1))
    run_kernel(backend, both_spaces(ring, x.dtype), BLOCKS, THREADS, x, index, direct, through_shared)
    expected, by_block = start.copy(), np.tile(start, (BLOCKS, 1))
    with np.errstate(invalid="ignore"):
        for k, (place, value) in enumerate(zip(index, x)):
            expected[place : place + 1] = oracle(expected[place], value)
            by_block[k // THREADS, place : place + 1] = oracle(by_block[k // THREADS, place], value)
    np.testing.assert_array_equal(direct, expected)
    np.testing.assert_array_equal(through_shared, by_block)


@pytest.mark.parametrize(
    ("ring", "dtype", "oracle"),
    [
        pytest.param(None, np.float32, np.add, marks=pytest.mark.sanitize),
        pytest.param(None, np.int8, np.add, marks=pytest.mark.sanitize),
        (None, np.float16, np.add),
        (None, np.complex64, np.add),
        (rings.Min, np.int64, np.minimum),
        (rings.Max, np.uint16, np.maximum),
        (rings.XorAnd(np.uint64), np.uint64, np.bitwise_xor),
        (rings.Boolean, np.bool_, np.logical_or),
        pytest.param(Saturating, np.uint32, lambda a, b: min(a + b, 1200), marks=pytest.mark.sanitize),
    ],
)
def test_every_kind_of_value(kernel_backend, rng, ring, dtype, oracle):
    x = rng.integers(0, 60 if dtype is np.float16 else 100, COUNT).astype(dtype)
    x = x * (1 + 2j) if dtype is np.complex64 else x & (rng.random(COUNT) < 0.03) if dtype is np.bool_ else x
    start = rng.integers(0, 30, PLACES).astype(dtype) * (dtype is not np.bool_)
    check_both_spaces(kernel_backend, ring, x, rng.integers(0, PLACES, COUNT), start, oracle)


@pytest.mark.parametrize(
    ("ring", "dtype", "oracle"),
    [(rings.Min, np.float32, np.minimum), (rings.Max, np.float64, np.maximum), (FloatProduct, np.float64, np.multiply)],
)
def test_a_nan_of_either_sign_stays_whether_it_was_there_or_comes(kernel_backend, rng, ring, dtype, oracle):
    x, index = rng.choice([-2, -0.5, 0.5, 2], COUNT).astype(dtype), np.arange(COUNT, dtype=np.int32) % PLACES
    start = np.array([np.nan, -np.nan, 1, 1, np.inf, -np.inf, 1, -1], dtype)
    x[66], x[67] = np.nan, -np.nan
    check_both_spaces(kernel_backend, ring, x, index, start, oracle)


@pytest.mark.parametrize(
    ("dt", "form"),
    [
        ((np.float32, np.int32), "record"),
        ((np.int16, np.uint8), "record"),
        pytest.param((np.float32, np.int64), "record", marks=pytest.mark.sanitize),
        ((np.int8, np.int8), "axis"),
        ((np.float64, np.float64), "axis"),
    ],
)
def test_fields_that_depend_on_each_other_are_swapped_together(kernel_backend, rng, dt, form):
    add, record = atomic.add(Best(*dt)), np.dtype(list(zip("ab", dt)), align=True)
    if (
        record.itemsize > 8
        and kernel_backend.name != "emulator"
        and cuda.get_current_device().compute_capability < (9, 0)
    ):
        pytest.skip("needs sm_90")

    def kernel(scores, owners, index, out):
        add(out, index[cuda.grid(1)], (scores[cuda.grid(1)], owners[cuda.grid(1)]))

    scores, owners, index = rng.integers(0, 9, COUNT), rng.integers(0, 99, COUNT), rng.integers(0, PLACES, COUNT)
    out = np.array([Best.zero] * PLACES, record)
    given = out if form == "record" else out.view(dt[0]).reshape(PLACES, 2)
    run_kernel(kernel_backend, kernel, BLOCKS, THREADS, scores, owners, index, given)
    best = [max(zip(scores[index == k], -owners[index == k])) for k in range(PLACES)]
    assert out.tolist() == [(score, -owner) for score, owner in best]


def test_independent_fields_may_have_an_array_each(kernel_backend, rng):
    add = atomic.add(SumAndMax)

    def kernel(x, sums, largest):
        add((sums, largest), cuda.grid(1) % PLACES, (x[cuda.grid(1)], x[cuda.grid(1)]))

    x, sums, largest = rng.integers(0, 999, COUNT), np.zeros(PLACES, np.float32), np.zeros(PLACES, np.int16)
    run_kernel(kernel_backend, kernel, BLOCKS, THREADS, x, sums, largest)
    assert (sums == x.reshape(-1, PLACES).sum(0)).all() and (largest == x.reshape(-1, PLACES).max(0)).all()


add_four = atomic.add(rings.PlusTimes(np.float32), items=4)


def four_columns(x, rows, columns, out, step):
    t = cuda.grid(1)
    add_four(out[:, ::step], (rows[t], columns[t]), (x[t, 0], x[t, 1], x[t, 2], x[t, 3]))


@pytest.mark.sanitize
@pytest.mark.parametrize("step", [1, 2])
def test_several_items_whether_or_not_they_are_aligned(kernel_backend, rng, step):
    x, rows, columns = (rng.integers(0, 5, shape) for shape in ((COUNT, 4), COUNT, COUNT))
    out, expected = np.zeros((2, 5, 16), np.float32)
    run_kernel(kernel_backend, four_columns, BLOCKS, THREADS, x, rows, columns, out, step)
    np.add.at(expected[:, ::step], (rows[:, None], columns[:, None] + np.arange(4)), x)
    assert (out == expected).all()


def ptx_of(kernel, arch, *arguments):
    with without_asking_the_device():
        return cuda.compile_ptx(kernel, tuple(map(typeof, arguments)), cc=divmod(arch, 10))[0]


@pytest.mark.parametrize("arch", [75, 90])
def test_a_proven_sum_takes_the_cards_instruction(arch):
    numbers = np.zeros(1, np.int64)
    ptx = ptx_of(four_columns, arch, np.zeros((1, 4)), numbers, numbers, np.zeros((1, 4), np.float32), 1)
    assert "red.global.add.f32" in ptx and ".cas." not in ptx
    assert ("red.global.add.v4.f32" in ptx) == (arch >= 90)
    gpu_compiler.assemble(ptx, arch)


def test_sixteen_bytes_need_a_newer_card():
    add = atomic.add(Best(np.int64, np.int64))

    def kernel(out):
        add(out, 0, (1, 2))

    gpu_compiler.assemble(ptx_of(kernel, 90, np.zeros((1, 2), np.int64)), 90)
    with pytest.raises(coopkit.RingError, match="16 bytes needs sm_90"):
        ptx_of(kernel, 80, np.zeros((1, 2), np.int64))


@pytest.mark.parametrize(
    ("ring", "words"), [(Compose, "Compose does not commute"), (Best(np.float64, np.complex128), "has 24 bytes")]
)
def test_a_ring_is_refused_by_the_factory(ring, words):
    if isinstance(ring, Best):
        ring.add, ring.commutative = lambda a, b: a if a[0] > b[0] else b, True
    with pytest.raises(coopkit.RingError, match=words):
        atomic.add(ring)


@pytest.mark.parametrize(
    ("ring", "array", "index", "value", "words"),
    [
        (rings.Affine, np.zeros((2, 2)), 0, (1, 2), "does not commute"),
        (Saturating, np.zeros(2, np.int32), 0, 1, "has dt uint32, so an atomic cannot add it into"),
        (Saturating, np.zeros(2, np.uint32), 0, 1.5, "cannot take float64"),
        (Saturating, np.zeros(2, np.uint32), 0.0, 1, "the index must be an integer"),
        (Saturating, np.zeros((2, 2), np.uint32), 0, 1, "must have an axis for each"),
        (Best(np.int32, np.int32), (np.zeros(2, np.int32),) * 2, 0, (1, 2), "must lie side by side"),
        (Best(np.int8, np.int32), np.zeros(2, "i1,i4"), 0, (1, 2), "align=True"),
        (SumAndMax, np.zeros(2, "f4,i2"), 0, (1, 2), "align=True"),
    ],
)
def test_a_call_is_refused_as_it_compiles(ring, array, index, value, words):
    add = atomic.add(ring)

    def kernel(array, index, value):
        add(array, index, value)

    with pytest.raises((TypingError, coopkit.RingError), match=words):
        ptx_of(kernel, 90, array, index, value)


def misuse(backend, case):
    if case in ("row", "column", "negative"):
        row, column = {"row": (2, 0), "column": (0, 5), "negative": (0, -1)}[case]
        arguments = np.zeros((1, 4), np.int64), np.array([row]), np.array([column]), np.zeros((2, 8), np.float32), 1
        return run_kernel(backend, four_columns, 1, 1, *arguments)
    add, add_pair = atomic.add(NoDebts), atomic.add(Best(np.int32, np.int32))

    def local(out):
        add(cuda.local.array(2, np.int64), 0, 1)

    def fails(out):
        add(out, 0, out[1] - 1)

    def pair(out):
        add_pair(out[:, 1:], 0, (1, 2))

    out = np.zeros((2, 3 if case == "misaligned" else 4), np.int32)
    kernel = {"local": local, "fails": fails}.get(case, pair)
    run_kernel(backend, kernel, 1, 1, out if kernel is pair else np.zeros(2, np.int64))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("row", "the index is out of range"),
        ("column", "the index is out of range"),
        ("negative", "the index is out of range"),
        ("local", "neither in global nor in shared memory"),
        ("fails", "ring NoDebts: add raised ValueError: a debt"),
        ("fields", "last axis must be a state's 2 fields"),
        ("misaligned", "not aligned to 8 bytes"),
    ],
)
def test_misuse_traps_and_names_the_cause(kernel_backend, case, words):
    assert words in message_of_trap(kernel_backend, misuse, case)
