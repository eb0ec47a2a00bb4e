"""`check_ring(gradients=True)` finds a slope that is wrong, and none at a kink or a jump."""

import math
import operator
import re

import numpy as np
import pytest

import rings
from coopkit import RingError, check_ring

from ..support.expressions import ring_of

pytestmark = pytest.mark.filterwarnings("error")

FLOATS = [np.float32, np.float64]
NAMES = [
    "PlusTimes",
    "Product",
    "Min",
    "Max",
    "MinPlus",
    "MaxPlus",
    "MaxMin",
    "LogSumExp",
    "ArgMin",
    "ArgMax",
    "Welford",
    "Affine",
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", NAMES)
def test_the_built_in_rings_have_the_right_slopes(name, dtype):
    check_ring(getattr(rings, name), dtype=dtype, gradients=True)


@pytest.mark.parametrize("base", [rings.PlusTimes, rings.LogSumExp, rings.MaxPlus, rings.MaxMin])
def test_so_have_matrices(base):
    check_ring(rings.Matrix(base, 2), gradients=True)


def test_half_floats_and_rings_without_floats_pass():
    check_ring(rings.Welford, dtype="bfloat16", gradients=True)
    check_ring(rings.XorAnd, gradients=True)


def sum_with(dtype, **members):
    return ring_of(dtype, 0, operator.add, **members)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "make",
    [
        lambda dtype: ring_of(dtype, 0, lambda a, b: b if b != 0 else a),
        lambda dtype: sum_with(dtype, lift=lambda x: math.floor(x) + abs(x) + x % 0.5, finish=lambda t: round(t, 2)),
        lambda dtype: sum_with(dtype, lift=lambda x: math.sin(300 * x), finish=lambda t: math.sqrt(abs(t))),
        lambda dtype: sum_with(dtype, lift=lambda x: np.float32(x) * np.float32(x) + 1000, finish=lambda t: np.cbrt(t)),
    ],
)
def test_kinks_jumps_and_rounding_are_no_faults(make, dtype):
    check_ring(make(dtype), gradients=True)


def only_fault(ring, **options):
    check_ring(ring, **options)
    with pytest.raises(RingError, match="breaks 1 law") as caught:
        check_ring(ring, gradients=True, **options)
    return re.findall(r"^- (.*)$", str(caught.value), re.MULTILINE)[0]


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_guard_with_the_right_value_and_the_wrong_slope(dtype):
    ring = ring_of(dtype, 0, lambda a, b: b if a == 0 else a + b)
    assert only_fault(ring) == (
        "add has the right value and the wrong slope, so it needs an override, add_vjp: "
        "add(0.0, 1.0) has the slope 1 in a, but its derivative gives 0"
    )
    ring.add_vjp = lambda a, b, g: (g, g)
    check_ring(ring, gradients=True)


def test_ties_and_zeros_in_smooth_members():
    class Unaided(rings.Affine):
        add_vjp = None

    def log_add(a, b):
        return a if b == -math.inf else max(a, b) + math.log1p(math.exp(-abs(a - b)))

    def with_a_kink_apart(a, b):
        return a if b == -math.inf else max(a, b) + math.log1p(math.exp(-abs(2 * a - 2 * b) / 2))

    check_ring(ring_of(np.float32, -math.inf, log_add), values=[1, 2], gradients=True)
    assert re.search(r"add\(\(.*\)\)\[\d\] has the slope \S+ in [ab]\[\d\], but", only_fault(Unaided))
    fault = only_fault(ring_of(np.float32, -math.inf, with_a_kink_apart), values=[1, 2])
    assert "add(1.0, 1.0) has the slope 0.5 in a, but its derivative gives 1" in fault


@pytest.mark.parametrize(
    ("name", "override"),
    [
        ("mul_vjp", lambda a, b, g: (g * a, g * b)),
        ("mul_vjp", lambda a, b, g: (b, a)),
        ("mul_vjp", lambda a, b, g: (g * b * 1.02, g * a)),
        ("finish_vjp", lambda total, g: g * total),
        ("finish_vjp", lambda total, g: g * (2 * total * total / total)),
    ],
)
def test_a_wrong_override(name, override):
    ring = sum_with(np.float64, mul=operator.mul, finish=lambda total: total * total, **{name: override})
    assert only_fault(ring).startswith(f"{name} is not the derivative of {name[:-4]}: ")


def halved(x):
    while 1 < x < 1e6:
        x /= 2
    return x


def test_what_has_no_derivative():
    assert re.match(r"lift cannot be .* lift_vjp\(x, g\)", only_fault(sum_with(np.float64, lift=halved)))
    assert only_fault(rings.PlusTimes(np.complex64)).startswith("complex values have no gradient")


def test_runtime_values_are_those_of_the_call():
    class Leaky:
        dt, zero, add, runtime = np.float64, 0, operator.add, ("gain",)

        def lift(self, x, position):
            return self.gain * x + position

        def lift_vjp(self, x, g):
            return 2 * g

    ring = Leaky()
    ring.gain = 2.0
    check_ring(ring, gradients=True)
    ring.gain = 3.0
    assert "lift(1.0, 0) has the slope 3 in x, but its derivative gives 2" in only_fault(ring)
