"""The rings that are measured, written as a user would write them, and what a benchmark needs to know of each.

Their inputs are small whole numbers of both signs, so every float result is exact in any order of
evaluation. Checks can then ask for equality, which notices one lost item among 2^28.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benches._arrays import Arrays, each, fields, generate

Rng = np.random.Generator
UINT32_MAX = 2**32 - 1


class Int32Sum:
    dt: Any = np.int32
    zero = 0
    one = 1

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a + b

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a * b


class Float32Sum(Int32Sum):
    dt = np.float32


class Bitset:
    def __init__(self) -> None:
        self.dt = np.uint64
        self.zero = np.uint64(0)
        self.one = np.uint64(2**64 - 1)

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a | b

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a & b


class Saturating:
    dt = np.uint32
    zero = 0
    one = 1
    commutative = True

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        total = np.uint32(a + b)
        return total if total >= a else np.uint32(UINT32_MAX)

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return min(np.uint64(a) * np.uint64(b), np.uint64(UINT32_MAX))


class Affine:
    dt = (np.float32, np.float32)
    zero = (1, 0)

    @staticmethod
    def add(first: Any, then: Any) -> Any:
        return first[0] * then[0], first[1] * then[0] + then[1]


class Max:
    dt = np.float32
    zero = -np.inf
    commutative = True

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return max(a, b)


class MinPlus:
    dt = np.float32
    zero = np.inf
    one = 0
    commutative = True

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return min(a, b)

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a + b


@dataclass(frozen=True)
class Subject:
    """One value of the `Ring` axis."""

    name: str
    ring: Any
    # (rng, count, span) -> items, of which about `span` will be combined into one result.
    sample: Callable[[Rng, int, int], Arrays]
    # The same operators as ufuncs, for the peers that only know those.
    add: np.ufunc | None = None
    mul: np.ufunc | None = None
    exact: bool = True

    @property
    def dt(self) -> Any:
        return each(lambda kind: np.dtype(getattr(kind, "name", kind)), self.ring.dt)

    def items(self, shape: tuple[int, ...], span: int, seed: int = 0) -> Arrays:
        return generate(lambda rng, count: self.sample(rng, count, span), shape, seed)


def _whole(dtype: Any, low: int, high: int) -> Callable[[Rng, int, int], np.ndarray]:
    return lambda rng, count, span: rng.integers(low, high + 1, count, np.int32).astype(dtype, copy=False)


def _sparse_bits(rng: Rng, count: int, span: int) -> np.ndarray:
    """About 32 bits in every `span` items: any denser and each OR would be all ones, whatever was lost."""
    items = np.zeros(count, np.uint64)
    planted = rng.binomial(count, min(1.0, 32 / span))
    items[rng.integers(0, count, planted)] = np.uint64(1) << rng.integers(0, 64, planted, np.uint64)
    return items


def _reflections(rng: Rng, count: int, span: int) -> tuple[np.ndarray, np.ndarray]:
    """With slopes of 1 and -1 no item fades, and the order matters."""
    slopes = 2 * rng.integers(0, 2, count, np.bool_).astype(np.float32) - 1
    return slopes, _whole(np.float32, -5, 5)(rng, count, span)


SUBJECTS = {
    subject.name: subject
    for subject in (
        Subject("int32-sum", Int32Sum(), _whole(np.int32, 0, 10), np.add, np.multiply),
        Subject("float32-sum", Float32Sum(), _whole(np.float32, -5, 5), np.add, np.multiply),
        Subject("bitset", Bitset(), _sparse_bits, np.bitwise_or, np.bitwise_and),
        Subject("saturating", Saturating(), _whole(np.uint32, 0, 10)),
        Subject("affine", Affine(), _reflections),
        Subject("max", Max(), _whole(np.float32, -(2**22), 2**22), np.maximum),
        Subject("min-plus", MinPlus(), _whole(np.float32, 0, 2**22), np.minimum, np.add),
    )
}


def _any_values(dtype: np.dtype, rng: Rng, count: int) -> np.ndarray:
    if dtype.kind in "fc":
        # Both signs, so that a long sum stays in range even in float16.
        return rng.uniform(-1, 1, count).astype(dtype)
    return rng.integers(0, 2 if dtype.kind == "b" else 11, count).astype(dtype)


def user_subject(ring: Any) -> Subject:
    """Describe a user's ring, given as a class or an instance."""
    name = re.sub(r"\W", "_", (ring if isinstance(ring, type) else type(ring)).__name__)
    if isinstance(ring, type):
        ring = ring()
    if getattr(ring, "dt", None) is None and hasattr(ring, "for_dtype"):
        ring = ring.for_dtype(np.float32)
    missing = [member for member in ("dt", "zero", "add") if getattr(ring, member, None) is None]
    if missing:
        raise ValueError(f"ring {name} has no {' or '.join(missing)}")

    def sample(rng: Rng, count: int, span: int) -> Arrays:
        if hasattr(ring, "sample"):
            return ring.sample(rng, count)
        dt = subject.dt
        if getattr(ring, "lift", None):
            dt = next((dtype for dtype in fields(dt) if dtype.kind in "fc"), fields(dt)[0])
        return each(lambda dtype: _any_values(dtype, rng, count), dt)

    subject = Subject(f"my_{name}" if name in SUBJECTS else name, ring, sample, exact=False)
    return subject
