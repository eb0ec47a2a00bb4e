"""Small arrays as the fields of states, items and results, where they are the trailing axes."""

import functools
import itertools
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest
from numba import cuda

import coopkit
import rings

from ..support.compiles import only_replays
from ..support.kernels import run_kernel

VECTOR, MATRIX = np.dtype((np.float64, 3)), np.dtype((np.float64, (2, 2)))


class Gaussian(NamedTuple):
    count: Any
    mean: Any
    spread: Any


class Covariance:
    dt, zero, item = Gaussian(np.int64, VECTOR, np.dtype((np.float64, (3, 3)))), Gaussian(0, 0, 0), VECTOR

    def lift(x):
        return Gaussian(1, x, np.zeros((3, 3)))

    def add(a, b):
        count, step = a.count + b.count, b.mean - a.mean
        share = b.count / max(count, 1)
        return Gaussian(count, a.mean + step * share, a.spread + b.spread + np.outer(step, step) * a.count * share)


class Chain:
    dt, zero = MATRIX, np.eye(2)

    def add(a, b):
        return a @ b

    def mul(a, b):
        return a * b


STATISTICS, PRODUCT = rings.Zip(Covariance, rings.Count), rings.Matrix(rings.PlusTimes, 3)


def running(matrices):
    return np.array(list(itertools.accumulate(matrices, np.matmul)))


def test_a_covariance(backend, rng):
    points = rng.normal(size=(2, 300, 3))
    count, mean, spread = backend.back(result := coopkit.reduce(backend.to(points), Covariance, axis=-1))
    assert type(result) is Gaussian and count.tolist() == [300, 300]
    np.testing.assert_allclose(mean, points.mean(1))
    np.testing.assert_allclose(spread / 299, [np.cov(each.T) for each in points])
    merged = coopkit.reduce(result, coopkit.raw(Covariance))
    np.testing.assert_allclose(backend.back(merged.spread) / 599, np.cov(points.reshape(-1, 3).T))


def test_each_operation_counts_only_the_leading_axes(backend, rng):
    host, start = rng.normal(size=(40, 2, 2)), rng.normal(size=(2, 2))
    x, index, offsets, mask = backend.to((host, np.arange(40) % 3, np.int64([0, 7, 7, 40]), np.arange(40) % 2 == 0))
    groups, out = [running(host[k::3])[-1] for k in range(3)], backend.to(np.zeros((40, 2, 2)))
    for found, expected in [
        (coopkit.reduce(x, Chain, where=mask, initial=backend.to(start)), start @ running(host[::2])[-1]),
        (
            coopkit.reduce(x.transpose((0, 2, 1))[::2], Chain, initial=1),
            running([np.ones((2, 2)), *host[::2].swapaxes(1, 2)])[-1],
        ),
        (coopkit.scan(x, Chain, out=out), running(host)),
        (coopkit.scale(x, backend.to(start), Chain), start * host),
        (coopkit.rolling(x, 2, Chain), [host[0], *(host[:-1] @ host[1:])]),
        (coopkit.scatter_reduce(x, index, 4, Chain), [*groups, np.eye(2)]),
        (coopkit.ScatterPlan(index, 3).reduce(x, Chain), groups),
        (coopkit.segmented_reduce(x, offsets, Chain), [running(host[:7])[-1], np.eye(2), running(host[7:])[-1]]),
        (coopkit.segmented_scan(x, offsets, Chain), [*running(host[:7]), *running(host[7:])]),
    ]:
        np.testing.assert_allclose(backend.back(found), expected, rtol=1e-7)


def test_other_lengths_are_replayed_and_other_trailing_axes_are_not(backend, rng):
    for count in (100, 101, 102, 103):
        host = rng.normal(size=(count, 2, 2))
        x = backend.to(host)
        np.testing.assert_allclose(backend.back(coopkit.scan(x, Chain)), running(host), rtol=1e-6)
    with only_replays():
        coopkit.scan(x, Chain)
    with pytest.raises(ValueError, match=r"x has shape \(103, 3, 2\), which must end in the field's \(2, 2\)"):
        coopkit.scan(backend.to(np.ones((103, 3, 2))), Chain)


def test_finish_may_make_an_array_of_numbers(backend):
    ring = SimpleNamespace(dt=np.int32, zero=0, add=lambda a, b: a + b, finish=lambda total: np.array([total, -total]))
    assert backend.back(coopkit.scan(backend.to(np.int32([1, 2])), ring)).tolist() == [[1, -1], [3, -3]]


def top_k(row, k, largest):
    order = sorted(
        range(len(row)),
        key=lambda at: (row[at] == row[at], 0 if row[at] != row[at] else float(row[at]) * (1 - 2 * largest)),
    )
    return [*order, *[-1] * k][:k]


@pytest.mark.parametrize(
    ("dtype", "k", "largest"), [(np.float32, 8, True), (np.uint8, 3, False), (np.float16, 1, False)]
)
def test_top_k(backend, rng, dtype, k, largest):
    hard = [0, 1, 2, 255] if dtype is np.uint8 else [-np.inf, np.inf, np.nan, 0, 1, 2]
    host = np.where(
        rng.random((6, 200)) < rng.random((6, 1)) ** 3, rng.choice(hard, (6, 200)), rng.integers(9, 99, (6, 200))
    )
    for rows in (host.astype(dtype), rng.choice(hard, (6, 2)).astype(dtype)):
        values, positions = backend.back(coopkit.reduce(backend.to(rows), rings.TopK(k, largest), axis=1))
        assert positions.tolist() == [top_k(row, k, largest) for row in rows] and values.dtype == dtype
        np.testing.assert_array_equal(values[positions >= 0], np.take_along_axis(rows, positions, 1)[positions >= 0])


def test_check_ring(rng):
    coopkit.check_ring(Covariance, gradients=True)
    coopkit.check_ring(SimpleNamespace(dt=MATRIX, zero=np.eye(2), add=Chain.add), values=rng.normal(size=(30, 2, 2)))
    coopkit.check_ring(rings.TopK(3))
    with pytest.raises(coopkit.RingError, match="not associative"):
        coopkit.check_ring(SimpleNamespace(dt=MATRIX, zero=np.eye(2), add=lambda a, b: a @ b.T))


@pytest.mark.parametrize("way", ["eager", "vmap", "compile"])
def test_gradients(rng, way):
    torch = pytest.importorskip("torch")
    for ours, theirs, shape in [
        (lambda x: coopkit.reduce(x, Covariance).spread / 19, lambda x: torch.cov(x.T), (20, 3)),
        (
            lambda x: coopkit.scan(x, Chain),
            lambda x: torch.stack(list(itertools.accumulate(x, torch.matmul))),
            (9, 2, 2),
        ),
        (lambda x: coopkit.reduce(x, rings.TopK(3), axis=1).values, lambda x: x.topk(3).values, (4, 30)),
        (lambda x: coopkit.reduce(x, STATISTICS)[1], lambda x: x.mean(0), (20, 3)),
        (lambda x: coopkit.reduce(x, PRODUCT), lambda x: torch.linalg.multi_dot(list(x)), (5, 3, 3)),
    ]:
        run = {
            "eager": ours,
            "vmap": functools.partial(lambda f, x: torch.vmap(f)(x[None])[0], ours),
            "compile": torch.compile(ours, backend="aot_eager", fullgraph=True),
        }[way]
        x = torch.tensor(rng.normal(size=shape), requires_grad=True)
        weights = torch.tensor(rng.normal(size=(expected := theirs(x)).shape))
        torch.testing.assert_close(found := run(x), expected)
        torch.testing.assert_close(*(torch.autograd.grad(each, x, weights) for each in (found, expected)))


def test_every_operation_has_first_and_second_derivatives(rng):
    torch = pytest.importorskip("torch")
    x, start, weights = (torch.tensor(rng.normal(size=(*lead, 2, 2)), requires_grad=True) for lead in ((4,), (), (4,)))
    index = torch.tensor([1, 0, 1, 1])
    plan = coopkit.ScatterPlan(index, 2)
    for call, inputs in [
        (lambda x, start: coopkit.scan(x, Chain, initial=start, where=index > 0), (x, start)),
        (lambda x, start: coopkit.scale(x, start, Chain), (x, start)),
        (lambda x: coopkit.rolling(x, 2, Chain), (x,)),
        (lambda x: coopkit.scatter_reduce(x, index, 2, Chain), (x,)),
        (lambda x, weights: plan.reduce(x, Chain, gather=(3 - index,), weights=weights), (x, weights)),
        (lambda x, weights: coopkit.matmul(weights, x, Chain), (x, weights)),
    ]:
        assert torch.autograd.gradcheck(call, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda x, start: coopkit.reduce(x, Chain, initial=start), (x, start))


def test_overrides_take_and_give_arrays(rng):
    torch = pytest.importorskip("torch")

    class Doubled(Chain):
        item = np.dtype((np.float64, 2))

        def lift(x):
            return np.outer(x, x)

        def finish(total):
            return total[0]

    class Stated(Doubled):
        def lift_vjp(x, g):
            return 2 * (g + g.T) @ x

        def add_vjp(a, b, g):
            return g @ b.T, a.T @ g

        def finish_vjp(total, g):
            return np.stack((3 * g, 0 * g))

    class Wrong(Doubled):
        def add_vjp(a, b, g):
            return g.ravel(), g

    x = torch.tensor(rng.normal(size=(3, 2)), requires_grad=True)
    plain, stated = (torch.autograd.grad(coopkit.scan(x, ring).sum(), x)[0] for ring in (Doubled, Stated))
    torch.testing.assert_close(stated, 6 * plain)
    with pytest.raises(coopkit.RingError, match=r"add_vjp returns the shapes .*\(4,\)"):
        coopkit.scan(x, Wrong).sum().backward()


def test_a_plain_tuple_of_arrays_of_two_shapes():
    ring = SimpleNamespace(dt=(MATRIX, VECTOR), zero=(0, 0), add=lambda a, b: (a[0] + b[0], a[1] + b[1]))
    assert [each.sum() for each in coopkit.reduce((np.ones((5, 2, 2)), np.ones((5, 3))), ring)] == [20, 15]


def test_a_zip_holds_rings_with_arrays(backend, rng):
    points = rng.normal(size=(50, 3))
    count, mean, spread, again = backend.back(coopkit.reduce(backend.to(points), STATISTICS))
    assert count == again == 50 and np.allclose(mean, points.mean(0)) and np.allclose(spread / 49, np.cov(points.T))
    ring = rings.Zip(rings.Min, rings.TopK(2))
    halves = coopkit.reduce(backend.to(np.float32([[4, 9, 1], [7, 0, 8]])), coopkit.raw(ring, lift=True), axis=1)
    assert [each.tolist() for each in backend.back(coopkit.reduce(halves, coopkit.raw(ring)))] == [0, [9, 8], [1, 2]]


@pytest.mark.parametrize("k", [2, 3, 8])
def test_stacked_matrices(backend, rng, k):
    host = rng.integers(-9, 9, (201, k, k)).astype(np.float32)
    expected = list(itertools.accumulate(host, lambda a, b: (a[:, :, None] + b).max(1)))
    ring = rings.Matrix(rings.MaxPlus, k)
    np.testing.assert_array_equal(
        backend.back(coopkit.scan(backend.to(host[1:]), ring, initial=backend.to(host[0]))), expected[1:]
    )


def test_a_row_of_a_table_and_an_array_as_an_index(backend, rng):
    moves = rng.integers(-4, 4, (256, 4)).astype(np.int8)
    ring = SimpleNamespace(
        dt=np.dtype((np.int8, 4)), zero=[0, 1, 2, 3], lift=lambda byte: moves[byte] & 3, add=lambda a, b: b[a - 4]
    )
    text = rng.integers(0, 256, 300).astype(np.uint8)
    expected = list(itertools.accumulate(moves[text] & 3, lambda a, b: b[a]))
    np.testing.assert_array_equal(backend.back(coopkit.scan(backend.to(text), ring)), expected)
    with pytest.raises(IndexError, match="lift"):
        coopkit.scan(backend.to(np.int32([3, 256])), ring)


def test_a_runtime_table_of_two_axes(backend, rng):
    class Scores(rings.PlusTimes):
        runtime = ("table",)

        def lift(self, x):
            return self.table[x[0], x[1]] * x[2]

    table, ring = rng.normal(size=(5, 3)), Scores(np.float64)
    rows, columns, weights = rng.integers(-3, 3, 40), rng.integers(0, 5, 40), rng.normal(size=40)
    ring.table = backend.to(table).transpose((1, 0))
    found = coopkit.reduce(backend.to((rows, columns, weights)), ring)
    np.testing.assert_allclose(backend.back(found), table.T[rows, columns] @ weights)
    with pytest.raises(IndexError, match="lift"):
        coopkit.reduce(backend.to((columns, columns, weights)), ring)
    torch = pytest.importorskip("torch")
    ring.table, leaf = torch.tensor(table).T, torch.tensor(weights, requires_grad=True)
    coopkit.reduce((torch.tensor(rows), torch.tensor(columns), leaf), ring).backward()
    np.testing.assert_array_equal(leaf.grad, table.T[rows, columns])


def test_a_kernel_passes_nested_tuples_flat_ones_or_arrays(kernel_backend):
    members = coopkit.thread.members(Chain)

    def kernel(x, out):
        (out[0], out[1]), (out[2], out[3]) = members.add(members.add((1, 2, 3, 4), ((0, 1), (1, 0))), x)

    run_kernel(kernel_backend, kernel, 1, 1, np.float64([[1, 0], [1, 2]]), out := np.zeros(4))
    assert out.tolist() == [3, 2, 7, 6]


def test_a_block_reduces_and_scans_states_with_arrays(kernel_backend, rng):
    size = {"threads_per_block": 32, "items_per_thread": 2}
    members, scan = coopkit.thread.members(Covariance), coopkit.block.scan(Covariance, **size)
    total = coopkit.block.reduce(Covariance, **size, broadcast=True)

    def kernel(points, out):
        k = cuda.threadIdx.x
        own = members.lift(points[2 * k]), members.lift(points[2 * k + 1])
        out[k, 0], out[k, 1] = scan(own)[1].mean[2], total(own).spread[0][1]

    run_kernel(kernel_backend, kernel, 1, 32, points := rng.normal(size=(64, 3)), out := np.zeros((32, 2)))
    np.testing.assert_allclose(out[:, 0], points[:, 2].cumsum()[1::2] / np.arange(2, 65, 2))
    np.testing.assert_allclose(out[:, 1] / 63, np.cov(points.T)[0, 1])


def assigns(a, b):
    a[0, 0] = 1
    return a


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"add": assigns}, "add.*assigns into its argument a"),
        ({"add": lambda a, b: a[0]}, r"add returns shape \(2,\) where dt has \(2, 2\)"),
        ({"add": lambda a, b: (a, b)}, "add returns .* has not the fields of dt"),
        ({"add": lambda a, b: a + np.ones(3)}, r"add.*\(2, 2\).*\(3,\)"),
        ({"zero": [1, 0]}, r"zero must be a number or have shape \(2, 2\)"),
        ({"dt": np.dtype((np.float64, (2, 1, 2)))}, "one or two axes"),
    ],
)
def test_a_faulty_ring_is_refused(members, words):
    ring = SimpleNamespace(**{"dt": MATRIX, "zero": np.eye(2), "add": Chain.add} | members)
    with pytest.raises(coopkit.RingError, match=words):
        coopkit.reduce(np.ones((5, 2, 2)), ring)


def test_data_that_does_not_fit_is_named():
    state = coopkit.reduce(np.ones((4, 5, 3)), Covariance, axis=1)
    for call, error, words in [
        (lambda: coopkit.reduce(np.ones((5, 2)), Covariance), ValueError, r"x has shape \(5, 2\).*\(3,\)"),
        (
            lambda: coopkit.reduce(state._replace(mean=state.spread[..., :2]), coopkit.raw(Covariance)),
            ValueError,
            r"x\.mean has",
        ),
        (lambda: coopkit.reduce(state[:2], coopkit.raw(Covariance)), TypeError, "takes 3 array"),
        (lambda: coopkit.reduce(np.ones((5, 2, 2)), Chain, initial=np.ones(4)), ValueError, "initial has shape"),
        (lambda: coopkit.reduce(np.ones((5, 2, 2)), Chain, out=np.ones(4)), ValueError, "out has shape"),
        (
            lambda: coopkit.reduce(np.ones((5, 3)), rings.Zip(Covariance, rings.Max)),
            coopkit.RingError,
            "different shapes",
        ),
        (
            lambda: coopkit.reduce(np.ones((5, 3)), rings.Matrix(rings.MaxPlus, 2)),
            ValueError,
            r"must end in .*\(2, 2\)",
        ),
    ]:
        with pytest.raises(error, match=words):
            call()
