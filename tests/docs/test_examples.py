"""The short examples, against SciPy or a plain loop and against published answers."""

import importlib
import re
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit

from ..support import published
from ..support.backends import EMULATOR
from ..support.processes import ROOT, output_of, start
from ..support.published import Edges

sparse = pytest.importorskip("scipy.sparse")
csgraph = pytest.importorskip("scipy.sparse.csgraph")

SCRIPTS = {
    "bfs": r"64 searches reach (100\.0|99\.\d)% of the vertices, in at most \d+ hops",
    "shortest_paths": r"the farthest vertex that 0 reaches is \d\d\.\d\d away",
    "components": r"16\d\d\d components",
    "pagerank": r"vertex \d+ ranks highest, with \d\.\d\de-05",
    "recurrence": r"the average ends at (19|20)\.\d\d",
    "drawdown": r"the worst fall within 250 days is \d\d%",
    "events": r"of 10000 users, \d+ spent most, in 1\d\d events\nthe last event took its user to \d+\.\d\d",
}


class OnEmulator:
    """Emulated arrays have no arithmetic, so they exist only for the length of each coopkit call."""

    def __getattr__(self, name):
        def moved(value):
            is_array = isinstance(value[0] if isinstance(value, tuple) else value, np.ndarray)
            return EMULATOR.to(value) if is_array else value

        def call(*arguments, **keywords):
            keywords = {key: moved(value) for key, value in keywords.items()}
            return EMULATOR.back(getattr(coopkit, name)(*map(moved, arguments), **keywords))

        return call


@pytest.fixture
def example(backend, monkeypatch):
    """The examples' functions, taking and returning NumPy arrays and `Edges` wherever they run."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    xp = pytest.importorskip("cupy") if backend.name == "gpu" else np
    library = OnEmulator() if backend is EMULATOR else coopkit

    def there(value):
        if isinstance(value, Edges):
            return importlib.import_module("graphs").Graph(*value, xp)
        return xp.asarray(value) if isinstance(value, np.ndarray) else value

    def wrapped(function):
        def call(*arguments):
            result = function(*map(there, arguments))
            return result if xp is np else backend.back(result)

        return call

    functions = {}
    for script, name in zip(SCRIPTS, ("hops", "distances", "components", "pagerank", "recurrence", "drawdowns")):
        module = importlib.import_module(script)
        monkeypatch.setattr(module, "coopkit", library)
        functions[name] = wrapped(getattr(module, name))
    return SimpleNamespace(**functions, spmv=wrapped(lambda graph, x: library.spmv(graph.matrix, x)))


@pytest.fixture
def edges(rng):
    """Sparse enough to have dead ends and parts that cannot be reached. No edge repeats."""
    sources, targets = np.divmod(rng.choice(300 * 300, 450, replace=False), 300)
    return Edges(300, sources, targets, rng.uniform(1, 10, 450))


def as_scipy(edges):
    return sparse.csr_matrix((edges.weights, (edges.sources, edges.targets)), (edges.size, edges.size))


def test_searches_match_scipy(example, edges):
    starts = [*range(63), 0]
    expected = csgraph.shortest_path(as_scipy(edges), unweighted=True, indices=starts).T
    np.testing.assert_array_equal(example.hops(edges, starts), np.where(np.isinf(expected), -1, expected))
    with pytest.raises(ValueError, match="64 searches"):
        example.hops(edges, list(range(65)))


def test_distances_match_dijkstra(example, edges):
    expected = csgraph.dijkstra(as_scipy(edges))
    start = int(np.isfinite(expected).sum(axis=1).argmax())
    np.testing.assert_allclose(example.distances(edges, start), expected[start], rtol=1e-13)


def test_components_match_scipy(example, edges):
    _, labels = csgraph.connected_components(as_scipy(edges), directed=False)
    lowest = np.unique(labels, return_index=True)[1]
    np.testing.assert_array_equal(example.components(edges.both_ways()), lowest[labels])


def test_pagerank_solves_its_linear_system(example, edges):
    links = (as_scipy(edges) != 0).toarray()
    links[~links.any(axis=1)] = True
    walk = (links / links.sum(axis=1, keepdims=True)).T
    expected = np.linalg.solve(np.eye(edges.size) - 0.85 * walk, np.full(edges.size, 0.15 / edges.size))
    np.testing.assert_allclose(example.pagerank(edges), expected, rtol=1e-5)


@pytest.mark.parametrize("shape", [(9000,), (500, 3)])
def test_recurrence_matches_a_loop(example, shape, rng):
    a, b = rng.uniform(-1.2, 1.2, (2, *shape))
    state, expected = 7.0, np.empty(shape)
    for t in range(len(a)):
        state = expected[t] = a[t] * state + b[t]
    np.testing.assert_allclose(example.recurrence(a, b, 7.0), expected, atol=1e-12)


def test_drawdowns_match_a_loop(example, rng):
    prices = np.exp(rng.normal(0, 0.05, (300, 3)).cumsum(axis=0))
    windows = [prices[max(0, day - 39) : day + 1] for day in range(300)]
    expected = [(1 - each / np.maximum.accumulate(each)).max(axis=0) for each in windows]
    np.testing.assert_allclose(example.drawdowns(prices, 40), expected, atol=1e-14)


def test_events_match_pandas(backend, example, rng):
    pandas = pytest.importorskip("pandas")
    users, amounts = rng.choice(rng.integers(0, 2**63, 50), 4000), rng.normal(1e9, 2, 4000)
    table, so_far = importlib.import_module("events").by_user(*backend.to((users, amounts)))
    groups = pandas.Series(amounts).groupby(pandas.Series(users, name="user"))
    expected = groups.agg(["sum", "max", "count", "mean", "var"]).reset_index()
    pandas.testing.assert_frame_equal(pandas.DataFrame({name: backend.back(table[name]) for name in table}), expected)
    np.testing.assert_allclose(backend.back(so_far), groups.cumsum(), rtol=1e-13)


def graphalytics_cases(algorithm, ending, parameters):
    files = [
        (f"example/example-{kind}.e", f"example/example-{kind}-{algorithm}") for kind in ("directed", "undirected")
    ]
    files += [
        (f"{algorithm.lower()}/{kind}-input{ending}", f"{algorithm.lower()}/{kind}-output") for kind in ("dir", "undir")
    ]
    return [pytest.param(*pair, parameter, id=pair[0]) for pair, parameter in zip(files, parameters)]


@pytest.mark.parametrize(("graph", "answer", "source"), graphalytics_cases("BFS", "", [1, 2, 1, 1]))
def test_graphalytics_searches(example, graph, answer, source):
    edges, labels, expected = published.graphalytics(graph, answer)
    found = example.hops(edges, [labels.index(source)])[:, 0]
    assert [str(2**63 - 1 if each < 0 else each) for each in found.tolist()] == expected


@pytest.mark.parametrize(("graph", "answer", "source"), graphalytics_cases("SSSP", ".e", [1, 2, 1, 1]))
def test_graphalytics_distances(example, graph, answer, source):
    edges, labels, expected = published.graphalytics(graph, answer)
    np.testing.assert_allclose(example.distances(edges, labels.index(source)), list(map(float, expected)), rtol=1e-12)


@pytest.mark.parametrize(("graph", "answer", "iterations"), graphalytics_cases("PR", "", [2, 2, 14, 26]))
def test_graphalytics_pagerank(example, graph, answer, iterations):
    edges, _, expected = published.graphalytics(graph, answer)
    np.testing.assert_allclose(example.pagerank(edges, iterations), list(map(float, expected)), rtol=1e-5)


@pytest.mark.parametrize(("graph", "answer", "_"), graphalytics_cases("WCC", "", [None] * 4))
def test_graphalytics_components(example, graph, answer, _):
    edges, labels, expected = published.graphalytics(graph, answer)
    assert [str(labels[each]) for each in example.components(edges.both_ways())] == expected


def test_levels_of_the_karate_club(example):
    found = example.hops(published.lagraph("karate"), list(range(34)))[:, 30]
    assert np.bincount(found).tolist() == [1, 4, 20, 8, 1] and found[16] == 4


@pytest.mark.parametrize(
    ("name", "top"),
    [("karate", {33: 0.10088, 0: 0.09700, 32: 0.07166}), ("west0067", {19: 0.03945, 30: 0.03144, 48: 0.02600})],
)
def test_lagraph_pagerank(example, name, top):
    ranks = example.pagerank(published.lagraph(name))
    assert np.argsort(-ranks)[:3].tolist() == list(top)
    np.testing.assert_allclose(ranks[list(top)], list(top.values()), atol=1e-4)


def test_a_negative_cycle(example):
    with pytest.raises(ValueError, match="negative cycle"):
        example.distances(published.lagraph("west0067"), 0)


@pytest.mark.parametrize(("name", "count"), [("karate", 1), ("jagmesh7", 1), ("zenios", 1391)])
def test_lagraph_components(example, name, count):
    assert len(np.unique(example.components(published.lagraph(name)))) == count


def test_components_of_cora(example):
    _, sizes = np.unique(example.components(published.cora().both_ways()), return_counts=True)
    assert (sizes.sum(), len(sizes), sizes.max()) == (2708, 78, 2485)


@pytest.mark.parametrize(("name", "count"), [("karate", 45), ("jagmesh7", 2016)])
def test_triangles_by_a_product_with_a_matrix(example, name, count):
    size, sources, targets, weights = published.lagraph(name)
    edges = Edges(size, sources, targets, weights * (sources != targets))
    links = as_scipy(edges).toarray()
    assert (example.spmv(edges, links) * links).sum() == 6 * count


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_script_runs(script):
    assert re.fullmatch(SCRIPTS[script], output_of(start(ROOT / "examples" / f"{script}.py", PYTHONPATH=ROOT)))
