"""Seeded random reductions against the tape. Their tiles are tiny, so that a few items make a tree of many levels."""

import numpy as np
import pytest

import coopkit
from coopkit._gradients import tree

from ..support.backward import Gradients, Operands, backward, check
from .own_rings import Decayed, Extremes, Largest, Pair, SoftMean

pytestmark = pytest.mark.sanitize


@pytest.fixture(autouse=True)
def tiny_tiles(monkeypatch):
    monkeypatch.setattr(tree, "longest_run", lambda ring: 4)
    monkeypatch.setattr(tree, "_RUN_IN_A_TEAM", 2)
    monkeypatch.setattr(tree, "_ITEMS_PER_LANE", 4)


def reversed_axes(backend, array):
    return backend.to(array.T.copy()).T


def broadcast_fields(rng, ring, shape, first_axis=0):
    """The last field has the whole shape."""
    fields = list(ring.items(rng, shape))
    for k in range(len(fields) - 1):
        cuts = [slice(1 if axis >= first_axis and rng.random() < 0.4 else None) for axis in range(len(shape))]
        fields[k] = fields[k][tuple(cuts)].copy()
    return tuple(fields)


def dense(rng, ring):
    shape = tuple(rng.permutation([rng.integers(0, 90), *rng.integers(1, 10, rng.integers(0, 3))]).tolist())
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.6)
    options = {"axis": axes, "layout": reversed_axes if rng.random() < 0.3 else None}
    if rng.random() < 0.4:
        options["where"] = rng.random(shape) < rng.random()
    if rng.random() < 0.4:
        options["state"] = ring.states(rng, tuple(np.delete(shape, axes))[rng.integers(0, 2) :])
    return "reduce", broadcast_fields(rng, ring, shape), options


def grouped(rng, ring):
    rows, groups, row = rng.integers(0, 300), rng.integers(1, 12), [(), (2,), (9,), (2, 3)][rng.integers(4)]
    operation = str(rng.choice(["segmented_reduce", "scatter_reduce", "plan_reduce"]))
    options = {"where": rng.random(rows) < rng.random()} if rng.random() < 0.4 else {}
    if operation == "segmented_reduce":
        options["offsets"] = np.sort((rng.random(groups + 1) ** 3 * rows).astype(int))
        options["partial"] = bool(rng.random() < 0.5)
        if not options["partial"]:
            options["offsets"][[0, -1]] = 0, rows
        if rng.random() < 0.5:
            options["state"] = ring.states(rng, (groups, *row))
    else:
        options |= {"index": (rng.random(rows) ** 3 * groups).astype(int), "size": int(groups)}
    if operation == "plan_reduce" and hasattr(ring, "mul") and rng.random() < 0.6:
        options["weights"] = tuple(rng.uniform(0.95, 1, rows).astype(np.float32) for _ in range(ring.fields))
    if operation == "plan_reduce" and rng.random() < 0.6:
        options["gather"], rows = rng.integers(0, 7, rows), 7
    return operation, broadcast_fields(rng, ring, (rows, *row)), options


@pytest.mark.parametrize("seed", range(14))
def test_a_random_reduction(backend, seed):
    rng = np.random.default_rng(seed)
    ring = [Pair, Decayed, Pair, Extremes, Pair, Largest, SoftMean][seed % 7]()
    operation, x, options = (dense, grouped)[seed % 2](rng, ring)
    check(backend, operation, ring, x, keeps=True, **options)


@pytest.mark.parametrize("ring", [Pair, Extremes])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_empty_field_that_is_broadcast(backend, ring, axis):
    x = tuple(np.ones(shape, np.float32) for shape in [(0, 1), (1, 3), (0, 3)][: ring.fields])
    check(backend, "reduce", ring(), x, axis=axis)


@pytest.mark.parametrize("offsets", [[0, 900, 40, 100], [-70, 3, 2**40, 5], [99, 0, 100, 0]], ids=str)
def test_bad_offsets_lead_nowhere_outside_the_arrays(device_backend, rng, offsets):
    """A GPU leaves the check to the forward pass, whose error may come later. The emulator sees every access."""
    x, rim = device_backend.to(Pair().items(rng, (100,))), device_backend.to(np.full((3, 100), 7, np.float32))
    operands, ones = Operands(x, offsets=device_backend.to(np.array(offsets))), np.ones(3, np.float32)
    backward("segmented_reduce", Pair(), operands, (), (None, device_backend.to(ones)), Gradients((None, rim[1])))
    coopkit.synchronize()
    assert (device_backend.back(rim)[::2] == 7).all()
