"""Running out of device memory, and not leaking it. Other tests share the card, so none of these fills it."""

import gc
import sys

import numpy as np
import pytest

import coopkit
from coopkit._cuda.runtime import gpu

from ..support.gpu_libraries import CuPy, Torch

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("make", [Torch, CuPy])]


def test_running_out_raises_and_the_next_call_works(make):
    library = make()
    row, index = library.to(np.ones((1, 2**16), np.float32)), library.to(np.int64([0]))
    terabytes = library.module.broadcast_to(row, (2**24, 2**16))
    for too_much in (lambda: coopkit.scatter_add(row, index, 2**24), lambda: coopkit.scale(terabytes, 2)):
        with pytest.raises((MemoryError, library.out_of_memory)):
            too_much()
        assert library.back(coopkit.scan(row[0]))[-1] == 2**16
        assert library.back(coopkit.scatter_add(row, index, 2)).sum() == 2**16


def scratch_in_use():
    from cuda.bindings import driver

    attribute = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
    status, used = driver.cuMemPoolGetAttribute(gpu.gpus[0].device._pool, attribute)
    assert status == driver.CUresult.CUDA_SUCCESS
    return int(used)


def test_a_hundred_thousand_calls_leak_nothing(make):
    library = make()
    x, index = library.to(np.ones(20_000, np.float32)), library.to(np.arange(20_000) % 50)
    strided = x[::2]

    def usage_after(turns):
        for turn in range(turns):
            coopkit.reduce(x), coopkit.scan(x), coopkit.scale(x, 2), coopkit.scatter_add(x, index, 50, check=False)
            if turn % 100 == 0:  # these take scratch memory, and wait
                coopkit.reduce(strided), coopkit.scatter_add(x, index, 50, deterministic=True)
        coopkit.synchronize()
        gc.collect()
        return np.array([library.bytes_in_use(), scratch_in_use(), sys.getallocatedblocks()])

    before = usage_after(200)
    arrays, scratch, objects = usage_after(25_000) - before
    assert arrays <= 0 and scratch <= 0 and objects < 2000
