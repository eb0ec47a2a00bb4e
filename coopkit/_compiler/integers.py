"""Counts of bits and modular arithmetic, in a ring's code."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload_method

from .libraries import TARGET

_DIGIT_BITS, _DIGIT, _ZERO = np.uint64(32), np.uint64(2**32 - 1), np.uint64(0)


def mulmod(a: Any, b: Any, m: Any) -> Any:
    """`a * b % m` with no overflow, for integers of up to 64 bits and a positive `m`, whose type the result has."""
    a, b, modulus = map(operator.index, (a, b, m))
    if modulus <= 0:
        raise ValueError("the modulus must be positive")
    return type(m)(a * b % modulus)


def _of_magnitude(name: str, count: Any) -> None:
    """Gives integers Python's method of this name, which takes no notice of the sign."""

    def typed(context: Any, x: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            bits = values[0]
            if x.signed:
                bits = builder.select(cgutils.is_neg_int(builder, bits), builder.neg(bits), bits)
            return context.cast(builder, count(builder, bits), types.Integer(f"uint{x.bitwidth}"), types.int64)

        return types.int64(x), codegen

    function = intrinsic(typed)
    overload_method(types.Integer, name, target=TARGET)(lambda x: lambda x: function(x))


_of_magnitude("bit_count", lambda builder, x: builder.ctpop(x))
_of_magnitude("bit_length", lambda builder, x: builder.sub(x.type(x.type.width), builder.ctlz(x, cgutils.false_bit)))


def _bitwise_count(x: Any) -> Any:
    return np.uint8((x >> 0).bit_count())  # the shift makes an integer of a bool


def _with_digit(rest: Any, digit: Any, m: Any) -> Any:
    """`(rest * 2**32 + digit) % m`, for a `rest` below an `m` whose top bit is set. It is a step of long division."""
    top = m >> _DIGIT_BITS
    guess = rest // top  # of the quotient, which is at most 2 less
    have, owe = (rest - guess * top) << _DIGIT_BITS | digit, guess * (m & _DIGIT)
    return have - owe + (_ZERO if owe <= have else m if owe - have <= m else m + m)


def _product_modulo(a: Any, b: Any, m: Any) -> Any:
    """All three are uint64. With a constant `m`, every division here becomes a multiplication."""
    if (a | b) >> _DIGIT_BITS == _ZERO:
        return a * b % m
    a_high, a_low, b_high, b_low = a >> _DIGIT_BITS, a & _DIGIT, b >> _DIGIT_BITS, b & _DIGIT
    middle = a_high * b_low + (a_low * b_low >> _DIGIT_BITS)
    carry = (a_low * b_high + (middle & _DIGIT)) >> _DIGIT_BITS
    high, low, shift = (a_high * b_high + (middle >> _DIGIT_BITS) + carry) % m, a * b, np.uint64(64 - m.bit_length())
    high, low, m = high << shift | low >> (np.uint64(64) - shift), low << shift, m << shift
    return _with_digit(_with_digit(high, low >> _DIGIT_BITS, m), low & _DIGIT, m) >> shift


def _unsigned(x: Any, m: Any) -> Any:
    """A uint64 that is congruent to `x`."""
    return np.uint64(x | x) if x >= type(x)(0) else m - (_ZERO - np.uint64(x)) % m


def _modulus(m: Any) -> Any:
    if m <= type(m)(0):
        raise ValueError("the modulus must be positive")
    return np.uint64(m | m)  # the OR refuses a float


def _mulmod(a: Any, b: Any, m: Any) -> Any:
    modulus = _modulus(m)
    return type(m)(_product_modulo(_unsigned(a, modulus), _unsigned(b, modulus), modulus))


def _power_modulo(a: Any, b: Any, m: Any) -> Any:
    if b < type(b)(0):
        raise ValueError("an integer cannot be raised to a negative power")
    modulus, count = _modulus(m), np.uint64(b | b)
    result, base = np.uint64(1) % modulus, _unsigned(a, modulus)
    while count:
        result = _product_modulo(result, base, modulus) if count & np.uint64(1) else result
        base, count = _product_modulo(base, base, modulus), count >> np.uint64(1)
    return type(m)(result)


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    return _power_modulo(base, exp, mod)


# NumPy has the last from 2.0 on.
STAND_INS: dict[Any, Any] = {mulmod: _mulmod, pow: _pow, getattr(np, "bitwise_count", _bitwise_count): _bitwise_count}
