"""The gradients of `chain`, against the tape of its loop."""

import copy
import functools
import math

import numpy as np
import pytest

import rings
from coopkit._op.backward import backward_of
from coopkit._op.keeping import keeping_of
from coopkit._run.operation import operations
from coopkit._run.perform import run

from ..ops.test_chain import in_parts  # noqa: F401
from ..support.backward import needs
from ..support.oracle import fields
from ..support.tape import Taped, cotangents_of, pull_back, taped
from .own_rings import Largest, Pair, Ring, Sum, f32

pytestmark = pytest.mark.sanitize


class Soft(Ring):
    """`LogSumExp` on the tape. Some transitions are forbidden."""

    ring, mul = rings.LogSumExp(), Largest.mul

    def add(self, a, b):
        high, low = (a, b) if a >= b else (b, a)
        return (
            high + np.log(1 + np.exp(low - high)) if low > -math.inf else high if high > -math.inf else Taped(-math.inf)
        )

    def items(self, rng, shape):
        return (np.where(rng.random(shape) < 0.2, -math.inf, rng.normal(size=shape)).astype(f32),)


class Likeliest(Largest):
    ring = rings.MaxPlus()


class BestTwo(Ring):
    """The two best scores. A term's share does not follow from the total."""

    dt, zero = (f32, f32), (-math.inf, -math.inf)

    def add(self, a, b):
        return (a[0], max(a[1], b[0])) if a[0] >= b[0] else (b[0], max(a[0], b[1]))

    def mul(self, a, b):
        return a[0] + b[0], max(a[0] + b[1], a[1] + b[0])

    def items(self, rng, shape):
        best = rng.normal(size=shape).astype(f32)
        return best, best - rng.random(shape, f32)


class Counted(Ring):
    """Sums of products, with an integer field and a value that `mul` learns."""

    dt, zero, runtime = (np.int32, f32), (0, 0), ("gain",)

    def __init__(self):
        self.gain = np.array(0.9, f32)

    def add(self, a, b):
        return a[0] | b[0], a[1] + b[1]

    def mul(self, a, b):
        return a[0] & b[0], self.gain * a[1] * b[1]

    def items(self, rng, shape):
        return rng.integers(0, 9, shape, np.int32), rng.uniform(-1, 1, shape).astype(f32)


def loop(ring, start, transitions, emissions, where, reverse, shape):
    """Yields each place of the result, and its fields."""

    def reader(arrays, shape):
        arrays = [np.broadcast_to(each, shape) for each in arrays]
        return lambda *place: tuple(each[place] for each in arrays) if len(arrays) > 1 else arrays[0][place]

    *batch, length, size = shape
    start, transitions = reader(start, (*batch, size)), reader(transitions, (*shape, size))
    emitted, where = reader(emissions, shape), np.broadcast_to(True if where is None else where, shape[:-1])
    for at in np.ndindex(*batch):
        vector = [start(*at, j) for j in range(size)]
        for t in range(length)[:: -1 if reverse else 1]:
            if where[(*at, t)]:
                terms = [[ring.mul(v, transitions(*at, t, i, j)) for i, v in enumerate(vector)] for j in range(size)]
                vector = [functools.reduce(ring.add, each) for each in terms]
                vector = [ring.mul(v, emitted(*at, t, j)) if emissions else v for j, v in enumerate(vector)]
            yield from (((*at, t, j), fields(v)) for j, v in enumerate(vector))


def check(backend, model, start, transitions, emissions=None, where=None, reverse=False):
    """The arguments are shapes. Once the forward pass keeps what the backward pass reads, and once it does not."""
    rng, operation, on_tape = np.random.default_rng(2), operations["chain"], copy.copy(model)
    groups = [model.items(rng, each) if each else () for each in (transitions, start, emissions)]
    groups.append([getattr(model, name) for name in getattr(model, "runtime", ())])
    leaves = [[taped(each) if each.dtype.kind == "f" else each for each in group] for group in groups]
    ring, where = copy.copy(getattr(model, "ring", model)), where and rng.random(where) < 0.7
    for name, value, leaf in zip(getattr(model, "runtime", ()), groups[3], leaves[3]):
        setattr(ring, name, backend.to(value))
        setattr(on_tape, name, leaf[()])
    operands = (
        *[backend.to(each if len(each) > 1 else each[0]) if each else None for each in groups[:3]],
        backend.to(where),
    )
    results = backend.back(fields(run(operation, ring, operands, (reverse,))))
    cotangents = [rng.normal(size=each.shape).astype(f32) if each.dtype.kind == "f" else None for each in results]
    if isinstance(model, Soft):
        cotangents[0][results[0] == -math.inf] = 0
    found = loop(on_tape, leaves[1], leaves[0], leaves[2], where, reverse, results[0].shape)
    pull_back([(x, g[place]) for place, own in found for x, g in zip(own, cotangents) if g is not None])

    wanted = [tuple(each.dtype.kind == "f" for each in group) for group in groups]
    wanted = (*wanted[:3], (), wanted[3])
    parts = needs(operation, ring, operands, (reverse,), type(fields(operands[0])[0])).parts
    kept = run(keeping_of(operation, parts), ring, operands, (reverse,))[-len(parts) :]
    for names, arrays in ((parts, kept), ((), ())):
        arguments = (*operands, arrays, backend.to(tuple(cotangents)))
        gradients = backend.back(run(backward_of(operation, wanted, names), ring, arguments, (reverse,)))
        expected = [cotangents_of(each) for group in leaves for each in group if each.dtype == object]
        for got, right in zip(gradients, expected, strict=True):
            np.testing.assert_allclose(got, right, 1e-4, 1e-4 * np.abs(right).max(initial=1), equal_nan=False)


@pytest.mark.parametrize(
    "model", [Sum(), Soft(), Likeliest(), BestTwo(), Pair(), Counted()], ids=lambda x: type(x).__name__
)
def test_one_matrix_for_all_steps(backend, model):
    check(backend, model, (3,), (3, 3), (2, 5, 3), (2, 5))


@pytest.mark.parametrize("model", [Soft(), Likeliest()], ids=lambda x: type(x).__name__)
@pytest.mark.parametrize("size, reverse", [(18, True), (72, False)])
def test_a_matrix_for_each_step(backend, model, size, reverse):
    check(backend, model, (1, size), (2, size, size), reverse=reverse)


def test_every_operand_broadcasts(backend):
    check(backend, Sum(), (2, 1, 1), (3, 1, 1, 4), (5, 1), (3, 1))


def test_without_steps_the_gradients_are_zero(backend):
    check(backend, Sum(), (3,), (3, 3), (0, 3))


@pytest.mark.usefixtures("in_parts")
@pytest.mark.parametrize("model", [Soft(), BestTwo()], ids=lambda x: type(x).__name__)
@pytest.mark.parametrize("reverse", [False, True])
def test_few_long_sequences(backend, model, reverse):
    check(backend, model, (3,), (41, 3, 3), (2, 41, 3), (41,), reverse)
