"""`block.sort` and `warp.sort`, against NumPy's stable sort."""

import importlib
import math

import numba
import numpy as np
import pytest
from numba import cuda

import coopkit
from coopkit._coop import sort as sorts

from ..support.kernels import run_kernel
from ..support.processes import ROOT, output_of, start
from ..support.traps import message_of_trap
from .support import compile_kernel, groups_of

TILES = 2


def sorting_kernel(sort):
    """Sorts tile after tile in a loop: first keys alone, then keys with two values."""

    def kernel(alone, keys, places, halves, valid):
        t = cuda.threadIdx.x + cuda.blockDim.x * (cuda.threadIdx.y + cuda.blockDim.y * cuda.threadIdx.z)
        for tile in range(keys.shape[0]):
            sort(alone[tile, t], valid=valid)
            sort(keys[tile, t], (places[tile, t], halves[tile, t]), valid)

    return kernel


def some_keys(rng, dtype, shape):
    """Half of them are random bits, and the rest repeat a few values that are hard to order."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "c":
        part = np.finfo(dtype).dtype
        return some_keys(rng, part, (*shape, 2)).view(dtype).reshape(shape)
    if dtype.kind == "f":
        hard = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -1, np.finfo(dtype).smallest_subnormal]
    else:
        hard = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    anything = np.frombuffer(rng.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
    return np.where(rng.random(shape) < 0.5, anything, rng.choice(np.array(hard, dtype), shape))


def stable_order(keys, descending=False, by=lambda keys: keys):
    with np.errstate(invalid="ignore"):
        is_nan = keys != keys
        ranks = np.unique(by(np.where(is_nan, 0, keys)), return_inverse=True)[1]
    return np.argsort(np.where(is_nan, len(keys), -ranks if descending else ranks), kind="stable")


def check_sort(backend, rng, sort, dtype, shape, count, groups=None, **order):
    threads, kernel = int(np.prod(shape)), sorting_kernel(sort)
    groups = groups or [slice(0, threads)]
    size = (groups[0].stop - groups[0].start) * count
    for valid in (size + 3, size * 2 // 3, -1):
        given = some_keys(rng, dtype, (TILES, threads, count))
        numbers = np.arange(given.size, dtype=np.int16).reshape(given.shape)
        alone, keys, places, halves = given.copy(), given.copy(), numbers.copy(), numbers / 2
        run_kernel(backend, kernel, 1, shape, alone, keys, places, halves, valid, launch_bounds=threads)
        for tile in range(TILES):
            for group in groups:
                own, moves = given[tile, group].ravel(), np.arange(given[tile, group].size)
                moves[: max(valid, 0)] = stable_order(own[: max(valid, 0)], **order)
                assert places[tile, group].ravel().tolist() == numbers[tile, group].ravel()[moves].tolist()
                assert keys[tile, group].tobytes() == alone[tile, group].tobytes() == own[moves].tobytes()
        assert (halves == places / 2).all()


@pytest.fixture(params=["network", "merge", "radix"])
def algorithm(request, monkeypatch):
    def network_levels(tile, words):
        return 1 if request.param == "merge" and words <= 2 else (tile.threads - 1).bit_length()

    monkeypatch.setattr(sorts, "_network_levels", network_levels)
    monkeypatch.setattr(sorts, "_prefers_radix", lambda *_: request.param == "radix")


@pytest.mark.parametrize(
    ("shape", "count"),
    [(1, 7), (7, 1), (33, 2), (96, 5), ((5, 9), 6), ((4, 6, 8), 1), (300, 3), (1024, 1), (512, 12)],
    ids=str,
)
def test_blocks_of_any_shape(kernel_backend, rng, shape, count):
    check_sort(kernel_backend, rng, coopkit.block.sort(np.int32, shape, items_per_thread=count), np.int32, shape, count)


@pytest.mark.sanitize
@pytest.mark.parametrize(("threads", "count"), [(32, 3), (96, 2), (160, 8)])
def test_every_algorithm(kernel_backend, rng, algorithm, threads, count):
    sort = coopkit.block.sort(np.int16, threads, items_per_thread=count)
    check_sort(kernel_backend, rng, sort, np.int16, threads, count)


@pytest.mark.parametrize("value", [np.int8, np.float32])
def test_a_value_of_one_word(kernel_backend, rng, algorithm, value):
    sort = coopkit.block.sort(np.int32, 64, items_per_thread=2)

    def kernel(keys, values):
        sort(keys[cuda.threadIdx.x], values[cuda.threadIdx.x], 99)

    keys, values = some_keys(rng, np.int32, (128,)), np.arange(-64, 64).astype(value)
    moves = np.array([*stable_order(keys[:99]), *range(99, 128)])
    expected = keys[moves].tolist(), values[moves].tolist()
    run_kernel(kernel_backend, kernel, 1, 64, keys.reshape(64, 2), values.reshape(64, 2))
    assert (keys.tolist(), values.tolist()) == expected


@pytest.mark.parametrize(
    ("dtype", "descending"),
    [
        *((dtype, True) for dtype in (np.bool_, np.int8, np.uint32, np.int64, np.float32, np.complex64)),
        *((dtype, False) for dtype in (np.uint8, np.uint64, np.float16, np.float64, np.complex128)),
    ],
)
def test_every_kind_of_key(kernel_backend, rng, algorithm, dtype, descending):
    sort = coopkit.block.sort(dtype, 32, descending=descending)
    check_sort(kernel_backend, rng, sort, dtype, 32, 1, descending=descending)


@pytest.mark.parametrize(("width", "count"), [(1, 3), (5, 2), (8, 1), (24, 5), (32, 4)])
def test_groups_of_lanes_even_where_the_block_ends(kernel_backend, rng, width, count):
    sort = coopkit.warp.sort(np.float32, width=width, items_per_thread=count)
    check_sort(kernel_backend, rng, sort, np.float32, 75, count, groups_of(75, width))


def is_nearer_zero(a, b):
    return abs(a) < abs(b)


@pytest.mark.parametrize(("threads", "count", "descending"), [(70, 2, False), (64, 5, True)])
def test_less_is_stable_and_leaves_nan_last(kernel_backend, rng, threads, count, descending):
    sort = coopkit.block.sort(np.float32, threads, items_per_thread=count, descending=descending, less=is_nearer_zero)
    check_sort(kernel_backend, rng, sort, np.float32, threads, count, descending=descending, by=abs)


def test_a_less_that_is_no_order_loses_no_item(kernel_backend, rng):
    sort = coopkit.block.sort(np.int32, 41, less=lambda a, b: (a + 2 * b) % 3 == 0)

    def kernel(x):
        x[cuda.threadIdx.x] = sort(x[cuda.threadIdx.x])

    x = rng.permutation(41).astype(np.int32)
    run_kernel(kernel_backend, kernel, 1, 41, x)
    assert sorted(x) == list(range(41))


def test_tuples_as_keys_and_numbers_in_place_of_arrays(kernel_backend, rng):
    by_fields = coopkit.block.sort((np.int8, np.float32), 40)
    by_second = coopkit.block.sort((np.int8, np.float32), 40, less=lambda a, b: a[1] < b[1])
    pairs = coopkit.warp.sort(np.int32, width=4, items_per_thread=2)

    def kernel(a, b, out):
        t = cuda.threadIdx.x
        (out[0, t], out[1, t]), out[2, t] = by_fields((a[t], b[t]), t)
        out[3, t], out[4, t] = by_second((a[t], b[t]))
        (out[5, t], _), (out[6, t], _) = pairs((-t, t), (0, 0.5))

    a, b, out = rng.integers(-2, 2, 40, np.int8), rng.integers(-3, 3, 40).astype(np.float32), np.zeros((7, 40))
    run_kernel(kernel_backend, kernel, 1, 40, a, b, out)
    order, second = np.lexsort((b, a)), np.argsort(b, kind="stable")
    assert out[:5].tolist() == np.array([a[order], b[order], order, a[second], b[second]]).tolist()
    assert out[5:, 4:8].tolist() == [[-7, -5, 4, 6], [0, 0, 0.5, 0.5]]


def test_bfloat16(kernel_backend):
    sort = coopkit.block.sort("bfloat16", 7, descending=True)
    load, store = (each(np.float32, 7) for each in (coopkit.block.load, coopkit.block.store))

    def kernel(x):
        store(x, sort(load(x)))

    x = np.array([1.5, np.nan, -np.inf, 2.0**100, -0.0, 0.0, -3], np.float32)
    run_kernel(kernel_backend, kernel, 1, 7, x)
    np.testing.assert_array_equal(x, [2.0**100, 1.5, -0.0, 0.0, -3, -np.inf, np.nan])
    assert np.signbit(x[2:4]).tolist() == [True, False]


@pytest.mark.parametrize("options", [{"debug": True, "opt": False}, {"fastmath": True}], ids=str)
def test_other_builds_and_a_call_in_a_device_function(kernel_backend, rng, options):
    ascending, descending = (coopkit.block.sort(np.float32, 64, descending=each) for each in (False, True))
    inner = cuda.jit(device=True)(lambda key: descending(key))

    def kernel(x):
        t = cuda.threadIdx.x
        x[0, t] = ascending(x[0, t])
        x[1, t] = inner(x[1, t])

    given = some_keys(rng, np.float32, (64,))
    x = np.stack([given, given])
    run_kernel(kernel_backend, kernel, 1, 64, x, **options)
    assert x.tobytes() == np.stack([given[stable_order(given, each)] for each in (False, True)]).tobytes()


def test_one_group_may_sort_alone(kernel_backend):
    sort = coopkit.warp.sort(np.int64, width=8, descending=True)

    def kernel(x):
        if 8 <= cuda.threadIdx.x < 16:
            x[cuda.threadIdx.x] = sort(x[cuda.threadIdx.x])

    x = np.arange(32)
    run_kernel(kernel_backend, kernel, 1, 32, x)
    assert x.tolist() == [*range(8), *range(15, 7, -1), *range(16, 32)]


def test_calls_share_their_shared_memory(kernel_backend, rng):
    """Apart, these three would take more than a kernel can have."""
    small = coopkit.block.exchange(np.int32, 512, items_per_thread=2)
    large = coopkit.block.sort(np.int32, 512, items_per_thread=16)
    back = coopkit.block.exchange(np.int32, 512, items_per_thread=16, to="striped")

    def kernel(x):
        own = x[cuda.threadIdx.x]
        small(own)
        large(own)
        back(own)

    x = rng.permutation(512 * 16).astype(np.int32).reshape(512, 16)
    run_kernel(kernel_backend, kernel, 1, 512, x)
    assert (x.T.ravel() == np.arange(x.size)).all()


def has_lower_priority(a, b):
    if a < 0 or b < 0:
        raise ValueError("negative priority")
    return a < b


def failing_less(backend, valid=33):
    sort = coopkit.block.sort(np.int64, 40, less=has_lower_priority)

    def kernel(x, valid):
        x[cuda.threadIdx.x] = sort(x[cuda.threadIdx.x], None, valid)

    x = np.arange(31, -9, -1)
    run_kernel(backend, kernel, 1, 40, x, valid)
    return x


def test_a_less_that_fails_ends_the_launch_unless_the_key_is_past_valid(kernel_backend):
    assert failing_less(kernel_backend, 32).tolist() == [*range(32), *range(-1, -9, -1)]
    assert "a sort's less" in message_of_trap(kernel_backend, failing_less)


def wrong_block_size(backend):
    sort = coopkit.block.sort(np.int64, 64)

    def kernel(x):
        x[cuda.threadIdx.x] = sort(x[cuda.threadIdx.x])

    run_kernel(backend, kernel, 1, 96, np.arange(96))


def test_another_block_size_prints_the_cause_and_traps(kernel_backend):
    assert "block.sort was built for 64 threads per block" in message_of_trap(kernel_backend, wrong_block_size)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"items_per_thread": 12}, ValueError, "1024 threads with 12 items each needs 50684 bytes of shared memory"),
        ({"items_per_thread": 65}, ValueError, "items_per_thread must be from 1 to 64"),
        ({"less": "<"}, TypeError, "less must be a function"),
        ({"less": lambda a, b: (a - b) / 2}, coopkit.RingError, "less must return a bool, not float"),
        ({"less": lambda a, b: a.size < b.width}, coopkit.RingError, r"less\(int32, int32\) cannot be compiled"),
    ],
)
def test_the_factory_refuses_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        coopkit.block.sort(np.int32, 1024, **arguments)


def test_keys_of_another_dtype_are_refused():
    sort = coopkit.block.sort(np.int32, 32, items_per_thread=2)

    def kernel(x):
        sort(x)

    with pytest.raises(numba.TypingError, match="moves items of int32, and cannot take"):
        compile_kernel(kernel, numba.int64[::1])


@pytest.mark.filterwarnings("ignore:.*Grid size")
@pytest.mark.parametrize(("length", "k"), [(3, 3), (512, 1), (1400, 256), (2000, 7)])
def test_the_top_k_example(device_backend, rng, monkeypatch, length, k):
    monkeypatch.syspath_prepend(ROOT / "examples")
    table = some_keys(rng, np.float32, (3, length))
    best, columns = importlib.import_module("top_k").top_k(table, k, on_gpu=device_backend.name == "gpu")
    assert columns.tolist() == [stable_order(row, descending=True)[:k].tolist() for row in table]
    assert best.tobytes() == np.take_along_axis(table, columns, 1).tobytes()


def test_the_top_k_example_runs_as_a_script():
    expected = np.argsort(-np.random.default_rng(0).normal(size=5000))[:5].tolist()
    assert str(expected) in output_of(start(ROOT / "examples/top_k.py", PYTHONPATH=ROOT))
