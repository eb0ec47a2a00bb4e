"""What the kernels compile to, on every generation of card. No GPU is needed."""

import functools
import re
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba import cuda

import coopkit
import rings
from coopkit import compat
from coopkit._compiler import gpu as gpu_compiler

from ..support.catalogue import all_kernels, bound, ring_kernels

ARCHS = [75, 80, 86, 89, 90, 100, 120]
VECTOR_LOAD, VECTOR_STORE = r"ld\.global(\.cs)?\.v4", r"st\.global(\.cs)?\.v4"
READS_VECTORS = ["reduce", "reduce-columns", "segments", "plan-rows", "spmv", "spmv-rows"]
WRITES_VECTORS = ["scan", "scan-rows", "scan-segments", "scan-columns", "scale", "plan-rows", "spmv-rows"]


def to_ptx(entry, arch):
    kernel, *options = entry
    return gpu_compiler.ir_to_ptx(kernel.ir(arch, *options)[0], arch)


@functools.cache
def catalogue_ptx(arch):
    return {name: to_ptx(entry, arch) for name, entry in all_kernels().items()}


def user_ptx(function, signature, arch):
    return cuda.compile_ptx(function, signature, cc=divmod(arch, 10))[0]


@pytest.mark.parametrize("arch", ARCHS)
def test_every_kernel_assembles_with_vectors_and_no_local_memory(arch):
    for name, ptx in catalogue_ptx(arch).items():
        assert f".target sm_{arch}" in ptx and ".local" not in ptx, name
        assert gpu_compiler.ptx_to_cubin(ptx, arch).startswith(b"\x7fELF"), name
        assert name not in READS_VECTORS + WRITES_VECTORS or re.search(VECTOR_LOAD, ptx), name
        assert name not in WRITES_VECTORS or re.search(VECTOR_STORE, ptx), name
    assert ("red.global.add.v4.f32" in catalogue_ptx(arch)["atomics"]) == (arch >= 90)


def test_the_catalogue_has_every_kernel():
    from coopkit._cuda import backend
    from coopkit._cuda.runtime import kernel

    modules = [each for each in vars(backend).values() if getattr(each, "__name__", "").startswith("coopkit._cuda.")]
    defined = {each for module in modules for each in vars(module).values() if isinstance(each, kernel.Kernel)}
    assert defined == {entry[0] for entry in all_kernels().values()}


@pytest.mark.parametrize(
    ("ring", "dtypes"),
    [
        (rings.PlusTimes(), [np.uint8]),
        (rings.Max(), [np.float16]),
        (rings.PlusTimes(), [np.complex128]),
        (rings.Welford(), [np.float64]),
        (rings.ArgMin(), [np.int8]),
        (rings.Matrix(rings.PlusTimes, 4), [np.float64] * 16),
    ],
    ids=lambda each: getattr(each, "__class__", each).__name__,
)
def test_any_state_stays_in_registers_and_fits_shared_memory(ring, dtypes):
    for name, entry in ring_kernels(bound(ring, *dtypes)).items():
        ptx = to_ptx(entry, 90)
        assert ".local" not in ptx, name
        assert sum(map(int, re.findall(r"\.shared .*\[(\d+)\];", ptx))) <= 48 << 10, name


def test_the_largest_state_runs(device_backend):
    ring = SimpleNamespace(dt=(np.int64,) * 32, zero=(0,) * 32, add=lambda a, b: b if b[0] else a)
    x, offsets = device_backend.to(np.arange(1, 601)), device_backend.to(np.array([0, 7, 600]))
    assert device_backend.back(coopkit.segmented_reduce((x,) * 32, offsets, ring))[31].tolist() == [7, 600]


@pytest.mark.parametrize("arch", [75, 80])
def test_a_users_own_operator_gets_the_native_instruction_and_an_impostor_does_not(arch):
    def has_redux(add):
        ring = bound(SimpleNamespace(dt=np.int32, zero=0, add=add), np.int32)
        return "redux.sync" in to_ptx(ring_kernels(ring)["reduce"], arch)

    assert has_redux(lambda a, b: b + a) == (arch >= 80)
    assert not has_redux(lambda a, b: min(a + b, 1000))


@pytest.mark.parametrize("arch", ARCHS)
def test_primitives_in_a_users_kernel(arch):
    ring, size = rings.PlusTimes(np.float32), {"threads_per_block": 192, "items_per_thread": 4}
    load, scan, store = (each(ring, **size) for each in (coopkit.block.load, coopkit.block.scan, coopkit.block.store))
    union = compat.block.reduce(numba.uint64, 192, lambda a, b: a | b)
    welford = coopkit.warp.reduce(rings.Welford(np.float32))

    def kernel(x, bits):
        items = cuda.local.array(4, np.float32)
        load(x, items)
        store(x, scan(items))
        bits[0] = union(bits[cuda.threadIdx.x])
        x[0] = welford((1, x[cuda.threadIdx.x], 0.0))[2]

    ptx = user_ptx(kernel, (numba.float32[::1], numba.uint64[::1]), arch)
    assert ".local" not in ptx
    assert re.search(r"ld\.global\.v4", ptx) and re.search(r"st\.global\.v4", ptx)
    assert ptx.count("redux.sync.or") == (2 if arch >= 80 else 0)
    assert gpu_compiler.ptx_to_cubin(ptx, arch).startswith(b"\x7fELF")


def test_a_new_shape_compiles_nothing(device_backend, monkeypatch):
    from coopkit._cuda.runtime.gpu import gpus

    def calls(rows, width):
        x = device_backend.to(np.ones((rows, width), np.float32))
        index = device_backend.to(np.arange(rows) % 7)
        column = x.reshape(-1)[1:]
        results = (
            coopkit.reduce(column),
            coopkit.scan(column),
            coopkit.scale(column, 2),
            coopkit.scatter_add(x, index, 7),
        )
        results += tuple(each(x, axis=axis) for each in (coopkit.reduce, coopkit.scan) for axis in (0, 1))
        return float(device_backend.back(results[0]))

    calls(8, 64)
    for gpu in gpus.values():
        monkeypatch.setattr(type(gpu.device), "load", None)  # not `compile`, which the disk cache may skip
    for rows, width in ((3, 2), (1000, 72), (2, 20001), (333, 5)):
        assert calls(rows, width) == rows * width - 1
