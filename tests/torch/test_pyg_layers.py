"""The layers of `coopkit.pyg` against PyG's own, from the same `state_dict`."""

import contextlib

import pytest

pytest.importorskip("torch_geometric")

import torch
import torch_geometric.nn as theirs
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import set_masks

import coopkit
import coopkit.pyg as ours

from .test_torch_reference import gradients, integers, leaf, normal, on_both_devices, same, same_with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

NODES, EDGES, WIDTH = 9, 30, 4
LAYERS = ["GCNConv", "SAGEConv", "GATConv"]
BACKWARDS = {"flow": "target_to_source"}

# In PyG a class takes sparse matrices only if its first instance could, so no test's own layer may be the first.
for package in (theirs, ours):
    for title in LAYERS:
        getattr(package, title)(1, 1)


def graph(device="cpu", sources=NODES, targets=NODES, seed=0):
    """Some edges repeat, two nodes have a loop, the last source sends nothing, and the last target gets nothing."""
    ends = torch.stack([integers(count - 1, EDGES, seed=seed + k) for k, count in enumerate((sources, targets))])
    ends[0] = torch.where(ends[0] == ends[1], (ends[0] + 1) % (sources - 1), ends[0])
    ends[:, 3], ends[:, 17], ends[:, 5] = 2, 0, ends[:, 4]
    return ends.to(device)


def features(device="cpu", nodes=NODES, width=WIDTH, seed=0):
    return leaf(normal(nodes, width, device=device, seed=seed))


def twins(name, *arguments, device="cpu", dtype=torch.float64, fused=True, **options):
    """Ours and PyG's, with the same parameters. If ours must be `fused`, it cannot pass messages."""
    torch.manual_seed(0)
    reference, layer = (getattr(each, name)(*arguments, **options).to(device, dtype) for each in (theirs, ours))
    for parameter in reference.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    layer.load_state_dict(reference.state_dict())
    if fused:
        layer.aggr_module.reduce = None
    return layer, reference


def agree(layers, *arguments, **options):
    """In the results, and in the gradients of the parameters and of every argument that has one."""
    tolerances = options.pop("tolerances", {})
    flat = [part for each in arguments for part in (each if isinstance(each, tuple) else [each])]
    inputs = [each for each in flat if getattr(each, "requires_grad", False)]
    found = []
    for layer in layers:
        torch.manual_seed(1)
        result = layer(*arguments, **options)
        factors = normal(*result.shape, seed=99).to(result)
        leaves = [*inputs, *layer.parameters()]
        found.append([result, *torch.autograd.grad(result, leaves, factors, allow_unused=True, materialize_grads=True)])
    for actual, expected in zip(*found, strict=True):
        same(actual, expected, **tolerances)


GCN_OPTIONS = [
    {},
    {"improved": True},
    {"add_self_loops": False},
    {"normalize": False},
    {"bias": False},
    BACKWARDS,
    {"add_self_loops": False, **BACKWARDS},
]


@on_both_devices
@pytest.mark.parametrize("options", GCN_OPTIONS, ids=str)
def test_gcn(device, options):
    weights = leaf(normal(EDGES, device=device).abs())
    for width in (WIDTH - 1, WIDTH + 2):
        layers = twins("GCNConv", WIDTH, width, device=device, **options)
        agree(layers, features(device), graph(device))
        agree(layers, features(device), graph(device), weights)


@on_both_devices
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_cached_gcn_keeps_its_first_graph_until_it_is_reset(device, is_weighted):
    layers = twins("GCNConv", WIDTH, 3, device=device, cached=True, improved=True)
    weights = normal(EDGES, device=device).abs() if is_weighted else None
    x, first = features(device), graph(device)
    agree(layers, x, first, weights)
    before = layers[0](x, first, weights)
    first.copy_(graph(device, seed=5))
    agree(layers, x, first)
    same(layers[0](x, first), before)
    for layer in layers:
        torch.manual_seed(2)
        layer.reset_parameters()
    agree(layers, x, first)


SAGE_OPTIONS = [
    *({"aggr": each} for each in ("mean", "sum", "add", "max", "min")),
    {"normalize": True, "bias": False},
    {"root_weight": False},
    {"project": True},
    {"project": True, **BACKWARDS},
]


@on_both_devices
@pytest.mark.parametrize("options", SAGE_OPTIONS, ids=str)
def test_sage(device, options):
    for width in (WIDTH // 2, WIDTH + 2):
        agree(twins("SAGEConv", WIDTH, width, device=device, **options), features(device), graph(device))


GAT_OPTIONS = [
    {},
    {"heads": 3},
    {"heads": 3, "concat": False, "residual": True},
    {"concat": False, "bias": False, "residual": True},
    {"heads": 2, "add_self_loops": False},
    {"heads": 2, "negative_slope": -1.5, **BACKWARDS},
    {"heads": 2, "dropout": 0.4},
    {"heads": 2, "dropout": 0.4, "add_self_loops": False},
]


@on_both_devices
@pytest.mark.parametrize("options", GAT_OPTIONS, ids=str)
def test_gat(device, options):
    layers, x = twins("GATConv", WIDTH, 2, device=device, **options), features(device)
    agree(layers, x, graph(device))
    found = []
    for layer in layers:
        torch.manual_seed(3)
        _, (edges, shares) = layer(x, graph(device), return_attention_weights=True)
        found.append((edges, shares, *gradients(shares, x)))
    for actual, expected in zip(*found):
        same(actual, expected)
    agree([layer.eval() for layer in layers], x, graph(device))


@on_both_devices
@pytest.mark.parametrize(
    "options",
    [
        *({"fill_value": each} for each in ("mean", "max", 0.5, torch.tensor([1.0, -2.0]))),
        BACKWARDS,
        {"add_self_loops": False},
    ],
    ids=str,
)
def test_gat_with_attributes_of_edges(device, options):
    layers = twins("GATConv", WIDTH, 3, heads=2, edge_dim=2, device=device, **options)
    agree(layers, features(device), graph(device), features(device, EDGES, 2, seed=4))
    agree(layers, features(device), graph(device))


def test_gat_takes_one_attribute_as_a_vector_and_ignores_unexpected_ones():
    for edge_dim in (1, None):
        agree(twins("GATConv", WIDTH, 3, heads=2, edge_dim=edge_dim), features(), graph(), leaf(normal(EDGES)))


@on_both_devices
@pytest.mark.parametrize("targets", [6, 12])
@pytest.mark.parametrize(("name", "options"), [("SAGEConv", {}), ("GATConv", {"heads": 2, "residual": True})])
def test_bipartite_graphs(device, targets, name, options):
    edges, sources = graph(device, NODES, targets), features(device)
    for widths in ((WIDTH, 3), WIDTH):
        layers = twins(name, widths, 2, device=device, **options)
        others = features(device, targets, WIDTH if widths == WIDTH else 3, seed=1)
        agree(layers, (sources, others), edges)
        agree(layers, (sources, others), edges, size=(NODES, targets))
        agree(layers, (sources, None), edges, size=(NODES, targets))
        agree(layers, (sources, None), graph(device))


@pytest.mark.parametrize(("name", "options"), [("SAGEConv", {"root_weight": False}), ("GATConv", {"heads": 2})])
def test_a_bipartite_graph_that_flows_backwards(name, options):
    for nodes in (6, NODES):
        layers = twins(name, WIDTH, 2, fused=nodes == NODES, **options, **BACKWARDS)
        agree(layers, (features(), features(nodes=nodes, seed=1)), graph(sources=6, targets=6))


@on_both_devices
@pytest.mark.parametrize("name", LAYERS)
def test_other_forms_of_a_graph(device, name):
    layers, x, edges = twins(name, WIDTH, 3, device=device), features(device), graph(device)
    sized = EdgeIndex(edges, sparse_size=(NODES, NODES))
    for each in (EdgeIndex(edges), sized, sized.sort_by("col")[0], edges.T.contiguous().T, edges[:, :1], edges[:, :0]):
        agree(layers, x, each)
    agree(layers, leaf(x.T).T, edges)
    same(layers[0](x, edges.int()), layers[1](x, edges))


@on_both_devices
@pytest.mark.parametrize("name", LAYERS)
def test_no_nodes_or_no_edges_at_all(device, name):
    options = {} if name == "SAGEConv" else {"add_self_loops": False}
    layers = twins(name, WIDTH, 3, device=device, fused=False, **options)
    for nodes in (0, NODES):
        agree(layers, features(device, nodes), graph(device)[:, :0])


@on_both_devices
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, "autocast"], ids=str)
def test_narrow_floats(device, name, dtype):
    """The reference is PyG in float64 for the values, and in this dtype for the result's dtype."""
    stored, edges = torch.float32 if dtype == "autocast" else dtype, graph(device)
    tolerance = 1e-5 if dtype is torch.float32 else 0.1
    for width in (3, 6):
        layer, reference = twins(name, WIDTH, width, device=device, dtype=stored)
        x = leaf(features(device).to(stored))
        with torch.autocast(device, torch.bfloat16, enabled=dtype == "autocast"):
            result = layer(x, edges)
            assert result.dtype == reference(x, edges).dtype
        expected = reference.double()(x.double(), edges)
        actual, wanted = gradients(result, x, *layer.parameters()), gradients(expected, x, *reference.parameters())
        for one, other in zip((result, *actual), (expected, *wanted), strict=True):
            same(one.double(), other.double(), atol=tolerance, rtol=tolerance)


@on_both_devices
@pytest.mark.parametrize("name", LAYERS)
def test_second_derivatives(device, name):
    extra = () if name == "SAGEConv" else (leaf(normal(EDGES, device=device).abs()),)
    options, x, found = {"heads": 2, "edge_dim": 1} if name == "GATConv" else {}, features(device), []
    for layer in twins(name, WIDTH, 3, device=device, **options):
        firsts = torch.autograd.grad(layer(x, graph(device), *extra).sin().sum(), (x, *extra), create_graph=True)
        found.append(gradients(sum(each.square().sum() for each in firsts), x, *extra, *layer.parameters()))
    for actual, expected in zip(*found, strict=True):
        same(actual, expected)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("width", [3, 6])
def test_a_result_may_be_changed_in_place(name, width):
    x = features()
    same_with_gradients(*[layer(x, graph()).relu_() for layer in twins(name, WIDTH, width)], x)


def doubled(module, inputs, output):
    return output * 2


def twice(function):
    return lambda *arguments, **options: function(*arguments, **options) * 2


@pytest.mark.parametrize("name", LAYERS)
def test_whatever_watches_or_changes_a_step_still_does(name):
    changes = [
        lambda layer: layer.register_message_forward_hook(doubled),
        lambda layer: layer.register_aggregate_forward_hook(doubled),
        lambda layer: layer.register_propagate_forward_hook(doubled),
        lambda layer: layer.aggr_module.register_forward_hook(doubled),
        lambda layer: [each.register_forward_hook(doubled) for each in layer.children() if hasattr(each, "weight")],
        lambda layer: setattr(layer, "update", lambda inputs: inputs * 2),
        lambda layer: setattr(layer, "propagate", twice(layer.propagate)),
        lambda layer: setattr(layer.aggr_module, "forward", twice(layer.aggr_module.forward)),
        lambda layer: [
            setattr(each, "forward", twice(each.forward)) for each in layer.children() if hasattr(each, "weight")
        ],
        lambda layer: set_masks(layer, torch.linspace(0, 1, EDGES), graph()),
    ]
    for change in changes:
        layers = twins(name, WIDTH, 6, fused=False)
        before = layers[0](features(), graph())
        for layer in layers:
            change(layer)
        agree(layers, features(), graph())
        assert not torch.allclose(layers[0](features(), graph()), before)


def update(self, inputs):
    return inputs.tanh()


@pytest.mark.parametrize("name", LAYERS)
def test_a_subclass_may_replace_a_step(name):
    # PyG keeps what it compiles for a class under the class's name.
    squashed = type(f"Squashed{name}", (getattr(ours, name),), {"update": update, "__module__": __name__})
    layer, reference = squashed(WIDTH, 3).double(), twins(name, WIDTH, 3)[1]
    layer.load_state_dict(reference.state_dict())
    reference.update = torch.tanh
    agree((layer, reference), features(), graph())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", LAYERS)
def test_what_is_not_fused_is_left_to_pyg(name):
    agree(twins(name, WIDTH, 3, aggr="std", fused=False), features(), graph())
    matrix = torch.sparse_coo_tensor(graph().flip(0), torch.ones(EDGES).double(), (NODES, NODES)).coalesce()
    agree(twins(name, WIDTH, 3, fused=False), features(), matrix.to_sparse_csr())
    if name != "GATConv":
        agree(twins(name, WIDTH, 3, fused=False), leaf(normal(2, NODES, WIDTH)), graph())


class Holder(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        return self.layer(x, edges)


@pytest.mark.parametrize("name", LAYERS)
def test_lazy_layers_and_torchscript(name):
    torch.manual_seed(0)
    layer, x = getattr(ours, name)(-1, 6), features().float()
    result, reference = layer(x, graph()), getattr(theirs, name)(WIDTH, 6)
    reference.load_state_dict(layer.state_dict())
    same(result, reference(x, graph()))
    if name != "GATConv":  # PyG's own cannot be scripted
        same(torch.jit.script(Holder(layer))(x, graph()), result)
    assert repr(layer) == repr(getattr(theirs, name)(-1, 6)) and type(layer) is getattr(ours, name)


@on_both_devices
@pytest.mark.parametrize("name", LAYERS)
def test_a_bad_edge_index_is_named(device, name):
    layer, x = twins(name, WIDTH, 3, device=device, fused=False)[0], features(device)
    for row, place, node in ((0, 7, NODES), (1, 0, -1), (1, 29, 2**32)):
        edges = graph(device)
        edges[row, place] = node
        with pytest.raises(IndexError, match=rf"edge_index\[{row}, {place}\] = {node} is out of range for 9 nodes"):
            layer(x, edges).sum().backward()
            coopkit.synchronize()
        with contextlib.suppress(IndexError):  # a GPU may have found it again meanwhile
            coopkit.synchronize()
    for edges, message in ((graph(device).T, "size '2'"), (graph(device)[0], "two-dim"), (x, "integer type")):
        with pytest.raises(ValueError, match=message):
            layer(x, edges)
    if device == "cuda":
        with pytest.raises(TypeError, match="edge_index is on cpu"):
            layer(x, graph())
    assert layer(x, graph(device)).isfinite().all()


@on_both_devices
@pytest.mark.parametrize("aggr", ["max", "min"])
def test_equal_neighbours_share_the_gradient_of_an_extreme(device, aggr):
    layers = twins("SAGEConv", WIDTH, 3, device=device, aggr=aggr)
    x, found = leaf(integers(2, NODES, WIDTH, device=device).double() + 1), []
    agree(layers, x, graph(device))
    for layer in layers:
        (first,) = torch.autograd.grad(layer(x, graph(device)).sin().sum(), x, create_graph=True)
        found.append(gradients(first.square().sum(), x, *layer.parameters()))
    for actual, expected in zip(*found, strict=True):
        same(actual, expected)

    layer = twins("SAGEConv", 1, 1, device=device, aggr=aggr, root_weight=False)[0]
    torch.nn.init.ones_(layer.lin_l.weight)
    zeros = leaf(x.new_zeros((3, 1)))  # PyG would count a third 0 among the ties
    layer(zeros, torch.tensor([[0, 1], [2, 2]], device=device)).sum().backward()
    assert zeros.grad.flatten().tolist() == [0.5, 0.5, 0]


@on_both_devices
@pytest.mark.parametrize("width", [1, WIDTH, 2 * WIDTH])
def test_a_nan_in_a_node_that_sends_nothing_reaches_no_gradient(device, width):
    x = features(device).detach()
    x[-1] = torch.nan
    layers = twins("SAGEConv", WIDTH, width, device=device, root_weight=False)
    agree(layers, leaf(x), graph(device))
    assert gradients(layers[0](x, graph(device)), layers[0].lin_l.weight)[0].isfinite().all()


@on_both_devices
@pytest.mark.parametrize("add_self_loops", [True, False])
def test_the_returned_attention_gets_the_gradient_of_the_result(device, add_self_loops):
    found = []
    for layer in twins("GATConv", WIDTH, 3, heads=2, device=device, add_self_loops=add_self_loops):
        out, (_, attention) = layer(features(device), graph(device), return_attention_weights=True)
        attention.retain_grad()
        out.sin().sum().backward()
        found.append(attention.grad)
    same(*found)


@pytest.mark.parametrize("name", LAYERS)
def test_a_global_hook_is_applied(name):
    layers = twins(name, WIDTH, 6, fused=False)
    before = layers[0](features(), graph())
    with torch.nn.modules.module.register_module_forward_hook(doubled):
        agree(layers, features(), graph())
        assert not torch.allclose(layers[0](features(), graph()), 2 * before)


@on_both_devices
@pytest.mark.parametrize("name", LAYERS)
def test_vectorised_and_forward_mode_jacobians(device, name):
    x, edges = features(device), graph(device)
    for width, strategy in ((2, "reverse-mode"), (6, "reverse-mode"), (2, "forward-mode")):
        layers, found = twins(name, WIDTH, width, device=device, fused=strategy == "reverse-mode"), []
        for layer in layers:
            names, parameters = zip(*layer.named_parameters())

            def call(x, *own, layer=layer, names=names):
                return torch.func.functional_call(layer, dict(zip(names, own)), (x, edges))

            found.append(torch.autograd.functional.jacobian(call, (x, *parameters), vectorize=True, strategy=strategy))
        for actual, expected in zip(*found, strict=True):
            same(actual, expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", LAYERS)
def test_onnx_export(name):
    pytest.importorskip("onnxscript")
    options = {} if name == "SAGEConv" else {"add_self_loops": False}
    layers, arguments = (
        twins(name, WIDTH, 3, dtype=torch.float32, fused=False, **options),
        (features().float(), graph()),
    )
    programs = [torch.onnx.export(Holder(each).eval(), arguments, dynamo=True, verbose=False) for each in layers]
    our_nodes, their_nodes = ([node.op_type for node in each.model.graph] for each in programs)
    assert our_nodes == their_nodes and "ScatterElements" in our_nodes


@pytest.mark.parametrize("widths", [-1, (-1, -1)])
def test_a_seeded_lazy_layer_draws_the_weights_of_pygs(widths):
    found = []
    for package in (ours, theirs):
        torch.manual_seed(0)
        found.append(package.GATConv(widths, 4, residual=True)(features().float(), graph()))
    same(*found)
