"""The Dask example, on a cluster of worker processes on this machine."""

import importlib.util
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
import rings

from ..support import cases, oracle
from ..support.oracle import assert_same
from ..support.processes import ROOT, output_of, start

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

EXAMPLE = ROOT / "examples" / "dask_chunks.py"
ROWS = (700, 0, 1, *[100] * 10, 299)  # ragged, one of them empty, and more than one merge takes


@pytest.fixture(scope="module")
def example():
    """Not in `sys.modules`, so its functions travel to the workers by value, as those of a script do."""
    spec = importlib.util.spec_from_file_location("dask_chunks", EXAMPLE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with distributed.Client(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        yield module


def latest_that_is_not_one():
    """Defined in a function, like a ring in a notebook, and sensitive to the order of the chunks."""
    ring = SimpleNamespace(dt=np.float32, zero=1, add=lambda a, b: a if b == 1 else b)
    model = oracle.Model(("float32",), (1,), lambda a, b: (np.where(b[0] == 1, a[0], b[0]),))
    return cases.Case("latest", ring, model, cases.SUM.draw)


def test_chunks_give_the_whole_arrays_result(example, rng):
    index = rng.integers(0, 300, sum(ROWS))
    for case, row in ((cases.SUM, (6,)), (cases.WELFORD, (6,)), (latest_that_is_not_one(), ())):
        x = case.draw(rng, (sum(ROWS), *row))
        chunked = da.from_array(x, chunks=(ROWS, *[4] * len(row)))
        assert_same(example.reduce(chunked, case.ring).compute(), oracle.reduce(x, case.model, 0), case.tolerance)
        scattered = example.scatter_reduce(chunked, da.from_array(index, chunks=512), 301, case.ring).compute()
        assert_same(scattered, oracle.scatter_reduce(x, index, 301, case.model), case.tolerance)


def test_a_bad_index_reaches_the_caller(example):
    with pytest.raises(IndexError, match="= 9 is out of range"):
        example.scatter_reduce(da.ones(10, chunks=5), da.arange(10, chunks=5), 9, rings.PlusTimes()).compute()


def test_the_example_runs():
    output = output_of(start(EXAMPLE, PYTHONPATH=ROOT))
    assert [line.partition("items, ")[2] for line in output.splitlines()[1:]] == [
        f"mean {10 * k:.1f}, deviation {k:.1f}" for k in (1, 2, 3, 4)
    ]


def test_a_whole_dask_array_is_refused():
    with pytest.raises(TypeError, match="Dask"):
        coopkit.reduce(da.ones(4))
