"""The partial derivatives of the C library's functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..._dtypes import float64, int32
from .expressions import Expr, number
from .folding import arithmetic, both, call, compare, convert, select


def _operator(op: str, swap: bool = False) -> Callable[[_Real, Any], _Real]:
    def method(self: _Real, other: Any) -> _Real:
        operands = self.expr, self.like(other)
        return _Real(arithmetic(op, *(operands[::-1] if swap else operands)))

    return method


class _Real:
    """An expression with Python's operators, so that a formula reads as one."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def like(self, other: Any) -> Expr:
        return convert(other.expr, self.expr.dtype) if isinstance(other, _Real) else number(other, self.expr.dtype)

    __add__, __radd__ = _operator("fadd"), _operator("fadd", swap=True)
    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", swap=True)
    __mul__, __rmul__ = _operator("fmul"), _operator("fmul", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", swap=True)

    def __neg__(self) -> _Real:
        return _Real(arithmetic("fneg", self.expr))

    def through(self, name: str, *others: _Real) -> _Real:
        return _Real(call(name, self.expr, *[each.expr for each in others]))

    def choice(self, predicate: str, limit: float, then: Any, otherwise: Any) -> _Real:
        return _Real(select(compare(predicate, self.expr, limit), self.like(then), self.like(otherwise)))


def _sign(x: _Real) -> _Real:
    return x.choice("ogt", 0, 1, x.choice("olt", 0, -1, 0))


def _digamma(narrow: _Real) -> _Real:
    """Reflects the left half, steps up by 10, and sums the asymptotic series there."""
    x = _Real(convert(narrow.expr, float64))
    z = x.choice("olt", 0.5, 1 - x, x)
    far = z + 10
    square = 1 / (far * far)
    series: Any = 0
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * square
    total = far.through("log") - 0.5 / far - series
    for k in range(10):
        total = total - 1 / (z + k)
    reflected = total - math.pi / (math.pi * (x - x.through("rint"))).through("tan")
    return _Real(narrow.like(x.choice("olt", 0.5, reflected, total)))


def _power(r: _Real, x: _Real, y: _Real) -> tuple[_Real, _Real]:
    """`x ** 0` is 1 and `0 ** y` is 0 all along, where the formulas would multiply 0 by an infinity."""
    stays_zero = both(compare("oeq", x.expr, 0), compare("oge", y.expr, 0))
    by_exponent = select(stays_zero, x.like(0), (r * x.through("log")).expr)
    return y.choice("oeq", 0, 0, y * x.through("pow", y - 1)), _Real(by_exponent)


def _scaled(x: _Real, exponent: Expr) -> _Real:
    return _Real(call("ldexp", x.like(1), exponent))


def _mantissa(r: _Real, x: _Real) -> _Real:
    return _scaled(x, arithmetic("sub", number(0, int32), call("exponent", x.expr, dtype=int32)))


def _angle(r: _Real, y: _Real, x: _Real) -> tuple[_Real, _Real]:
    length = x.through("hypot", y)
    return length.choice("oeq", 0, 0, x / length / length), length.choice("oeq", 0, 0, -y / length / length)


def _remainder(r: _Real, x: _Real, y: _Real) -> tuple[float, _Real]:
    return 1, ((r - x) / y).through("rint")


def _inverse_square(x: _Real) -> _Real:
    return 1 / (x * x)


# Each takes the result and the arguments, and gives the slope in each argument.
SLOPES: dict[str, Callable[..., Any]] = {
    "exp": lambda r, x: r,
    "exp2": lambda r, x: r * math.log(2),
    "exp10": lambda r, x: r * math.log(10),
    "expm1": lambda r, x: x.through("exp"),
    "log": lambda r, x: 1 / x,
    "log2": lambda r, x: 1 / math.log(2) / x,
    "log10": lambda r, x: 1 / math.log(10) / x,
    "log1p": lambda r, x: 1 / (1 + x),
    "sqrt": lambda r, x: 0.5 / r,
    "cbrt": lambda r, x: _inverse_square(r) / 3,
    "pow": _power,
    "sin": lambda r, x: x.through("cos"),
    "cos": lambda r, x: -x.through("sin"),
    "tan": lambda r, x: 1 + r * r,
    "asin": lambda r, x: 1 / ((1 - x) * (1 + x)).through("sqrt"),
    "acos": lambda r, x: -1 / ((1 - x) * (1 + x)).through("sqrt"),
    "atan": lambda r, x: 1 / (1 + x * x),
    "atan2": _angle,
    "sinh": lambda r, x: x.through("cosh"),
    "cosh": lambda r, x: x.through("sinh"),
    "tanh": lambda r, x: 1 - r * r,
    "asinh": lambda r, x: 1 / x.through("hypot", _Real(x.like(1))),
    "acosh": lambda r, x: 1 / ((x - 1).through("sqrt") * (x + 1).through("sqrt")),
    "atanh": lambda r, x: 1 / ((1 - x) * (1 + x)),
    "hypot": lambda r, x, y: (r.choice("oeq", 0, 0, x / r), r.choice("oeq", 0, 0, y / r)),
    "erf": lambda r, x: 2 / math.sqrt(math.pi) * (-x * x).through("exp"),
    "erfc": lambda r, x: -2 / math.sqrt(math.pi) * (-x * x).through("exp"),
    "lgamma": lambda r, x: _digamma(x),
    "tgamma": lambda r, x: r * _digamma(x),
    "fabs": lambda r, x: _sign(x),
    "copysign": lambda r, x, y: (r.choice("olt", 0, -_sign(x), _sign(x)), 0),
    "fmod": _remainder,
    "remainder": _remainder,
    "fma": lambda r, x, y, z: (y, x, 1),
    "nextafter": lambda r, x, y: (1, 0),
    "ldexp": lambda r, x, n: (_scaled(x, n.expr), 0),
    "mantissa": _mantissa,  # the two results of `frexp`
    "exponent": lambda r, x: 0,
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "nearbyint", "round", "logb"), lambda r, x: 0),
}


def slopes_of(expr: Expr) -> list[Expr]:
    """For a call, one in each operand."""
    result = _Real(expr)
    slopes = SLOPES[expr.detail](result, *map(_Real, expr.operands))
    return [result.like(each) for each in (slopes if isinstance(slopes, tuple) else (slopes,))]
