"""The emulator finds the faults that it is there to find, so that a test which passes on it means something."""

import numpy as np
import pytest
from numba import cuda

import coopkit
from coopkit._cuda.runtime.kernel import Kernel

from ..support import emulator
from ..support.backends import EMULATOR
from ..support.cases import run
from ..support.kernels import run_kernel


def reverse(x, barrier_below):
    shared, thread = cuda.shared.array(64, np.int32), cuda.threadIdx.x
    shared[thread] = x[thread]
    if thread < barrier_below:
        cuda.syncthreads()
    x[thread] = shared[63 - thread]


def reverses(barrier_below=64):
    x = np.arange(64, dtype=np.int32)
    run_kernel(EMULATOR, reverse, 1, 64, x, barrier_below)
    return x.tolist() == list(range(63, -1, -1))


def test_a_missing_barrier_gives_a_wrong_result():
    assert reverses() and not reverses(barrier_below=0)


def test_a_barrier_that_some_threads_skip_is_named_and_the_next_launch_starts_afresh():
    with pytest.raises(RuntimeError, match="a barrier"):
        reverses(barrier_below=32)
    assert reverses()


def test_a_read_past_an_array_is_named():
    x = EMULATOR.to(np.ones(100, np.float32))
    too_long = emulator.EmulatedArray(np.lib.stride_tricks.as_strided(x.array, (101,)))
    with pytest.raises(RuntimeError, match=r"global access .* out of bounds"):
        coopkit.reduce(too_long)


def test_each_architecture_gets_its_own_kernels(monkeypatch):
    archs, ir = [], Kernel.ir
    monkeypatch.setenv("COOPKIT_CACHE_DIR", "")
    monkeypatch.setattr(Kernel, "ir", lambda self, arch, *rest: archs.append(arch) or ir(self, arch, *rest))
    for arch in (86, 89):  # no other test has loaded kernels for these
        with emulator.architecture(arch):
            for _ in range(3):
                assert run(EMULATOR, coopkit.reduce, np.arange(99)) == 4851
    assert archs == [86, 89]
