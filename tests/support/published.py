"""Reads the public graphs that may lie beside the checkout, in `../shared/data`.

They are the validation graphs of LDBC Graphalytics (Iosup et al., PVLDB 9(13), 2016), matrices of the SuiteSparse
collection (Davis and Hu, ACM TOMS 38(1), 2011) with the answers in LAGraph's tests, and the Cora citation graph
(McCallum et al., 2000; Sen et al., AI Magazine 29(3), 2008).
"""

from typing import NamedTuple

import numpy as np
import pytest

from .processes import ROOT

DATA = ROOT.parent / "shared" / "data"


class Edges(NamedTuple):
    size: int
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def both_ways(self):
        ends = np.concatenate([[self.sources, self.targets], [self.targets, self.sources]], axis=1)
        return Edges(self.size, *ends, np.tile(self.weights, 2))


def _path(name):
    if not (DATA / name).exists():
        pytest.skip("the public graphs are not in ../shared/data")
    return DATA / name


def _lines(name):
    return [line.split() for line in _path(name).read_text().splitlines() if line.strip()]


def graphalytics(graph, answer):
    """The edges, the vertices' labels in rising order, and the published value of each vertex as text."""
    published = dict(_lines(f"graphalytics/{answer}"))
    labels = sorted(map(int, published))
    rows = _lines(f"graphalytics/{graph}")
    is_edge_list = graph.endswith(".e")
    triples = np.array(rows if is_edge_list else [(row[0], other, 1) for row in rows for other in row[1:]], float)
    edges = Edges(len(labels), *np.searchsorted(labels, triples[:, :2].T), triples[:, 2])
    values = [published[str(label)] for label in labels]
    return edges.both_ways() if is_edge_list and "undir" in graph else edges, labels, values


def lagraph(name):
    matrix = pytest.importorskip("scipy.io").mmread(_path(f"lagraph/{name}.mtx"), spmatrix=False)
    return Edges(matrix.shape[0], matrix.row, matrix.col, matrix.data.astype(float))


def cora_path():
    return _path("cora/cora.cites")


def cora():
    papers, numbers = np.unique(np.loadtxt(cora_path(), int), return_inverse=True)
    cited, citing = numbers.reshape(-1, 2).T
    return Edges(len(papers), citing, cited, np.ones(len(cited)))
