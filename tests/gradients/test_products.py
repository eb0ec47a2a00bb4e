"""The backward pass of `matmul`, on every back end."""

import copy

import numpy as np
import pytest

import rings

from ..support.backward import Gradients, Operands, backward
from ..support.tape import cotangents_of, pull_back, taped
from .own_rings import Largest, Pair, SoftMean, Sum

pytestmark = pytest.mark.sanitize


def gradients(backend, ring, a, b, cotangent, runtime=()):
    """`a` and `b` are tuples of fields, and `cotangent` is that of the last result."""
    out = [backend.to(tuple(np.full_like(each, np.nan) for each in fields)) for fields in (a, b, runtime)]
    operands = Operands(backend.to(b), weights=backend.to(a))
    cotangents = (*[None] * (len(b) - 1), backend.to(cotangent))
    backward("matmul", ring, operands, (), cotangents, Gradients(out[1], (), out[0], out[2]))
    return [each for fields in out for each in backend.back(fields)]


def entry(ring, row, column):
    total = None
    for k, (left, right) in enumerate(zip(zip(*row), zip(*column))):
        item = ring.mul(left, right) if ring.fields > 1 else ring.mul(*left, *right)
        item = ring.lift(item, k) if hasattr(ring, "lift") else item
        total = item if total is None else ring.add(total, item)
    return ring.finish(total) if hasattr(ring, "finish") else total[-1] if ring.fields > 1 else total


@pytest.mark.parametrize("ring", [Sum, Largest, Pair, SoftMean])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(17, 35, 19), (2, 3, 1)])
def test_against_the_tape(backend, rng, ring, rows, depth, columns):
    ring, on_device, on_tape = ring(), ring(), ring()
    a, b = ring.items(rng, (rows, depth)), ring.items(rng, (depth, columns))
    runtime = tuple(getattr(ring, name) for name in getattr(ring, "runtime", ()))
    leaves = [list(map(taped, fields)) for fields in (a, b, runtime)]
    for name, value, leaf in zip(getattr(ring, "runtime", ()), runtime, leaves[2]):
        setattr(on_device, name, backend.to(copy.copy(value)))
        setattr(on_tape, name, leaf[()])
    cotangent = rng.uniform(-1, 1, (rows, columns)).astype(np.float32)
    pull_back(
        (entry(on_tape, [each[i] for each in leaves[0]], [each[:, j] for each in leaves[1]]), cotangent[i, j])
        for i, j in np.ndindex(rows, columns)
    )
    expected = [cotangents_of(each) for fields in leaves for each in fields]
    for found, wanted in zip(gradients(backend, on_device, a, b, cotangent, runtime), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("shapes", [[(2, 37, 70), (2, 70, 21)], [(16, 4200), (4200, 16)]], ids=str)
def test_a_product_of_logarithms(backend, rng, shapes):
    """The gradient of an entry reads that entry for every `k`."""
    a, b = (rng.standard_normal(shape, np.float32) for shape in shapes)
    left, right = np.exp(a.astype(float)), np.exp(b.astype(float))
    cotangent = rng.standard_normal((left @ right).shape, np.float32)
    shares = cotangent / (left @ right)
    expected = left * (shares @ right.swapaxes(-1, -2)), right * (left.swapaxes(-1, -2) @ shares)
    for found, wanted in zip(gradients(backend, rings.LogSumExp(), (a,), (b,), cotangent), expected):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-5 * np.abs(wanted).max())
