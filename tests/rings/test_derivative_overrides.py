"""`add_vjp` and its like replace a member's derivative, for as long as they belong to that member."""

import math
import operator

import numpy as np
import pytest

import coopkit
import rings
from coopkit import RingError
from coopkit._dtypes import float64
from coopkit._gradients.symbolic import number, value_of
from coopkit._ring import bind

from ..support.backward import Gradients, Operands, backward
from ..support.expressions import jacobian, on_both, ring_of, symbolic, symbols, values_and_slopes

X, Y = INPUTS = symbols("x", np.float64, np.float64)


def constants(outputs, inputs=INPUTS):
    return [[value_of(each) for each in row] for row in jacobian(outputs, inputs)]


def slopes_of_add(ring):
    return constants(symbolic(ring, np.float64).add((X,), (Y,)))[0]


class Marked:
    """No override is its member's derivative, so each shows where it is used."""

    dt, zero, one = np.float64, 0, 1

    def add(a, b):
        return a + b

    def mul(a, b):
        return a * b

    def lift(x, position):
        return x

    def finish(total):
        return total

    def add_vjp(a, b, g):
        return 2 * g, g + g + g

    def mul_vjp(a, b, g):
        return g * 5, -g * 7

    def lift_vjp(x, position, g):
        return g * position

    def finish_vjp(total, g):
        return g / 4


@on_both
def test_each_override_replaces_its_members_derivative(on_gpu):
    ring = symbolic(Marked, np.float64)
    outputs = [*ring.add((X,), (Y,)), *ring.lift((X,), 11), *ring.lift((X,), 11, (Y,)), *ring.finish((Y,))]
    assert constants(outputs) == [[2, 3], [11, 0], [-77, 55], [0, 0.25]]
    assert values_and_slopes(outputs, INPUTS, [[2], [5]], on_gpu)[0].tolist() == [[7], [2], [10], [5]]


def test_raw_keeps_the_overrides_of_the_members_that_it_keeps():
    bare, lifting = (symbolic(coopkit.raw(Marked, lift=each), np.float64) for each in (False, True))
    outputs = [*bare.add((X,), (Y,)), *bare.lift((X,), 9), *lifting.lift((X,), 9), *lifting.finish((X,))]
    assert constants(outputs) == [[2, 3], [1, 0], [9, 0], [1, 0]]


@on_both
def test_an_override_folds_as_derived_code_does(on_gpu):
    a, b = symbols("a", np.float32, np.float32), symbols("b", np.float32, np.float32)
    total = symbolic(rings.Affine, np.float32, np.float32).add(a, b)
    o, i = (number(each, a[0].dtype) for each in (0, 1))
    assert jacobian(total, a + b) == [(b[0], o, a[0], o), (o, b[0], a[1], i)]


def test_a_matrix_follows_the_overrides_of_its_base():
    a, b = symbols("a", *[np.float64] * 4), symbols("b", *[np.float64] * 4)
    ring = rings.Matrix(rings.MaxPlus(), 2)

    def first_row():
        total = symbolic(ring, *[np.float64] * 4).add(a, b)
        values, slopes = values_and_slopes(total, a + b, np.arange(8)[:, None])
        assert values.ravel().tolist() == [7, 8, 9, 10]
        return slopes[0].ravel().tolist()

    assert first_row() == [0, 1, 0, 0, 0, 0, 1, 0]
    ring.base.add_vjp = lambda a, b, g: (g * a, g * b)
    assert first_row() == [4, 7, 0, 0, 4, 0, 7, 0]
    ring.base.mul_vjp = lambda a, b, g: (g, -g)
    assert first_row() == [4, 7, 0, 0, -4, 0, -7, 0]
    ring.base = coopkit.raw(ring.base.for_dtype(np.float64))
    assert first_row() == [4, 7, 0, 0, -4, 0, -7, 0]
    ring.add = lambda a, b: (a[0] + 7, a[1] + 7, a[2] + 7, a[3] + 7)
    assert first_row() == [1, 0, 0, 0, 0, 0, 0, 0]


class Sum(rings.PlusTimes):
    def add_vjp(self, a, b, g):
        return 2 * g, 3 * g


def subtract(a, b):
    return a - b


def test_a_replaced_member_drops_the_override_above_it():
    class Replaced(Sum):
        add = staticmethod(subtract)

    class Restated(Replaced):
        def add_vjp(self, a, b, g):
            return super().add_vjp(a, b, -g)

    class Withdrawn(Sum):
        add_vjp = None

    class Untouched(Sum):
        mul = staticmethod(subtract)

    assigned = Sum()
    assigned.add = subtract
    found = [slopes_of_add(each) for each in (Replaced, Restated, Withdrawn, Untouched, assigned)]
    assert found == [[1, -1], [-2, -3], [1, 1], [2, 3], [1, -1]]


def test_a_changed_override_is_seen():
    class Plain:
        dt, zero, add, factor = np.float64, 0, operator.add, 4.0

    assert slopes_of_add(Plain) == [1, 1]
    Plain.add_vjp = lambda a, b, g: (g, Plain.factor * g)
    assert slopes_of_add(Plain) == [1, 4]
    Plain.factor = 6.0
    assert slopes_of_add(Plain) == [1, 6]
    with_it = bind(Plain, (float64,), differentiates=True)
    del Plain.add_vjp
    assert slopes_of_add(Plain) == [1, 1]
    without = bind(Plain, (float64,), differentiates=True)
    assert without is bind(Plain, (float64,)) and without.key != with_it.key


def gradient_of_sum(backend, ring, *fields):
    """That of the sum of a reduction's results."""
    x, out = (backend.to(tuple(map(np.float64, fields))) for _ in range(2))
    cotangents = backend.to((np.ones(()),) * len(fields))
    backward("reduce", ring, Operands(x if len(x) > 1 else x[0]), (), cotangents, Gradients(out))
    return [each.tolist() for each in backend.back(out)]


def test_a_backward_pass_follows_the_overrides(backend):
    assert gradient_of_sum(backend, rings.Affine, [2, 0, 3], [1, 5, 0]) == [[0, 9, 5], [0, 3, 1]]
    ring = Sum()
    for _ in range(3):
        assert gradient_of_sum(backend, ring, [1, 1, 1]) == [[4, 6, 3]]
    ring.add_vjp = None
    assert gradient_of_sum(backend, ring, [1, 1, 1]) == [[1, 1, 1]]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (3, "add_vjp must be a function, not 3"),
        (lambda a, b, g: g.missing, r"add_vjp\(float64, float64, float64\) cannot be compiled"),
        (lambda a, b: (a, b), r"add_vjp\(float64, float64, float64\) cannot be compiled"),
        (lambda a, b, g: g, r"a cotangent for a and one for b, in the form \(float64, float64\), not float64"),
        (lambda a, b, g: (g, None), "add_vjp must return a number or a tuple of them"),
        (lambda a, b, g: (min(g, 1.0), g), "add_vjp must be linear in g"),
        (lambda a, b, g: (g * g, g), "add_vjp must be linear in g"),
        (lambda a, b, g: (g if g > 0 else 0.0, g), "add_vjp must be linear in g"),
    ],
)
def test_a_broken_override_is_an_error_of_the_backward_pass_alone(override, message):
    ring = ring_of(np.float64, 0, operator.add, add_vjp=override)
    assert coopkit.reduce(np.ones(3), ring) == 3
    with pytest.raises(RingError, match=f"ring Mine: .*{message}"):
        slopes_of_add(ring)


def halved(x):
    while x > 1:
        x /= 2
    return x


def halving_slope(x, g):
    if x == 7:
        raise ValueError
    while x > 1:
        x, g = x / 2, g / 2
    return g * x / x


@on_both
def test_an_override_may_loop_and_gives_nan_where_it_fails(on_gpu):
    ring = ring_of(np.float64, 0, operator.add, lift=halved, lift_vjp=halving_slope, finish=lambda t: max(t, 0.25))
    ring = symbolic(ring, np.float64)
    values, slopes = values_and_slopes(ring.finish(ring.lift((X,), 0)), (X,), [[3, 12, 7, 0]], on_gpu)
    assert values.tolist() == [[0.75, 0.75, 0.875, 0.25]]
    np.testing.assert_array_equal(slopes[0, 0], [0.25, 1 / 16, math.nan, 0])


def doubled(x):
    while not x > 10:
        x *= 2
    return x


def doubling_slope(x, g):
    while not x > 10:
        x, g = 2 * x, 2 * g
    return g


def test_no_loop_runs_on_padding_or_on_a_masked_item(backend):
    """These would never end on 0."""
    members = {"lift": doubled, "lift_vjp": doubling_slope, "finish": doubled, "finish_vjp": doubling_slope}
    ring = ring_of(np.float64, 1, operator.mul, **members)
    x, mask, out = backend.to((np.float64([3, 0, 7]), np.array([True, False, True]), np.zeros(3)))
    backward("reduce", ring, Operands(x, where=mask), (), (backend.to(np.ones(())),), Gradients((out,)))
    assert backend.back(out).tolist() == [4 * 14, 0, 2 * 12]
    for columns in (1, 3):
        x, ones, out = backend.to(tuple(np.outer(each, np.ones(columns)) for each in ([3, 20, 7], [1] * 3, [0] * 3)))
        backward("scan", ring, Operands(x), (coopkit.scan(x, ring, axis=0),), (ones,), Gradients((out,)), axis=0)
        assert backend.back(out).T.tolist() == [[4 * (1 + 20 + 280), 12 + 168, 2 * 240]] * columns


def test_integer_fields_get_no_cotangent():
    def add_vjp(a, b, g):
        return (0, g[1] * a[0]), (g[0], g[1] if g[1] != 0 else 0.0)

    ring = ring_of((np.int32, np.float32), (0, 0), lambda a, b: (a[0] + b[0], a[1] + b[1]), add_vjp=add_vjp)
    a, b = symbols("a", *ring.dt), symbols("b", *ring.dt)
    slopes = values_and_slopes(symbolic(ring, *ring.dt).add(a, b), a + b, [[5], [1], [1], [1]])[1]
    assert slopes[..., 0].tolist() == [[0, 0, 0, 0], [0, 5, 0, 1]]


class Scaled:
    dt, zero, add = np.float64, 0, operator.add
    runtime = ("gain", "shift")
    gain, shift = 3.0, 1.0

    def lift(self, x):
        return self.gain * x

    def lift_vjp(self, x, g):
        return g * self.gain * self.shift

    def finish(self, total):
        return total + self.shift


def test_an_overridden_member_cannot_read_a_value_that_is_learnt():
    ring = symbolic(Scaled(), np.float64)
    result, (gain, shift) = ring.finish(ring.lift((X,), 0)), ring.runtime
    assert values_and_slopes(result, (X,), [[1]], runtime=np.float64([3, 2]))[1] == 6
    assert constants(result, (shift,)) == [[1]]
    with pytest.raises(RingError, match="ring Scaled: lift reads the runtime value gain, which needs a gradient"):
        jacobian(result, (X, gain))
