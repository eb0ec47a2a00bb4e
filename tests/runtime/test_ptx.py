"""What the kernels compile to, on every generation of card. No GPU is needed."""

import re
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from cuda.bindings import nvjitlink
from numba import cuda

import coopkit
import rings
from coopkit import compat
from coopkit._compiler import gpu as gpu_compiler
from coopkit._dtypes import float32, float64, int32

from ..support.assembled import ptx_of, resources_of_ptx
from ..support.catalogue import ROWS, all_kernels, array, backward_reduction, bound, ring_kernels, segments

ARCHS = [75, 80, 86, 89, 90, 100, 120]
VECTOR_LOAD, VECTOR_STORE = r"ld\.global(\.cs)?\.v4", r"st\.global(\.cs)?\.v4"
READS_VECTORS = ["reduce", "reduce-columns", "segments", "plan-rows", "spmv", "spmv-rows"]
WRITES_VECTORS = ["scan", "scan-rows", "scan-segments", "scan-columns", "scale", "plan-rows", "spmv-rows"]


# The bytes that a thread spills, by the assembler of CUDA 13.5. The register caps were tuned on sm_90 alone.
OLDER_SPILLS = {
    **{"scan": 192, "scan-rows": 96, "scan-segments": 96, "scan-warp-rows": 124, "move-first": 128, "move": 152},
    **{"scan-columns": 152, "scan-columns-spread": 100, "scan-transposed": 244},
    **{"segments": 188, "plan-rows": 168, "spmv": 196, "spmv-rows": 168},
    **{"backward": 132, "backward-columns": 196},
}
KNOWN_SPILLS = {
    (75,): OLDER_SPILLS | {"move_pairs": 76},
    (80, 89): OLDER_SPILLS | {"cached-atomics": 24, "scan-groups": 16},
    (86,): OLDER_SPILLS | {"cached-atomics": 24},
    (90,): {
        **{"scan-transposed": 60, "cached-atomics": 24},
        **{"uint8 scan-columns": 16, "uint8 scan-transposed": 12, "uint8 plan-rows": 76},
        **{"float16 reduce": 72, "float16 scan-transposed": 20, "float16 plan-rows": 60, "Matrix rolling": 2004},
    },
    (100,): {"scan-transposed": 40, "tally": 24, "move": 60},
    (120,): {"scan": 28, "tally": 64, "scan-transposed": 40, "spmv": 8, "move": 68, "matmul": 4},
}
# From one run to the next, NVVM may spell a mask in either of two equal ways, and the assembler spills for one of them.
OCCASIONAL_SPILLS = {(100, "scan-rows"): 36}
YIELD_ON_SM_90 = (0x7946).to_bytes(8, "little")
IS_TABLES_RELEASE = gpu_compiler.nvvm_release() == nvjitlink.version() == (13, 5)
SLACK = 0 if IS_TABLES_RELEASE else 128  # other releases allocate registers a little differently


def check_local_memory(name, ptx, arch):
    known = next(table for archs, table in KNOWN_SPILLS.items() if arch in archs).get(name, 0)
    used = resources_of_ptx(ptx, arch)
    assert ".local" not in ptx, f"{name} keeps an array in local memory"
    most = known + SLACK + OCCASIONAL_SPILLS.get((arch, name), 0)
    assert used.spills <= most and (used.spills or not used.stack), f"{name} spills: {used}"
    assert used.spills or not known or not IS_TABLES_RELEASE, f"{name} no longer spills: take it out of the table"
    return used


def user_ptx(function, signature, arch):
    return cuda.compile_ptx(function, signature, cc=divmod(arch, 10))[0]


@pytest.mark.parametrize("arch", ARCHS)
def test_every_kernel_assembles_with_vectors_and_no_local_memory(arch):
    for name, entry in all_kernels(arch).items():
        ptx = ptx_of(entry, arch)
        assert f".target sm_{arch}" in ptx, name
        check_local_memory(name, ptx, arch)
        assert name not in READS_VECTORS + WRITES_VECTORS or re.search(VECTOR_LOAD, ptx), name
        assert name not in WRITES_VECTORS or re.search(VECTOR_STORE, ptx), name
        assert name != "atomics" or ("red.global.add.v4.f32" in ptx) == (arch >= 90)


@pytest.mark.parametrize("arch", [75, 90, 120])
def test_the_tree_of_a_reduction_assembles_without_spills(arch):
    """Its stacks of totals are in local memory by design."""
    ring = bound(rings.Affine(), np.float32, np.float32)
    entries = {*backward_reduction(ring, (3000, 11111), 1), *backward_reduction(ring, (ROWS, 48), 0, array(int32, 101))}
    assert {kernel.name for kernel, *_ in entries} == {"total_tiles", "share_tiles"}
    for entry in entries:
        used = resources_of_ptx(ptx_of(entry, arch), arch)
        assert not used.spills and used.stack <= 512, used


def test_a_pair_of_a_min_plus_product_takes_two_instructions():
    ptx = ptx_of(all_kernels()["matmul"], 90)
    assert ptx.count("min.NaN.f32") == len(re.findall(r"add(\.rn)?\.f32", ptx)) >= 64
    assert not re.search(r"(setp\S*|selp)\.f32", ptx)


def test_reporting_a_bad_column_makes_no_loop_yield():
    """`Reporter.report` says why. Only a card shows the crash, but the instruction can be counted anywhere."""

    def yields(name):
        kernel, *options = all_kernels()[name]
        return kernel.compile(90, *options)[0].count(YIELD_ON_SM_90)

    assert yields("spmv") == yields("segments") > 0  # both wait for other blocks


def test_a_kernel_short_of_registers_is_caught():
    kernel, tune, *options = all_kernels()["scan"]
    cramped = ptx_of((kernel, tune._replace(resident=2048 // tune.threads), *options), 90)  # 32 registers a thread
    assert resources_of_ptx(cramped, 90).registers <= 32
    with pytest.raises(AssertionError, match="cramped spills"):
        check_local_memory("cramped", cramped, 90)


def test_the_catalogue_has_every_kernel():
    from coopkit._cuda.runtime import kernel

    modules = [module for name, module in sys.modules.items() if name.startswith("coopkit._cuda.")]
    defined = {each for module in modules for each in vars(module).values() if isinstance(each, kernel.Kernel)}
    listed = {entry[0] for entry in all_kernels().values()}
    steps = {each for each in listed if each._define.__module__ == "coopkit._cuda.ops.each"}  # made on demand
    assert defined == listed - steps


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
    state = "Matrix" if len(dtypes) > 1 else np.dtype(dtypes[0])
    for name, entry in ring_kernels(bound(ring, *dtypes)).items():
        used = check_local_memory(f"{state} {name}", ptx_of(entry, 90), 90)
        assert used.shared <= 48 << 10, name


def test_the_largest_state_runs(device_backend):
    ring = SimpleNamespace(dt=np.dtype((np.int64, 64)), zero=0, add=lambda a, b: b if b[0] else a)
    x, offsets = device_backend.to((np.arange(1, 601).repeat(64).reshape(600, 64), np.array([0, 7, 600])))
    for found, expected in [
        (coopkit.segmented_reduce(x, offsets, ring), [7, 600]),
        (coopkit.scatter_reduce(x, x[:, 0], 601, ring)[-2:], [599, 600]),
        (coopkit.scan(x, ring, exclusive=True)[-2:], [598, 599]),
        (coopkit.rolling(x, 3, ring)[-2:], [599, 600]),
        (coopkit.rolling(x, 60, ring)[-2:], [599, 600]),
    ]:
        assert device_backend.back(found)[:, 63].tolist() == expected


@pytest.mark.parametrize("arch", [75, 80])
def test_a_users_own_operator_gets_the_native_instruction_and_an_impostor_does_not(arch):
    def has_redux(add):
        ring = bound(SimpleNamespace(dt=np.int32, zero=0, add=add), np.int32)
        return "redux.sync" in ptx_of(ring_kernels(ring)["reduce"], arch)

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
    assert check_local_memory("a user's kernel", ptx, arch).shared > 0
    assert re.search(r"ld\.global\.v4", ptx) and re.search(r"st\.global\.v4", ptx)
    assert ptx.count("redux.sync.or") == (2 if arch >= 80 else 0)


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

    for rows, width in ((8, 64), (4, 2), (900, 100), (2, 30003), (777, 6), (9, 13)):  # one of each class of sizes
        calls(rows, width)
    for gpu in gpus.values():
        monkeypatch.setattr(type(gpu.device), "load", None)  # not `compile`, which the disk cache may skip
    for rows, width in ((6, 2), (1000, 72), (2, 20001), (333, 5)):
        assert calls(rows, width) == rows * width - 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weight", [float32, float64])
def test_all_that_a_tile_lists_fits_in_shared_memory(dtype, weight):
    class Weighted(rings.ArgMax):
        mul = staticmethod(rings.PlusTimes.mul)

    for ring in (Weighted(dtype), rings.PlusTimes(np.float64 if weight is float64 else dtype)):
        index, weights = array(int32, ROWS), [array(weight, ROWS).repeated((1,), (ROWS, 64))]
        entry = segments(bound(ring, dtype), 64, order=index, gather=index, weights=weights)
        assert resources_of_ptx(ptx_of(entry, 90), 90).shared <= 48 << 10
