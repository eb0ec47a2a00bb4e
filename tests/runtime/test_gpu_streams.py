"""Streams, threads and CUDA graphs."""

import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import coopkit
from coopkit._cuda.runtime.kernel import Kernel
from coopkit._run import perform

from ..support import oracle
from ..support.cases import SUM
from ..support.gpu_libraries import CuPy, Numba, Torch
from ..support.oracle import assert_same
from ..support.processes import start

pytestmark = pytest.mark.gpu
each_library = pytest.mark.parametrize("make", [Torch, CuPy])

COUNT = 100_000
# Compiling takes long enough to hide a missing wait, and a repeated call takes another way from the third on.
ROUNDS = (1, 2, 3, 4)


def zeros(library, dtype=np.float32):
    array = library.to(np.zeros(COUNT, dtype))
    library.back(array)  # waits for the copy
    return array


@each_library
def test_work_goes_on_the_producers_current_stream(make):
    library = make()
    x, index = zeros(library), zeros(library, np.int64)
    with library.using(library.new_stream()):
        for value in ROUNDS:
            library.fill_late(x, value)
            results = [coopkit.reduce(x), coopkit.scan(x)[-1], coopkit.reduce(coopkit.scale(x[::2], 2))]
            results.append(coopkit.scatter_add(x, index, 1, deterministic=True, check=False)[0])
            assert [library.back(each) for each in results] == [COUNT * value] * 4


@each_library
@pytest.mark.parametrize("by_handle", [False, True], ids=["object", "handle"])
def test_an_explicit_stream(make, by_handle):
    library = make()
    x, stream = zeros(library), library.new_stream()
    for value in ROUNDS:
        with library.using(stream):
            library.fill_late(x, value)
        result = coopkit.scan(x, stream=library.handle(stream) if by_handle else stream)
        stream.synchronize()
        assert library.back(result)[-1] == COUNT * value


def test_a_numba_array_brings_its_own_stream():
    cupy, cuda = CuPy(), Numba().module
    stream = cupy.new_stream()
    x = cuda.to_device(np.zeros(COUNT, np.float32), stream=cuda.external_stream(stream.ptr))
    stream.synchronize()
    alias = cupy.module.asarray(x)
    for value in ROUNDS:
        with stream:
            cupy.fill_late(alias, value)
        result = coopkit.scan(x)
        stream.synchronize()
        assert result.copy_to_host()[-1] == COUNT * value


def test_an_argument_from_another_librarys_stream_is_waited_for():
    torch, cupy = Torch(), CuPy()
    x, index = torch.to(np.ones(COUNT, np.float32)), zeros(cupy, np.int64)
    with cupy.new_stream():
        for group in ROUNDS:
            cupy.fill_late(index, group)
            assert torch.back(coopkit.scatter_add(x, index, max(ROUNDS) + 1))[group] == COUNT


@each_library
def test_many_threads_and_streams_at_once(make):
    library, workers, count = make(), 8, 1_000_003
    together = threading.Barrier(workers, timeout=300)

    def work(number):
        rng = np.random.default_rng(number)
        x, index = SUM.draw(rng, (count,)), rng.integers(0, 2000, count)
        expected = x.sum(), x.cumsum(), np.bincount(index, x, 2000).astype(np.float32)
        together.wait()
        # Two threads share the default stream.
        with library.using(library.new_stream()) if number > 1 else contextlib.nullcontext():
            x, index = library.to(x), library.to(index)
            results = [
                (
                    coopkit.reduce(x),
                    coopkit.scan(x),
                    coopkit.scatter_add(x, index, 2000, deterministic=True, check=False),
                )
                for _ in range(10)
            ]
            for result in results:
                assert_same(tuple(map(library.back, result)), expected)

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))


def test_one_threads_bad_index_is_not_anothers_error():
    library = CuPy()
    x, good = zeros(library), zeros(library, np.int64)
    bad = library.to(np.full(COUNT, 9))

    def failures(index):
        count = 0
        for _ in range(30):
            try:
                coopkit.scatter_add(x, index, 2)
            except IndexError:
                count += 1
        return count

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(failures, [good, bad, good, bad])) == [0, 30, 0, 30]


def test_hundreds_of_streams():
    library = CuPy()
    x = library.to(np.ones(COUNT, np.float32))
    library.back(x)
    results = [(stream := library.new_stream(), coopkit.scan(x, stream=stream)) for _ in range(300)]
    for stream, result in results[::10]:
        stream.synchronize()
        assert library.back(result)[-1] == COUNT
    coopkit.synchronize()


def test_graphs_replay_on_new_data(rng):
    library, count, size = Torch(), 300_007, 3000
    torch = library.module
    x, index = torch.zeros(count, device="cuda"), torch.zeros(count, dtype=torch.int64, device="cuda")
    fixed_index = rng.integers(0, size, count)
    plan = coopkit.ScatterPlan(library.to(fixed_index), size)

    def compute():
        dense = coopkit.reduce(x), coopkit.scan(x), coopkit.scan(x[::2])
        scattered = coopkit.scatter_add(x, index, size), coopkit.scatter_add(x, index, size, deterministic=True)
        return *dense, *scattered, coopkit.ScatterPlan(index, size).reduce(x), plan.reduce(x)

    for _ in ROUNDS:
        compute()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = compute()
    for _ in range(3):
        values, groups = SUM.draw(rng, (count,)), rng.integers(0, size, count)
        x.copy_(library.to(values)), index.copy_(library.to(groups))
        graph.replay()
        compute()  # ordinary calls in between must not disturb the graph
        sums = [oracle.scatter_reduce(values, each, size, SUM.model) for each in (groups, fixed_index)]
        expected = values.sum(), values.cumsum(), values[::2].cumsum(), *sums[:1] * 3, sums[1]
        assert_same(tuple(map(library.back, results)), expected)

    index[5] = size
    graph.replay()
    with pytest.raises(IndexError, match=rf"index\[5\] = {size}"):
        coopkit.synchronize()


def test_a_first_call_may_happen_during_capture():
    torch = Torch().module
    ring = SimpleNamespace(dt=np.int32, zero=0, add=lambda a, b: min(a + b, 77_777))
    x = torch.ones(COUNT, dtype=torch.int32, device="cuda")
    gc.collect()  # compiling would collect an earlier test's graph, and destroying one spoils a capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = coopkit.reduce(x, ring)
    graph.replay()
    assert total.item() == 77_777


def test_a_thread_that_has_no_context_gets_its_calls_replayed():
    torch = pytest.importorskip("torch")
    x, out = torch.ones(100, device="cuda"), torch.empty(100, device="cuda")
    with mock.patch.object(perform, "plan_and_run", autospec=True, side_effect=perform.plan_and_run) as planned:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: [coopkit.scan(x, out=out) for _ in range(3)]).result()
    assert planned.call_count == 1 and out[-1].item() == 100


def test_a_numba_result_tells_other_libraries_of_its_stream():
    cupy, x = CuPy(), Numba().to(np.ones(COUNT, np.float32))
    spare = zeros(cupy)
    for value in ROUNDS:
        cupy.fill_late(spare, 0)
        scaled = coopkit.scale(x, value)
        with cupy.new_stream():
            assert cupy.module.asarray(scaled)[-1].item() == value


@each_library
@pytest.mark.parametrize("step", [1, 10**12], ids=["close keys", "far keys"])
def test_threads_on_their_own_streams_share_a_fresh_plan(make, step):
    library, count, together = make(), 1 << 22, threading.Barrier(6)
    keys, x = library.to(np.arange(count) % 1000 * step), library.to(np.ones(count, np.float32))
    library.back(x)

    def scan(plan):
        with library.using(library.new_stream()):
            together.wait()
            return library.back(plan.scan(x))

    with ThreadPoolExecutor(6) as pool:
        for _ in ROUNDS:
            for result in pool.map(scan, [coopkit.ScatterPlan.from_keys(keys)] * 6):
                assert_same(result, np.float32(np.arange(count) // 1000 + 1))


@each_library
def test_a_plan_may_be_dropped_while_another_stream_uses_it(make):
    library = make()
    index, x, stream = library.to(np.arange(COUNT) % 10), zeros(library), library.new_stream()
    for value in ROUNDS:
        plan = coopkit.ScatterPlan(index, 10)
        with library.using(stream):
            library.fill_late(x, value)
            totals = plan.reduce(x)
        del plan
        others = [zeros(library, np.int32) for _ in range(4)]  # they would take the plan's memory
        stream.synchronize()
        assert library.back(totals).tolist() == [value * COUNT // 10] * 10 and others


class Scaled:
    dt, zero = np.float32, 0

    def __init__(self, factor):
        self.factor = factor

    def lift(self, x):
        return self.factor * x

    def add(self, a, b):
        return a + b


def forget_and_load_another(x, factor):
    """Loading a kernel unloads those that nothing needs."""
    perform.recordings.clear()
    Kernel.load.cache_clear()
    Kernel.start_compiling.cache_clear()
    gc.collect()
    coopkit.reduce(x, Scaled(factor))


def test_a_kernel_outlives_the_caches_while_it_is_queued():
    library = Torch()
    x, other, stream = zeros(library), zeros(library), library.new_stream()
    for value in ROUNDS:
        with library.using(stream):
            library.fill_late(x, value)
            scanned = coopkit.scan(x, Scaled(2))
        forget_and_load_another(other, 3)
        stream.synchronize()
        assert scanned[-1] == 2 * value * COUNT


@pytest.mark.parametrize("warm_calls", [0, 3])
def test_a_kernel_outlives_the_caches_in_a_graph(warm_calls):
    library = Torch()
    torch, x = library.module, zeros(library)
    forget_and_load_another(x, 5)
    for _ in range(warm_calls):
        coopkit.scale(x, 7)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scaled = coopkit.scale(x, 7)
        forget_and_load_another(x, 5)
    forget_and_load_another(x, 5)
    x.fill_(1)
    graph.replay()
    assert scaled[-1] == 7


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_a_bad_index_is_on_stderr_by_the_time_that_the_result_can_be_read(ending):
    Torch()
    program = f"""
        import os, torch, coopkit.torch
        x, index = torch.ones(3, device="cuda"), torch.tensor([0, 9, 1], device="cuda")
        print(coopkit.torch.scatter(x, index, dim_size=2).tolist(), flush=True)
        {ending}
    """
    with start(program) as process:
        output, errors = process.communicate()
    assert output.strip() == "[1.0, 1.0]", errors
    assert "IndexError: index[1] = 9" in errors
