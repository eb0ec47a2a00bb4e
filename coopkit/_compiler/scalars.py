"""Stand-ins for the library functions that Numba lacks on one back end, or that mean something else on each."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numba import types

from .._dtypes import UNSIGNED, as_dtype
from .._stage import Value, bitcast, constant, emitter, maximum, minimum, where
from .attributes import attribute_function
from .functions import intrinsic, jit, staged_codegen
from .kinds import from_numba, is_tuple
from .labels import labelled


def _logaddexp(a: Any, b: Any) -> Any:
    """With `abs` for the gap, the slopes at a tie would be 1 and 0, and not a half each."""
    high, low = (a, b) if a >= b else (b, a)
    if a == b and math.isinf(a):  # their difference is NaN
        return high + math.log(2)
    return high + math.log1p(math.exp(low - high))


def _gcd(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return abs(a)


def _lcm(a: Any, b: Any) -> Any:
    return a if a == 0 else b if b == 0 else abs(a // _gcd(a, b) * b)


def _where(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b


def _square(x: Any) -> Any:
    return x * x


def _clip(x: Any, low: Any, high: Any) -> Any:
    return min(max(x, low), high)


def _divmod(a: Any, b: Any) -> Any:
    return a // b, a % b


def _complex_expm1(z: Any) -> Any:
    """`exp(z) - 1` would lose the digits of a small `z`."""
    half_sine = math.sin(z.imag / 2)
    return complex(math.expm1(z.real) * math.cos(z.imag) - 2 * half_sine**2, math.exp(z.real) * math.sin(z.imag))


def _complex_log1p(z: Any) -> Any:
    return complex(math.log(math.hypot(1 + z.real, z.imag)), math.atan2(z.imag, 1 + z.real))


# What a ufunc is for a real number and for a complex one.
_BY_KIND: dict[Any, tuple[Any, Any]] = {
    np.exp: (math.exp, cmath.exp),
    np.expm1: (math.expm1, _complex_expm1),
    np.log1p: (math.log1p, _complex_log1p),
    np.sqrt: (math.sqrt, cmath.sqrt),
}

STAND_INS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.power: operator.pow,
    np.negative: operator.neg,
    np.abs: abs,
    np.fabs: math.fabs,
    divmod: _divmod,
    np.copysign: math.copysign,
    np.minimum: min,
    np.maximum: max,
    np.logaddexp: _logaddexp,
    np.gcd: _gcd,
    math.gcd: _gcd,
    np.lcm: _lcm,
    math.lcm: _lcm,
    np.where: _where,
    np.square: _square,
    np.clip: _clip,
}


def extreme_of(a: Value, b: Value, largest: bool) -> Value:
    """IEEE 754's minimum and maximum: NaN wins and -0.0 is below 0.0, so the order of operands never matters."""
    if a.dtype.kind != "f":
        return maximum(a, b) if largest else minimum(a, b)
    target, name, width = emitter(), "max" if largest else "min", 8 * a.dtype.size
    if not target.on_gpu:
        # Half the x86 instructions of `llvm.minimum`. The two orders disagree only on a NaN, which survives
        # an OR with anything, and on the signs of zeros.
        x, y = (bitcast((maximum if largest else minimum)(*pair), UNSIGNED[a.dtype.size]) for pair in ((a, b), (b, a)))
        return bitcast((x | y) ^ ((x ^ y) & (1 << width - 1)) if largest else x | y, a.dtype)
    number = Value(target.call(f"llvm.{name}num.f{width}", a.llvm.type, [a.llvm, b.llvm]), a.dtype)
    return where((a != a) | (b != b), constant(math.nan, a.dtype), number)


def _labelled_extreme(a: Value, b: Value, largest: bool) -> Value:
    result = extreme_of(a, b, largest)
    if a.dtype.kind != "f":
        return result
    return Value(labelled(emitter().builder, "max" if largest else "min", result.llvm, [a.llvm, b.llvm]), a.dtype)


def _common_type(context: Any, operands: tuple[Any, ...]) -> Any:
    """A literal that is not negative joins a uint64 as one, where Numba would turn both into float64."""
    typed = [each for each in operands if not (isinstance(each, types.IntegerLiteral) and each.literal_value >= 0)]
    if typed and all(each == types.uint64 for each in typed):
        return types.uint64
    return context.unify_types(*map(types.unliteral, operands))


@functools.cache
def _extreme_function(largest: bool, on_gpu: bool) -> Any:
    """`min` or `max` for compiled code."""

    def extreme(context: Any, *operands: Any) -> Any:
        is_sequence = len(operands) == 1 and is_tuple(operands[0])
        common = _common_type(context, tuple(operands[0]) if is_sequence else operands)
        if not isinstance(common, types.Integer | types.Float | types.Boolean):
            return None
        packed = types.StarArgTuple.from_types(operands)

        def body(context: Any, llvm: Any) -> Value:
            values = from_numba(llvm, packed)
            converted = [value.to(as_dtype(common)) for value in (values[0] if is_sequence else values)]
            return functools.reduce(lambda a, b: _labelled_extreme(a, b, largest), converted)

        return common(packed), staged_codegen(body, on_gpu)

    extreme.__name__ = "max" if largest else "min"
    return intrinsic(extreme, on_gpu, prefer_literal=True)


@functools.cache
def _function_by_kind(ufunc: Any, on_gpu: bool) -> Any:
    real, for_complex = _BY_KIND[ufunc]
    for_complex = jit(for_complex, on_gpu) if isinstance(for_complex, FunctionType) else for_complex

    def by_kind(typing: Any, x: Any) -> Any:
        is_complex = isinstance(x, types.Complex)
        function = typing.resolve_value_type(for_complex if is_complex else real)
        signature = typing.resolve_function_type(function, (x,), {})
        result = x if is_complex else signature.return_type

        def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
            argument = context.cast(builder, values[0], x, signature.args[0])
            computed = context.get_function(function, signature)(builder, [argument])
            return context.cast(builder, computed, signature.return_type, result)

        return result(x), codegen

    by_kind.__name__ = ufunc.__name__
    return intrinsic(by_kind, on_gpu)


@functools.cache
def _rounding_on_gpu(name: str) -> Any:
    """Unlike those of `math`, NumPy's keep the dtype. Numba has them only on the host."""

    def rounded(context: Any, x: Any) -> Any:
        def body(context: Any, llvm: Any) -> Value:
            value = from_numba(llvm, x)
            callee = f"__nv_{name}{'f' * (value.dtype.size == 4)}"
            return Value(emitter().call(callee, llvm.type, [llvm]), value.dtype)

        return (x(x), staged_codegen(body)) if isinstance(x, types.Float) else None

    rounded.__name__ = name
    return intrinsic(rounded)


def for_target(value: Any, on_gpu: bool) -> Any:
    """`value`, unless it is a library function that each back end needs its own version of."""
    if value is min or value is max:
        return _extreme_function(value is max, on_gpu)
    if value is getattr or value is hasattr:
        return attribute_function(value is getattr, on_gpu)
    if not isinstance(value, np.ufunc):
        return value
    if on_gpu and value in (np.floor, np.ceil, np.trunc, np.rint):
        return _rounding_on_gpu(value.__name__)
    return _function_by_kind(value, on_gpu) if value in _BY_KIND else value
