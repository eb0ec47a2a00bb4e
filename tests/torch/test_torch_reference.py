"""What the tests of `coopkit.torch` share: the devices, and reductions done one group at a time in plain torch."""

import itertools

import pytest

pytest.importorskip("torch")

import torch

needs_cuda = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs torch with a GPU")]
on_both_devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])

INF, NAN = float("inf"), float("nan")
REDUCTIONS = ["sum", "mean", "mul", "min", "max"]

# What each reduction makes of a group's items, and what it gives without any.
_RULES = {
    "sum": (torch.sum, 0),
    "mean": (torch.mean, 0),
    "mul": (torch.prod, 1),
    "min": (lambda items: items[items.argmin()], 0),
    "max": (lambda items: items[items.argmax()], 0),
    "logsumexp": (lambda items: items.logsumexp(0), 0),
    "std": (lambda items: items.std() if len(items) > 1 else items.sum() * 0, 0),
}


def normal(*shape, device="cpu", dtype=torch.float64, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)).to(device)


def integers(high, *shape, device="cpu", seed=0):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(seed)).to(device)


def leaf(tensor):
    return tensor.detach().clone().requires_grad_()


def same(actual, expected, **tolerances):
    torch.testing.assert_close(actual.detach().cpu(), expected.detach().cpu(), equal_nan=True, **tolerances)


def gradients(result, *inputs):
    """Of a sum with uneven factors, so that a gradient sent to the wrong place shows."""
    factors = normal(*result.shape, seed=99).to(result)
    return torch.autograd.grad(result, inputs, factors)


def same_with_gradients(actual, expected, *inputs, **tolerances):
    same(actual, expected, **tolerances)
    for ours, theirs in zip(gradients(actual, *inputs), gradients(expected, *inputs), strict=True):
        same(ours, theirs, **tolerances)


def _groups(src, index, dim, size):
    """For each place of the result in C order, the positions along `dim` of its items, and those items."""
    if index.dim() == 1:
        index = index.view([-1 if axis == dim else 1 for axis in range(src.dim())])
    index = index.cpu()[(..., *[None] * (src.dim() - index.dim()))].expand(src.shape)
    shape, src = [size if axis == dim else length for axis, length in enumerate(src.shape)], src.cpu()
    found = []
    for place in itertools.product(*map(range, shape)):
        line = (*place[:dim], slice(None), *place[dim + 1 :])
        positions = (index[line] == place[dim]).nonzero().flatten()
        found.append((positions, src[line][positions]))
    return shape, found


def reference(src, index, dim, size, reduce):
    """Differentiable. Items whose index is out of range belong to no group."""
    (shape, found), (rule, empty) = _groups(src, index, dim % src.dim(), size), _RULES[reduce]
    results = [rule(items).to(src.dtype) if len(items) else items.new_tensor(empty) for _, items in found]
    return torch.stack(results).view(shape)


def reference_positions(src, index, dim, size, reduce):
    shape, found = _groups(src.detach(), index, dim % src.dim(), size)
    pick = torch.argmin if reduce == "min" else torch.argmax
    return torch.tensor([int(at[pick(items)]) if len(at) else src.shape[dim] for at, items in found]).view(shape)


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [("sum", [9, 0, 4]), ("mean", [4.5, 0, 4]), ("mul", [14, 1, 4]), ("min", [2, 0, 4]), ("max", [7, 0, 4])],
)
def test_the_reference_gives_results_worked_out_on_paper(reduce, expected):
    assert reference(torch.tensor([2.0, 4.0, 7.0]), torch.tensor([0, 2, 0]), 0, 3, reduce).tolist() == expected
