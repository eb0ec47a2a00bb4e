"""Python's results, or a failure, for the operands on which LLVM is undefined or Numba is wrong."""

from __future__ import annotations

import cmath
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types

from .failures import fail_if

_WORD = ir.IntType(64)
_DIVISIONS = {operator.floordiv: 0, operator.ifloordiv: 0, operator.mod: 1, operator.imod: 1}


def _require_below(context: Any, builder: ir.IRBuilder, value: ir.Value, limit: float) -> None:
    is_low = builder.fcmp_unordered("<", value, value.type(-(2.0**63)))
    is_high = builder.fcmp_unordered(">=", value, value.type(limit))
    message = "cannot convert NaN, an infinity or so large a float to an integer"
    fail_if(context, builder, builder.or_(is_low, is_high), ValueError, message)


def check_rounding(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
    """Numba compiles some of its functions from floats to integers apart, where `DefinedBuilder` does not see them."""
    is_float = values and isinstance(values[0].type, ir.FloatType | ir.DoubleType)
    if is_float and isinstance(signature.return_type, types.Integer):
        _require_below(context, builder, values[0], 2.0**63)


def check_power(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
    """Numba gives 0 where Python gives a fraction and NumPy refuses."""
    if isinstance(signature.return_type, types.Integer) and getattr(signature.args[1], "signed", False):
        is_negative = builder.icmp_signed("<", values[1], values[1].type(0))
        fail_if(context, builder, is_negative, ValueError, "an integer cannot be raised to a negative power")


def _complex_divide(a: complex, b: complex) -> complex:
    """Smith's method, as in NumPy. Numba's raises on zero."""
    if b == 0:
        return complex(a.real / abs(b.real), a.imag / abs(b.imag))
    if abs(b.real) >= abs(b.imag):
        ratio = b.imag / b.real
        size = b.real + b.imag * ratio
        return complex((a.real + a.imag * ratio) / size, (a.imag - a.real * ratio) / size)
    ratio = b.real / b.imag
    size = b.real * ratio + b.imag
    return complex((a.real * ratio + a.imag) / size, (a.imag * ratio - a.real) / size)


def _complex_power(a: complex, b: complex) -> complex:
    """Small whole powers are products, as in Python. Numba's is a function of the interpreter."""
    if b.imag or abs(b.real) > 100 or b.real % 1:
        return 0j if a == 0 and b.real > 0 else cmath.exp(b * cmath.log(a))
    result, count = 1 + 0j, int(abs(b.real))
    while count:
        result, a, count = result * a if count & 1 else result, a * a, count >> 1
    return result if b.real >= 0 else 1 / result


def _floor_divide(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The quotient and the remainder of signed integers. Numba's give 0 for the lowest value over -1."""
    zero, one = b.type(0), b.type(1)
    is_special = builder.icmp_unsigned("<=", builder.add(b, one), one)  # -1 or 0, on which a CPU may trap
    divisor = builder.select(is_special, one, b)
    quotient, rest = builder.sdiv(a, divisor), builder.srem(a, divisor)
    is_negative = builder.icmp_signed("<", divisor, zero)
    overshoots = builder.select(is_negative, builder.icmp_signed(">", rest, zero), builder.icmp_signed("<", rest, zero))
    quotient = builder.select(overshoots, builder.sub(quotient, one), quotient)
    rest = builder.select(overshoots, builder.add(rest, divisor), rest)
    # The optimiser does not see this itself, and needs it to prove that `TABLE[x % 7]` cannot fail.
    builder.assume(builder.or_(is_negative, builder.icmp_unsigned("<", rest, divisor)))
    return builder.select(is_special, builder.mul(a, b), quotient), rest


def replacement(context: Any, function: Any, signature: Any) -> Callable[..., ir.Value] | None:
    """What to emit for `function` in place of Numba's code, given a builder and the arguments."""
    result, kinds = signature.return_type, signature.args
    is_signed = isinstance(result, types.Integer) and result.signed
    if function in _DIVISIONS and is_signed and kinds == (result, result):
        return lambda builder, a, b: _floor_divide(builder, a, b)[_DIVISIONS[function]]
    if function in (operator.truediv, operator.itruediv) and isinstance(result, types.Complex):
        return lambda builder, *values: context.compile_internal(builder, _complex_divide, signature, values)
    if function in (pow, operator.pow, operator.ipow) and isinstance(result, types.Complex):

        def power(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
            operands = [context.cast(builder, *each, result) for each in zip(values, kinds)]
            return context.compile_internal(builder, _complex_power, result(result, result), operands)

        return power
    if function is operator.is_ and all(isinstance(each, types.Module | types.Callable) for each in kinds):
        return lambda builder, a, b: ir.IntType(1)(kinds[0] == kinds[1])
    if (
        function is sum and result == types.int64 and isinstance(kinds[0], types.BaseTuple)
    ):  # compiled apart, it would not wrap

        def total(builder: ir.IRBuilder, items: ir.Value, *start: ir.Value) -> ir.Value:
            terms = [(builder.extract_value(items, k), kind) for k, kind in enumerate(kinds[0])]
            terms += [term for term in zip(start, kinds[1:]) if not isinstance(term[1], types.Omitted)]
            return functools.reduce(builder.add, [context.cast(builder, *term, result) for term in terms], _WORD(0))

        return total
    return None


class DefinedBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Sums and products wrap, shifts follow NumPy, and a float that is no integer of 64 bits is a failure."""

    context: Any

    @classmethod
    def adopt(cls, builder: ir.IRBuilder, context: Any) -> None:
        builder.__class__, builder.context = cls, context

    def add(self, lhs: ir.Value, rhs: ir.Value, name: str = "", flags: Any = ()) -> ir.Value:
        return super().add(lhs, rhs, name)

    def sub(self, lhs: ir.Value, rhs: ir.Value, name: str = "", flags: Any = ()) -> ir.Value:
        return super().sub(lhs, rhs, name)

    def mul(self, lhs: ir.Value, rhs: ir.Value, name: str = "", flags: Any = ()) -> ir.Value:
        return super().mul(lhs, rhs, name)

    def _is_short(self, count: ir.Value) -> ir.Value:
        return self.icmp_unsigned("<", count, count.type(count.type.width))

    def shl(self, lhs: ir.Value, rhs: ir.Value, name: str = "", flags: Any = ()) -> ir.Value:
        return self.select(self._is_short(rhs), super().shl(lhs, rhs), lhs.type(0), name)

    def lshr(self, lhs: ir.Value, rhs: ir.Value, name: str = "", flags: Any = ()) -> ir.Value:
        return self.select(self._is_short(rhs), super().lshr(lhs, rhs), lhs.type(0), name)

    def ashr(self, lhs: ir.Value, rhs: ir.Value, name: str = "", flags: Any = ()) -> ir.Value:
        return super().ashr(lhs, self.select(self._is_short(rhs), rhs, rhs.type(rhs.type.width - 1)), name)

    def fptosi(self, value: ir.Value, typ: ir.Type, name: str = "") -> ir.Value:
        _require_below(self.context, self, value, 2.0**63)
        return self.trunc(super().fptosi(value, _WORD), typ, name)

    def fptoui(self, value: ir.Value, typ: ir.Type, name: str = "") -> ir.Value:
        _require_below(self.context, self, value, 2.0**64)
        is_negative = self.fcmp_ordered("<", value, value.type(0))
        return self.trunc(
            self.select(is_negative, super().fptosi(value, _WORD), super().fptoui(value, _WORD)), typ, name
        )
