"""A scatter whose index is a function of the item, and the tables in shared memory that a histogram takes."""

from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
import rings
from coopkit._cuda import tuning

from ..support.compiles import only_replays

LIMIT = 7


@pytest.fixture(params=["tables in shared memory", "tables by warp", "atomics or a sort"])
def any_way(request, monkeypatch):
    if request.param != "atomics or a sort":
        monkeypatch.setattr(tuning, "SHARED_TABLE_ITEMS" if "shared" in request.param else "TABLE_ROWS", 1)


@pytest.mark.sanitize
def test_it_gives_what_the_stored_index_does(backend, rng, any_way):
    x, mask = rng.integers(-(2**40), 2**40, 9001), rng.random(9001) < 0.8
    for ring in (rings.Count, rings.Zip(rings.PlusTimes, rings.Max, rings.XorAnd), rings.ArgMin):
        found = coopkit.scatter_reduce(backend.to(x), lambda x: x % 11, 12, ring, where=backend.to(mask))
        np.testing.assert_array_equal(backend.back(found), coopkit.scatter_reduce(x, x % 11, 12, ring, where=mask))
    sums = coopkit.scatter_add(backend.to(np.float32(x % 100)), lambda x: x > 49, 2)
    assert backend.back(sums).tolist() == np.bincount(x % 100 > 49, x % 100).tolist()


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.float32, np.float64])
def test_tables_of_extremes(device_backend, rng, monkeypatch, dtype):
    monkeypatch.setattr(tuning, "SHARED_TABLE_ITEMS", 1)
    x, index = rng.integers(-99, 99, 4200).astype(dtype)[1:], rng.integers(0, 600, 4199, np.int32)
    ring = rings.Zip(rings.Min, rings.Max)
    found = coopkit.scatter_reduce(*device_backend.to((x, index)), 700, ring)
    np.testing.assert_array_equal(device_backend.back(found), coopkit.scatter_reduce(x, index, 700, ring))


def test_a_bad_group_or_a_failure_is_reported_unless_it_is_masked(backend, any_way):
    x = np.float32([0.5, 0.1, np.nan, 1.0, 0.3])

    def count(*kept):
        found = coopkit.scatter_reduce(
            backend.to(x), lambda x: int(x * 4), 4, rings.Count, where=backend.to(np.bool_(kept))
        )
        return backend.back(found).tolist()

    assert count(1, 1, 0, 0, 1) == [1, 1, 1, 0]
    with pytest.raises(ValueError, match="the index function failed on item 2"):
        count(1, 1, 1, 0, 1)
    with pytest.raises(IndexError, match=r"index\[3\] = 4 is out of range for size 4"):
        count(1, 1, 0, 1, 1)


def test_a_new_lambda_is_replayed_and_an_edit_is_noticed(backend, monkeypatch):
    x = backend.to(np.arange(10))

    def count():
        return backend.back(coopkit.scatter_reduce(x, lambda x: x < LIMIT, 2, rings.Count)).tolist()

    assert count() == count() == [3, 7]
    with only_replays():
        count()
    monkeypatch.setitem(globals(), "LIMIT", 4)
    assert count() == [6, 4]


def test_it_gets_the_item_as_the_ring_does(backend):
    ring = SimpleNamespace(dt=np.dtype((np.float32, 2)), zero=0, add=lambda a, b: a + b)
    points = backend.to(np.float32([[1, 2], [5, 1], [0, 3]]))
    assert backend.back(coopkit.scatter_reduce(points, lambda p: p.sum() > 3, 2, ring)).tolist() == [[1, 5], [5, 1]]


@pytest.mark.parametrize(
    ("x", "function", "error", "words"),
    [
        (np.ones(3), lambda x: x / 2, coopkit.RingError, "index function.*returns float64"),
        (np.ones(3), lambda x, position: 0, TypeError, "one argument"),
        (np.ones((3, 2)), lambda x: 0, ValueError, r"along one axis.*\(3, 2\)"),
    ],
)
def test_a_faulty_call_is_refused(x, function, error, words):
    with pytest.raises(error, match=words):
        coopkit.scatter_add(x, function, 2)


def by_sign(x):
    return x > 0


@pytest.mark.parametrize("way", ["eager", "vmap", "compile"])
def test_gradients(way):
    torch = pytest.importorskip("torch")

    def sums(x):
        return coopkit.scatter_add(x, by_sign, 2)

    ways = {
        "vmap": lambda x: torch.vmap(sums)(x[None])[0],
        "compile": torch.compile(sums, backend="aot_eager", fullgraph=True),
    }
    x = torch.tensor([1.0, -2, 3], requires_grad=True)
    (found := ways.get(way, sums)(x)).backward(torch.tensor([5.0, 7]))
    assert found.tolist() == [-2, 4] and x.grad.tolist() == [7, 5, 7]
