"""A kernel from a notebook cell compiles to the same instructions in another process."""

import cloudpickle
import numba
import numpy as np
from numba import cuda

import rings
from coopkit import atomic, block, compat, grid, thread, warp

from ..support.processes import output_of, start


def test_a_pickled_kernel_compiles_alike(tmp_path):
    class Sum:
        dt, zero, add = np.int32, 0, staticmethod(lambda a, b: a + b)

    load, store = block.load(Sum, 32, items_per_thread=2), block.store(None, 32, items_per_thread=2)
    sort, scan = block.sort(np.int32, 32, items_per_thread=2), grid.scan(Sum, 32, items_per_thread=2)
    total, largest = compat.block.sum(np.int32, 32), warp.reduce(rings.Max(np.int32))
    add, members = atomic.add(Sum), thread.members(Sum)

    @cuda.jit
    def kernel(space, x, out):
        items = scan(space, sort(load(x)))
        store(out, items)
        add(x, 0, members.add(total(items[0]), largest(items[1])))

    def opcodes():
        kinds = numba.int64[::1], numba.int32[::1], numba.int32[::1]
        lines = cuda.compile_ptx(kernel.py_func, kinds, cc=(9, 0))[0].splitlines()
        return " ".join(line.split()[0] for line in lines if line.startswith("\t") and line.strip()[:1].isalpha())

    (tmp_path / "cell").write_bytes(cloudpickle.dumps(opcodes))
    child = start("import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))())", tmp_path / "cell")
    here = opcodes()
    assert output_of(child) == here
    assert "red." in here
