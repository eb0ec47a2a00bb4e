"""Every input is ready when the kernel starts, and lives until it ends, whatever its library and its stream."""

import gc
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
from coopkit._cuda.runtime import gpu

from ..support.gpu_libraries import CuPy, Numba, Torch
from ..support.processes import output_of, start

COUNT = 1 << 20
ROUNDS = (1, 2, 3, 4)  # the first compiles, which would hide a missing wait, and later ones are replayed
on_gpu = pytest.mark.gpu


def eventually(condition):
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("has_out", [False, True])
def test_arrays_on_a_chosen_stream_are_held_until_it_has_passed_them(monkeypatch, has_out):
    from ..support.emulator import device

    for _ in range(3):
        has_passed = threading.Event()
        monkeypatch.setattr(device.EmulatedDevice, "has_passed", lambda *_, flag=has_passed: flag.is_set())
        x, out = device.to_device(np.ones(4)), device.to_device(np.zeros(4)) if has_out else None
        coopkit.scan(x, out=out, stream=7)
        held = [weakref.ref(each) for each in (x, out) if each]
        del x, out
        gc.collect()
        gpu.gpus[device.ORDINAL].in_flight.release_finished()
        assert all(each() for each in held)
        has_passed.set()
        eventually(lambda held=held: not any(each() for each in held))  # with no further call


def test_a_stream_past_the_last_mailbox_gets_one_for_each_launch(monkeypatch):
    from ..support.emulator import device

    monkeypatch.setattr(gpu, "_MOST_STREAMS", 0)
    x, before = device.to_device(np.ones(30_000, np.int32)), len(gpu.gpus[device.ORDINAL].device.memory)
    assert [coopkit.scan(x, stream=4321).copy_to_host()[-1] for _ in ROUNDS] == [30_000] * len(ROUNDS)
    assert len(gpu.gpus[device.ORDINAL].device.memory) == before


@on_gpu
@pytest.mark.parametrize("make", [Torch, CuPy])
@pytest.mark.parametrize("has_out", [False, True])
def test_an_input_may_be_dropped_after_a_call_on_another_stream(make, has_out):
    library = make()
    stream, spare, ones = (
        library.new_stream(),
        library.to(np.zeros(1, np.float32)),
        library.to(np.ones(COUNT, np.int32)),
    )
    out = library.to(np.zeros(1, np.int32)) if has_out else None
    for value in ROUNDS:
        x = ones * value
        library.back(x)
        with library.using(stream):
            library.fill_late(spare, 0)
        total = coopkit.reduce(x, out=out, stream=stream)
        del x
        others = [ones * -1 for _ in range(4)]  # the first would take the memory of x
        stream.synchronize()
        assert library.back(total).item() == COUNT * value and others


def _jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    return jax


@on_gpu
@pytest.mark.parametrize("is_chosen", [False, True])
def test_a_temporary_of_jax_outlives_the_call(is_chosen):
    jax, torch = _jax(), Torch()
    a, spare = jax.numpy.ones(COUNT, "int32"), torch.to(np.zeros(1, np.float32))
    stream = torch.new_stream() if is_chosen else None
    for value in ROUNDS:
        with torch.using(stream):
            torch.fill_late(spare, 0)
        total = coopkit.reduce(a * value, stream=stream)
        jax.block_until_ready([a * -1 for _ in range(4)])
        torch.module.cuda.synchronize()
        assert total == COUNT * value


@on_gpu
def test_an_array_of_jax_is_never_written():
    jax = _jax()
    x, out = jax.numpy.ones(4), jax.numpy.zeros(4)
    with pytest.raises(ValueError, match="out must be a writable array"):
        coopkit.scan(x, out=out)
    assert not out.any()


def test_nor_is_one_on_the_host():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        out = jax.numpy.zeros(4)
    with pytest.raises(ValueError, match="out must be a writable array"):
        coopkit.scan(np.ones(4, np.float32), out=out)
    assert not np.asarray(out).any()


@on_gpu
def test_a_dlpack_producer_is_told_the_chosen_stream():
    pytest.importorskip("numba_cuda")
    cupy, told = CuPy(), []
    x, stream = cupy.to(np.zeros(COUNT, np.int32)), cupy.new_stream()

    def export(**options):
        told.append(options["stream"])
        return x.__dlpack__(**options)

    wrapped = SimpleNamespace(__dlpack__=export, __dlpack_device__=x.__dlpack_device__)
    for value in ROUNDS:
        with cupy.new_stream():
            cupy.fill_late(x, value)
            total = coopkit.reduce(wrapped, stream=stream)
            stream.synchronize()
        assert total.copy_to_host() == COUNT * value
    assert set(told) == {stream.ptr}


@on_gpu
@pytest.mark.parametrize("kind", ["managed_array", "mapped_array"])
@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_memory_that_both_sides_reach_is_read_after_the_kernel_that_writes_it(kind):
    cuda = Numba().module

    @cuda.jit
    def fill_late(array, value):
        for _ in range(200):
            cuda.nanosleep(500_000)
        array[cuda.threadIdx.x] = value

    x = getattr(cuda, kind)(64, np.int32)
    for value in ROUNDS:
        fill_late[1, 64](x, value)
        assert coopkit.reduce(x[:32] if value % 2 else x) == (32 if value % 2 else 64) * value


@on_gpu
def test_a_numba_array_that_wraps_other_memory_is_held_and_its_own_is_not():
    from coopkit._compiler.numba_arrays import is_freed_after_a_wait

    cuda = Numba().module
    own, wrapped = cuda.to_device(np.ones(8)), cuda.as_cuda_array(CuPy().to(np.ones(8)))
    assert [is_freed_after_a_wait(each) for each in (own, own[2:], wrapped, wrapped[2:])] == [True, True, False, False]


@on_gpu
def test_a_call_inside_a_green_context():
    output = output_of(
        start("""
        import torch, coopkit
        from torch.cuda.green_contexts import GreenContext
        x, sums = torch.zeros(1 << 22, dtype=torch.int32, device="cuda"), []
        green = GreenContext.create(num_sms=16, device_id=0)
        for value in (1, 2, 3, 4):
            torch.cuda.synchronize()
            green.set_context()
            torch.cuda._sleep(100_000_000)
            x.fill_(value)
            sums += [coopkit.reduce(x).item() >> 22, coopkit.scan(x)[-1].item() >> 22]
            green.pop_context()
            sums.append(coopkit.scan(x)[-1].item() >> 22)
        print(*sums)
    """)
    )
    assert output == "1 1 1 2 2 2 3 3 3 4 4 4"


@on_gpu
def test_a_call_inside_a_context_of_the_callers_own():
    output = output_of(
        start("""
        import cupy, coopkit
        from cuda.bindings import driver
        x, out = cupy.zeros(1 << 20, "int32"), cupy.zeros(1, "int32")
        cupy.cuda.runtime.deviceSynchronize()
        create = lambda *more: driver.cuCtxCreate(*more, 0, driver.cuDeviceGet(0)[1])
        try:
            status, context = create(None)
        except TypeError:  # CUDA 12 takes no parameters
            status, context = create()
        assert not status
        found = bytearray(4)
        for value in (1, 2, 3):
            assert not driver.cuMemsetD32Async(x.data.ptr, value, x.size, 0)[0]
            coopkit.reduce(x, out=out)
            assert not driver.cuMemcpyDtoH(found, out.data.ptr, 4)[0]
            print(int.from_bytes(found, "little") >> 20, int(driver.cuCtxGetCurrent()[1]) == int(context))
    """)
    )
    assert output.split() == ["1", "True", "2", "True", "3", "True"]


@on_gpu
def test_the_check_waits_for_the_right_stream_when_default_streams_are_per_thread():
    program = """
        import torch, coopkit
        x, index = torch.ones(2, device="cuda"), torch.tensor([0, 9], device="cuda")
        for _ in range(4):
            torch.cuda._sleep(100_000_000)
            try:
                coopkit.scatter_add(x, index, 2)
            except IndexError:
                print("raised")
    """
    assert output_of(start(program, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=1)).split() == ["raised"] * 4


@on_gpu
def test_a_deferred_error_leaves_another_threads_capture_alone():
    library = Torch()
    torch, stream = library.module, library.new_stream()
    x, index, out = (
        library.to(np.ones(2, np.float32)),
        library.to(np.array([0, 9])),
        library.to(np.zeros(2, np.float32)),
    )
    coopkit.scan(x, out=out)
    coopkit.scatter_add(x, index, 2, check=False)
    torch.cuda.synchronize()
    graph, raised = torch.cuda.CUDAGraph(), []

    def call():
        with pytest.raises(IndexError, match="found by an earlier call") as error:
            coopkit.scan(x, out=out, stream=stream)
        raised.append(error)

    with torch.cuda.graph(graph):
        doubled = x * 2
        (thread := threading.Thread(target=call)).start()
        thread.join()
    graph.replay()
    assert raised and doubled.tolist() == [2, 2]


@on_gpu
def test_a_call_on_numba_arrays_can_be_captured_without_out():
    torch, cuda = Torch().module, Numba().module
    x = cuda.to_device(np.ones(100_000, np.int32))
    coopkit.scan(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = coopkit.scan(x, stream=torch.cuda.current_stream())
    x.copy_to_device(np.full(100_000, 2, np.int32))
    graph.replay()
    torch.cuda.synchronize()
    assert (
        torch.as_tensor(SimpleNamespace(__cuda_array_interface__=result.__cuda_array_interface__), device="cuda")[-1]
        == 200_000
    )


@on_gpu
def test_calls_work_after_numba_has_closed_its_context():
    """Numba cannot allocate again after that, so the memory comes straight from the driver."""
    program = """
        import types, coopkit
        from cuda.bindings import driver
        from numba import cuda
        cuda.device_array(1)
        for value in (1, 2, 3):
            assert not driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])[0]
            address, last = int(driver.cuMemAlloc(400_000)[1]), bytearray(4)
            driver.cuMemsetD32(address, value, 100_000)
            interface = {"shape": (100_000,), "typestr": "<i4", "data": (address, False), "version": 3}
            x = types.SimpleNamespace(__cuda_array_interface__=interface)
            coopkit.scan(x, out=x)
            assert not driver.cuMemcpyDtoH(last, address + 399_996, 4)[0]
            print(int.from_bytes(last, "little") // 100_000)
            cuda.close() if value == 1 else driver.cuDevicePrimaryCtxReset(0)
            coopkit.synchronize()
    """
    assert output_of(start(program)).split() == ["1", "2", "3"]


@on_gpu
def test_a_card_without_memory_pools(monkeypatch):
    library = CuPy()
    x, index = library.to(np.ones(COUNT, np.float32)), library.to(np.arange(COUNT) % 2)
    opened = gpu.open_gpu(0)
    monkeypatch.setattr(opened.device, "_has_pools", False)
    monkeypatch.setitem(vars(opened.device), "_pool", None)
    monkeypatch.setattr(opened, "mailboxes", {})
    for _ in ROUNDS:
        assert library.back(coopkit.scan(x))[-1] == COUNT
        assert library.back(coopkit.scatter_add(x, index, 2, deterministic=True)).tolist() == [COUNT // 2] * 2
