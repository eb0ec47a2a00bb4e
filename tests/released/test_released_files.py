"""The files that 0.1.0 wrote open whole, and what they hold still computes the right values."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import benches
import coopkit

FOLDER = Path(__file__).parent / "0.1.0"
X = np.float32([1, 2, 4])


@pytest.mark.parametrize(
    ("name", "device", "line"),
    [
        ("cpu-results.json", "CPU back end (x86_64, 2 cores)", "reference 226us 55.47x 19.8 numpy 12.5ms"),
        ("gpu-results.json", "NVIDIA H200", "float32-sum length-64 82.9us 2.30x 69% cuda.compute 190us"),
        ("gpu-results.json", "NVIDIA H200", "saturating scatter_reduce 2.91s 29.4ms"),
    ],
)
def test_result_files(name, device, line, tmp_path):
    results, document = benches.Results.load(FOLDER / name), json.loads((FOLDER / name).read_bytes())
    assert (results.device, results.failures) == (device, [])
    assert line.split() in [each.split() for each in repr(results).splitlines()]

    states = [state for benchmark in document["benchmarks"] for state in benchmark["states"]]
    for measurement, state in zip(results.measurements, states, strict=True):
        axes = {"Impl": measurement.impl, **measurement.case}
        assert {key: str(value) for key, value in axes.items()} == {a["name"]: a["value"] for a in state["axis_values"]}
        times = [
            float(entry["value"])
            for summary in state["summaries"] or ()
            if summary["tag"] in ("nv/cold/time/gpu/median", "nv/python/Wall time (s)")
            for entry in summary["data"]
        ]
        assert [measurement.seconds] == (times or [None])
        assert measurement.note == state.get("skip_reason", "")

    results.save(tmp_path / name)
    assert json.loads((tmp_path / name).read_bytes()) == document


@pytest.fixture(params=["as released", "pickled again"])
def objects(request):
    loaded = pickle.loads((FOLDER / "objects.pickle").read_bytes())
    assert set(loaded) == {"plan", "min_plus", "welford", "matrix"}
    return loaded if request.param == "as released" else pickle.loads(pickle.dumps(loaded))


def test_pickled_plan(objects):
    """Its index is [1, 0, 1]."""
    plan = objects["plan"]
    assert (plan.size, plan.counts.tolist()) == (2, [1, 2])
    assert plan.reduce(X).tolist() == [2, 5]
    assert plan.reduce(X, gather=np.array([2, 2, 0]), weights=X).tolist() == [8, 8]
    assert plan.reduce(X, objects["min_plus"]).tolist() == [2, 1]


def test_pickled_rings(objects):
    scaled = coopkit.scale(np.int8([1, 2]), 10, objects["min_plus"])
    assert (scaled.dtype, scaled.tolist()) == (np.float32, [11, 12])
    assert coopkit.reduce(X[:0], objects["min_plus"]) == np.inf
    assert coopkit.reduce(X, objects["welford"]) == pytest.approx((3, X.mean(), X.var(ddof=1)))
    step = tuple(np.full(10, entry) for entry in (1, 1, 1, 0))
    assert coopkit.reduce(step, objects["matrix"]) == (89, 55, 55, 34)


def test_torch_checkpoint():
    torch = pytest.importorskip("torch")
    loaded = torch.load(FOLDER / "objects.pt", weights_only=False)
    assert set(loaded) == {"module", "plan"}
    module, plan = loaded["module"], loaded["plan"]
    assert (module.num_nodes, plan.size, plan.counts.tolist()) == (2, 2, [1, 2])
    for index in (torch.tensor([1, 0, 1]), plan):
        edges = torch.tensor([[1.0], [2.0], [4.0]], requires_grad=True)
        nodes = module(index, edges)
        nodes.backward(torch.tensor([[10.0], [20.0]]))
        assert nodes.tolist() == [[2], [5]]
        assert edges.grad.tolist() == [[20], [10], [20]]
