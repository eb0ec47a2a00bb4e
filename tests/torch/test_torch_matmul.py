"""`coopkit.matmul` of tensors: eager, compiled and mapped, with its gradients."""

import pytest

pytest.importorskip("torch")

import torch

import coopkit
import rings

from ..ops.test_matmul import Cheapest
from .test_torch_integration import compiled  # noqa: F401
from .test_torch_reference import leaf, on_both_devices, same, same_with_gradients

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")


def draw(device, *shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device) for shape in shapes]


def min_plus(a, b):
    return coopkit.matmul(a, b, rings.MinPlus())


def expected(a, b):
    return (a[..., None] + b[..., None, :, :]).min(-2)


@on_both_devices
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_eager(device, dtype):
    a, b = (each.to(dtype) for each in draw(device, (2, 9, 7), (11, 7)))
    assert torch.equal(min_plus(a, b.T), expected(a, b.T).values)


@on_both_devices
def test_one_graph_serves_every_size(device, compiled):
    function = compiled(lambda a, b: (*coopkit.matmul(a + 1, b, Cheapest()), min_plus(a[0, 0], b)), dynamic=True)
    for rows, recompiles in ((9, False), (13, True)):
        a, b = draw(device, (2, rows, rows - 2), (rows - 2, rows + 2))
        with torch._dynamo.config.patch(error_on_recompile=recompiles):
            found = function(a, b)
        assert all(map(torch.equal, found, (*expected(a + 1, b), expected(a, b).values[0, 0])))


@on_both_devices
def test_vmap(device):
    a, b = draw(device, (9, 3, 7), (2, 7, 11))
    assert torch.equal(torch.vmap(min_plus, (1, None))(a, b), expected(a.transpose(0, 1)[:, None], b).values)
    assert torch.equal(torch.vmap(min_plus, (0, None))(a[0], b[0]), expected(a[0], b[0]).values)


PRODUCTS = {
    "sum": (None, torch.matmul),
    "min-plus": (rings.MinPlus(), lambda a, b: expected(a, b).values),
    "max-min": (rings.MaxMin(), lambda a, b: torch.minimum(a[..., None], b[..., None, :, :]).max(-2).values),
    "log": (rings.LogSumExp(), lambda a, b: (a[..., None] + b[..., None, :, :]).logsumexp(-2)),
}


@on_both_devices
@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("shapes", [[(33, 70), (70, 21)], [(2, 1, 17, 19), (3, 19, 18)], [(3, 2), (2, 1)]], ids=str)
def test_gradients(device, name, shapes):
    (ring, theirs), (a, b) = PRODUCTS[name], (leaf(each.double()) for each in draw(device, *shapes))
    same_with_gradients(coopkit.matmul(a, b, ring), theirs(a, b), a, b)
    same_with_gradients(coopkit.matmul(a.detach(), b, ring), theirs(a.detach(), b), b)


@on_both_devices
def test_gradients_of_vectors_in_a_graph_and_for_each_sample(device, compiled):
    a, b, v = (leaf(each.double()) for each in draw(device, (2, 9, 7), (7, 11), (7,)))
    same_with_gradients(coopkit.matmul(a, v) + coopkit.matmul(v, b)[:9], a @ v + (v @ b)[:9], a, b, v)
    same_with_gradients(compiled(min_plus)(a, b), expected(a, b).values, a, b)
    by_sample = [
        torch.vmap(torch.func.grad(lambda a, b, product=product: product(a, b).sin().sum(), 1), (0, None))(a, b)
        for product in (min_plus, PRODUCTS["min-plus"][1])
    ]
    same(*by_sample)


@on_both_devices
def test_out_is_refused_beside_a_gradient(device):
    a, b = draw(device, (9, 7), (7, 11))
    with pytest.raises(ValueError, match="grad"):
        coopkit.matmul(leaf(a), b, out=min_plus(a, b))
