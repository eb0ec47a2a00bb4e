"""`check_ring` finds every broken law, and leaves correct rings alone."""

import math
import operator
import re
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
import rings
from coopkit import RingError, check_ring

pytestmark = pytest.mark.filterwarnings("error")

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
DTYPES = [np.bool_, *INTEGERS, np.float16, np.float32, np.float64, np.complex64, np.complex128]
BUILT_IN = [getattr(rings, name) for name in rings.__all__ if name not in ("Matrix", "Boolean", "Count", "TopK", "Zip")]


def ring(dt, zero, add, **members):
    return SimpleNamespace(__name__="Mine", dt=dt, zero=zero, add=add, **members)


def accepts(kind, dtype):
    try:
        kind(dtype)
    except TypeError:
        return False
    return True


def broken_laws(subject, **keywords):
    with pytest.raises(RingError, match=r"ring \w+ breaks") as caught:
        check_ring(subject, **keywords)
    return dict(re.findall(r"^- (.*?): (.*)$", str(caught.value), re.MULTILINE))


def merge_moments(a, b):
    count = a[0] + b[0]
    share = b[0] / count if count > 0 else 0.0
    return count, a[1] + (b[1] - a[1]) * share, a[2] + b[2] + (b[1] - a[1]) ** 2 * a[0] * share


def two_largest(a, b):
    return max(a[0], b[0]), max(min(a[0], b[0]), a[1], b[1])


@pytest.mark.parametrize(("kind", "dtype"), [(k, dtype) for k in BUILT_IN for dtype in DTYPES if accepts(k, dtype)])
def test_built_in_rings_pass_in_every_dtype(kind, dtype):
    assert check_ring(kind(dtype)) is None


@pytest.mark.parametrize("kind", [*BUILT_IN, rings.Boolean])
def test_built_in_rings_pass_without_a_dtype(kind):
    assert check_ring(kind) is None


@pytest.mark.parametrize(
    ("subject", "dtype"),
    [
        (rings.Matrix(rings.PlusTimes, 2), None),
        (rings.Matrix(rings.PlusTimes, 4), np.float32),
        (rings.Matrix(rings.MinPlus, 2), np.int8),
        (rings.Matrix(rings.MaxPlus, 3), np.float32),
        (rings.Matrix(rings.LogSumExp, 2), np.float16),
        (rings.Matrix(rings.Boolean, 2), None),
        (rings.Welford(), np.int64),
        (rings.LogSumExp(), np.uint8),
        (rings.ArgMin(), "bfloat16"),
        (coopkit.raw(rings.Welford(), lift=True), np.float32),
    ],
)
def test_rings_that_take_the_data_dtype_pass(subject, dtype):
    assert check_ring(subject, dtype=dtype) is None


@pytest.mark.parametrize(
    "subject",
    [
        ring(np.float32, np.inf, lambda a, b: a if a < b else b, mul=operator.add, one=0),
        ring(np.float32, -np.inf, np.logaddexp, mul=operator.add, one=0, commutative=True),
        ring(np.float32, 0, lambda a, b: 1 - (1 - a) * (1 - b), lift=lambda x: 1 / (1 + x * x)),
        ring(np.int32, 0, lambda a, b: b if b != 0 else a),
        ring(np.uint8, 0, lambda a, b: min(np.int32(a) + np.int32(b), 255), commutative=True),
        ring(np.float64, 0, operator.add, lift=lambda x: math.log(x)),
        ring((np.bool_, np.float32), (False, 0), lambda a, b: (a[0] | b[0], b[1] if b[0] else a[1] + b[1])),
        ring((np.float64,) * 2, (-np.inf,) * 2, two_largest, lift=lambda x: (x, -np.inf), commutative=True),
    ],
    ids=["min-plus", "log", "noisy-or", "last", "saturating-bytes", "sum-of-logs", "flagged", "two-largest"],
)
def test_correct_rings_pass_in_silence(subject):
    assert check_ring(subject) is None


@pytest.mark.parametrize(
    ("subject", "domain"),
    [
        (ring(np.int32, 0, lambda a, b: min(a + b, 1000)), "from 0 to 1000,"),
        (ring(np.int64, 0, lambda a, b: min(a + b, 5)), "from 0 to 5,"),
        (ring(np.int32, 0, lambda a, b: min(a + b, 2**31 - 1)), "from 0 to 2147483647,"),
        (ring(np.float32, 0, lambda a, b: min(a + b, 1.0)), "from 0 to 1.0,"),
        (ring(np.int64, 0, lambda a, b: (a + b) % 7, mul=lambda a, b: a * b % 7, one=1), "from 0 to 6,"),
        (ring(np.int32, 0, math.gcd), "from 0 to"),
        (ring(np.float64, 0, math.hypot), "from 0 to"),
        (ring(np.float32, 0, max, mul=operator.mul, one=1), "from 0 to"),
        (ring(np.float32, 0, max, mul=min, one=1), "from 0 to 1.0,"),
        (ring(np.float32, np.finfo(np.float32).max, min), "finite values"),
        (ring((np.float64,) * 3, (0, 0, 0), merge_moments), "positive in field 0 and 2"),
    ],
)
def test_a_ring_meant_for_some_values_gets_a_warning_that_names_them(subject, domain):
    with pytest.warns(UserWarning, match=domain):
        check_ring(subject)


def test_every_broken_law_is_listed_with_a_small_counterexample():
    found = broken_laws(ring(np.float32, 0, lambda a, b: a / 4 + b, commutative=True))
    assert found == {
        "zero is not an identity of add": "add(1.0, 0.0) = 0.25, not 1.0",
        "add is not associative": "add(add(1.0, 1.0), 1.0) = 1.3125, but add(1.0, add(1.0, 1.0)) = 1.5",
        "add is not commutative, as the ring claims": "add(1.0, 2.0) = 2.25, but add(2.0, 1.0) = 1.5",
    }


@pytest.mark.parametrize(
    ("subject", "laws"),
    [
        (ring(np.float32, 0, max), ["zero is not an identity"]),
        (ring(np.float32, 1e9, min), ["zero is not an identity"]),
        (ring(np.int64, 2**31 - 1, min), ["zero is not an identity"]),
        (ring(np.uint32, 1, operator.and_), ["zero is not an identity"]),
        (ring(np.int32, 0, operator.mul), ["zero is not an identity"]),
        (ring(np.float32, 0, lambda a, b: a + b + 1e-4), ["zero is not an identity"]),
        (ring((np.float32,) * 2, (0, 0), lambda a, b: (a[0] + b[0], max(a[1], b[1]))), ["zero is not an identity"]),
        (
            ring(np.float64, -np.inf, lambda a, b: max(a, b) + math.log1p(math.exp(-abs(a - b)))),
            ["zero is not an identity", "add is not associative"],
        ),
        (ring(np.int8, 0, lambda a, b: max(-128, min(a + b, 127))), ["add is not associative"]),
        (ring(np.uint8, 0, lambda a, b: abs(np.int32(a) - np.int32(b))), ["add is not associative"]),
        (ring(np.int32, 0, lambda a, b: b if b else a, commutative=True), ["add is not commutative"]),
        (ring(np.uint64, 0, operator.or_, mul=operator.and_, one=1), ["one is not an identity"]),
        (ring(np.int32, 0, operator.add, mul=lambda a, b: a * b * b), ["mul is not associative", "mul is not dist"]),
        (ring(np.uint32, 0, max, mul=operator.add, one=0), ["zero is not an annihilator"]),
        (ring(np.float32, 0, operator.add, mul=operator.add, one=0), ["mul is not dist", "zero is not an annihilator"]),
        (ring(np.float32, np.inf, min, mul=operator.mul, one=1), ["mul is not dist", "zero is not an annihilator"]),
    ],
)
def test_each_fault_is_found_and_no_other(subject, laws):
    found = list(broken_laws(subject))
    assert len(found) == len(laws) and all(map(str.startswith, found, laws)), found


def test_the_ring_is_judged_as_compiled():
    """In Python's integers this sum is exact, but compiled it is narrowed to dt after every step."""
    assert "add is not associative" in broken_laws(ring(np.uint8, 0, lambda a, b: (a + b) % 300))


def test_a_mean_that_ignores_the_counts_is_found_through_lift():
    def add(a, b):
        return b if a[0] == 0 else a if b[0] == 0 else (a[0] + b[0], (a[1] + b[1]) / 2)

    subject = ring((np.int64, np.float32), (0, 0), add, lift=lambda x: (1, x))
    assert list(broken_laws(subject)) == ["add is not associative"]


def test_values_replace_the_sample():
    largest = ring(np.float32, 0, max)
    assert check_ring(largest, values=[0, 0.5, 7]) is None
    assert broken_laws(largest, values=np.array([4, -9], np.float32)) == {
        "zero is not an identity of add": "add(0.0, -9.0) = 0.0, not -9.0"
    }
    assert check_ring(ring((np.int32,) * 2, (0, 0), two_largest), values=([5, 3, 9], [1, 3, 0])) is None
    assert check_ring(rings.BitsetRing, values=[1, 2**64 - 1]) is None
    assert check_ring(rings.Min, values=[1.0, np.nan]) is None


def test_a_domain_is_not_guessed_for_given_values():
    assert "add is not associative" in broken_laws(ring(np.int32, 0, lambda a, b: min(a + b, 5)), values=[4, -3])


def test_a_lift_of_pairs_needs_to_be_told_so():
    weighted = ring(np.float32, 0, operator.add, lift=lambda item: item[0] * item[1])
    with pytest.raises(RingError, match="pass dtype= or values="):
        check_ring(weighted)
    assert check_ring(weighted, dtype=(np.float32, np.float32)) is None
    assert check_ring(weighted, values=([1.5, 2], [3, 4])) is None


@pytest.mark.parametrize(
    ("subject", "keywords", "error", "message"),
    [
        (SimpleNamespace(dt=np.int32, add=max), {}, RingError, "no member 'zero'"),
        (ring(np.int32, 0, lambda a, b: a.missing), {}, RingError, "cannot be compiled"),
        (rings.MaxPlus, {"dtype": np.uint8}, TypeError, "not defined for dtype uint8"),
        (rings.Min(np.int8), {"dtype": np.float64}, TypeError, "works in int8"),
        (rings.Min(np.int8), {"values": [300]}, ValueError, "values: 300 does not fit int8"),
        (rings.Min(np.int8), {"values": []}, ValueError, "at least one item"),
        (rings.Affine(np.int8), {"values": [1, 2]}, TypeError, "a tuple of 2 arrays"),
        (rings.Affine(np.int8), {"values": ([1, 2], [3])}, ValueError, "of one size"),
    ],
)
def test_bad_arguments(subject, keywords, error, message):
    with pytest.raises(error, match=message):
        check_ring(subject, **keywords)
