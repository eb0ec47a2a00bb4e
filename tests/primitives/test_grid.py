"""`coopkit.grid`: reductions and scans across the blocks of a launch, and the workspace that they meet in."""

import numpy as np
import pytest
from numba import TypingError, cuda

import coopkit
import rings
from coopkit import block, grid
from coopkit._cuda.grid import mailbox

from ..support.backends import EMULATOR, GPU
from ..support.kernels import run_kernel
from ..support.traps import message_of_trap
from .test_primitives import Compose, maps, running

SUM = rings.PlusTimes(np.int64)
COUNTER, HEADER = 1, 16  # where these lie in a workspace


def ordered_kernel(threads, items):
    size = int(np.prod(threads)) * items
    load, store = (make(Compose, threads, items_per_thread=items) for make in (block.load, block.store))
    reduce = grid.reduce(Compose, threads, items_per_thread=items)
    inclusive = grid.scan(Compose, threads, items_per_thread=items)
    exclusive = grid.scan(Compose, threads, items_per_thread=items, exclusive=True)

    def kernel(first, second, third, a, b, count, out, totals):
        start = cuda.blockIdx.x * size
        x = load((a, b), start=start)
        total, is_holder = reduce(first, x, count - start)
        if is_holder:
            totals[0], totals[1] = total
            cuda.atomic.add(totals, 2, 1)
        store((out[0], out[1]), inclusive(second, x, count - start), start=start)
        store((out[2], out[3]), exclusive(third, x, count - start), start=start)

    return kernel, size


@pytest.mark.parametrize(
    ("threads", "items"),
    [(1, 1), (7, 3), pytest.param(41, 2, marks=pytest.mark.sanitize), ((16, 4), 8), (320, 1)],
    ids=str,
)
def test_one_workspace_serves_grids_of_any_size_in_order(kernel_backend, rng, threads, items):
    kernel, size = ordered_kernel(threads, items)
    grids = [1, 33, 2, 32, 1, 65, 33] if size > 1 else [1025, 1, 1024, 31, 1057]
    spaces = [grid.workspace(Compose, max(grids), like=np.empty(0)) for _ in range(3)]
    for blocks in grids:
        length = blocks * size - int(rng.integers(size))
        a, b = maps(rng, length)
        count = int(rng.integers(length + 1)) if blocks % 2 else length
        out, totals = np.zeros((4, length), np.int64), np.zeros(3, np.int64)
        run_kernel(kernel_backend, kernel, blocks, threads, *spaces, a, b, count, out, totals)
        expected, places = running(a[:count], b[:count]), np.arange(length)
        assert totals.tolist() == [*expected[-1], 1]
        assert np.array_equal(out[:2].T, expected[np.minimum(places + 1, count)])
        assert np.array_equal(out[2:].T, expected[np.minimum(places, count)])


def sums_kernel(ring, threads=32):
    reduce, scan = grid.reduce(ring, threads), grid.scan(ring, threads)

    def kernel(space, x, out, scans):
        if scans:
            out[cuda.grid(1)] = scan(space, x[cuda.grid(1)])
        else:
            total, is_holder = reduce(space, x[cuda.grid(1)])
            if is_holder:
                out[-1] = total

    return kernel


sums = sums_kernel(SUM)


@pytest.mark.parametrize(
    ("ring", "dtype", "oracle"),
    [
        (None, np.int8, np.add),
        (rings.Max, np.float16, np.maximum),
        (rings.PlusTimes, np.complex128, np.add),
        (rings.BitsetRing(), np.uint64, np.bitwise_or),
    ],
)
def test_reductions_and_scans_take_turns_in_a_workspace(kernel_backend, rng, ring, dtype, oracle):
    kernel, x = sums_kernel(ring), rng.integers(0, 100, 34 * 32).astype(dtype)
    space, expected = grid.workspace(ring, 34, like=x), oracle.accumulate(x, dtype=dtype)
    for scans in (True, False, True):
        out = np.zeros_like(x)
        run_kernel(kernel_backend, kernel, 34, 32, space, x, out, scans)
        assert (out == expected).all() if scans else out[-1] == expected[-1]


def test_local_arrays_are_scanned_in_place_and_floats_repeat(kernel_backend, rng):
    ring = rings.PlusTimes(np.float32)
    load, store = (make(ring, 64, items_per_thread=4) for make in (block.load, block.store))
    scan = grid.scan(ring, 64, items_per_thread=4)

    def kernel(space, x):
        items, tile = cuda.local.array(4, np.float32), x[cuda.blockIdx.x * 256 :]
        load(tile, items)
        scan(space, items)
        store(tile, items)

    x = rng.random(70 * 256 - 5, np.float32)
    space, results = grid.workspace(ring, 70, like=x), [x.copy() for _ in range(3)]
    for each in results:
        run_kernel(kernel_backend, kernel, 70, 64, space, each)
    np.testing.assert_allclose(results[0], x.cumsum(dtype=np.float64), rtol=1e-5)
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()


def check_sums(backend, rng, space, blocks):
    x = rng.integers(0, 1000, blocks * 32)
    out = np.zeros_like(x)
    run_kernel(backend, sums, blocks, 32, space, x, out, True)
    assert (out == x.cumsum()).all()


def test_what_a_large_grid_left_is_not_taken_for_new_when_the_tags_wrap(kernel_backend, rng):
    """The counter is moved on by hand, over launches of one block that would change nothing else."""
    space = grid.workspace(SUM, 40, like=np.empty(0))
    words = space.view(np.uint64)
    for _ in range(2):
        assert words[COUNTER] == 1 << 32
        check_sums(kernel_backend, rng, space, 40)
        for tag in (2**31 - 1, 2**32 - 1):
            words[COUNTER] = tag << 32
            for blocks in (1, 2):
                check_sums(kernel_backend, rng, space, blocks)
        assert not (words[HEADER:] >> 32 == 1).any()
    check_sums(kernel_backend, rng, space, 40)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["numba", "cupy", "torch"])
def test_a_grid_far_larger_than_the_card_with_each_librarys_workspace(library, rng):
    blocks = 2**17 + 3
    host = rng.integers(0, 1000, blocks * 32)
    move = {
        "numba": cuda.to_device,
        "cupy": lambda array: pytest.importorskip("cupy").asarray(array),
        "torch": lambda array: pytest.importorskip("torch").from_numpy(array).cuda(),
    }[library]
    x, out, kernel = move(host), move(np.zeros_like(host)), cuda.jit(sums)
    space = grid.workspace(SUM, blocks, like=x)
    assert type(space) is type(x)
    kernel[blocks, 32](space, x, out, False)
    assert GPU.back(out)[-1] == host.sum()
    kernel[blocks, 32](space, x, out, True)
    assert (GPU.back(out) == host.cumsum()).all()


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_replays_of_a_graph_mix_with_plain_launches(rng):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out, total = (cupy.zeros(3000 * 32, np.int64) for _ in range(3))
        space, kernel = grid.workspace(SUM, 3000, like=x), cuda.jit(sums)
        queue = cuda.external_stream(stream.ptr)
        views = [cuda.as_cuda_array(each, sync=False) for each in (space, x, out, total)]
        kernel[1, 32, queue](*views[:3], True)
        stream.begin_capture()
        kernel[3000, 32, queue](*views[:3], True)
        kernel[70, 32, queue](*views[:2], views[3], False)
        graph = stream.end_capture()
        for blocks in range(1, 20):
            host = rng.integers(0, 1000, x.size)
            x.set(host)
            kernel[blocks, 32, queue](*views[:3], True)
            graph.launch(stream)
            assert (out.get() == host.cumsum()).all()
            assert total.get()[-1] == host[: 70 * 32].sum()
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="make it beforehand"):
            grid.workspace(SUM, 1, like=x)
        stream.end_capture()


def test_an_emulated_devices_workspace_is_the_hosts():
    x = np.empty(3, np.float32)
    on_device = grid.workspace(rings.Max, 100, like=EMULATOR.to(x))
    assert (EMULATOR.back(on_device) == grid.workspace(rings.Max(np.float32), 100, like=x)).all()


def misuse(backend, case):
    x, scan = np.ones(64 * 32, np.int64), grid.scan(SUM, 32)
    space, launch = grid.workspace(SUM, 40, like=x), (40, 32)
    once = cuda.jit(device=True)(lambda space: scan(space, 1))

    def in_a_loop(space, x):
        for _ in range(x[0] + 1):
            x[1] = scan(space, 1)

    def by_a_function(space, x):
        x[0] = once(space) + once(space)

    def by_some_blocks(space, x):
        if cuda.blockIdx.x < 3:
            x[0] = scan(space, 1)

    if case == "skipped":
        run_kernel(backend, by_some_blocks, *launch, space, x)
    kernel = {"loop": in_a_loop, "function": by_a_function, "skipped": by_some_blocks}.get(case)
    launch = {"small": (41, 32), "2-D": ((4, 2), 32), "threads": (4, 64), "loop": (1, 32)}.get(case, launch)
    if case in ("ring", "zeros", "empty"):
        space = grid.workspace(rings.Max(np.int64), 40, like=x) if case == "ring" else np.zeros_like(space)
        space = space[:1] if case == "empty" else space
    # With more blocks than run at once, some start their second call before others their first.
    if case == "function" or (case == "loop" and "mlir" in backend.compiler):
        launch = (40 if backend.name == "emulator" else 2**16), 32
        space = grid.workspace(SUM, launch[0], like=x)
    run_kernel(backend, kernel or sums, *launch, space, x, *() if kernel else (x.copy(), True))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("small", "grid.scan: the workspace is too small for this grid"),
        ("empty", "the workspace is too small"),
        ("ring", "made for another ring than PlusTimes of dt int64"),
        ("zeros", "or is no workspace"),
        ("2-D", "grid.scan needs a one-dimensional grid"),
        ("threads", "grid.scan was built for 32 threads per block"),
        ("loop", "used a second time in one launch"),
        ("function", "used a second time in one launch"),
        ("skipped", "not by every block of the launch before"),
    ],
)
def test_misuse_traps_and_names_the_cause(kernel_backend, case, words):
    assert words in message_of_trap(kernel_backend, misuse, case)


def with_a_gap(backend, what):
    mailbox.PATIENCE, call = 2, getattr(grid, what)(SUM, 32)

    def kernel(space):
        if cuda.blockIdx.x != 5:
            call(space, 1)

    run_kernel(backend, kernel, 40, 32, grid.workspace(SUM, 40, like=np.empty(0)))


@pytest.mark.parametrize("what", ["reduce", "scan"])
def test_a_block_that_never_calls_does_not_hang_the_others(kernel_backend, monkeypatch, what):
    monkeypatch.setattr(mailbox, "PATIENCE", mailbox.PATIENCE)  # so that it is put back
    if kernel_backend.name == "emulator":
        with pytest.raises(RuntimeError, match="deadlock: it waits in a loop"):
            with_a_gap(kernel_backend, what)
    else:
        assert f"grid.{what} was not called by every block" in message_of_trap(kernel_backend, with_a_gap, what)


class NoDebts:
    dt, zero, commutative = np.int64, 0, True

    @staticmethod
    def add(a, b):
        if b < 0:
            raise ValueError("a debt")
        return a + b


def failing(backend, scans):
    x = np.zeros(64, np.int64)
    x[1] = -1
    run_kernel(backend, sums_kernel(NoDebts), 2, 32, grid.workspace(NoDebts, 2, like=x), x, x.copy(), scans)


@pytest.mark.parametrize("scans", [False, True])
def test_a_member_that_fails_in_any_block_traps(kernel_backend, scans):
    assert "ring NoDebts: add raised ValueError: a debt" in message_of_trap(kernel_backend, failing, scans)


class Decaying:
    dt, zero, runtime, rate = np.float32, 0, ("rate",), 0.5

    def add(self, a, b):
        return a * self.rate + b


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: grid.workspace(SUM, 0, like=np.empty(0)), ValueError, "blocks must be from 1 to"),
        (lambda: grid.workspace(SUM, 2.0, like=np.empty(0)), TypeError, "blocks must be an integer"),
        (lambda: grid.workspace(SUM, 2, like=None), TypeError, "like must be an array"),
        (lambda: grid.scan(SUM, 2000), ValueError, "threads_per_block must be from 1 to 1024"),
        (lambda: grid.workspace(Decaying(), 2, like=np.empty(0)), coopkit.RingError, "runtime values"),
        (lambda: grid.reduce(Decaying(), 32), coopkit.RingError, "runtime values"),
        (lambda: coopkit.atomic.add(Decaying()), coopkit.RingError, "runtime values"),
        (lambda: coopkit.thread.members(Decaying()), coopkit.RingError, "runtime values"),
    ],
)
def test_factories_refuse_bad_arguments(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_another_kind_of_array_is_no_workspace():
    x = np.zeros(32, np.int64)
    with pytest.raises(TypingError, match=r"must come from coopkit\.grid\.workspace"):
        run_kernel(EMULATOR, sums, 1, 32, np.zeros(99, np.float32), x, x, True)
