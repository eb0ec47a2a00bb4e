"""Which values an integer in a ring's code can take, as the code means them and not as Numba stores them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import types

from .kinds import is_tuple

# The low 64 bits of these do not depend on whether the operands are signed.
WRAPPING = frozenset({"add", "sub", "mul", "pow", "lshift", "and_", "or_", "xor", "neg", "pos", "invert", "int"})


class Range(NamedTuple):
    low: int
    high: int
    from_uint64: bool = False

    @property
    def is_past_int64(self) -> bool:
        return self.high >= 2**63


_ANY_BITS = Range(-(2**63), 2**64 - 1, True)

Ranges = Any  # a Range, a tuple of Ranges for a tuple, or None for what is not an integer


def of_type(kind: Any) -> Ranges:
    if is_tuple(kind):
        return tuple(map(of_type, kind))
    if isinstance(kind, types.IntegerLiteral):
        return Range(kind.literal_value, kind.literal_value, kind.literal_type == types.uint64)
    if isinstance(kind, types.Integer):
        return Range(kind.minval, kind.maxval, kind == types.uint64)
    return Range(0, 1) if isinstance(kind, types.Boolean) else None


def flatten(ranges: Ranges) -> list[Range]:
    if type(ranges) is tuple:
        return [each for field in ranges for each in flatten(field)]
    return [ranges] if ranges else []


def join(a: Ranges, b: Ranges) -> Ranges:
    if type(a) is tuple and type(b) is tuple:
        return tuple(map(join, a, b))
    return hull([a, b]) if a and b else a or b


def hull(ranges: Sequence[Ranges]) -> Range | None:
    found = flatten(tuple(ranges))
    if not found:
        return None
    lows, highs, from_uint64 = zip(*found)
    return Range(min(lows), max(highs), any(from_uint64))


def widened(ranges: Ranges) -> Ranges:
    """Where a value that keeps growing in a loop may end."""
    if type(ranges) is tuple:
        return tuple(map(widened, ranges))
    return ranges and (_ANY_BITS if ranges.from_uint64 else of_type(types.int64))


def converted(value: Range | None, kind: Any) -> Ranges:
    whole = of_type(kind)
    fits = value and whole and whole.low <= value.low and value.high <= whole.high
    return Range(value.low, value.high, whole.from_uint64) if value and fits else whole


def result(operation: str, operands: Sequence[Range], kinds: Sequence[Any], kind: Any) -> Ranges:
    """The range of an operation on integers of these kinds that gives one of `kind`."""
    if operation not in WRAPPING:
        operands = [converted(*pair) for pair in zip(operands, kinds)]
    bounds = _bounds(operation, operands[0], operands[-1]) if len(operands) <= 2 else None
    is_signed_data = any(each.low == -(2**63) and not each.from_uint64 for each in operands)
    from_uint64 = any(each.is_past_int64 or (each.from_uint64 and not is_signed_data) for each in operands)
    if operation in WRAPPING and from_uint64:
        fits = bounds and _ANY_BITS.low <= bounds[0] and bounds[1] <= _ANY_BITS.high
        return Range(*bounds, True) if bounds and fits else _ANY_BITS
    stored = converted(bounds and Range(*bounds), kind)
    return stored._replace(from_uint64=stored.from_uint64 or (from_uint64 and bounds is not None))


def _bounds(operation: str, a: Range, b: Range) -> tuple[int, int] | None:
    is_shift = operation in ("lshift", "rshift") and 0 <= b.low <= b.high < 64
    if operation in ("add", "sub", "mul", "min", "max") or is_shift or (operation == "floordiv" and b.low > 0):
        function: Any = {"min": min, "max": max}.get(operation) or getattr(operator, operation)
        corners = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
        return min(corners), max(corners)
    if operation in ("int", "pos") or (operation == "rshift" and a.low >= 0):
        return min(a.low, 0), a.high
    if operation == "mod" and b.low >= 0:
        return 0, b.high
    if operation == "and_" and max(a.low, b.low) >= 0:
        return 0, min(each.high for each in (a, b) if each.low >= 0)
    if operation in ("or_", "xor") and min(a.low, b.low) >= 0:
        return 0, 2 ** (a.high | b.high).bit_length() - 1
    return None
