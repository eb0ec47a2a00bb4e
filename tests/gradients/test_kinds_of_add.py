"""Which rings' gradients follow from each item and its total, and that both ways give the loop's gradient."""

import numpy as np
import pytest

from coopkit._run.operation import operations

from ..support.backward import check, needs
from .own_rings import Ring

pytestmark = pytest.mark.sanitize

f32 = np.float32


class Norm(Ring):
    dt, zero = f32, 0

    def add(self, a, b):
        return np.sqrt(a * a + b * b)

    def lift(self, x):
        return x * x


class OnlineSoftmax(Ring):
    """A mean of values under the softmax of their scores, which does not depend on the peak."""

    dt, zero, fields = (f32, f32, f32), (-1e30, 0, 0), 2

    def lift(self, item):
        return item[0], f32(1), item[1]

    def add(self, a, b):
        peak = max(a[0], b[0])
        one, other = np.exp(a[0] - peak), np.exp(b[0] - peak)
        return peak, a[1] * one + b[1] * other, a[2] * one + b[2] * other

    def finish(self, total):
        return total[2] / total[1]


class ScaledSum(OnlineSoftmax):
    def finish(self, total):
        return total[2]


class Product(Ring):
    dt, zero = f32, 1

    def add(self, a, b):
        return a * b


def kept_by(ring):
    x = ring.items(np.random.default_rng(0), (3,))
    return needs(operations["reduce"], ring, (x if len(x) > 1 else x[0], None, None), (None, False)).parts


def test_what_the_forward_pass_keeps():
    assert kept_by(Norm()) == ("precise0",)
    assert kept_by(OnlineSoftmax()) == ("precise0", "precise1", "precise2")
    assert "winner0" in kept_by(ScaledSum())
    assert kept_by(Product()) == ()  # it takes the tree


@pytest.mark.parametrize("ring", [Norm, OnlineSoftmax, ScaledSum, Product])
@pytest.mark.parametrize(("shape", "axis"), [((3, 70), 1), ((70, 5), 0)])
def test_against_the_tape(backend, rng, ring, shape, axis):
    check(backend, "reduce", ring(), ring().items(rng, shape), axis=axis, keeps=True)


def test_pairs_of_a_row_and_a_column(backend, rng):
    scores, values = rng.random((40, 1), f32), rng.random((1, 70), f32)
    for axis in (0, 1):
        check(backend, "reduce", OnlineSoftmax(), (scores, values), axis=axis, keeps=True)
