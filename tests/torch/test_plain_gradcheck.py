"""Every built-in ring of floats, in every operation that it has the members for, against finite differences."""

import pytest

pytest.importorskip("torch")

import torch
from torch.autograd import gradcheck

import coopkit
import rings

from .plain import Keys
from .test_torch_reference import leaf, normal, on_both_devices

# With the number of fields of an item.
RINGS = {
    **{
        name: (getattr(rings, name)(), 1)
        for name in set(rings.__all__) - {"BitsetRing", "Boolean", "XorAnd", "Count", "Matrix", "TopK", "Zip"}
    },
    "Zip": (rings.Zip(rings.Max(), rings.LogSumExp()), 1),
    "Affine": (rings.Affine(), 2),
    "Matrix": (rings.Matrix(rings.PlusTimes(), 2), 4),
    "Matrix of MaxPlus": (rings.Matrix(rings.MaxPlus(), 2), 4),
}

# Functions of the items, 6 weights, the ring and the keys.
OPERATIONS = {
    "reduce": lambda x, w, ring, k: coopkit.reduce(x, ring, axis=0),
    "scan": lambda x, w, ring, k: coopkit.scan(x, ring, axis=0),
    "segmented_reduce": lambda x, w, ring, k: coopkit.segmented_reduce(x, k.offsets, ring),
    "segmented_scan": lambda x, w, ring, k: coopkit.segmented_scan(x, k.offsets, ring),
    "scatter_reduce": lambda x, w, ring, k: coopkit.scatter_reduce(x, k.index, 3, ring),
    "plan": lambda x, w, ring, k: k.plan.reduce(x, ring, gather=k.gather, weights=w),
    "spmv": lambda x, w, ring, k: coopkit.spmv((k.offsets, k.gather, w), x, ring, pattern=w is None),
    "scale": lambda x, w, ring, k: coopkit.scale(x, w[0], ring),
}


def has_mul(name):
    return name != "Zip" and hasattr(RINGS[name][0].for_dtype(float), "mul")


def check(name, operation, device, change=lambda x: x):
    (ring, count), keys = RINGS[name], Keys(device)
    fields = [leaf(change(normal(6, 2, device=device, seed=seed))) for seed in range(count)]
    weights = (
        [leaf(normal(6, device=device, seed=9))] if has_mul(name) and operation in ("plan", "spmv", "scale") else []
    )

    def call(*tensors):
        x = tensors[:count] if count > 1 else tensors[0]
        results = OPERATIONS[operation](x, tensors[-1] if weights else None, ring, keys)
        if not isinstance(results, tuple):
            return results
        return torch.stack([each for each in results if each.is_floating_point()])  # one backward pass serves them all

    assert gradcheck(call, (*fields, *weights))


# Each case compiles for two seconds, so a ring that is much like another takes only these.
FEWER = {
    "ArgMin": ["scatter_reduce"],
    "Matrix of MaxPlus": ["reduce", "segmented_scan"],
    "Max": ["segmented_reduce"],
    "MaxMin": ["plan", "scale"],
    "Min": ["scan"],
    "MinPlus": ["spmv", "scale"],
    "Zip": ["scan", "scatter_reduce"],
}


@on_both_devices
@pytest.mark.parametrize(
    ("name", "operation"),
    [
        (name, each)
        for name in sorted(RINGS)
        for each in FEWER.get(name, OPERATIONS)
        if each != "scale" or has_mul(name)
    ],
)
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
