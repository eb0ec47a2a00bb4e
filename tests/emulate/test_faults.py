"""A faulty kernel raises an error that says where, and a slow one is not taken for a faulty one."""

import signal

import numpy as np
import pytest
from numba import cuda, types
from numba.cuda import libdevice
from numba.cuda.extending import intrinsic

import coopkit
import rings
from coopkit.testing import emulate

TABLE = np.arange(4)


@cuda.jit(device=True)
def read(x, index):
    return x[index]


@cuda.jit
def touch(which, index, x, table):
    own, shared = cuda.local.array(4, np.int64), cuda.shared.array(4, np.int64)
    if cuda.grid(1) != 45:
        return
    if which == 0:
        x[index] = 1
    elif which == 1:
        table[0, index] = 1
    elif which == 2:
        shared[index] = 1
    elif which == 3:
        own[index] = 1
    elif which == 4:
        x[0] = cuda.const.array_like(TABLE)[index]
    elif which == 5:
        cuda.atomic.add(x, index, 1)
    elif which == 6:
        x[0] = read(table.T[1], index)
    elif which == 7:
        own.flat[index if index > 0 else 0] = own[index if index < 0 else 0]
    elif index > 0:
        table[1][np.uint64(index)] = 1
    else:
        x[:4][index] = 1


@pytest.mark.parametrize("which", range(9))
def test_an_index_is_checked_against_its_axis(which):
    around, table = np.zeros(12, np.int64), np.zeros((4, 4), np.int64)
    for index in (4, -5, 2**40):
        message = rf"block 1, thread 5: index {index} is out of bounds for size 4 \(test_faults.py, line \d+\)"
        with pytest.raises(RuntimeError, match=message):
            emulate(touch)[2, 40](which, index, around[4:8], table)
    assert not around.any() and not table.any()
    for index in (3, -4):
        emulate(touch)[2, 40](which, index, around[4:8], table)


def test_an_index_into_a_tuple_is_checked_too():
    @cuda.jit
    def kernel(x):
        x[0] = (1, 2, 3)[x[0]]

    with pytest.raises(RuntimeError, match="block 0, thread 0: tuple index out of range"):
        emulate(kernel)[1, 1](np.array([3]))


@intrinsic
def clear_unchecked(typing_context, array, index):
    def generate(context, builder, signature, values):
        data = context.make_array(array)(context, builder, values[0]).data
        builder.store(data.type.pointee(0), builder.gep(data, [values[1]]))

    return types.void(array, index), generate


def test_an_access_that_no_index_shows_is_checked_by_its_address():
    @cuda.jit
    def kernel(x, index):
        clear_unchecked(cuda.shared.array(4, np.float64) if index == 5 else x, index)

    with pytest.raises(RuntimeError, match="block 0, thread 0: global access of 8 bytes out of bounds"):
        emulate(kernel)[1, 1](np.zeros(9)[:4], 4)
    with pytest.raises(RuntimeError, match="shared access of 8 bytes out of bounds"):
        emulate(kernel)[1, 1](np.zeros(9), 5)
    with pytest.raises(RuntimeError, match="misaligned access of 8 bytes"):
        emulate(kernel)[1, 1](np.zeros(36, np.uint8)[4:].view(float), 0)


def test_an_atomic_cannot_change_a_read_only_array():
    @cuda.jit
    def kernel(x):
        cuda.atomic.add(x, 0, 1)

    with pytest.raises(RuntimeError, match="read-only"):
        emulate(kernel)[1, 1](np.frombuffer(bytes(8)))


def returns_before_a_barrier(x):
    if cuda.threadIdx.y != 2 or cuda.threadIdx.x != 1 or cuda.blockIdx.x != 1:
        cuda.syncthreads()


def takes_another_barrier(x):
    if cuda.threadIdx.y < 4:
        cuda.syncthreads()
    else:
        x[0] = 1
        cuda.syncthreads()


def skips_a_shuffle(x):
    if cuda.laneid:
        x[0] = cuda.shfl_sync(-1, 1, 1)
    cuda.syncthreads()


def leaves_itself_out(x):
    cuda.syncwarp(-2)


def spins(x):
    while x[0] == 0:
        pass


def spins_and_counts(x):
    tries = 0
    while read(x, 1) + cuda.atomic.add(x, 0, 0) < 5:
        tries += 1
        cuda.nanosleep(tries)
    x[1] = tries


def spins_over_an_inner_loop_and_a_barrier(x):
    while True:
        total = 0
        for value in x:
            total += value
        if cuda.syncthreads_or(total // 5):
            break


def spins_under_a_lock(x):
    seen = 0
    while not seen:
        while cuda.atomic.cas(x, 2, 0, 1):
            pass
        seen = x[0]
        cuda.atomic.exch(x, 2, 0)


def spins_within_a_task(x):
    while cuda.atomic.add(x, 2, 1) < 10**6:
        while x[2] > 1000:
            pass


def waits_for_the_last_block(x):
    if cuda.blockIdx.x == cuda.gridDim.x - 1:
        x[0] = 1
    while cuda.any_sync(-1, x[0] == 0):
        pass


@cuda.jit(device=True)
def descend(depth):
    return 0 if depth == 0 else descend(depth + 1) + 1


def recurses(x):
    x[0] = descend(x[1])


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (returns_before_a_barrier, r"block 1, thread \(1, 2\): it ended without reaching a barrier"),
        (takes_another_barrier, r"thread \(0, 4\): it waits at a barrier other than"),
        (skips_a_shuffle, r"block 0, thread \(1, 0\): deadlock: a shuffle.* 0xffffffff"),
        (leaves_itself_out, "the mask 0xfffffffe leaves out its own lane"),
        (spins, r"block 0, thread \(0, 0\): deadlock: it waits in a loop"),
        (spins_and_counts, "it waits in a loop"),
        (spins_over_an_inner_loop_and_a_barrier, "it waits in a loop"),
        (spins_under_a_lock, "it waits in a loop"),
        (spins_within_a_task, "it waits in a loop"),
        (waits_for_the_last_block, "2 more blocks cannot start until one of the 4 resident ones ends"),
        (recurses, "nest too deeply"),
    ],
)
def test_a_fault_is_named(kernel, message):
    with pytest.raises(RuntimeError, match=message):
        emulate(cuda.jit(kernel))[6, (8, 8)](np.array([0, 3, 0]))


def test_long_loops_and_waits_that_end_are_left_alone():
    @cuda.jit
    def kernel(x, following, out):
        if cuda.threadIdx.x == 1:
            while out[3] == 0:
                pass
        elif cuda.threadIdx.x == 2:
            for _ in range(2**62):
                if out[3]:
                    break
        else:
            total, place, own = 0, 0, cuda.local.array(2, np.int64)
            for _ in range(6_000_000):
                total += x[0]
            while following[place] > 0:
                place = following[place]
            own[x[0]] = 0
            while own[x[0]] < 5000:
                own[x[0]] += 1
            out[0], out[1], out[2] = total, place, own[1]
            while out[3] > -5000:
                out[3] -= 1

    out = np.zeros(4, np.int64)
    emulate(kernel)[1, 3](np.ones(1, np.int64), np.roll(np.arange(50_000), -1), out)
    assert out.tolist() == [6_000_000, 49_999, 5000, -5000]


def test_a_loop_over_tasks_is_no_wait_however_long_a_task_writes_nothing():
    @cuda.jit
    def kernel(tasks, out):
        while cuda.atomic.add(tasks, cuda.threadIdx.x, -1) > 0:
            total = 0
            for k in range(3000):
                total += cuda.syncthreads_count(k % 2)
            out[cuda.threadIdx.x] += total

    emulate(kernel)[1, 2](np.full(2, 4), out := np.zeros(2, np.int64))
    assert out.tolist() == [4 * 3000] * 2


def test_ctrl_c_stops_a_kernel_and_the_next_launch_starts_afresh():
    @cuda.jit
    def kernel(x, limit):
        while x[0] != limit:
            x[0] += 1

    emulate(kernel)[1, 1](x := np.zeros(1, np.int64), 1)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            emulate(kernel)[1, 1](x, -1)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    emulate(kernel)[1, 1](x, limit := x[0] + 7)
    assert x[0] == limit > 8


def test_a_trap_raises_its_message_at_every_launch():
    total = coopkit.block.reduce(rings.PlusTimes(np.int64), 64)

    @cuda.jit
    def kernel(x):
        x[0] = total(1)

    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"block \d, thread \d+: trap: coopkit: block.reduce was built for 64"):
            emulate(kernel)[2, 32](np.zeros(1))


def test_local_arrays_that_no_card_has_room_for_are_refused():
    @cuda.jit
    def kernel(x):
        own = cuda.local.array(10**6, np.int64)
        own[x[0]] = 1
        x[0] = own[x[1]]

    with pytest.raises(ValueError, match="local arrays take 8000000 bytes"):
        emulate(kernel)[1, 1](np.zeros(2, np.int64))


linked = cuda.declare_device("written_in_cuda", "float64(float64)")


def calls_linked_code(x):
    x[0] = linked(x[0])


def rounds_down(x):
    x[0] = libdevice.dadd_rd(x[0], x[0])


def stops_in_a_debugger(x):
    breakpoint()


@pytest.mark.parametrize(
    ("kernel", "name"),
    [(calls_linked_code, "written_in_cuda"), (rounds_down, "dadd_rd"), (stops_in_a_debugger, "brkpt")],
)
def test_what_the_emulator_does_not_know_is_named(kernel, name):
    with pytest.raises(NotImplementedError, match=name):
        emulate(cuda.jit(kernel))[1, 1](np.zeros(1))
