"""`check_ring` on members that fail, and on members whose compiled code is not their Python."""

import math
import operator
import sys

import numba
import numpy as np
import pytest

from coopkit import RingError, check_ring
from coopkit._compiler.scalars import STAND_INS

from ..support.without_numba_cuda import device_function
from .test_check_ring import broken_laws, ring

pytestmark = pytest.mark.filterwarnings("error")

TABLE = np.int64([3, 1, 4, 1])
LARGER = np.maximum.outer(np.arange(4), np.arange(4))


def only_naturals(a, b):
    if b < 0:
        raise ValueError("negative")
    return max(a, b)


def positive(x):
    if x <= 0:
        raise AssertionError
    return x


def test_operands_that_a_member_refuses_are_outside_the_domain():
    assert check_ring(ring(np.int64, 0, only_naturals, commutative=True)) is None
    assert check_ring(ring(np.int64, 0, max, lift=positive, finish=positive)) is None
    assert check_ring(ring(np.int32, 0, operator.add, mul=lambda a, b: positive(a) * b, one=1)) is None


def test_a_ring_that_can_fail_is_still_judged_within_its_domain():
    found = broken_laws(ring(np.int64, 0, lambda a, b: only_naturals(a, b) + (a == 2)))
    assert found["zero is not an identity of add"] == "add(2, 0) = 3, not 2"


def test_add_may_not_refuse_zero():
    found = broken_laws(ring(np.int64, 0, lambda a, b: max(a, positive(b))))
    assert list(found) == ["add refuses zero"] and found["add refuses zero"].startswith("add failed an assert")


@pytest.mark.parametrize(
    ("subject", "call"),
    [
        (ring(np.int64, 0, operator.add, lift=lambda x: TABLE[x]), r"lift .*bounds, in lift\(-?\d+\)"),
        (ring(np.int64, 0, lambda a, b: LARGER[a, b]), r"add .*bounds, in add\(0, -?\d+\)"),
    ],
)
def test_a_table_asks_for_values(subject, call):
    with pytest.raises(RingError, match=rf"{call}\n.*pass dtype= or values="):
        check_ring(subject)
    assert check_ring(subject, values=[0, 1, 2, 3]) is None
    with pytest.raises(RingError, match=r"bounds, in .*10000000000.*\nIt fails on the items of values="):
        check_ring(subject, values=[0, 10**10])


def test_given_values_must_be_in_the_domain():
    with pytest.raises(RingError, match=r"add raised ValueError: negative, in add\(4, -5\)\n.*items of values="):
        check_ring(ring(np.int64, 0, only_naturals), values=[4, -5])
    with pytest.raises(RingError, match=r"lift failed an assert.*, in lift\(0\)\n.*items of values="):
        check_ring(ring(np.int64, 0, max, lift=positive), values=[4, 0])


def test_a_ring_that_refuses_every_item_does_not_pass_unchecked():
    def lift(x):
        if x != 12345:
            raise AssertionError
        return x

    with pytest.raises(RingError, match=r"lift failed an assert.*\n.*pass dtype= or values="):
        check_ring(ring(np.int64, 0, max, lift=lift))


@pytest.mark.parametrize(
    ("members", "member", "example"),
    [
        ({"add": lambda a, b: np.positive(a) + b}, "add", "add(3, 1) = 5, but 4"),
        ({"add": operator.add, "mul": lambda a, b: np.positive(a) * b}, "mul", "mul(3, 1) = 4, but 3"),
        ({"add": operator.add, "lift": lambda x, at: np.positive(x) + at}, "lift", "lift(3, 3) = 7, but 6"),
        (
            {"add": operator.add, "finish": lambda x: (x, np.positive(x) / 2)},
            "finish",
            "finish(3) = (3, 2.0), but (3, 1.5)",
        ),
    ],
)
def test_a_member_that_is_compiled_to_something_else_is_named(members, member, example, monkeypatch):
    monkeypatch.setitem(STAND_INS, np.positive, lambda x: x + 1 if x == 3 else x)
    found = broken_laws(ring(np.int32, 0, **members))
    assert found[f"{member} is not compiled to what its Python means"] == f"{example} in plain Python"


@pytest.mark.parametrize("dt", [np.float16, np.float32, np.float64, np.complex64])
def test_floats_and_tuples_are_compared_too(dt, monkeypatch):
    monkeypatch.setitem(STAND_INS, np.positive, lambda x: -x)
    found = broken_laws(ring((dt, dt), (0, 0), lambda a, b: (a[0] + b[0], np.positive(a[1] + b[1]))))
    assert "add is not compiled to what its Python means" in found


def test_values_that_cannot_be_compared_still_pass():
    assert check_ring(ring(np.float32, 1e30, min, finish=abs), values=[0.1, np.nan]) is None


def test_an_integer_that_numba_turns_into_a_float_is_noticed():
    """Python keeps the type of the branch that is taken, and Numba takes one type for both."""

    def lift(x):
        either = x if x != 1 else 1.0
        return np.int64(either)  # on a line of its own, or some Pythons give each branch a copy of the cast

    found = broken_laws(ring(np.int64, 0, operator.add, lift=lift))
    assert list(found) == ["lift is not compiled to what its Python means"]


@numba.njit
def jitted_sum(a, b):
    return a + b


@device_function
def device_sum(a, b):
    return a + b


def lowest_bit_from_the_top(x):
    bits, count = int(x), 0
    while bits != 0:  # ends only if integers wrap around
        bits, count = bits + bits, count + 1
    return count


def xorshift(x):
    bits = np.uint32(x)
    bits ^= bits << np.uint32(13)
    return bits ^ bits >> np.uint32(17)


@pytest.mark.parametrize(
    ("dt", "lift"),
    [
        (np.int8, lambda x: x * 100 // 7),
        (np.int8, lambda x: abs(x) // 3),
        (np.uint8, lambda x: ~x >> 1),
        (np.uint8, lambda x: (x - np.uint8(3)) >> np.uint8(60)),
        (np.uint32, xorshift),
        (np.int64, lambda x: x * x * x % 1009),
        (np.int64, lambda x: int(x) * 6364136223846793005 % 1009),
        (np.int64, lambda x: 1 << int(x)),
        (np.int64, lambda x: 3 ** int(abs(x))),
        (np.int64, lambda x: math.lcm(x, 1009) % 11),
        (np.int64, lambda x: 7 // x + 7 % x),
        (np.int64, lowest_bit_from_the_top),
        (np.float32, lambda x: 1 / x),
        (np.float32, lambda x: min(5, math.sqrt(x)) > 1),
        (np.float32, lambda x: math.copysign(1, min(0.0, x))),
        (np.float32, lambda x: math.log(math.exp(x * x * x))),
        (np.float32, lambda x: (x + np.float32(1e8)) - np.float32(1e8)),
        (np.float32, lambda x: math.sqrt(abs(x * x / 1.0 - x * (x / 1.0))) * 100),
        (np.float32, lambda x: 1 / (1 - math.tanh(x))),
        (np.float64, lambda x: np.float32(x) > 0.1),
        (np.float64, lambda x: np.uint8(x)),
    ],
)
def test_the_differences_that_the_manual_states_are_accepted(dt, lift):
    assert check_ring(ring(dt, 0, operator.add, lift=lift)) is None


@pytest.mark.parametrize(
    "add",
    [jitted_sum, device_sum, lambda a, b: jitted_sum(a, b), lambda a, b: device_sum(a, b)],
    ids=["njit", "device", "calls-njit", "calls-device"],
)
def test_jitted_functions_are_left_alone(add):
    tracer = sys.gettrace()
    assert check_ring(ring(np.int32, 0, add)) is None
    assert not jitted_sum.signatures and sys.gettrace() is tracer


def test_a_declared_signature_converts_only_when_compiled():
    assert check_ring(ring(np.int32, 0, numba.njit("uint8(uint8, uint8)")(lambda a, b: a ^ b)), values=[1, 6]) is None
    halved = numba.njit("int64(int64)")(lambda x: x / 2)
    assert check_ring(ring(np.int64, 0, operator.add, lift=halved)) is None


@pytest.mark.parametrize("dt", [np.float16, "bfloat16"])
def test_finish_may_round_to_a_half(dt):
    assert check_ring(ring(dt, 0, operator.add, finish=lambda total: total * total / np.float32(3))) is None
