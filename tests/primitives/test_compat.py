"""Code written for cuda.coop."""

import operator

import numba
import numpy as np
import pytest
from numba import cuda

from coopkit import compat as coop

from ..support.kernels import run_kernel
from ..support.traps import message_of_trap

THREADS = 72


def last_odd(a, b):
    """Associative, not commutative, and without an identity."""
    return b if b % 2 else a if a % 2 else b


def prefixes(function, values):
    return np.frompyfunc(function, 2, 1).accumulate(np.array(values, object)).tolist()


@pytest.mark.sanitize
def test_every_form_of_reduce(kernel_backend, rng):
    single = coop.block.reduce(numba.int32, THREADS, last_odd)
    several = coop.block.make_reduce("int32", (8, 9), last_odd, 3, "raking")
    block_sum = coop.block.sum(np.int32, threads_in_block=THREADS)
    size = single.temp_storage_bytes
    assert single.temp_storage_alignment == 4
    warp_max = coop.warp.reduce(numba.int32, max)
    warp_sum = coop.warp.make_sum(numba.int32, threads_in_warp=8)

    def kernel(x, out):
        t, temp = cuda.threadIdx.x, cuda.shared.array(size, np.uint8)
        value = x[t, 0]
        out[t, 0], out[t, 1] = single(value), single(temp, value)
        out[t, 2], out[t, 3] = single(value, 35), single(temp, value, 35)
        out[t, 4], out[t, 5] = several(x[t]), several(temp, x[t])
        out[t, 6] = block_sum(value)
        out[t, 7] = warp_max(value)
        out[t, 8] = warp_sum(temp, value)

    x = rng.integers(-999, -1, (THREADS, 3), dtype=np.int32)
    out = np.zeros((THREADS, 9), np.int32)
    run_kernel(
        kernel_backend, kernel, 1, THREADS, x, out, **({"link": single.files} if kernel_backend.name == "gpu" else {})
    )
    column, whole = prefixes(last_odd, x[:, 0]), prefixes(last_odd, x.ravel())[-1]
    assert out[0, :7].tolist() == [column[-1]] * 2 + [column[34]] * 2 + [whole] * 2 + [x[:, 0].sum()]
    assert out[::32, 7].tolist() == np.maximum.reduceat(x[:, 0], [0, 32, 64]).tolist()
    assert out[::8, 8].tolist() == x[:, 0].reshape(-1, 8).sum(1).tolist()


def test_scans_of_one_item(kernel_backend, rng):
    exclusive_sum = coop.block.exclusive_sum(numba.int32, THREADS, 1)
    inclusive_sum = coop.block.make_inclusive_sum("np.int32", THREADS, 1)
    exclusive = coop.block.exclusive_scan(np.int32, THREADS, last_odd, 1)
    inclusive = coop.block.scan(np.int32, THREADS, 1, None, "inclusive", "max")
    warp_sum = coop.warp.exclusive_sum(numba.int32, 8)
    assert inclusive_sum.temp_storage_alignment == 16

    def kernel(x, out):
        t, temp = cuda.threadIdx.x, cuda.shared.array(16, np.uint8)
        out[0, t], out[1, t] = exclusive_sum(x[t]), inclusive_sum(temp, x[t])
        out[2, t], out[3, t] = exclusive(x[t]), exclusive(temp, x[t], 1)
        out[4, t], out[5, t] = inclusive(x[t]), warp_sum(temp, x[t])

    x, out = rng.integers(-999, -1, THREADS, dtype=np.int32), np.zeros((6, THREADS), np.int32)
    run_kernel(kernel_backend, kernel, 1, THREADS, x, out)
    assert (out[0] == x.cumsum() - x).all() and (out[1] == x.cumsum()).all()
    assert out[2, 1:].tolist() == prefixes(last_odd, x)[:-1]
    assert out[3].tolist() == prefixes(last_odd, [1, *x])[:-1]
    assert (out[4] == np.maximum.accumulate(x)).all()
    assert (out[5] == x.reshape(-1, 8).cumsum(1).ravel() - x).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_load_scan_and_store_several_items(kernel_backend, rng, dtype):
    load = coop.block.load(dtype, THREADS, 4, "warp_transpose")
    striped = coop.block.make_load(dtype, THREADS, 4, "striped")
    store = coop.block.store(dtype, THREADS, 4)
    total = coop.block.inclusive_sum(dtype, THREADS, 4)
    xor = coop.block.exclusive_scan(dtype, THREADS, np.bitwise_xor, 4, initial_value=0)

    def kernel(x, out):
        items = cuda.local.array(4, dtype)
        scanned = cuda.local.array(4, dtype)
        temp = cuda.shared.array(16, np.uint8)
        load(x, items)
        xor(temp, items, scanned, 5)
        store(out[0], scanned)
        total(items, items)
        store(temp, out[1], items)
        striped(temp, x, items)
        store(out[2], items)

    x, out = rng.integers(0, 99, 4 * THREADS).astype(dtype), np.zeros((3, 4 * THREADS), dtype)
    run_kernel(kernel_backend, kernel, 1, THREADS, x, out)
    assert out[0].tolist() == prefixes(operator.xor, [5, *x])[:-1]
    assert (out[1] == x.cumsum(dtype=dtype)).all()
    assert (out[2] == x.reshape(4, THREADS).T.ravel()).all()


class Halving:
    """The prefix of a tile is half of everything before it."""

    def __call__(state, total):
        before = state[0]
        state[0] = before + total
        return before // 2


HALVING = coop.StatefulFunction(Halving, numba.int64)


@pytest.mark.sanitize
def test_prefix_callbacks(kernel_backend, rng):
    single = coop.block.exclusive_sum(np.int32, THREADS, 1, HALVING)
    several = coop.block.make_inclusive_scan(np.int32, THREADS, "max", 2, prefix_op=HALVING)

    def kernel(x, out):
        t, temp = cuda.threadIdx.x, cuda.shared.array(16, np.uint8)
        sums, maxima = cuda.local.array(1, np.int64), cuda.local.array(1, np.int64)
        sums[0] = maxima[0] = 10 + t  # only the first thread's counts
        for tile in range(0, x.shape[0], 2):
            out[tile, t] = single(x[tile, t, 0], sums)
            out[tile + 1, t] = single(temp, x[tile + 1, t, 0], sums)
            several(x[tile, t], x[tile, t], maxima)
            several(temp, x[tile + 1, t], x[tile + 1, t], maxima)

    given, out = rng.integers(0, 999, (4, THREADS, 2), np.int32), np.zeros((4, THREADS), np.int32)
    x, firsts, flat = given.copy(), given[..., 0], given.reshape(4, -1)
    run_kernel(kernel_backend, kernel, 1, THREADS, x, out)
    sums, maxima = ((10 + each.cumsum() - each)[:, None] // 2 for each in (firsts.sum(1), flat.max(1)))
    assert (out == sums + firsts.cumsum(1) - firsts).all()
    assert (x.reshape(4, -1) == np.maximum(maxima, np.maximum.accumulate(flat, 1))).all()


def test_every_form_of_sort(kernel_backend, rng):
    merge = coop.block.merge_sort_keys(np.int16, (8, 9), 2, lambda a, b: a > b)
    in_warp = coop.warp.make_merge_sort_keys(numba.int16, 2, lambda a, b: a < b, 8)
    radix = coop.block.radix_sort_keys(np.int16, THREADS, 2)
    descending = coop.block.make_radix_sort_keys_descending(np.int16, THREADS, 2)

    def kernel(x):
        t, temp = cuda.threadIdx.x, cuda.shared.array(16, np.uint8)
        merge(x[0, t])
        in_warp(temp, x[1, t])
        radix(temp, x[2, t])
        radix(x[3, t], 3, 7)
        descending(temp, x[4, t], 12, 16)

    keys = rng.integers(-(2**15), 2**15, 2 * THREADS, np.int16)
    x = np.tile(keys.reshape(THREADS, 2), (5, 1, 1))
    run_kernel(kernel_backend, kernel, 1, THREADS, x)
    assert x.reshape(5, -1).tolist() == [
        sorted(keys, reverse=True),
        np.sort(keys.reshape(-1, 16)).ravel().tolist(),
        sorted(keys),
        sorted(keys, key=lambda key: key >> 3 & 15),
        sorted(keys, key=lambda key: key >> 12, reverse=True),
    ]


def test_floats_sort_by_their_bits_and_complex_keys_come_by_pointer(kernel_backend):
    radix = coop.block.radix_sort_keys_descending(np.float64, 2, 3)
    merge = coop.block.merge_sort_keys(np.complex64, 2, 3, lambda a, b: a[0].imag < b[0].imag)

    def kernel(x, z):
        radix(x[cuda.threadIdx.x])
        merge(z[cuda.threadIdx.x])

    x, z = np.array([[-0.0, 1, -np.nan], [0.0, np.nan, -2]]), np.array([[3j, 1, 2j], [-1j, 5j, 4j]], np.complex64)
    run_kernel(kernel_backend, kernel, 1, 2, x, z)
    assert x.tobytes() == np.array([np.nan, 1, -0.0, 0.0, -2, -np.nan]).tobytes()
    assert z.ravel().tolist() == [-1j, 1, 2j, 3j, 4j, 5j]


def too_many_bits(backend):
    radix = coop.block.radix_sort_keys(np.int8, 1, 1)

    def kernel(x):
        radix(x, 0, 9)

    run_kernel(backend, kernel, 1, 1, np.zeros(1, np.int8))


def test_bits_past_the_key_trap(kernel_backend):
    assert "end_bit <= 8" in message_of_trap(kernel_backend, too_many_bits)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_every_form_of_exchange(kernel_backend, dtype):
    exchange = coop.block.make_exchange(coop.block.BlockExchangeType.StripedToBlocked, dtype, THREADS, 3)

    def kernel(x):
        t, temp = cuda.threadIdx.x, cuda.shared.array(16, np.uint8)
        exchange(x[0, t], x[1, t])
        exchange(temp, x[0, t], x[2, t])
        exchange(x[0, t])
        exchange(temp, x[3, t])

    x, blocked = np.zeros((4, THREADS, 3), dtype), np.arange(3 * THREADS)
    x[[0, 3]] = blocked.reshape(3, THREADS).T
    run_kernel(kernel_backend, kernel, 1, THREADS, x)
    assert (x.reshape(4, -1) == blocked).all()


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: coop.block.sum(np.int32, 32, algorithm="quick"), ValueError, "algorithm"),
        (lambda: coop.block.scan(np.int32, 32, 1, mode="both"), ValueError, "mode"),
        (lambda: coop.block.scan(np.int32, 32, 1, scan_op="-"), ValueError, "scan_op"),
        (lambda: coop.block.inclusive_sum(np.int32, 32, 0), ValueError, "items_per_thread"),
        (lambda: coop.block.scan(np.int32, 32, 2, initial_value=1), ValueError, "initial_value"),
        (lambda: coop.block.inclusive_scan(np.int32, 32, "max", 1, initial_value=1), ValueError, "initial_value"),
        (lambda: coop.block.exclusive_sum(np.int32, 32, 1, prefix_op=object()), TypeError, "StatefulFunction"),
        (lambda: coop.block.reduce(np.int32, 32, max, methods={}), NotImplementedError, "tuple dt"),
        (lambda: coop.block.exclusive_scan(np.int32, 32, "max", 1, 0, HALVING), ValueError, "prefix callback"),
        (lambda: coop.warp.merge_sort_keys(np.int32, 1, last_odd, methods={}), NotImplementedError, "tuple dt"),
        (lambda: coop.block.radix_sort_keys(np.complex64, 32, 1), TypeError, "real keys"),
        (lambda: coop.block.exchange(2, np.int32, 32, 1), ValueError, "StripedToBlocked"),
        (lambda: coop.warp.sum(numba.int32)(1), NotImplementedError, "runs only in a compiled kernel"),
    ],
)
def test_what_is_refused(make, error, words):
    with pytest.raises(error, match=words):
        make()
