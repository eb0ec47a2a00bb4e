"""Every built-in ring of floats, in every operation that it has the members for, against finite differences."""

import pytest

pytest.importorskip("torch")

import torch
from torch.autograd import gradcheck

from ..support.calls import OPERATIONS, RINGS, RINGS_IN_OPERATIONS, takes_weights
from .plain import Keys
from .test_torch_reference import leaf, normal, on_both_devices


def check(name, operation, device, change=lambda x: x):
    (ring, count), keys = RINGS[name], Keys(device)
    fields = [leaf(change(normal(6, 2, device=device, seed=seed))) for seed in range(count)]
    weights = [leaf(normal(6, device=device, seed=9))] if takes_weights(name, operation) else []

    def call(*tensors):
        x = tensors[:count] if count > 1 else tensors[0]
        results = OPERATIONS[operation](x, tensors[-1] if weights else None, ring, keys)
        if not isinstance(results, tuple):
            return results
        return torch.stack([each for each in results if each.is_floating_point()])  # one backward pass serves them all

    assert gradcheck(call, (*fields, *weights))


@on_both_devices
@pytest.mark.parametrize(("name", "operation"), RINGS_IN_OPERATIONS)
def test_gradcheck(device, name, operation):
    check(name, operation, device)


@on_both_devices
@pytest.mark.parametrize("operation", list(OPERATIONS)[:-1])
@pytest.mark.parametrize("name", ["Affine", "Matrix", "PlusTimes", "Product"])
def test_gradcheck_at_zeros(device, name, operation):
    check(name, operation, device, lambda x: x * (x.abs() > 0.6))


@on_both_devices
@pytest.mark.parametrize("operation", list(OPERATIONS)[:-1])
@pytest.mark.parametrize("name", ["LogSumExp", "MaxPlus"])
def test_gradcheck_beside_minus_infinity(device, name, operation):
    """Each total still has a finite item, since a difference of infinities says nothing."""
    rows = torch.tensor([4], device=device)
    check(name, operation, device, lambda x: x.index_fill(0, rows, -torch.inf))
