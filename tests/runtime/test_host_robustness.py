"""The CPU back end under threads, forks, exhausted memory and long use."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
import rings
from coopkit._run import perform

from ..support import oracle
from ..support.cases import CHAIN, SUM, Chain
from ..support.oracle import assert_same
from ..support.processes import output_of, start


def test_many_threads_compile_and_run_at_once():
    workers = 6
    together = threading.Barrier(workers)

    def work(number):
        x, index = np.full(400_000, number, np.int64), np.arange(400_000) % 10
        cap = 10**9 + number % 2  # two rings that nobody has compiled yet
        ring = SimpleNamespace(dt=np.int64, zero=0, add=lambda a, b: min(a + b, cap))
        together.wait()
        for _ in range(5):
            assert coopkit.reduce(x, ring) == 400_000 * number
            assert_same(coopkit.scan(x), x.cumsum())
            assert coopkit.scatter_add(x, index, 10).tolist() == [40_000 * number] * 10

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_the_number_of_threads_changes_no_bit(threads, use_threads, rng):
    x, index = rng.standard_normal((600_000, 4), np.float32), rng.integers(0, 200_000, 600_000)
    flat, offsets = x.ravel(), np.int64([0, 7, 1_500_000, x.size])

    def results():
        dense = (
            coopkit.reduce(flat),
            coopkit.scan(flat),
            coopkit.reduce(x, axis=0),
            coopkit.segmented_reduce(flat, offsets),
        )
        scattered = coopkit.scatter_add(x, index, 200_000), coopkit.scatter_add(x, index % 9, 9)
        return *dense, *scattered, coopkit.ScatterPlan(np.tile(index, 4), 200_000).reduce(flat)

    usual = results()
    use_threads(threads)
    perform.recordings.clear()
    assert_same(results(), usual)


def test_threads_that_split_the_groups_keep_the_order(use_threads, rng):
    use_threads(16)
    x, index = CHAIN.draw(rng, (6000, 200)), rng.integers(0, 1501, 6000)
    assert_same(coopkit.scatter_reduce(x, index, 1501, Chain), oracle.scatter_reduce(x, index, 1501, CHAIN.model))


def test_a_forked_child_works_after_its_parent_has():
    program = """
        import multiprocessing, numpy as np, coopkit, rings

        def work(ring):
            return int(coopkit.reduce(np.ones(2_000_000, np.int32), ring))

        print(work(None))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(work, [None, rings.Max], chunksize=1))
        print(work(None))
    """
    assert output_of(start(program, NUMBA_NUM_THREADS=4)).split() == ["2000000", "2000000", "1", "2000000"]


def test_work_at_interpreter_exit():
    program = """
        import atexit, numpy as np, coopkit
        x = np.ones(2_000_000, np.int32)
        coopkit.reduce(x)
        atexit.register(lambda: print(coopkit.reduce(x)))
    """
    assert output_of(start(program, NUMBA_NUM_THREADS=4)) == "2000000"


def test_importing_is_light():
    program = "import sys, coopkit; print(sorted({'torch', 'cupy', 'jax', 'dask', 'rings'} & set(sys.modules)))"
    assert output_of(start(program)) == "[]"
    assert output_of(start("import sys, rings; print('coopkit' in sys.modules)")) == "False"


def test_running_out_of_memory_raises_and_the_next_call_works():
    more_than_any_address_space = np.broadcast_to(np.float32(1), (2**58,))
    with pytest.raises(MemoryError):
        coopkit.scan(more_than_any_address_space)
    assert coopkit.scan(np.float32([1, 2])).tolist() == [1, 3]


def test_arrays_are_released_without_the_garbage_collector(rng):
    gc.disable()
    try:
        x, index = SUM.draw(rng, (500_000,)), rng.integers(0, 9, 500_000)
        results = [coopkit.scan(x), coopkit.scatter_add(x[::2], index[::2], 9), coopkit.reduce(x[:, None], axis=0)]
        references = [weakref.ref(each) for each in (x, index, *results)]
        del x, index, results
        assert [each() for each in references] == [None] * 5
    finally:
        gc.enable()


def test_a_hundred_thousand_calls_leak_nothing():
    x, index = np.ones(8, np.float32), np.arange(8)

    def blocks_after(turns):
        for _ in range(turns):
            coopkit.reduce(x), coopkit.reduce(x, rings.Max()), coopkit.scan(x), coopkit.scatter_add(x, index, 8)
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(1000)
    assert blocks_after(25_000) - before < 1000
