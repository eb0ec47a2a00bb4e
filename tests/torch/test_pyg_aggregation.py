"""`RingAggregation`, against PyG's own aggregations."""

import copy

import pytest

pytest.importorskip("torch_geometric")

import torch
from torch_geometric.nn import SAGEConv, aggr

import coopkit.pyg as ours
import rings

from ..support import calls
from .test_pyg_layers import WIDTH, agree, features, graph
from .test_torch_integration import compiled  # noqa: F401
from .test_torch_reference import integers, leaf, normal, on_both_devices, same, same_with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class SoftMean(torch.nn.Module, calls.SoftMean):
    dt, zero = (torch.float64, torch.float64), (0, 0)

    def __init__(self):
        super().__init__()
        self.beta = torch.nn.Parameter(torch.tensor(0.7, dtype=torch.float64))

    def reset_parameters(self):
        torch.nn.init.constant_(self.beta, 0.5)

    def finish(self, total):
        return total[0] / total[1] if total[1] > 0 else 0.0


@on_both_devices
def test_an_index_offsets_or_neither_along_any_axis(device):
    x, index = leaf(normal(2, 12, 3, device=device)), integers(4, 12, device=device)
    ring, reference = ours.RingAggregation(rings.PlusTimes()), aggr.SumAggregation()
    for options in ({"index": index}, {"index": index, "dim_size": 6}, {"index": index[:3], "dim": -1}, {}):
        same_with_gradients(ring(x, **options), reference(x, **options), x)
    offsets = torch.tensor([0, 5, 5, 12], device=device)
    same_with_gradients(ring(x[0], ptr=offsets), reference(x[0], torch.repeat_interleave(offsets.diff())), x)


@on_both_devices
def test_a_learnable_ring_in_a_layer(device):
    layer = ours.SAGEConv(WIDTH, 3, aggr=ours.RingAggregation(SoftMean)).to(device, torch.float64)
    reference = SAGEConv(WIDTH, 3, aggr=aggr.SoftmaxAggregation(0.5, learn=True)).to(device, torch.float64)
    state = layer.state_dict()
    reference.load_state_dict({"aggr_module.t": state.pop("aggr_module.ring.beta").view(1), **state})
    x, edges, beta = features(device), graph(device), layer.aggr_module.ring.beta
    assert beta.item() == 0.5 and "RingAggregation(SoftMean)" in repr(layer)
    found = []
    for each, temperature in ((layer, beta), (reference, reference.aggr_module.t)):
        result = each(x, edges)
        found.append((result, *torch.autograd.grad(result.sin().sum(), (x, temperature))))
    for actual, expected in zip(*found):
        same(actual.flatten(), expected.flatten())
    agree((layer, copy.deepcopy(layer)), x, edges)


def test_compiled_as_one_graph(compiled):  # noqa: F811
    layer, x = ours.SAGEConv(WIDTH, 3, aggr=ours.RingAggregation(SoftMean())).double(), features()
    same_with_gradients(compiled(layer)(x, graph()), layer(x, graph()), x, *layer.parameters())


def test_a_ring_with_several_results_is_refused():
    with pytest.raises(TypeError, match=r"ring ArgMax gives 2 results.*finish"):
        ours.RingAggregation(rings.ArgMax())(normal(4, 2), integers(2, 4))
