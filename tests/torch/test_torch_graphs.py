"""`gather=` and `weights=`."""

import importlib.util
from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch

import coopkit.torch as ct
from coopkit import ScatterPlan

from .test_torch_reference import integers, leaf, normal, on_both_devices, reference, same, same_with_gradients

ROWS, EDGES, SIZE = 7, 20, 6


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location(
        "graph_network", Path(__file__).parents[2] / "examples/graph_network.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def edges(device):
    """The last row of src is never read, and the last group is empty."""
    return integers(SIZE - 1, EDGES, device=device, seed=1), integers(ROWS - 1, EDGES, device=device, seed=2)


@on_both_devices
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("weight_shape", [None, (), (1, 1), (2,), (2, 1), (2, 3)])
def test_messages(device, reduce, planned, weight_shape):
    (index, gather), src = edges(device), leaf(normal(ROWS, 2, 3, device=device))
    inputs, weights, messages = [src], None, src[gather]
    if weight_shape is not None:
        weights = leaf(normal(EDGES, *weight_shape, device=device, seed=3))
        inputs, messages = [src, weights], messages * weights[(..., *[None] * (3 - weights.dim()))]
    targets, sources = (ScatterPlan(index, SIZE), ScatterPlan(gather, ROWS)) if planned else (index, gather)
    result = ct.scatter(src, targets, 0, dim_size=SIZE, reduce=reduce, gather=sources, weights=weights)
    same_with_gradients(result, reference(messages, index, 0, SIZE, reduce), *inputs)


@on_both_devices
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_weights_alone_along_the_last_axis(device, reduce):
    index, src, weights = (
        edges(device)[0],
        leaf(normal(3, EDGES, device=device)),
        leaf(normal(EDGES, device=device, seed=3)),
    )
    result = ct.scatter(src, index, dim_size=SIZE, reduce=reduce, weights=weights)
    same_with_gradients(result, reference(src * weights, index, 1, SIZE, reduce), src, weights)


@on_both_devices
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_graph_without_edges(device, reduce):
    src, weights, none = (
        leaf(normal(ROWS, 3, device=device)),
        leaf(normal(0, device=device)),
        integers(1, 0, device=device),
    )
    result = ct.scatter(src, none, 0, dim_size=2, reduce=reduce, gather=none, weights=weights)
    result.sum().backward()
    assert (result.tolist(), src.grad.tolist(), weights.grad.tolist()) == ([[0] * 3] * 2, [[0] * 3] * ROWS, [])


@on_both_devices
@pytest.mark.parametrize(
    ("src_dtype", "weight_dtype"),
    [(torch.bfloat16, torch.float32), (torch.float32, torch.int64), (torch.complex128, torch.complex128)],
)
def test_dtypes_promote_as_in_a_product(device, src_dtype, weight_dtype):
    (index, gather), src = edges(device), leaf(normal(ROWS, 3, device=device, dtype=src_dtype))
    weights = integers(5, EDGES, device=device)
    if weight_dtype != torch.int64:
        weights = leaf(normal(EDGES, device=device, dtype=weight_dtype, seed=3))
    result = ct.scatter(src, index, 0, dim_size=SIZE, gather=gather, weights=weights)
    messages = src.to(torch.promote_types(src_dtype, weight_dtype))[gather] * weights.unsqueeze(1)
    inputs = [each for each in (src, weights) if each.requires_grad]
    same_with_gradients(result, reference(messages, index, 0, SIZE, "sum"), *inputs)


@on_both_devices
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_messages_are_never_stored(device, reduce, example):
    nodes, count, width = 100, 60_000, 256
    src, weights = leaf(normal(nodes, width, device=device)), leaf(normal(count, device=device, seed=3))
    index, gather = integers(nodes, count, device=device, seed=1), integers(nodes, count, device=device, seed=2)

    def step():
        src.grad = weights.grad = None
        ct.scatter(src, index, 0, dim_size=nodes, reduce=reduce, gather=gather, weights=weights).sum().backward()

    step()
    src.grad = weights.grad = None  # or the new gradients would only take their place
    assert src.nbytes < example.peak_bytes(step, device) < count * width * src.element_size() / 4
    if reduce == "sum":
        same(weights.grad, src.sum(1)[gather])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"reduce": "mul"}, ValueError, '"mul"'),
        ({"gather": torch.tensor([0, 9, 1])}, IndexError, r"gather\[1\] = 9"),
        ({"gather": torch.tensor([0, 1])}, ValueError, "index has length 3, but there are 2 items"),
        ({"gather": torch.zeros(3, 1, dtype=torch.int64)}, ValueError, "gather must have one dimension"),
        ({"gather": torch.zeros(3)}, TypeError, "gather must hold integers"),
        ({"gather": ScatterPlan(torch.tensor([0, 1, 1]), 2)}, ValueError, "has size 2, but src has 4"),
        ({"index": torch.zeros(3, 2, dtype=torch.int64)}, ValueError, "index must have one dimension"),
        ({"weights": torch.ones(4)}, ValueError, r"weights has shape \(4,\)"),
        ({"weights": torch.ones(3, 5)}, ValueError, r"leading dimensions of \(3, 2\)"),
        ({"weights": 2.0}, TypeError, "weights must be a torch tensor"),
    ],
)
def test_bad_messages_are_named(options, error, message):
    with pytest.raises(error, match=message):
        ct.scatter(
            normal(4, 2), dim=0, **{"index": torch.tensor([0, 1, 1]), "gather": torch.tensor([3, 0, 2]), **options}
        )
