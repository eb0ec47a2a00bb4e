"""`coopkit.pyg` keeps no graph unless it is asked to, and its layers fit the rest of torch."""

import copy
import gc
import pickle
import shutil
import subprocess
import sys
import weakref

import pytest

pytest.importorskip("torch_geometric")

import torch
from torch.func import functional_call, grad, vmap
from torch_geometric import EdgeIndex

import coopkit
from coopkit.pyg import _graph

from ..support.processes import ROOT
from .test_pyg_layers import EDGES, LAYERS, NODES, WIDTH, agree, features, graph, twins
from .test_torch_graphs import example  # noqa: F401
from .test_torch_integration import compiled, deterministic, on_cuda  # noqa: F401
from .test_torch_reference import integers, leaf, normal, on_both_devices, same, same_with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def sorts(monkeypatch):
    """The arrays of each graph that has been sorted, held weakly."""
    made, sort = [], _graph._sorted

    def counted(*arguments, **options):
        result = sort(*arguments, **options)
        made.append(list(map(weakref.ref, result)))
        return result

    monkeypatch.setattr(_graph, "_sorted", counted)
    return made


@on_both_devices
@pytest.mark.parametrize("name", LAYERS)
def test_nothing_of_a_graph_outlives_a_step(device, name, sorts):
    layer, edges = twins(name, WIDTH, 3, device=device)[0], graph(device)
    layer(features(device), edges).sum().backward()
    gc.collect()
    assert len(sorts) == 1 and not any(each() is not None for each in sorts[0])
    torch.utils.swap_tensors(edges, other(edges))  # which refuses a tensor that anything refers to, even weakly


def test_a_cached_gcn_sorts_once_and_lets_go_when_it_is_reset(sorts):
    layers, edges = twins("GCNConv", WIDTH, 3, cached=True), graph()
    with torch.inference_mode():
        layers[0](features(), edges)
    first = len(sorts)
    agree(layers, features(), edges)
    assert len(sorts) == first and not sorts[-1][0]().is_inference()
    assert vars(copy.deepcopy(layers[0])).keys() == vars(layers[1]).keys()
    layers[0].reset_parameters()
    gc.collect()
    assert sorts[-1][0]() is None


def other(edges):
    return graph(edges.device, seed=7)


def through_another_library(edges):
    alias = edges.numpy() if edges.is_cpu else pytest.importorskip("cupy").from_dlpack(edges)
    alias[1, :9] = 0


CHANGES = {
    "in place": lambda edges: edges.copy_(other(edges)),
    "through data": lambda edges: edges.data.copy_(other(edges)),
    "through another library": through_another_library,
    "other memory": lambda edges: setattr(edges, "data", other(edges)),
}


@on_both_devices
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["tensor", "EdgeIndex", "inference"])
def test_a_layer_sees_every_change_to_its_edges(device, change, kind):
    for name in LAYERS:
        layers, x = twins(name, WIDTH, 3, device=device), features(device)
        with torch.inference_mode(kind == "inference"):
            edges = EdgeIndex(graph(device)) if kind == "EdgeIndex" else graph(device)
            before = layers[0](x, edges)
            CHANGES[change](_graph.plain(edges))
            after = layers[0](x, edges)
            same(after, layers[1](x, _graph.plain(edges).clone()))
        assert not torch.allclose(before, after)


@on_cuda
@torch.no_grad()
def test_edges_may_be_dropped_while_another_stream_uses_them(device):
    (layer, reference), x, side = twins("SAGEConv", WIDTH, 3, device=device), features(device), torch.cuda.Stream()
    edges = graph(device)
    expected = reference(x, edges)
    layer(x, edges)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        result = layer(x, edges)
    edges.record_stream(side)
    del edges
    litter = [torch.zeros(EDGES, dtype=torch.int32, device=device) for _ in range(50)]
    torch.cuda.synchronize()
    same(result, expected)
    assert not any(each.any() for each in litter)


@pytest.mark.parametrize("name", LAYERS)
def test_a_backward_pass_uses_the_edges_of_its_forward_pass(name):
    (layer, reference), x, edges = twins(name, WIDTH, 3), features(), graph()
    result = layer(x, edges)
    edges.zero_()
    layer(x, edges)
    same_with_gradients(result, reference(x, graph()), x)


@pytest.mark.parametrize("name", LAYERS)
def test_copies_and_checkpoints_hold_no_plan(name):
    (layer, reference), x, edges = twins(name, WIDTH, 3, fused=False), features(), integers(NODES, 2, 5000)
    unused = len(pickle.dumps(layer))
    result = layer(x, edges)
    assert len(pickle.dumps(layer)) < unused + 500 and vars(layer).keys() == vars(reference).keys()
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert type(twin) is type(layer)
        same(twin(x, edges), result)
    reference.load_state_dict(layer.state_dict())


@on_both_devices
@pytest.mark.parametrize("name", LAYERS)
def test_no_row_is_stored_for_each_edge(device, name, example):  # noqa: F811
    nodes, count, width = 100, 40_000, 256
    layer = twins(name, width, width, device=device, **({"edge_dim": 1} if name == "GATConv" else {}))[0]
    x, edges = features(device, nodes, width), integers(nodes, 2, count, device=device)
    extra = () if name == "SAGEConv" else (leaf(normal(count, device=device).abs()),)
    layer(x, edges[:, :9], *[each[:9] for each in extra]).sum().backward()  # cuBLAS takes its workspace, for good
    assert x.nbytes < example.peak_bytes(lambda: layer(x, edges, *extra).sum().backward(), device) < count * width


VARIANTS = {
    "GCN": ("GCNConv", {}),
    "weighted GCN": ("GCNConv", {"improved": True}),
    "cached GCN": ("GCNConv", {"cached": True}),
    "SAGE": ("SAGEConv", {}),
    "largest SAGE": ("SAGEConv", {"aggr": "max"}),
    "GAT": ("GATConv", {"heads": 2}),
    "GAT with attributes": ("GATConv", {"heads": 2, "edge_dim": 1}),
}


def variant(title, device="cpu"):
    """Both layers, and the arguments that follow `edge_index`."""
    name, options = VARIANTS[title]
    extra = (leaf(normal(EDGES, device=device).abs()),) if title in ("weighted GCN", "GAT with attributes") else ()
    return *twins(name, WIDTH, 3, device=device, **options), extra


@on_both_devices
@pytest.mark.parametrize("title", VARIANTS)
def test_compiled_as_one_graph(device, title, compiled):  # noqa: F811
    (layer, reference, extra), x, edges = variant(title, device), features(device), graph(device)
    if title == "cached GCN":
        layer(x, edges)
    function = compiled(layer)
    for _ in range(2):
        same_with_gradients(function(x, edges, *extra), reference(x, edges, *extra), x, *extra)
    edges.data.copy_(other(edges))
    same_with_gradients(function(x, edges, *extra), reference(x, edges, *extra), x, *extra)


@pytest.mark.parametrize("name", LAYERS)
def test_new_graphs_do_not_recompile(name, compiled):  # noqa: F811
    layer, reference = twins(name, WIDTH, 3)
    function = compiled(layer, dynamic=True)
    for turn, (nodes, count) in enumerate([(9, 30), (14, 51)]):
        x, edges = features(nodes=nodes), integers(nodes, 2, count)
        with torch._dynamo.config.patch(error_on_recompile=turn > 0):
            same_with_gradients(function(x, edges), reference(x, edges), x)


@on_both_devices
@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
def test_inductor_with_edges_that_it_computes(device, compiled):  # noqa: F811
    """It may write several sets of edges to one buffer, and no count of writes would show that."""
    pairs, x, edges = [twins(name, WIDTH, WIDTH, device=device) for name in LAYERS], features(device), graph(device)

    def model(side, x):
        for k, layers in enumerate(pairs):
            x = layers[side](x, (edges + k) % NODES).tanh()
        return x

    with torch._inductor.config.patch(compile_threads=1):
        function = compiled(model, backend="inductor")
        for _ in range(2):
            same_with_gradients(function(0, x), model(1, x), x)


@pytest.mark.parametrize("name", LAYERS)
def test_export_and_transforms(name):
    (layer, reference), x, edges = twins(name, WIDTH, 3), features(), graph()
    same(torch.export.export(layer, (x, edges)).module()(x, other(edges)), reference(x, other(edges)))
    parameters, batch = dict(layer.named_parameters()), torch.stack([x, x + 1]).detach()
    each = vmap(grad(lambda own, x: functional_call(layer, own, (x, edges)).sin().sum()), (None, 0))(parameters, batch)
    for k, sample in enumerate(batch):
        expected = torch.autograd.grad(reference(sample, edges).sin().sum(), list(reference.parameters()))
        for actual, wanted in zip(each.values(), expected, strict=True):
            same(actual[k], wanted)


def test_attention_weights_and_dropout_compile_too(compiled):  # noqa: F811
    (layer, reference), x = twins("GATConv", WIDTH, 3, heads=2, dropout=0.5), features()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):  # implied by fullgraph in newer releases
        _, (edges, shares) = compiled(layer)(x, graph(), return_attention_weights=True)
    _, (expected_edges, whole) = reference.eval()(x, graph(), return_attention_weights=True)
    same(edges, expected_edges)
    same(shares, 2 * whole * (shares != 0))
    assert 0.2 < (shares == 0).double().mean() < 0.8


@on_both_devices
def test_opcheck(device):
    edges, shape = graph(device), _graph.Shape(0, NODES, NODES, True)
    assert {name for name in torch.ops.coopkit if name.startswith("graph_")} == {"graph_plan"}
    for scaling in ("", "mean"):
        results = torch.library.opcheck(torch.ops.coopkit.graph_plan.default, (edges, *shape, scaling, torch.float64))
        assert set(results.values()) == {"SUCCESS"}


@on_both_devices
@pytest.mark.parametrize("title", VARIANTS)
def test_deterministic_mode(device, title, deterministic):  # noqa: F811
    layer, reference, extra = variant(title, device)
    agree((layer, reference), features(device), graph(device), *extra)


def captured(step):
    stream, replayed = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(replayed, stream=stream):
        return replayed, step()


@on_cuda
@pytest.mark.parametrize("title", VARIANTS)
def test_cuda_graphs_replay_both_passes_on_new_features(device, title):
    (layer, reference, extra), x, edges = variant(title, device), features(device).detach(), graph(device)

    def step(layer=layer):
        result = layer(own := leaf(x), edges, *map(leaf, extra))
        return result.detach(), *torch.autograd.grad(result.square().sum(), own)

    replayed, results = captured(step)
    for seed in (10, 20):
        x.copy_(features(device, seed=seed).detach())
        replayed.replay()
        for actual, expected in zip(results, step(reference), strict=True):
            same(actual, expected)
    coopkit.synchronize()


@on_cuda
@torch.no_grad()
def test_a_cuda_graph_follows_new_edges(device):
    (layer, reference), x, edges = twins("GCNConv", WIDTH, 3, device=device), features(device), graph(device)
    replayed, result = captured(lambda: layer(x, edges))
    edges.copy_(other(edges))
    replayed.replay()
    same(result, reference(x, edges))
    coopkit.synchronize()


@on_cuda
@torch.no_grad()
def test_the_cuda_graphs_of_torch_compile_follow_new_edges(device, compiled):  # noqa: F811
    (layer, reference), x = twins("GCNConv", WIDTH, 3, device=device), features(device).detach()
    with torch._inductor.config.patch(compile_threads=1):
        function = compiled(layer, backend="inductor", mode="reduce-overhead")
        for seed in range(4):
            same(function(x, edges := graph(device, seed=seed)), reference(x, edges))


def test_without_pyg_the_import_names_the_extra():
    code = "import sys; sys.modules['torch_geometric'] = None; import coopkit.pyg"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "ImportError: coopkit.pyg needs torch and PyTorch Geometric, which the extra coopkit[pyg]" in done.stderr
