"""The device arrays of each library: used where they lie, and answered in kind."""

import numpy as np
import pytest

import coopkit
import rings

from ..support import oracle
from ..support.backends import gpu_count
from ..support.cases import ARG_MIN, SUM
from ..support.gpu_libraries import CuPy, Numba, Torch
from ..support.oracle import assert_same
from ..support.processes import output_of, start

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("make", [Torch, CuPy, Numba])
def test_results_are_of_the_inputs_kind(make, rng):
    library = make()
    x, index, offsets = SUM.draw(rng, (5000,)), rng.integers(0, 50, 5000), np.int64([0, 7, 7, 5000])
    x_there, index_there, offsets_there = map(library.to, (x, index, offsets))
    plan = coopkit.ScatterPlan(index_there, 50)
    for result, expected in (
        (coopkit.reduce(x_there), x.sum()),
        (coopkit.reduce(x_there[1::3]), x[1::3].sum()),
        (coopkit.reduce(library.to(x[:0])), np.float32(0)),
        (coopkit.scan(x_there[1:]), x[1:].cumsum()),
        (coopkit.scan(library.to(x[:0])), x[:0]),
        (coopkit.scale(x_there, 2), 2 * x),
        (coopkit.segmented_reduce(x_there, offsets_there), oracle.segmented_reduce(x, offsets, SUM.model)),
        (coopkit.scatter_add(x_there, index_there, 50), oracle.scatter_reduce(x, index, 50, SUM.model)),
        (plan.reduce(x_there), oracle.scatter_reduce(x, index, 50, SUM.model)),
        (plan.counts, np.bincount(index, minlength=50)),
        *zip(coopkit.reduce(x_there, rings.ArgMin()), oracle.reduce(x, ARG_MIN.model)),
    ):
        assert isinstance(result, library.kind)
        assert_same(library.back(result), expected)
    assert coopkit.scan(x_there, out=x_there) is x_there
    assert_same(library.back(x_there), x.cumsum())


def test_nothing_is_copied():
    torch = Torch().module
    x = torch.ones(1 << 24, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    total = coopkit.reduce(x[1:])
    coopkit.scan(x, out=x)
    assert torch.cuda.max_memory_allocated() - before < x.nbytes // 16
    assert (total.item(), x[-1].item()) == (2**24 - 1, 2**24)


def test_libraries_mix_and_the_first_array_decides():
    torch, cupy, numba = Torch(), CuPy(), Numba()
    x, index = np.float32([1, 2, 4]), np.int64([1, 0, 1])
    assert torch.back(coopkit.scatter_add(torch.to(x), cupy.to(index), 2)).tolist() == [2, 5]
    out = numba.to(x[:2])
    assert coopkit.scatter_add(cupy.to(x), torch.to(index), 2, out=out) is out
    assert numba.back(out).tolist() == [2, 5]


@pytest.mark.parametrize("make", [Torch, CuPy])
def test_broadcast_arrays(make):
    library, row = make(), np.float32([1, 2, 4])
    spread = library.module.broadcast_to(library.to(row), (1000, 3))
    assert_same(library.back(coopkit.reduce(spread, axis=0)), 1000 * row)


def test_lazily_conjugated_tensors():
    library = Torch()
    x = library.to(np.complex64([1 + 2j, 3 + 4j]))
    assert [coopkit.reduce(each).item() for each in [x, x.conj()] * 4] == [4 + 6j, 4 - 6j] * 4


def test_other_dlpack_arrays():
    pytest.importorskip("numba_cuda")  # whose array the result is

    class OnlyDLPack:
        def __init__(self, values):
            self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__

    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    assert_same(coopkit.reduce(OnlyDLPack(CuPy().to(x).T), axis=0).copy_to_host(), x.sum(axis=1))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_matrices(rng):
    torch, cupy = Torch(), CuPy()
    dense, x = SUM.draw(rng, (40, 30)) * (rng.random((40, 30)) < 0.2), SUM.draw(rng, (30,))
    matrix = torch.to(dense).to_sparse_csr()
    assert_same(torch.back(coopkit.spmv(matrix, torch.to(x))), dense @ x)
    host = pytest.importorskip("scipy.sparse").csr_matrix(dense)
    matrix = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(host)
    assert_same(cupy.back(coopkit.spmv(matrix, cupy.to(x))), dense @ x)
    with pytest.raises(TypeError, match="CSC"):
        coopkit.spmv(matrix.T, cupy.to(dense[:, 0].copy()))
    with pytest.raises(TypeError, match="A's offsets is on the host"):
        coopkit.spmv(host, cupy.to(x))


@pytest.mark.parametrize("make", [Torch, CuPy])
def test_arrays_run_on_their_own_device(make):
    if gpu_count() < 2:
        pytest.skip("needs two GPUs")
    library, x, index = make(), np.ones(100_000, np.float32), np.zeros(100_000, np.int64)
    with library.on_device(1):
        x_there, index_there = library.to(x), library.to(index)
    results = coopkit.scan(x_there), coopkit.scatter_add(x_there, index_there, 1)
    assert [library.device_of(each) for each in (*results, library.to(x))] == [1, 1, 0]
    assert [library.back(each)[-1] for each in results] == [100_000] * 2
    with pytest.raises(TypeError, match="x is on GPU 1 but index is on GPU 0"):
        coopkit.scatter_add(x_there, library.to(index), 1)


def test_importing_and_host_work_create_no_context():
    program = """
        import numpy as np, coopkit, rings
        from cuda.bindings import driver

        coopkit.reduce(np.ones(3), rings.Max), coopkit.block.reduce(rings.Max(np.float32), threads_per_block=64)
        coopkit.synchronize()
        driver.cuInit(0)
        status, _, is_active = driver.cuDevicePrimaryCtxGetState(driver.cuDeviceGet(0)[1])
        print(int(status), int(is_active))
    """
    assert output_of(start(program)) == "0 0"
