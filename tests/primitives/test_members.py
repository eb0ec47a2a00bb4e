"""`coopkit.thread.members`, and the tiles that a load returns."""

import numpy as np
import pytest
from numba import TypingError, cuda

import coopkit
import rings
from coopkit import block, thread, warp

from ..support.backends import EMULATOR
from ..support.kernels import run_kernel
from ..support.traps import message_of_trap


@pytest.mark.parametrize(
    ("ring", "dtype"),
    [
        (rings.Welford, np.float32),
        (rings.ArgMin, np.int8),
        (rings.LogSumExp, np.float64),
        (rings.PlusTimes, np.float16),
    ],
)
def test_a_thread_reduces_as_the_library_does(kernel_backend, rng, ring, dtype):
    """A sum of 16-bit floats would stall at 2048 if each step rounded."""
    members, store = thread.members(ring(dtype)), warp.store(None, width=1)

    def kernel(x, out):
        total = members.zero()
        for k in range(len(x)):
            total = members.add(total, members.lift(x[k], k))
        store(out, members.finish(total))

    x = rng.integers(0, 2, 5000).astype(dtype)
    x[77] = -3
    expected = coopkit.reduce(x, ring(dtype), keepdims=True)
    out = tuple(map(np.zeros_like, expected)) if isinstance(expected, tuple) else np.zeros_like(expected)
    run_kernel(kernel_backend, kernel, 1, 1, x, out)
    np.testing.assert_allclose(out, expected, rtol=1e-4)


def test_a_ring_without_a_dtype_follows_its_arguments_item_by_item(kernel_backend):
    tropical, affine = thread.members(rings.MinPlus), thread.members(rings.Affine)

    def kernel(x, out):
        out[0], out[1], out[2] = tropical.mul(x[0], (x[1], x[2], np.inf))
        out[3], out[4] = tropical.add((x[0], x[2]), (x[1], x[1]))
        (out[5], out[6]), (out[7], out[8]) = affine.add(((x[0], x[1]), (x[1], x[2])), (x[2], x[0]))

    out = np.zeros(9)
    run_kernel(kernel_backend, kernel, 1, 1, np.array([2.0, 3.0, 5.0]), out)
    assert out.tolist() == [5, 7, np.inf, 2, 3, 10, 17, 15, 27]


def divided(a, b):
    if b == 0:
        raise ZeroDivisionError("by 0")
    return a // b


class Inverses:
    dt, zero = np.int64, 0

    @staticmethod
    def add(a, b):
        return a + b

    @staticmethod
    def mul(a, b):
        return divided(a, b)

    @staticmethod
    def lift(x, position):
        return divided(60, x) + 1000 * position

    @staticmethod
    def finish(state):
        return divided(60, state)


inverses = thread.members(Inverses)


def failing(backend, member):
    load = warp.load(Inverses, width=1, lift=True)
    call = {
        "lift": lambda x: inverses.lift(x[0], 1),
        "mul": lambda x: inverses.mul(1, x[0]),
        "finish": lambda x: inverses.finish(x[0]),
        "load": lambda x: load(x),
        "start": lambda x: load(x, start=x[0] - 1),
    }[member]
    function = cuda.jit(device=True)(call)

    def kernel(x):
        x[0] = function(x)

    run_kernel(backend, kernel, 1, 1, np.zeros(1, np.int64))


@pytest.mark.parametrize(
    ("member", "words"),
    [
        ("lift", "lift raised"),
        ("mul", "mul raised"),
        ("finish", "finish raised"),
        ("load", "lift raised"),
        ("start", "negative"),
    ],
)
def test_a_failure_traps(kernel_backend, member, words):
    assert words in message_of_trap(kernel_backend, failing, member)


untyped, integers = thread.members(rings.Max), thread.members(rings.ArgMax(np.int32))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: untyped.zero(), coopkit.RingError, "no zero until it has a dtype"),
        (lambda x: integers.mul((1, 2), (1, 2)), coopkit.RingError, "no member 'mul'"),
        (lambda x: inverses.lift(1), TypingError, "needs the item's position"),
        (lambda x: inverses.add(1, 0.5), TypingError, "cannot take float64"),
        (lambda x: inverses.add((1, 2), (1, 2, 3)), TypingError, "3 item"),
        (lambda x: inverses.add(x, 1), TypingError, "takes values"),
    ],
)
def test_a_call_is_refused_as_it_compiles(call, error, words):
    function = cuda.jit(device=True)(call)

    def kernel(x):
        function(x)

    with pytest.raises(error, match=words):
        run_kernel(EMULATOR, kernel, 1, 1, np.zeros(1, np.int64))


@pytest.mark.parametrize(
    ("threads", "items", "striped", "dtype"),
    [
        pytest.param(64, 16, False, np.int32, marks=pytest.mark.sanitize),
        (64, 32, False, np.int8),
        (64, 16, False, np.int64),
        (32, 6, False, np.int64),
        (40, 8, False, np.int32),
        (32, 3, True, np.int16),
    ],
)
def test_tiles_are_lifted_from_any_start_and_padding_cannot_fail(kernel_backend, rng, threads, items, striped, dtype):
    options = {"items_per_thread": items, "striped": striped}
    lift, load = (
        block.load(Inverses, threads, lift=True, prefetch=1, **options),
        block.load(dtype, threads, streaming=True, **options),
    )
    store, size = block.store(None, threads, **options), threads * items

    def kernel(x, start, held, copy):
        states = lift(x, start=start)
        for k in range(items):
            held[cuda.threadIdx.x, k] = states[k]
        store(copy, load(x, start=start), start=start)

    x = rng.integers(1, 60, 3 * size).astype(dtype)
    for start in (0, 1, size - 16, 2 * size + 16, 3 * size - 5, 4 * size):
        held, copy = np.full((threads, items), -1), np.zeros_like(x)
        run_kernel(kernel_backend, kernel, 1, threads, x, start, held, copy)
        expected = np.pad(60 // x + 1000 * np.arange(len(x)), (0, 2 * size))[start : start + size]
        assert ((held.T if striped else held).ravel() == expected).all()
        assert (copy == np.where(abs(np.arange(len(x)) - start - (size - 1) / 2) < size / 2, x, 0)).all()


def test_returned_items_have_the_rings_dtype_so_that_the_padding_fits(kernel_backend):
    load = warp.load(rings.Min(np.int64), width=1, items_per_thread=2)

    def kernel(x, out):
        out[0], out[1] = load(x)

    out = np.zeros(2, np.int64)
    run_kernel(kernel_backend, kernel, 1, 1, np.array([7], np.int8), out)
    assert out.tolist() == [7, 2**63 - 1]
    with pytest.raises(Exception, match="cannot take"):  # each compiler has a TypingError of its own
        run_kernel(kernel_backend, kernel, 1, 1, np.array([0.5]), out)
