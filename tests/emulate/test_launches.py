"""What `emulate` takes: kernels with their options, launch configurations and arguments."""

import collections
import enum
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda

import coopkit
from coopkit.testing import emulate


@cuda.jit
def add_index(x):
    row, column = cuda.grid(2)
    if row < x.shape[0] and column < x.shape[1]:
        x[row, column] += 10 * row + column


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::-2, 5:0:-3], lambda x: x[:0]])
def test_arrays_of_any_layout_change_in_place(view):
    x, expected = np.ones((2, 6, 7))
    emulate(add_index)[(2, 2), (4, 4)](view(x))
    view(expected)[...] += np.fromfunction(lambda row, column: 10 * row + column, view(x).shape)
    assert (x == expected).all()


def test_numbers_tuples_and_records():
    Pair, Side = collections.namedtuple("Pair", "weights flag"), enum.IntEnum("Side", "LEFT RIGHT")

    @cuda.jit
    def kernel(out, numbers, pair, side, record, records):
        small, large, single, double, z, w = numbers
        out[0], out[1], out[2], out[3] = small, large, single + double, z * w
        out[4] = pair.weights[1, 2] * pair.flag + (side == Side.RIGHT)
        records[0] = record
        record.count += 1

    out, records = np.zeros(5, complex), np.array([(0, 0), (7, 1.5)], [("count", "i1"), ("mean", "f8")])
    numbers = np.int8(-3), 2**63, np.float32(0.5), 0.25, np.complex64(1 + 2j), 3j
    emulate(kernel)[1, 1](out, numbers, Pair(np.broadcast_to(4, (2, 3)), True), Side.RIGHT, records[1], records)
    assert out.tolist() == [-3, 2**63, 0.75, -6 + 3j, 5] and records.tolist() == [(7, 1.5), (8, 1.5)]


def test_dynamic_shared_memory_is_one_stretch_of_the_given_size():
    @cuda.jit
    def kernel(out):
        floats, integers = cuda.shared.array(0, np.float32), cuda.shared.array(0, np.int32)
        floats[cuda.threadIdx.x] = cuda.blockIdx.x
        cuda.syncthreads()
        out[cuda.blockIdx.x] = integers[-1]

    out = np.zeros(9, np.int32)
    emulate(kernel)[9, 40, 0, 160](out)
    assert out.view(np.float32).tolist() == list(range(9))
    with pytest.raises(RuntimeError, match="thread 39: index 39 is out of bounds for size 39"):
        emulate(kernel)[9, 40, 0, 156](out)
    with pytest.raises(RuntimeError, match="49153 bytes of shared memory"):
        emulate(kernel)[9, 40, 0, 49153](out)


def test_print(capsys):
    @cuda.jit
    def kernel(x):
        print("100%; index a of b at c", x[0], -5, np.uint64(2**63), True, cuda.blockDim, (1, 2.5))

    emulate(kernel)[2, 1](np.float32([0.5]))
    assert capsys.readouterr().out == f"100%; index a of b at c 0.500000 -5 {2**63} True (1, 1, 1) (1, 2.500000)\n" * 2


def test_exceptions_come_out_under_debug_alone():
    @cuda.jit(device=True)
    def small(value):
        if value > 6:
            raise OverflowError("large")
        return value

    def kernel(x):
        if x[cuda.grid(1)] < 0:
            raise ValueError("negative")
        x[cuda.grid(1)] = 6 // small(x[cuda.grid(1)])

    checked = emulate(cuda.jit(debug=True, opt=False)(kernel))
    with pytest.raises(ValueError, match=r"block 1, thread 0: negative \(test_launches.py, line \d+\)"):
        checked[2, 2](np.array([1, 1, -1, 1]))
    with pytest.raises(ZeroDivisionError, match="block 0, thread 1"):
        checked[2, 2](np.array([1, 0, 1, 1]))
    with pytest.raises(OverflowError, match="block 1, thread 1: large"):
        checked[2, 2](np.array([1, 1, 1, 7]))
    emulate(cuda.jit(lineinfo=True)(kernel))[2, 2](x := np.array([1, 2, -1, 3]))
    assert x.tolist() == [6, 3, -1, 2]


def test_the_order_changes_from_launch_to_launch_and_repeats_from_run_to_run():
    def kernel(count, order):
        order[cuda.atomic.add(count, 0, 1)] = cuda.grid(1)

    def orders():
        found, emulated = np.zeros((3, 640), np.int64), emulate(cuda.jit(kernel))
        for order in found:
            emulated[5, 128](np.zeros(1, np.int64), order)
        return list(map(tuple, found))

    first = orders()
    assert first == orders() and len(set(first)) == 3


def test_launches_from_several_threads():
    arrays = np.zeros((4, 300, 300))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(emulate(add_index)[(20, 20), (16, 16)], arrays))
    assert (arrays == np.add.outer(10 * np.arange(300), np.arange(300))).all()


def test_a_kernel_still_compiles_for_a_card_afterwards():
    """Its device functions keep the code that they were given for the emulator."""
    second = cuda.jit(device=True)(lambda x: x[1])

    def kernel(x):
        x[0] = second(x)

    emulate(cuda.jit(kernel))[1, 1](np.zeros(2))
    assert "ld.global" in cuda.compile_ptx(kernel, "void(float64[::1])", cc=(9, 0))[0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: emulate(add_index.py_func), TypeError, "@cuda.jit"),
        (lambda x: emulate(cuda.jit(device=True)(add_index.py_func)), TypeError, "no device function"),
        (lambda x: emulate(add_index)(x), TypeError, "a grid and a block"),
        (lambda x: emulate(add_index)[1](x), TypeError, r"\[grid, block\]"),
        (lambda x: emulate(add_index)[1.0, 1](x), TypeError, "the grid must be an integer"),
        (lambda x: emulate(add_index)[0, 1](x), ValueError, "sides of a grid"),
        (lambda x: emulate(add_index)[1, (1, 1, 65)](x), ValueError, "sides of a block"),
        (lambda x: emulate(add_index)[1, (33, 32)](x), ValueError, "at most 1024 threads"),
        (lambda x: emulate(cuda.jit(launch_bounds=64)(add_index.py_func))[1, 65](x), ValueError, "at most 64"),
        (lambda x: emulate(add_index)[1, 1, 0, -1](x), ValueError, "dynamic shared memory"),
        (lambda x: emulate(add_index)[1, 1](x, x), TypeError, "takes 1 arguments, not 2"),
        (lambda x: emulate(add_index)[1, 1](x.tolist()), TypeError, "`x` holds a list"),
    ],
)
def test_a_bad_launch_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(x := np.zeros((2, 2)))
    assert not x.any()


def test_emulate_is_all_that_is_public():
    assert coopkit.testing.__all__ == ["emulate"]
