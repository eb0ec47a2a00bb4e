"""The examples of `matmul`, against SciPy and a plain loop."""

import importlib
import itertools
import re

import numpy as np
import pytest

import coopkit

from ..support import published
from ..support.backends import CPU, EMULATOR
from ..support.processes import ROOT, output_of, start
from .test_examples import OnEmulator, as_scipy, csgraph, graphalytics_cases


@pytest.fixture
def xp(backend):
    return pytest.importorskip("cupy") if backend.name == "gpu" else np


@pytest.fixture
def load(backend, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")

    def load(name):
        module = importlib.import_module(name)
        monkeypatch.setattr(module, "coopkit", OnEmulator() if backend is EMULATOR else coopkit)
        return module

    return load


@pytest.fixture
def check_paths(backend, xp, load, rng):
    example, back = load("all_pairs"), CPU.back if xp is np else backend.back

    def check(edges):
        weights = np.full((edges.size, edges.size), np.inf)
        weights[edges.sources, edges.targets] = edges.weights
        distances, stops = example.all_pairs(xp.asarray(weights))
        expected, stops = csgraph.shortest_path(as_scipy(edges)), list(map(back, stops))
        np.testing.assert_allclose(back(distances), expected, rtol=1e-12)
        for first, last in rng.permutation(np.argwhere(expected < np.inf))[:1000]:
            route = [first, *example.path(stops, first, last)]
            assert route[-1] == last
            assert sum(weights[leg] for leg in itertools.pairwise(route)) == pytest.approx(expected[first, last])

    return check


@pytest.mark.parametrize(("graph", "answer", "_"), graphalytics_cases("SSSP", ".e", [None] * 4))
def test_paths_in_the_graphalytics_graphs(check_paths, graph, answer, _):
    check_paths(published.graphalytics(graph, answer)[0])


@pytest.mark.parametrize("name", ["karate", "west0067", "jagmesh7"])
def test_paths_in_the_lagraph_matrices(backend, check_paths, name):
    edges = published.lagraph(name)
    if backend is EMULATOR and edges.size > 100:
        pytest.skip("too large for the emulator")
    check_paths(edges._replace(weights=abs(edges.weights)))


def test_paths_through_cycles_that_cost_nothing(check_paths, rng):
    sources, targets = np.divmod(rng.choice(40 * 40, 90, replace=False), 40)
    check_paths(published.Edges(40, sources, targets, rng.choice([0, 0, 0.1, 0.7], 90)))


def test_a_negative_cycle(check_paths):
    with pytest.raises(ValueError, match="the graph has a negative cycle"):
        check_paths(published.lagraph("west0067"))


def likeliest_states(scores, transitions, evidence):
    routes, scores = [[state] for state in range(len(scores))], scores + evidence[0]
    for seen in evidence[1:]:
        ways = scores[:, None] + transitions
        routes = [[*routes[origin], state] for state, origin in enumerate(ways.argmax(axis=0))]
        scores = ways.max(axis=0) + seen
    return routes[scores.argmax()]


def test_viterbi_matches_a_loop(xp, load, rng):
    first, transitions, evidence = (np.log(rng.random(shape, np.float32)) for shape in (64, (64, 64), (12, 9, 64)))
    transitions[rng.random((64, 64)) < 0.5] = -np.inf
    found = load("viterbi").decode(*map(xp.asarray, (first, transitions, evidence)), xp)
    assert found.T.tolist() == [likeliest_states(first, transitions, each) for each in evidence.swapaxes(0, 1)]


SCRIPTS = {
    "all_pairs": r"from 0 to 499 is \d+\.\d\d, by way of \[\d+(, \d+)*\]",
    "viterbi": r"decoding finds 9\d% of the states, and single readings 5\d%",
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_script_runs(script):
    assert re.fullmatch(SCRIPTS[script], output_of(start(ROOT / "examples" / f"{script}.py", PYTHONPATH=ROOT)))
