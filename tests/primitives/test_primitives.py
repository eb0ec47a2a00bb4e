"""`coopkit.warp` and `coopkit.block` inside users' kernels."""

import itertools
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba import cuda

import coopkit
import rings
from coopkit._compiler.user_kernels import without_asking_the_device

from ..support.backends import EMULATOR
from ..support.kernels import run_kernel

MODULUS = 10007


class Compose:
    """Affine maps modulo a prime: exact, and wrong if any two items swap."""

    dt = (np.int32, np.int64)
    zero = (1, 0)

    @staticmethod
    def add(first, second):
        return first[0] * second[0] % MODULUS, (second[0] * first[1] + second[1]) % MODULUS


def maps(rng, count):
    return rng.integers(1, MODULUS, count, dtype=np.int32), rng.integers(0, MODULUS, count)


def running(a, b, start=Compose.zero):
    """Every prefix, the empty one first."""
    return np.array(list(itertools.accumulate(zip(a.tolist(), b.tolist()), Compose.add, initial=start)))


def combining_kernel(reduce, inclusive, exclusive):
    def kernel(a, b, valid, out):
        t = cuda.threadIdx.x + cuda.blockDim.x * (cuda.threadIdx.y + cuda.blockDim.y * cuda.threadIdx.z)
        item = a[t], b[t]
        out[t, 0, 0], out[t, 0, 1] = reduce(item)
        out[t, 1, 0], out[t, 1, 1] = reduce(item, valid)
        out[t, 2, 0], out[t, 2, 1] = inclusive(item)
        (out[t, 3, 0], out[t, 3, 1]), (out[t, 4, 0], out[t, 4, 1]) = exclusive(item, valid, prefix=(3, 5))

    return kernel


def check_group(a, b, valid, out):
    plain, seeded = running(a, b), running(a[:valid], b[:valid], (3, 5))
    assert (out[:, 0] == plain[-1]).all()
    assert (out[:, 1] == plain[min(valid, len(a))]).all()
    assert (out[:, 2] == plain[1:]).all()
    assert (out[:, 3] == seeded[np.minimum(np.arange(len(a)), valid)]).all()
    assert (out[:, 4] == seeded[-1]).all()


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", [1, 7, 32, 33, 41, 192, 300, 512, 1024, (5, 9), (4, 6, 8)], ids=str)
def test_blocks_of_any_shape_keep_order(kernel_backend, rng, shape):
    threads = int(np.prod(shape))
    exclusive = coopkit.block.scan(Compose, shape, exclusive=True, total=True)
    kernel = combining_kernel(coopkit.block.reduce(Compose, shape), coopkit.block.scan(Compose, shape), exclusive)
    for valid in {0, threads // 2 + 1, threads + 9}:
        a, b, out = *maps(rng, threads), np.zeros((threads, 5, 2), np.int64)
        run_kernel(kernel_backend, kernel, 1, shape, a, b, valid, out)
        check_group(a, b, valid, out)


@pytest.mark.parametrize("width", [1, 2, 5, 8, 24, 32])
def test_logical_warps_keep_order_even_where_the_block_ends(kernel_backend, rng, width):
    exclusive = coopkit.warp.scan(Compose, width=width, exclusive=True, total=True)
    kernel = combining_kernel(
        coopkit.warp.reduce(Compose, width=width), coopkit.warp.scan(Compose, width=width), exclusive
    )
    threads, valid = 75, width // 2 + 1
    a, b, out = *maps(rng, threads), np.zeros((threads, 5, 2), np.int64)
    run_kernel(kernel_backend, kernel, 1, threads, a, b, valid, out)
    for warp in range(0, threads, 32):
        for first in range(warp, min(warp + 32, threads), width):
            group = slice(first, min(first + width, warp + 32))
            check_group(a[group], b[group], valid, out[group])


@pytest.mark.parametrize(
    ("ring", "dtype", "oracle"),
    [
        (rings.PlusTimes, np.int8, np.add),
        (rings.PlusTimes, np.uint32, np.add),
        (rings.PlusTimes, np.int64, np.add),
        (rings.PlusTimes, np.float16, np.add),
        (rings.PlusTimes, np.complex128, np.add),
        (rings.Min, np.int16, np.minimum),
        (rings.Min, np.uint8, np.minimum),
        (rings.Max, np.int32, np.maximum),
        (rings.Max, np.float64, np.maximum),
        (rings.BitsetRing, np.uint64, np.bitwise_or),
        (rings.XorAnd(np.int64), np.int64, np.bitwise_xor),
        (rings.Boolean, np.bool_, np.logical_or),
    ],
)
@pytest.mark.parametrize("threads", [41, 384])
def test_every_kind_of_value(kernel_backend, rng, ring, dtype, oracle, threads):
    everyone, first_only = (coopkit.block.reduce(ring, threads, broadcast=each) for each in (True, False))

    def kernel(x, valid, out):
        t = cuda.threadIdx.x
        out[t] = everyone(x[t], valid)
        total = first_only(x[t])
        if t == 0:
            out[threads] = total

    x, out = rng.integers(-3, 4, threads).astype(dtype), np.zeros(threads + 1, dtype)
    if oracle in (np.bitwise_or, np.logical_or):
        x[:] = 0
        x[[5, 39]] = np.array([2**63 + 1, 2**40], np.uint64).astype(dtype)
    run_kernel(kernel_backend, kernel, 1, threads, x, 37, out)
    assert (out[:-1] == oracle.reduce(x[:37], dtype=dtype)).all()
    assert out[-1] == oracle.reduce(x, dtype=dtype)


@pytest.mark.sanitize
@pytest.mark.parametrize("threads", [41, 96, 512])
def test_calls_in_a_loop_need_no_barrier(kernel_backend, threads):
    ring = rings.PlusTimes(np.int32)
    scan, reduce = coopkit.block.scan(ring, threads), coopkit.block.reduce(ring, threads)
    first_only = coopkit.block.reduce(ring, threads, broadcast=False)

    def kernel(out):
        t = cuda.threadIdx.x
        for k in range(1, 51):
            out[0, k - 1, t] = scan(k)
        for k in range(1, 51):
            out[1, k - 1, t] = reduce(k * (t + 1))
        for k in range(1, 51):
            out[2, k - 1, t] = first_only(k)

    out, k = np.zeros((3, 50, threads), np.int32), np.arange(1, 51)[:, None]
    run_kernel(kernel_backend, kernel, 1, threads, out)
    assert (out[0] == k * np.arange(1, threads + 1)).all()
    assert (out[1] == k * threads * (threads + 1) // 2).all()
    assert (out[2, :, :1] == k * threads).all()


def test_one_logical_warp_may_call_alone(kernel_backend):
    reduce = coopkit.warp.reduce(rings.PlusTimes(np.int32), width=8)

    def kernel(out):
        lane = cuda.threadIdx.x
        out[0, lane] = reduce(lane)
        if 8 <= lane < 16:
            out[1, lane] = reduce(lane)

    out = np.zeros((2, 32), np.int32)
    run_kernel(kernel_backend, kernel, 1, 32, out)
    assert out.tolist() == [np.repeat(each, 8).tolist() for each in ([28, 92, 156, 220], [0, 92, 0, 0])]


def test_empty_states_merge(kernel_backend):
    reduce = coopkit.block.reduce(rings.Welford(np.float32), 64)

    def kernel(out):
        t = cuda.threadIdx.x
        out[t, 0], out[t, 1], out[t, 2] = reduce(
            (1, 2.0, 0.0) if t == 9 else (1, 4.0, 0.0) if t == 50 else (0, 0.0, 0.0)
        )

    out = np.zeros((64, 3), np.float32)
    run_kernel(kernel_backend, kernel, 1, 64, out)
    assert (out == [2, 3, 2]).all()


@pytest.mark.parametrize("options", [{"opt": False}, {"debug": True, "opt": False}, {"lineinfo": True}], ids=str)
def test_unoptimised_builds(kernel_backend, options):
    scan = coopkit.warp.scan(rings.Max(np.float32))
    reduce = coopkit.block.reduce(rings.PlusTimes(np.int32), 64)

    def kernel(x, out):
        t = cuda.threadIdx.x
        out[t] = scan(x[t]) + reduce(t)

    x, out = np.arange(64, dtype=np.float32) * 7 % 23, np.zeros(64, np.float32)
    run_kernel(kernel_backend, kernel, 1, 64, x, out, **options)
    assert (out == np.maximum.accumulate(x.reshape(2, 32), axis=1).ravel() + 2016).all()


@pytest.mark.sanitize
@pytest.mark.parametrize(("scope", "size"), [(coopkit.block, {"threads_per_block": 48}), (coopkit.warp, {"width": 32})])
@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 4), (np.uint8, 16), (np.int64, 3)])
def test_tiles_in_a_loop_with_a_running_prefix(kernel_backend, rng, scope, size, dtype, count):
    ring, (threads,) = rings.PlusTimes(dtype), size.values()
    load, store, reduce = (
        each(ring, **size, items_per_thread=count) for each in (scope.load, scope.store, scope.reduce)
    )
    scan = scope.scan(ring, **size, items_per_thread=count, total=True)

    def kernel(x, skip, step, out, sums):
        items, prefix, source = cuda.local.array(count, dtype), dtype(0), x[skip::step]
        for start in range(0, source.size, threads * count):
            load(source[start:], items)
            sums[start // (threads * count)] = reduce(items)
            items, prefix = scan(items, prefix=prefix)
            store(out[skip + start :], items, source.size - start)

    x = rng.integers(0, 9, 5 * threads * count + 7).astype(dtype)
    for skip, step in ((0, 1), (1, 1), (0, 2)):
        source, out, sums = x[skip::step], np.full(x.size + 8, 77, dtype), np.zeros(6, dtype)
        run_kernel(kernel_backend, kernel, 1, threads, x, skip, step, out, sums)
        assert out.tolist() == [77] * skip + source.cumsum(dtype=dtype).tolist() + [77] * (
            out.size - skip - source.size
        )
        tiles = np.add.reduceat(source, np.arange(0, source.size, threads * count), dtype=dtype)
        assert (sums[: tiles.size] == tiles).all()


def test_a_tuple_ring_with_several_items(kernel_backend, rng):
    load, store = (each(Compose, 40, items_per_thread=2) for each in (coopkit.block.load, coopkit.block.store))
    scan, reduce = (each(Compose, 40, items_per_thread=2) for each in (coopkit.block.scan, coopkit.block.reduce))

    def kernel(a, b, totals):
        items = cuda.local.array(2, np.int32), cuda.local.array(2, np.int64)
        load((a, b), items)
        totals[0], totals[1] = reduce(((items[0][0], items[1][0]), (items[0][1], items[1][1])), 51)
        store((a, b), scan(items))

    (a, b), totals = maps(rng, 77), np.zeros(2, np.int64)
    expected = running(a, b)
    run_kernel(kernel_backend, kernel, 1, 40, a, b, totals)
    assert (np.stack([a, b], 1) == expected[1:]).all()
    assert (totals == expected[51]).all()


def test_striped_loads_pad_with_the_identity(kernel_backend):
    load = coopkit.block.load(rings.Min(np.float32), 8, items_per_thread=2, striped=True)

    def kernel(x, out):
        load(x, out[cuda.threadIdx.x], 11)

    out = np.zeros((8, 2), np.float32)
    run_kernel(kernel_backend, kernel, 1, 8, np.arange(16, dtype=np.float32), out)
    assert out.T.ravel().tolist() == [*range(11), *[np.inf] * 5]


@pytest.mark.parametrize(("scope", "size"), [(coopkit.block, {"threads_per_block": 64}), (coopkit.warp, {"width": 32})])
def test_valid_counts_the_array_in_a_load_and_the_threads_items_in_a_reduce(kernel_backend, scope, size):
    ring, (threads,) = rings.PlusTimes(np.int32), size.values()
    load = scope.load(ring, **size, items_per_thread=4, striped=True)
    reduce = scope.reduce(ring, **size, items_per_thread=4)

    def kernel(x, valid, out):
        items = cuda.local.array(4, np.int32)
        load(x, items, valid)
        out[0, cuda.threadIdx.x] = reduce(items)
        load(x, items)
        out[1, cuda.threadIdx.x] = reduce(items, valid)

    x, out = np.arange(4 * threads, dtype=np.int32), np.zeros((2, threads), np.int32)
    run_kernel(kernel_backend, kernel, 1, threads, x, 101, out)
    assert (out[0] == x[:101].sum()).all()
    assert (out[1] == x.reshape(4, threads).T.ravel()[:101].sum()).all()


def exchanges_correctly(backend, barrier_before_load, barrier_after_load):
    store = coopkit.block.store(np.int32, 96, items_per_thread=4, striped=True)
    load = coopkit.block.load(np.int32, 96, items_per_thread=4)

    def kernel(tiles, before, after):
        shared = cuda.shared.array(384, np.int32)
        for tile in range(tiles.shape[0]):
            store(shared, tiles[tile, cuda.threadIdx.x])
            if before:
                cuda.syncthreads()
            load(shared, tiles[tile, cuda.threadIdx.x])
            if after:
                cuda.syncthreads()

    blocked = np.arange(9 * 384, dtype=np.int32).reshape(9, 96, 4)
    tiles = blocked.reshape(9, 4, 96).transpose(0, 2, 1).copy()
    run_kernel(backend, kernel, 1, 96, tiles, int(barrier_before_load), int(barrier_after_load))
    return (tiles == blocked).all()


@pytest.mark.sanitize
def test_an_exchange_through_shared_memory(kernel_backend):
    assert exchanges_correctly(kernel_backend, True, True)


@pytest.mark.parametrize("barriers", [(False, True), (True, False)])
def test_the_emulator_shows_that_an_exchange_needs_both_barriers(barriers):
    assert not exchanges_correctly(EMULATOR, *barriers)


_WRONG_SIZE = """
import numpy as np, coopkit
from numba import cuda
from tests.support import backends
from tests.support.kernels import run_kernel
combine = coopkit.block.{primitive}(None, 64)
def kernel(out):
    out[cuda.threadIdx.x] = combine(1)
run_kernel(backends.{backend}, kernel, 40, {threads}, np.zeros(128, np.int64))
"""


@pytest.mark.parametrize(("primitive", "threads"), [("reduce", 32), ("scan", 96)])
def test_another_block_size_prints_the_cause_and_traps(kernel_backend, request, primitive, threads):
    program = _WRONG_SIZE.format(primitive=primitive, threads=threads, backend=kernel_backend.name.upper())
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=request.config.rootpath)
    assert done.returncode != 0
    assert done.stdout.count(f"block.{primitive} was built for 64 threads per block") == 1


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: coopkit.block.reduce(Compose, 1025), ValueError, "threads_per_block must be from 1 to 1024"),
        (lambda: coopkit.block.reduce(Compose, (64, 32)), ValueError, "not 2048"),
        (lambda: coopkit.block.scan(Compose, 2.5), TypeError, "threads_per_block must be an integer"),
        (lambda: coopkit.block.scan(Compose, 32, items_per_thread=0), ValueError, "items_per_thread"),
        (lambda: coopkit.warp.reduce(Compose, width=33), ValueError, "width must be from 1 to 32"),
        (
            lambda: coopkit.warp.scan(type("Half", (), {"dt": np.int32, "zero": 0})),
            coopkit.RingError,
            "Half has no member 'add'",
        ),
        (lambda: coopkit.block.load("text", 32), TypeError, "not a supported scalar type"),
    ],
)
def test_factories_refuse_bad_arguments(make, error, words):
    with pytest.raises(error, match=words):
        make()


@pytest.mark.parametrize(("count", "words"), [(1, "cannot take float64"), (2, "built for 2 item")])
def test_calls_refuse_values_that_do_not_fit(count, words):
    reduce = coopkit.warp.reduce(rings.PlusTimes(np.int32), items_per_thread=count)

    def kernel(x):
        x[0] = reduce(x[0])

    with pytest.raises(numba.TypingError, match=words), without_asking_the_device():
        cuda.compile_ptx(kernel, (numba.float64[::1],), cc=(9, 0))
