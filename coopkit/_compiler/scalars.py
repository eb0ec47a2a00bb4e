"""Stand-ins for the library functions that Numba lacks, or that mean something else there than in Python."""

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
from numba.extending import intrinsic

from .._dtypes import as_dtype
from .._stage import emitting
from .._stage.emitter import NO_BACK_END
from . import integers
from .attributes import attribute_function
from .cuda_functions import of_reals, stand_in_for
from .guards import MISSING
from .jit import jit
from .kinds import from_numba, is_tuple
from .routines import extreme_of
from .small_arrays import calls
from .small_arrays.kinds import Routine, as_table
from .small_arrays.operations import Operations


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


def _float_power(a: Any, b: Any) -> Any:
    return (a * 1.0) ** b


def _modf(x: Any) -> Any:
    whole = np.trunc(x)
    return math.copysign(x - whole if math.isfinite(x) else 1 / x, x), whole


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

_LACKING = ("fmod", "remainder", "cbrt", "fma")  # of `math`, in Numba

STAND_INS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.power: operator.pow,
    np.float_power: _float_power,
    math.modf: _modf,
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
    **integers.STAND_INS,
}


def _common_type(context: Any, operands: tuple[Any, ...]) -> Any:
    """A literal that is not negative joins a uint64 as one, where Numba would turn both into float64."""
    typed = [each for each in operands if not (isinstance(each, types.IntegerLiteral) and each.literal_value >= 0)]
    if typed and all(each == types.uint64 for each in typed):
        return types.uint64
    return context.unify_types(*map(types.unliteral, operands))


@functools.cache
def _extreme_function(largest: bool) -> Any:
    """`min` or `max` for compiled code."""

    def extreme(context: Any, *operands: Any) -> Any:
        is_sequence = len(operands) == 1 and is_tuple(operands[0])
        common = _common_type(context, tuple(operands[0]) if is_sequence else operands)
        if not isinstance(common, types.Integer | types.Float | types.Boolean):
            return None
        packed = types.StarArgTuple.from_types(operands)

        def codegen(context: Any, builder: Any, signature: Any, llvm: Any) -> Any:
            with emitting(builder, NO_BACK_END):
                values = from_numba(llvm[0], packed)
                converted = [value.to(as_dtype(common)) for value in (values[0] if is_sequence else values)]
                return functools.reduce(lambda a, b: extreme_of(a, b, largest), converted).llvm

        return common(packed), codegen

    extreme.__name__ = "max" if largest else "min"
    return intrinsic(prefer_literal=True)(extreme)


@functools.cache
def _function_by_kind(ufunc: Any) -> Any:
    real, for_complex = _BY_KIND[ufunc]
    for_complex = jit(for_complex) if isinstance(for_complex, FunctionType) else for_complex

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
    return intrinsic(by_kind)


def for_numba(value: Any, has_arrays: bool = False) -> Any:
    """`value`, unless it is a library function that compiled code needs its own version of."""
    if has_arrays and any(value is each for each in calls.FUNCTIONS):
        return Routine(value)
    if has_arrays and isinstance(value, np.ndarray):
        return as_table(value)
    if value is min or value is max:
        return _extreme_function(value is max)
    if value is getattr or value is hasattr:
        return attribute_function(value is getattr)
    if isinstance(value, np.ufunc) and value in _BY_KIND:
        return _function_by_kind(value)
    if any(value is getattr(math, name, MISSING) for name in _LACKING):
        return of_reals(value.__name__)
    return stand_in_for(value) or value


Operations.extremes = _extreme_function(False), _extreme_function(True)
calls.stand_ins.update({each._defn: each._defn.__name__ for each in Operations.extremes})
calls.stand_ins.update(
    {each.__code__: each.__name__[1:] for each in STAND_INS.values() if isinstance(each, FunctionType)}
)
