"""`coopkit.matmul` of tensors: eager, compiled and mapped, and its refusal of gradients."""

import pytest

pytest.importorskip("torch")

import torch

import coopkit
import rings

from ..ops.test_matmul import Cheapest
from .test_torch_integration import compiled  # noqa: F401
from .test_torch_reference import on_both_devices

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


@on_both_devices
@pytest.mark.parametrize("needy", [0, 1], ids=["a", "b"])
def test_a_tensor_that_needs_a_gradient_is_refused(device, needy):
    operands = draw(device, (9, 7), (7, 11))
    for _ in range(3):  # so that there is a call to replay
        plain = min_plus(*operands)
    operands[needy].requires_grad_()
    for function in (min_plus, torch.compile(min_plus, backend="aot_eager")):
        with pytest.raises(Exception, match=r"coopkit\.matmul has no gradient"):
            function(*operands)
    with pytest.raises(ValueError, match="grad"):
        coopkit.matmul(*operands, out=plain.clone())
    with torch.no_grad():
        assert torch.equal(min_plus(*operands), plain)
