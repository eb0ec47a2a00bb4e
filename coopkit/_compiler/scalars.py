"""Stand-ins for the library functions that Numba lacks on one back end, or that mean something else on each."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from .._dtypes import UNSIGNED, as_dtype
from .._stage import Value, bitcast, constant, emitter, maximum, minimum, where
from .functions import intrinsic, staged_codegen
from .kinds import from_numba, is_tuple


def _logaddexp(a: Any, b: Any) -> Any:
    if a == b:  # also two equal infinities, whose difference is NaN
        return a + math.log(2)
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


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
    np.exp: math.exp,
    np.expm1: math.expm1,
    np.log1p: math.log1p,
    np.sqrt: math.sqrt,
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


def _common_type(context: Any, operands: tuple[Any, ...]) -> Any:
    """A literal that is not negative joins a uint64 as one, where Numba would turn both into float64."""
    typed = [each for each in operands if not (isinstance(each, types.IntegerLiteral) and each.literal_value >= 0)]
    if typed and all(each == types.uint64 for each in typed):
        return types.uint64
    return context.unify_types(*map(types.unliteral, operands))


@functools.cache
def extreme_function(largest: bool, on_gpu: bool) -> Any:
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
            return functools.reduce(lambda a, b: extreme_of(a, b, largest), converted)

        return common(packed), staged_codegen(body, on_gpu)

    extreme.__name__ = "max" if largest else "min"
    return intrinsic(extreme, on_gpu, prefer_literal=True)
