"""The calls behind `coopkit.torch` and `coopkit.pyg` in the GPU's kernels, on the emulator."""

import numpy as np
import pytest

pytest.importorskip("torch_geometric")

import torch

import coopkit.torch as ct
from coopkit import ScatterPlan
from coopkit._op import passes
from coopkit.torch import _groups

from ..support.backends import EMULATOR
from .test_pyg_layers import WIDTH, agree, features, graph, twins
from .test_torch_reference import gradients, integers, leaf, normal, same

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def emulated(function):
    def call(*arguments, **options):
        moved = {}  # an index that serves two fields must stay one array

        def there(value):
            if type(value) is tuple:
                return tuple(map(there, value))
            if not isinstance(value, torch.Tensor):
                return value
            return moved.setdefault(id(value), EMULATOR.to(value.detach().contiguous().numpy()))

        result = EMULATOR.back(function(*there(arguments), **{name: there(each) for name, each in options.items()}))
        return torch.from_numpy(result) if isinstance(result, np.ndarray) else tuple(map(torch.from_numpy, result))

    return call


def use_emulator(monkeypatch):
    def call(*arguments, real=_groups.call):
        """One that needs a gradient reaches the emulator by way of its two passes."""
        return (real if torch.is_grad_enabled() else emulated(real))(*arguments)

    monkeypatch.setattr(passes, "run", emulated(passes.run))
    monkeypatch.setattr(_groups, "call", call)


@pytest.mark.parametrize(
    ("name", "options"), [("GCNConv", {}), ("SAGEConv", {"aggr": "max"}), ("GATConv", {"heads": 8})]
)
def test_layers(name, options, monkeypatch):
    use_emulator(monkeypatch)
    layers = twins(name, WIDTH, 16, dtype=torch.float32, **options)
    agree(layers, leaf(features().float()), graph(), tolerances={"atol": 1e-4, "rtol": 1e-4})


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "max", "mean"])
def test_composites(name, monkeypatch):
    src, index, found = leaf(normal(300, 8).float()), ScatterPlan(integers(9, 300), 10), []
    for _ in range(2):
        result = getattr(ct, f"scatter_{name}")(src, index, 0, dim_size=10)
        result = result[0] if name == "max" else result
        found.append((result, *gradients(result, src)))
        use_emulator(monkeypatch)
    for actual, expected in zip(*found):
        same(actual, expected)
