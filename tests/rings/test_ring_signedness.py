"""A uint64 beside a plain integer gives the exact answer, or the ring is refused, by both compilers."""

import operator

import numpy as np
import pytest

import coopkit
from coopkit import RingError
from coopkit._dtypes import as_dtype
from coopkit._ring import bind
from coopkit._ring.members import compile_member

P = 1_000_000_007
CAP = 2**63 + 12345
EDGES = [0, 1, 6, 2**32 - 1, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 5, 2**64 - 2]


def ring_with(**members):
    return type("Mixed", (), {"dt": np.uint64, "zero": 0, "add": lambda a, b: a + b} | members)


def compile_for(ring, member, count, dtype=np.uint64):
    data = as_dtype(np.dtype(dtype))
    return compile_member(bind(ring, (data,)).definition, member, (data,) * count)


def halve(x):
    return x >> 1


def successor(x):
    return x + 1


def modulo(x, by=P):
    return x % by


def in_place(a, b):
    a += b
    a %= P
    return a


def through_a_tuple(a, b):
    first, second = successor(a), b
    pair = (second, first)
    return pair[1] >> 1


def grows_in_a_loop(a, b):
    total = a & 1
    for _ in range(63):
        total = total * 2 + 1
    return total // 3


def hashes_in_a_loop(a, b):
    total = a & 0xFF
    for _ in range(20):
        total = total * 31 + (b | 1)
    return total


class Field:
    dt, zero, prime = np.uint64, 0, P

    def add(self, a, b):
        return a + b

    def mul(self, a, b):
        return self.reduced(a + 1)

    def reduced(self, x):
        return x % self.prime


REFUSED = {
    "modulo": lambda a, b: (a + b) % P,
    "division": lambda a, b: a // 2,
    "divisor": lambda a, b: 100 // (a | np.uint64(1)),
    "operator": lambda a, b: operator.mod(a, 7),
    "in place": in_place,
    "shift": lambda a, b: (a + 1) >> 1,
    "order": lambda a, b: a if a + 1 < 10 else b,
    "equality": lambda a, b: a if a + 1 == b else b,
    "minimum": lambda a, b: min(a | 1, 100),
    "maximum": lambda a, b: max(a ^ 1, b ^ 1),
    "magnitude": lambda a, b: abs(a - 1),
    "float": lambda a, b: np.uint64(float(a + 1)),
    "true division": lambda a, b: np.uint64((a + 1) / 2),
    "negative mask": lambda a, b: (a & -2) % 7,
    "product of halves": lambda a, b: (a & 0xFFFFFFFF) * (b & 0xFFFFFFFF) % P,
    "into a helper": lambda a, b: halve(a + 1),
    "out of a helper": lambda a, b: successor(a) >> 1,
    "default argument": lambda a, b: modulo(a),
    "tuple": through_a_tuple,
    "loop": grows_in_a_loop,
}

EXACT = {
    "sum": lambda a, b: a + b + 1,
    "bits": lambda a, b: (a | 1) ^ (b & ~7),
    "shifts": lambda a, b: (a >> 3) + (b << 2),
    "equality": lambda a, b: a if a != 0 and (a | 1) != (b | 1) else b,
    "order": lambda a, b: a if a > 3 else b,
    "truth": lambda a, b: a if a ^ 1 else b,
    "capped": lambda a, b: min(a, CAP),
    "capped low": lambda a, b: min(a, 100) % 7,
    "typed": lambda a, b: a % np.uint64(P),
    "cast back": lambda a, b: np.uint64(a + 1) >> 1,
    "masked": lambda a, b: (a & 0xFF) % 7,
    "shifted": lambda a, b: (a >> 1) // 3,
    "power of two": lambda a, b: (a + 1) % 8,
    "small into a helper": lambda a, b: modulo(a >> 8, by=7),
    "out of a helper": lambda a, b: successor(a),
    "loop": hashes_in_a_loop,
}


@pytest.mark.parametrize("mul", REFUSED.values(), ids=REFUSED)
def test_reading_the_sign_is_refused(mul):
    with pytest.raises(RingError, match=r"Mixed: mul mixes uint64 with a signed integer \(line \d+\).*np\.uint64"):
        compile_for(ring_with(mul=mul), "mul", 2)


def test_methods_are_followed():
    with pytest.raises(RingError, match="mul mixes uint64"):
        compile_for(Field(), "mul", 2)


def test_a_result_that_is_not_stored_as_bits_is_refused():
    with pytest.raises(RingError, match="finish mixes uint64"):
        compile_for(ring_with(finish=successor), "finish", 1)
    with pytest.raises(RingError, match="lift mixes uint64"):
        compile_for(ring_with(dt=np.float64, lift=successor), "lift", 1)


@pytest.mark.parametrize("mul", EXACT.values(), ids=EXACT)
def test_code_that_is_right_is_accepted(mul):
    ring = ring_with(mul=mul)
    assert compile_for(ring, "mul", 2).signature.return_type.bitwidth == 64
    for a in EDGES:
        assert coopkit.scale(np.uint64(EDGES), a, ring).tolist() == [int(mul(a, b)) % 2**64 for b in EDGES]


def test_narrower_integers_are_refused_only_where_they_can_reach_the_sign():
    ring = ring_with(dt=np.uint32, add=lambda a, b: modulo(a + b), mul=lambda a, b: a * b % P)
    assert coopkit.reduce(np.uint32([2**32 - 1] * 3), ring) == 3 * (2**32 - 1) % P
    with pytest.raises(RingError, match="mul mixes uint64"):
        coopkit.scale(np.uint32([1]), 1, ring)
