"""`exchange`, `shift` and segmented scans, in blocks and in groups of lanes."""

import numba
import numpy as np
import pytest
from numba import cuda

import coopkit
import rings

from ..support.kernels import run_kernel
from ..support.traps import message_of_trap
from .support import compile_kernel, groups_of
from .test_primitives import Compose, maps

TILES = 3
# The threads of the block, the width of a group or None for the block, and the items of each thread.
SHAPES = [(1, None, 2), (41, None, 3), (96, None, 4), (1024, None, 1), (75, 5, 3), (75, 32, 4), (40, 8, 1)]
shapes = pytest.mark.parametrize(("threads", "width", "count"), SHAPES)


def scope_of(threads, width, count):
    """The module, its factories' keywords, and the threads of each group."""
    if width is None:
        return coopkit.block, {"threads_per_block": threads, "items_per_thread": count}, [slice(0, threads)]
    return coopkit.warp, {"width": width, "items_per_thread": count}, groups_of(threads, width)


@pytest.mark.sanitize
@shapes
def test_stripes_runs_and_shifts_in_a_loop(kernel_backend, threads, width, count):
    scope, shape, groups = scope_of(threads, width, count)
    to_runs, to_stripes = (scope.exchange(np.int64, **shape, to=each) for each in ("blocked", "striped"))
    shift = scope.shift(np.int64, **shape)

    def kernel(x):
        t = cuda.threadIdx.x
        for tile in range(TILES):
            to_runs(x[0, tile, t])
            to_stripes(x[1, tile, t])
        for tile in range(TILES):
            shift(x[2, tile, t], -tile)

    given = np.arange(TILES * threads * count).reshape(TILES, threads, count) * (2**32 + 1)
    x = np.stack([given] * 3)
    run_kernel(kernel_backend, kernel, 1, threads, x)
    for tile in range(TILES):
        for group in groups:
            own, (runs, stripes, shifted) = given[tile, group], x[:, tile, group]
            assert runs.ravel().tolist() == own.T.ravel().tolist()
            assert stripes.T.ravel().tolist() == own.ravel().tolist()
            assert shifted.ravel().tolist() == [-tile, *own.ravel()[:-1]]


@pytest.mark.sanitize
@shapes
def test_items_go_to_their_ranks(kernel_backend, rng, threads, width, count):
    scope, shape, groups = scope_of(threads, width, count)
    to_runs, to_stripes = (scope.exchange(np.int32, **shape, to=each) for each in ("blocked", "striped"))

    def kernel(x, ranks, valid):
        t = cuda.threadIdx.x
        for tile in range(TILES):
            to_runs(x[0, tile, t], ranks[0, t])
            to_stripes(x[1, tile, t], ranks[1, t], valid)

    given = np.arange(TILES * threads * count, dtype=np.int32).reshape(TILES, threads, count)
    x, ranks, valid = np.stack([given] * 2), np.full((2, threads, count), -7), groups[0].stop * count // 2
    for group in groups:
        every, some = (each.reshape(-1) for each in ranks[:, group])
        every[:], some[:valid] = rng.permutation(every.size), rng.permutation(some[:valid].size)
    run_kernel(kernel_backend, kernel, 1, threads, x, ranks, valid)
    for tile in range(TILES):
        for group in groups:
            own, (runs, stripes) = given[tile, group].ravel(), x[:, tile, group]
            every, some = (each.ravel() for each in ranks[:, group])
            assert (runs.ravel()[every] == own).all()
            assert (stripes.T.ravel()[np.where(some < 0, np.arange(own.size), some)] == own).all()


@pytest.mark.parametrize("width", [None, 8])
def test_tuples_of_every_kind_of_value(kernel_backend, rng, width):
    dtypes = (np.bool_, np.int8, np.uint16, np.float16, np.float32, np.complex128)
    scope, shape, groups = scope_of(40, width, 2)
    exchange, shift = scope.exchange(dtypes, **shape), scope.shift(dtypes, **shape)

    def kernel(a, b, c, d, e, f):
        t = cuda.threadIdx.x
        shift(exchange((a[t], b[t], c[t], d[t], e[t], f[t])), (True, 1, 1, 1, 1.0, 1))

    given = [rng.integers(-2, 3, (40, 2)).astype(dtype) for dtype in dtypes]
    given[-1] *= 1 + 2j
    fields = [each.copy() for each in given]
    run_kernel(kernel_backend, kernel, 1, 40, *fields)
    for before, after in zip(given, fields):
        for group in groups:
            assert after[group].ravel().tolist() == [1, *before[group].T.ravel()[:-1]]


def scanned_segments(items, heads, valid, prefix):
    """The inclusive totals, the exclusive ones and the last."""
    total, inclusive, exclusive = prefix, [], []
    for k, (item, head) in enumerate(zip(items, heads)):
        total = Compose.zero if head and k < valid else total
        exclusive.append(list(total))
        total = Compose.add(total, item) if k < valid else total
        inclusive.append(list(total))
    return inclusive, exclusive, list(total)


@shapes
def test_segmented_scans(kernel_backend, rng, threads, width, count):
    scope, shape, groups = scope_of(threads, width, count)
    inclusive = scope.scan(Compose, **shape, segmented=True)
    exclusive = scope.scan(Compose, **shape, segmented=True, exclusive=True, total=True)

    def kernel(a, b, heads, valid, totals):
        t = cuda.threadIdx.x
        inclusive((a[0, t], b[0, t]), heads[t])
        _, (totals[t, 0], totals[t, 1]) = exclusive((a[1, t], b[1, t]), heads[t], valid, prefix=(3, 5))

    for share, valid in ((0.3, groups[0].stop * count // 2), (0.02, 2**40), (0, 0)):
        given = np.stack(maps(rng, (threads, count)), -1)
        a, b = (np.stack([given[..., k]] * 2) for k in range(2))
        heads, totals = rng.random((threads, count)) < share, np.zeros((threads, 2), np.int64)
        run_kernel(kernel_backend, kernel, 1, threads, a, b, heads, valid, totals)
        for group in groups:
            own = given[group].reshape(-1, 2).tolist(), heads[group].ravel()
            found = np.stack([a[:, group], b[:, group]], -1).reshape(2, -1, 2).tolist()
            _, expected, total = scanned_segments(*own, valid, (3, 5))
            assert found == [scanned_segments(*own, 2**40, Compose.zero)[0], expected]
            assert (totals[group] == total).all()


def test_lengths_of_runs_from_a_shift_and_a_segmented_scan(kernel_backend):
    shift = coopkit.block.shift(np.int32, 7)
    count = coopkit.block.scan(rings.PlusTimes(np.int32), 7, segmented=True)

    def kernel(x):
        own = x[cuda.threadIdx.x]
        x[cuda.threadIdx.x] = count(1, own - shift(own, 0))

    x = np.array([4, 4, 4, 260, 9, 9, 4], np.int32)
    run_kernel(kernel_backend, kernel, 1, 7, x)
    assert x.tolist() == [1, 2, 3, 1, 1, 2, 1]


def send(backend, exchange, rank):
    def kernel(x):
        x[cuda.threadIdx.x] = exchange(1, x[cuda.threadIdx.x])

    run_kernel(backend, kernel, 1, 32, np.array([*range(15), rank, *range(16, 32)]))


def repeated_in_block(backend):
    send(backend, coopkit.block.exchange(np.int64, 32, items_per_thread=1), 5)


def repeated_in_warp(backend):
    send(backend, coopkit.warp.exchange(np.int64, items_per_thread=1), 5)


def past_the_tile(backend):
    send(backend, coopkit.block.exchange(np.int64, 32, items_per_thread=1), 2**32 + 15)


@pytest.mark.parametrize(
    ("launch", "words"),
    [(repeated_in_block, "the same rank"), (repeated_in_warp, "the same rank"), (past_the_tile, "past the last item")],
)
def test_bad_ranks_print_the_cause_and_trap(kernel_backend, launch, words):
    assert words in message_of_trap(kernel_backend, launch)


def test_factories_refuse_bad_arguments():
    with pytest.raises(ValueError, match='to must be "blocked" or "striped"'):
        coopkit.warp.exchange(np.int32, items_per_thread=2, to="runs")
    with pytest.raises(ValueError, match="bytes of shared memory"):
        coopkit.block.exchange(np.int8, 512, items_per_thread=25)


@pytest.mark.parametrize(
    ("primitive", "words"),
    [
        (coopkit.warp.exchange(np.int32, items_per_thread=1), "ranks must be one integer"),
        (coopkit.warp.shift(np.int32), "cannot take float64"),
        (coopkit.warp.scan(None, segmented=True), "heads must be one bool"),
    ],
)
def test_calls_refuse_a_float_for_an_integer(primitive, words):
    def kernel(x):
        x[0] = primitive(1, x[0])

    with pytest.raises(numba.TypingError, match=words):
        compile_kernel(kernel, numba.float64[::1])
