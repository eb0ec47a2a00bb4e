"""Numba's intrinsics give on the emulator what they give on a card: each test runs on both."""

import math

import numpy as np
import pytest
from numba import cuda
from numba.cuda import libdevice
from numba.cuda.bf16 import bfloat16

from ..support.kernels import run_kernel

FULL = 0xFFFFFFFF
LANES = np.arange(32)
TABLE = np.arange(10, 20, dtype=np.int16)


def mask_of(flags):
    return sum(1 << int(lane) for lane in np.flatnonzero(flags))


def test_indices_in_three_dimensions(device_backend):
    def kernel(out):
        (x, y, z), height = cuda.grid(3), cuda.gridsize(3)[1]
        out[z, y, x] = cuda.threadIdx.y, cuda.blockIdx.z, cuda.laneid, cuda.warpsize, np.int32(height)

    out = np.zeros((4, 15, 8, 5), np.int64)
    run_kernel(device_backend, kernel, (2, 3, 2), (4, 5, 2), out)
    z, y, x = np.indices(out.shape[:3])
    expected = np.broadcast_arrays(y % 5, z // 2, (x % 4 + 4 * (y % 5) + 20 * (z % 2)) % 32, 32, 15)
    assert (out == np.stack(expected, axis=-1)).all()


def test_shuffles_votes_and_matches(device_backend):
    def kernel(x, moved, masks):
        lane = cuda.laneid
        moved[0, lane] = cuda.shfl_sync(FULL, x[lane], 37 - lane)
        moved[1, lane] = cuda.shfl_up_sync(FULL, x[lane], 3)
        moved[2, lane] = cuda.shfl_down_sync(FULL, x[lane], 5)
        moved[3, lane] = cuda.shfl_xor_sync(FULL, x[lane], 6)
        masks[0, lane] = cuda.ballot_sync(FULL, lane % 3 == 0)
        masks[1, lane] = cuda.match_any_sync(FULL, np.int64(lane % 5) << 40)
        masks[2, lane] = cuda.lanemask_lt()
        half = 0xFFFF << (lane & 16)
        masks[3, lane] = cuda.all_sync(half, lane < 20) + 2 * cuda.any_sync(half, lane > 20)
        masks[4, lane] = cuda.eq_sync(half, lane > 20)
        masks[5, lane], masks[6, lane] = cuda.match_all_sync(half, max(lane, 20))
        if lane % 4 == 1:
            masks[7, lane] = cuda.activemask()
        cuda.syncwarp()

    x, moved, masks = np.sqrt(LANES + 2.0), np.zeros((4, 32)), np.zeros((8, 32), np.uint32)
    run_kernel(device_backend, kernel, 1, 32, x, moved, masks)
    up, down = np.where(LANES < 3, LANES, LANES - 3), np.where(LANES > 26, LANES, LANES + 5)
    assert (moved == x[np.array([(37 - LANES) % 32, up, down, LANES ^ 6])]).all()
    assert masks.T.tolist() == [
        [
            mask_of(LANES % 3 == 0),
            mask_of(lane % 5 == LANES % 5),
            (1 << lane) - 1,
            *((1, 1, 0xFFFF, 1) if lane < 16 else (2, 0, 0, 0)),
            0x22222222 * (lane % 4 == 1),
        ]
        for lane in range(32)
    ]


def test_a_warp_goes_on_without_lanes_that_have_returned_or_never_were(device_backend):
    def kernel(out):
        if cuda.threadIdx.x < len(out):
            cuda.syncwarp()
            out[cuda.threadIdx.x] = cuda.ballot_sync(FULL, True)

    out = np.zeros(37, np.uint32)
    run_kernel(device_backend, kernel, 1, 40, out)
    assert out.tolist() == [FULL] * 32 + [31] * 5


def test_barriers_that_count(device_backend):
    def kernel(out):
        thread = cuda.threadIdx.x
        out[thread, 0] = cuda.syncthreads_count(thread % 3)
        for k in range(2):
            out[thread, 1 + k] = cuda.syncthreads_and(thread + k)
            out[thread, 3 + k] = cuda.syncthreads_or(k * (thread == 70))

    out = np.zeros((75, 5), np.int32)
    run_kernel(device_backend, kernel, 1, 75, out)
    assert (out == [50, 0, 1, 0, 1]).all()


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_atomics_on_integers(device_backend, dtype):
    def kernel(x, cells, olds):
        k = cuda.grid(1)
        olds[k, 0] = cuda.atomic.add(cells, 0, 1)
        cuda.atomic.sub(cells, 1, x[k])
        cuda.atomic.max(cells, 2, x[k])
        cuda.atomic.min(cells, 3, x[k])
        cuda.atomic.and_(cells, 4, x[k] | 40)
        cuda.atomic.or_(cells, 5, x[k])
        cuda.atomic.xor(cells, 6, x[k])
        cuda.atomic.inc(cells, 7, 6)
        cuda.atomic.dec(cells, 8, 6)
        olds[k, 1] = cuda.atomic.exch(cells, 9, x[k])
        olds[k, 2] = cuda.atomic.cas(cells, -1, 0, x[k])

    x, olds = np.arange(3, 203, dtype=dtype), np.zeros((200, 3), dtype)
    cells = np.array([0, 30000, 0, 99, 255, 0, 0, 0, 0, 0, 0], dtype)
    run_kernel(device_backend, kernel, 5, 40, x, cells, olds)
    assert cells[:9].tolist() == [200, 30000 - x.sum(), 202, 3, 40, 255, np.bitwise_xor.reduce(x), 200 % 7, -200 % 7]
    assert sorted(olds[:, 0]) == list(range(200)) and sorted([*olds[:, 1], cells[9]]) == [0, *x]
    assert sorted(olds[:, 2]) == [0] + [cells[10]] * 199


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_atomics_on_floats(device_backend, dtype):
    def kernel(x, cells):
        value = x[cuda.grid(1)]
        cuda.atomic.add(cells, (0, 0), value)
        cuda.atomic.sub(cells, (0, 1), value)
        cuda.atomic.max(cells, (1, 0), value)
        cuda.atomic.min(cells, (1, 1), value)
        cuda.atomic.nanmax(cells, (2, 0), value)
        cuda.atomic.nanmin(cells, (2, 1), value)

    cells = np.array([[0, 0], [0, 0], [np.nan, np.nan]], dtype)
    run_kernel(device_backend, kernel, 5, 20, np.arange(-30, 70, dtype=dtype), cells)
    assert cells.tolist() == [[1950, -1950], [69, -30], [69, -30]]


def test_a_lock_and_a_flag_between_blocks(device_backend):
    def kernel(lock, total):
        while cuda.atomic.add(total, 0, 0) < cuda.blockIdx.x * cuda.blockDim.x:
            cuda.nanosleep(20)
        while cuda.atomic.compare_and_swap(lock, 0, 1) != 0:
            pass
        cuda.threadfence_block()
        cuda.stcg(total, 0, cuda.ldcg(total, 0) + 1)
        cuda.threadfence()
        cuda.atomic.exch(lock, 0, 0)
        cuda.threadfence_system()

    total = np.zeros(1, np.int32)
    run_kernel(device_backend, kernel, 11, 40, np.zeros(1, np.int32), total)
    assert total[0] == 440


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_bits(device_backend, dtype):
    def kernel(x, out):
        k = cuda.grid(1)
        out[k, 0], out[k, 1], out[k, 2], out[k, 3] = cuda.popc(x[k]), cuda.clz(x[k]), cuda.ffs(x[k]), cuda.brev(x[k])

    width = np.iinfo(dtype).bits
    numbers, out = [0, 1, 0x50, 3 << width - 2], np.zeros((4, 4), dtype)
    run_kernel(device_backend, kernel, 1, 4, np.array(numbers, dtype), out)
    assert out.tolist() == [
        [n.bit_count(), width - n.bit_length(), (n & -n).bit_length(), int(f"{n:0{width}b}"[::-1], 2)] for n in numbers
    ]


@pytest.mark.parametrize("fastmath", [False, True])
def test_mathematics(device_backend, fastmath):
    def formulas(x):
        whole = math.floor(x) + round(x) + math.frexp(x)[1] + math.isnan(x) + math.isinf(x) + math.isfinite(x)
        return math.exp(x) + math.tanh(x) + math.atan2(x, x + x) + math.lgamma(x) + x**x + math.sin(x) / x + whole

    on_device = cuda.jit(device=True, fastmath=fastmath)(formulas)

    def kernel(x, out):
        k = cuda.grid(1)
        out[k, 0] = on_device(x[k])
        out[k, 1] = libdevice.rsqrtf(x[k]) + libdevice.sinpif(x[k]) + libdevice.cospif(x[k]) + cuda.cbrt(x[k])
        out[k, 2] = libdevice.normcdff(x[k]) + libdevice.sincosf(x[k])[1] + libdevice.saturatef(x[k])
        out[k, 3] = (
            libdevice.float2int_ru(-x[k]) + libdevice.mulhi(-3, 2**30) + libdevice.byte_perm(0x1234, 0x56, 0x5541)
        )

    x, out = np.float32([0.25, 1.3, 2.75]), np.zeros((3, 4))
    run_kernel(device_backend, kernel, 1, 3, x, out, fastmath=fastmath)
    for v, row in zip(x.tolist(), out):
        second = v**-0.5 + math.sin(math.pi * v) + math.cos(math.pi * v) + v ** (1 / 3)
        third = math.erfc(-v / math.sqrt(2)) / 2 + math.cos(v) + min(v, 1)
        assert row == pytest.approx([formulas(v), second, third, math.ceil(-v) - 1 + 0x5612], rel=1e-5)


def test_float16(device_backend, rng):
    def kernel(a, b, wide, out):
        k = cuda.grid(1)
        out[0, k], out[1, k], out[2, k] = a[k] + b[k], a[k] * b[k], -a[k] - b[k]
        out[3, k], out[4, k] = cuda.fp16.hmax(a[k], b[k]) if a[k] < b[k] else abs(a[k]), wide[k]
        wide[k] = a[k]

    a, b = np.arange(2**16, dtype=np.uint16).view(np.float16), rng.integers(2**16, size=2**16, dtype=np.uint16)
    b, out = b.view(np.float16), np.zeros((5, 2**16), np.float16)
    with np.errstate(all="ignore"):
        wide = (a.astype(float) + np.roll(a, 1)) / 2 * rng.choice([1, 1 + 1e-12, 1 - 1e-12], 2**16)  # ties, and near
        expected = [a + b, a * b, -a - b, np.where(a < b, b, abs(a)), wide.astype(np.float16)]
        run_kernel(device_backend, kernel, 256, 256, a, b, wide, out)
        np.testing.assert_array_equal(out, expected)
        np.testing.assert_array_equal(wide, a)


def test_bfloat16(device_backend):
    def kernel(x):
        rounded = bfloat16(x[cuda.grid(1)])
        x[cuda.grid(1)] = np.float32(rounded * rounded)

    x = np.float32([1 + 2**-7, 1 + 2**-8, -3, 1e30])
    run_kernel(device_backend, kernel, 1, 4, x)
    assert x.tolist() == [1 + 2**-6, 1, 9, math.inf]


def test_local_constant_and_shared_arrays(device_backend):
    def kernel(out):
        thread, table = cuda.threadIdx.x, cuda.const.array_like(TABLE)
        own, shared = cuda.local.array((2, 5), np.int64), cuda.shared.array(10, np.int64)
        for k, value in enumerate(table):
            own[k // 5, k % 5] = value * cuda.blockIdx.x
        shared[thread] = own.reshape(5, 2)[thread // 2, thread % 2]
        cuda.syncthreads()
        out[cuda.blockIdx.x, thread] = shared[-1 - thread]

    out = np.zeros((9, 10), np.int64)
    run_kernel(device_backend, kernel, 9, 10, out)
    assert (out == np.outer(range(9), TABLE[::-1])).all()
