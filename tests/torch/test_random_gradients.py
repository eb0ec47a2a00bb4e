"""Seeded random rings, lengths and groupings, through the public functions, against autograd on a plain loop."""

import itertools
import math
import random

import pytest

pytest.importorskip("torch")

import torch

import coopkit

from .test_torch_reference import leaf, normal, on_both_devices, same

# Associative operators, each with its identity. A random ring is some of them side by side.
PARTS = [
    (["0"], ["a0 + b0"]),
    (["1"], ["a0 * b0"]),
    (["-inf"], ["max(a0, b0)"]),
    (["0"], ["a0 + b0 - a0 * b0"]),
    (["1", "0"], ["a0 * b0", "a1 * b0 + b1"]),
    (["0", "0"], ["a0 + b0", "a1 + exp(-a0) * b1"]),
    (["0", "-inf"], ["a0 + b0", "max(a1 + b0, b1)"]),
    (["inf", "0"], ["min(a0, b0)", "b1 if b0 < a0 else a1"]),
    (["0", "0", "0"], ["a0 + b0", "a1 + b1", "a2 + b2 + a0 * b1"]),
]
FORMULAS = [
    "{0}",
    "{0} * {1}",
    "tanh({0} + {1})",
    "{0} if {1} > 0 else {0} / 2",
    "sin(self.gain * {0})",
    "abs({1}) - {0}",
]


def random_source(draw):
    zero, added = [], []
    for identity, formulas in draw.sample(PARTS, draw.randint(1, 3)):
        for k, side in itertools.product(range(len(identity)), "ab"):
            formulas = [each.replace(f"{side}{k}", f"{side}[{len(zero) + k}]") for each in formulas]
        zero, added = zero + identity, added + formulas
    lifted = [draw.choice(FORMULAS).format(*draw.sample(["x[0]", "x[1]"], 2)) for _ in zero]
    shown = [f"tanh(t[{k}])" for k in range(len(zero))]
    finished = [draw.choice(FORMULAS).format(*draw.choices(shown, k=2)) for _ in range(2)]
    members = {"add(self, a, b)": added, "lift(self, x)": lifted} | (
        {"finish(self, t)": finished} if draw.random() < 0.5 else {}
    )
    lines = [f"dt, zero, runtime = ('float64',) * {len(zero)}, ({', '.join(zero)},), ('gain',)"]
    lines += [f"def {head}: return ({', '.join(body)},)" for head, body in members.items()]
    return "\n    ".join(["class Ring:", *lines])


def ring_from(source, library, gain):
    namespace = {"inf": math.inf, **{name: getattr(library, name) for name in ("exp", "tanh", "sin")}}
    exec(source, namespace)
    ring = namespace["Ring"]()
    ring.gain = gain
    return ring


def running_totals(ring, items):
    """After each item."""
    totals = itertools.accumulate(map(ring.lift, items), ring.add)
    return [torch.stack(getattr(ring, "finish", tuple)(total)) for total in totals]


@on_both_devices
@pytest.mark.parametrize("seed", range(12))
def test_a_random_ring(device, seed):
    draw = random.Random(seed)
    source, length, gain = random_source(draw), draw.randint(1, 90), leaf(normal(device=device, seed=seed))
    ring, plain = ring_from(source, math, gain), ring_from(source, torch, gain)
    x = tuple(leaf(normal(length, device=device, seed=seed + k).tanh()) for k in (100, 200))
    keys = torch.tensor(draw.choices(range(5), k=length), device=device)
    operation = ["scan", "reduce", "segmented_scan", "segmented_reduce", "scatter_reduce", "plan"][seed % 6]
    keys = keys * 0 if operation in ("scan", "reduce") else keys.sort().values if "segmented" in operation else keys
    offsets = torch.searchsorted(keys.sort().values, torch.arange(6, device=device))
    if operation == "plan":
        found = coopkit.ScatterPlan(keys, 5).reduce(x, ring)
    else:
        grouping = (offsets,) if "segmented" in operation else (keys, 5) if "scatter" in operation else ()
        found = getattr(coopkit, operation)(x, *grouping, ring)
    found = torch.stack(found, -1).reshape(-1, len(found))
    groups = [running_totals(plain, zip(*[each[keys == key] for each in x])) for key in keys.unique()]
    if operation.endswith("scan"):
        expected = torch.stack([*itertools.chain(*groups)])
    else:
        found, expected = found[keys.unique()], torch.stack([each[-1] for each in groups])
    same(found, expected)
    cotangent = normal(*found.shape, device=device, seed=7)
    gradients = [torch.autograd.grad(each, (*x, gain), cotangent, materialize_grads=True) for each in (found, expected)]
    for own, right in zip(*gradients):
        same(own, right)
