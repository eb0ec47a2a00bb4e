"""The files that each release wrote open whole, and what they hold still computes the right values."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numba import cuda

import benches
import coopkit
import rings

from ..support.kernels import run_kernel

FOLDER = Path(__file__).parent / "0.1.0"
FOLDER_0_2 = FOLDER.with_name("0.2.0")
X = np.float32([1, 2, 4])


@pytest.mark.parametrize(
    ("name", "device", "line"),
    [
        ("../0.2.0/own-results.json", "CPU back end (x86_64, 2 cores)", "2^12 4.79us 0.68x 6.8 numpy 3.27us"),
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
        roles = [each["data"][0]["value"] for each in state["summaries"] or () if each["tag"] == "nv/python/Role"]
        assert [measurement.role] == (roles or [""])

    results.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == document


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


@pytest.fixture(params=["as released", "pickled again"])
def objects_0_2(request):
    loaded = pickle.loads((FOLDER_0_2 / "objects.pickle").read_bytes())
    assert len(loaded) == 9
    return loaded if request.param == "as released" else pickle.loads(pickle.dumps(loaded))


@pytest.mark.parametrize(
    ("name", "index", "keys"),
    [
        ("plan", [1, 0, 1], None),
        ("plan_of_keys", [1, -1, 0, 1], [-1, 7]),
        ("hashed_plan", np.arange(20000) % 3, [0, 10**12, 2 * 10**12]),
    ],
)
def test_plans_of_0_2(objects_0_2, name, index, keys):
    plan, index = objects_0_2[name], np.array(index)
    x, groups = np.arange(len(index)), [np.flatnonzero(index == k) for k in range(index.max() + 1)]
    assert (plan.keys if keys is None else plan.keys.tolist()) == keys
    assert plan.reduce(x).tolist() == [each.sum() for each in groups]
    assert plan.index.tolist() == index.tolist()
    assert plan.order.tolist() == np.concatenate(groups).tolist()
    assert plan.counts.tolist() == list(map(len, groups))
    assert plan.scan(x)[groups[-1]].tolist() == groups[-1].cumsum().tolist()


def test_rings_and_a_state_of_0_2(objects_0_2):
    assert coopkit.reduce(X, objects_0_2["zip"]) == pytest.approx((4, 3, X.mean(), X.var(ddof=1)))
    assert coopkit.reduce(X, objects_0_2["raw"]) == (4, 2)
    assert coopkit.reduce(X, objects_0_2["log_sum_exp"]) == pytest.approx(np.logaddexp.reduce(X))
    assert coopkit.reduce(X, objects_0_2["product"]) == 8
    both = np.array([1.0, 2, 6, 1, 2, 4])
    resumed = coopkit.reduce(both[3:], rings.Welford(), initial=objects_0_2["welford_state"])
    assert resumed == pytest.approx((6, both.mean(), both.var()))


def test_a_primitive_of_0_2(objects_0_2, device_backend):
    scan, x = objects_0_2["block_scan"], np.ones(32, np.int32)

    def kernel(x):
        x[cuda.threadIdx.x] = scan(x[cuda.threadIdx.x])

    run_kernel(device_backend, kernel, 1, 32, x)
    assert x.tolist() == list(range(1, 33))


def test_layers_of_0_2():
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")
    loaded = torch.load(FOLDER_0_2 / "objects.pt", weights_only=False)
    assert set(loaded) == {"layers", "x", "edge_index", "results", "aggregation", "plan"}
    assert set(loaded["layers"]) == {"gcn", "sage", "gat"}
    x = loaded["x"]
    for name, layer in loaded["layers"].items():
        torch.testing.assert_close(result := layer(x, loaded["edge_index"]), loaded["results"][name])
        result.square().sum().backward()
        assert all(each.grad.isfinite().all() for each in layer.parameters())
    expected = torch.stack([x[1], x[::2].logsumexp(0)])
    torch.testing.assert_close(loaded["aggregation"](x, torch.tensor([1, 0, 1])), expected)
    torch.testing.assert_close(loaded["plan"].reduce(x), torch.stack([x[1], x[0] + x[2]]))
