"""Arithmetic that the host may lack, or that is too long to compile into every kernel."""

from __future__ import annotations

from ..._dtypes import DType, bfloat16, float32, float64, int64, uint16, uint32
from ..._stage import Value, Var, bitcast, maximum, minimum, when, where
from . import meetings
from .routines import Routine
from .threads import lane

_COMBINERS = {
    "add": lambda a, b: a + b,
    "min": minimum,
    "max": maximum,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
}


def combine(operator: str, a: Value, b: Value) -> Value:
    return _COMBINERS[operator](a, b)  # type: ignore[no-any-return, operator]


def combine_offers(operator: str, own: Value) -> Value:
    """After an exchange. The offers were extended to 64 bits, so one order serves signed and unsigned words."""
    return _combine_offers(list(_COMBINERS).index(operator), own)


@Routine
def _combine_offers(operator: Value, own: Value) -> Value:
    total, others = Var(own), meetings.lanes_met() & ~(1 << lane())
    for code, name in enumerate(_COMBINERS):
        with when(operator == code):
            for number in meetings.lanes_of(others):
                total.value = combine(name, total.value, meetings.offer_of(number))
    return total.value  # type: ignore[no-any-return]


def _power_of_two(exponent: Value) -> Value:
    return bitcast(exponent + 1023 << 52, float64)


@Routine
def _narrow(double: Value, digits: Value, bias: Value) -> Value:
    """Rounds to the nearest even 16-bit float with `digits` bits of fraction."""
    magnitude = double & 2**63 - 1
    exponent = minimum(maximum((magnitude >> 52) - 1023, 1 - bias), bias + 1)
    scaled = minimum(bitcast(magnitude, float64) * _power_of_two(digits - exponent), 4096.0)
    bits = (exponent + bias - 1 << digits) + (scaled + 2.0**52 - 2.0**52).to(int64)
    finite_or_infinite = minimum(bits, 2 * bias + 1 << digits) | double >> 48 & 0x8000
    return where(magnitude > 0x7FF << 52, 0x7FFF, finite_or_infinite)  # type: ignore[no-any-return]


@Routine
def _widen_float16(half: Value) -> Value:
    rest = half & 0x7FFF
    finite = bitcast(bitcast(rest << 42, float64) * 2.0 ** (1023 - 15), int64)
    return where(rest >= 0x7C00, rest << 42 | 0x7FF << 52, finite) | (half & 0x8000) << 48  # type: ignore[no-any-return]


def narrow(value: Value, dtype: DType) -> Value:
    """The bits of a float16 or a bfloat16."""
    return _narrow(bitcast(value.to(float64), int64), *((7, 127) if dtype is bfloat16 else (10, 15))).to(uint16)


def widen(bits: Value, dtype: DType) -> Value:
    if dtype is bfloat16:
        return bitcast(bits.to(uint32) << 16, float32).to(float64)
    return bitcast(_widen_float16(bits), float64)
