"""Primitives under numba-cuda-mlir, linked without a card. `kernel_backend` runs the other files under it too."""

import importlib

import numpy as np
import pytest
from numba import cuda

import coopkit
import rings
from benches import kernels
from benches._rings import SUBJECTS
from benches.workloads import block_sort, multi_block
from coopkit import atomic, block, compat, grid, thread, warp

from ..support.kernels import run_kernel
from .support import compile_under_mlir

pytest.importorskip("numba_cuda_mlir")


def is_inlined(cubin):
    return cubin.startswith(b"\x7fELF") and b".text.coopkit_" not in cubin


@pytest.mark.parametrize("name", ["float32-sum", "saturating"])
def test_the_benchmarks_kernels_have_no_call_left(name):
    ring, x, index = SUBJECTS[name].ring, SUBJECTS[name].items((8,), span=8), np.zeros(8, np.int32)
    space, (clear, scatter) = grid.workspace(ring, 3, like=x), kernels.make_scatter_add(ring, 256, 4)
    for kernel, *arguments in [
        (kernels.make_scale(ring, 256, 4), x, x[0], x),
        (kernels.make_sum(ring, 256, 4), space, x, x),
        (kernels.make_scan(ring, 256, 4), space, x, x),
        (clear, x[None]),
        (scatter, x[None], index, 8, x[None]),
    ]:
        assert is_inlined(compile_under_mlir(kernel, *arguments))


def test_so_have_those_of_bitsets_and_sorts():
    bits, keys = np.zeros(8, np.uint64), np.zeros((2, 8), np.int32)
    assert is_inlined(compile_under_mlir(multi_block.user_kernel(192, False), bits, bits))
    assert is_inlined(compile_under_mlir(multi_block.user_kernel(192, True), bits, bits))
    assert is_inlined(compile_under_mlir(block_sort.user_kernel(1024, 4, True), *[keys] * 4, launch_bounds=1024))


def everything(dtype):
    ring = rings.PlusTimes(dtype)
    load, store = block.load(ring, 64, items_per_thread=2), block.store(ring, 64, items_per_thread=2)
    scan, in_warp, add = block.scan(ring, 64, items_per_thread=2), warp.reduce(ring), atomic.add(ring)
    members, old_style = thread.members(ring), compat.block.sum(dtype, 64)
    in_a_function = cuda.jit(device=True)(lambda item: old_style(item))

    def kernel(x, sums):
        own, shared = cuda.local.array(2, dtype), cuda.shared.array(128, dtype)
        load(x, own)
        store(shared, scan(own))
        cuda.syncthreads()
        store(x, load(shared))
        of_warp, total = members.add(in_warp(own[0]), members.zero()), in_a_function(own[1])
        if cuda.threadIdx.x % 32 == 0:
            add(sums, 0, of_warp)
        if cuda.threadIdx.x == 0:
            sums[1] = total

    return kernel


BUILDS = [
    *((dtype, {}) for dtype in (np.int32, np.uint64, np.float16, np.float64, np.complex64)),
    *((np.float32, options) for options in ({"lto": False}, {"fastmath": True}, {"debug": True, "opt": False})),
]


@pytest.mark.parametrize(("dtype", "options"), BUILDS, ids=str)
def test_every_family_compiles_in_one_kernel(dtype, options):
    x = np.zeros(128, dtype)
    is_apart = "lto" in options or "debug" in options
    assert is_inlined(compile_under_mlir(everything(dtype), x, x, **options)) != is_apart


@pytest.mark.parametrize(("dtype", "options"), BUILDS, ids=str)
def test_and_gives_what_numba_cuda_gives(kernel_backend, rng, dtype, options):
    given = (rng.random(128) < 0.3).astype(dtype)
    x, sums = given.copy(), np.zeros(2, dtype)
    run_kernel(kernel_backend, everything(dtype), 1, 64, x, sums, **options)
    assert (x == given.cumsum()).all()
    assert sums.tolist() == [x[::2].sum(), x[1::2].sum()]


@pytest.mark.parametrize("arch", ["sm_75", "sm_100a", "sm_120a"])
def test_and_for_other_cards(arch):
    """From sm_100 on, it takes another way from its own code to NVVM's."""
    x = np.zeros(128, np.float32)
    assert is_inlined(compile_under_mlir(everything(np.float32), x, x, arch=arch))


@pytest.mark.gpu
def test_whole_array_results_are_of_the_same_package():
    other = pytest.importorskip("numba_cuda_mlir.cuda")
    x = other.to_device(np.arange(5))
    for result in (coopkit.scan(x), grid.workspace(rings.Max, 1, like=x)):
        assert type(result) is type(x)
    assert coopkit.scan(x).copy_to_host().tolist() == [0, 1, 3, 6, 10]


@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_bfloat16(kernel_backend):
    dtype = pytest.importorskip("ml_dtypes").bfloat16
    scan, x = block.scan(rings.PlusTimes(dtype), 128), np.ones(128, dtype)

    def kernel(x):
        x[cuda.threadIdx.x] = scan(x[cuda.threadIdx.x])

    if kernel_backend.name == "emulator":
        run_kernel(kernel_backend, kernel, 1, 128, x)
    else:  # neither compiler can copy such an array of NumPy's
        bits = importlib.import_module(kernel_backend.compiler).to_device(x.view(np.int16))
        kernel_backend.jit(kernel)[1, 128](bits.view(dtype))
        x = bits.copy_to_host().view(dtype)
    assert x.tolist() == list(range(1, 129))


class Unfinished:
    dt, zero = np.int32, 0

    def add(a, b):
        return a + open(b)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: block.reduce(rings.PlusTimes(np.int32), 32), Exception, "cannot take float64"),
        (lambda: block.load(np.float64, 32), Exception, "array"),
        (lambda: atomic.add(None), Exception, "missing a required argument"),
        (lambda: block.reduce(Unfinished, 32), coopkit.RingError, "Unfinished.*add"),
    ],
)
def test_errors_name_their_cause(make, error, words):
    with pytest.raises(error, match=words):
        primitive = make()
        compile_under_mlir(lambda x: primitive(x[0]), np.zeros(1))
