"""What LLVM's instructions give for constants."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._dtypes import DType, bool_

RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def _quotient(a: int, b: int) -> int:
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_FLOAT: dict[str, Callable[..., Any]] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "fneg": operator.neg,
    "max": np.maximum,
    "min": np.minimum,
}
_SIGNED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "sdiv": _quotient,
    "srem": lambda a, b: a - b * _quotient(a, b),
    "ashr": lambda a, b: a >> b % 64,
    "shl": lambda a, b: a << b % 64,
}
_UNSIGNED: dict[str, Callable[[int, int], int]] = {
    "udiv": _quotient,
    "urem": _SIGNED["srem"],
    "lshr": _SIGNED["ashr"],
}
ARITHMETIC = {*_FLOAT, *_SIGNED, *_UNSIGNED}


def _unsigned(value: int, dtype: DType) -> int:
    return value % (1 << 8 * dtype.size)


def calculate(op: str, dtype: DType, *values: Any) -> Any:
    """An integer result has yet to wrap."""
    if op in _FLOAT:
        with np.errstate(all="ignore"):
            return _FLOAT[op](*map(dtype.numpy.type, values))
    if op in _UNSIGNED:
        return _UNSIGNED[op](*[_unsigned(each, dtype) for each in values])
    result = _SIGNED[op](*values)
    return result & 1 if dtype is bool_ else result


def holds(predicate: str, dtype: DType, a: Any, b: Any) -> bool:
    """`dtype` is that of the operands."""
    if dtype.kind == "f":
        is_unordered = a != a or b != b
        if predicate in ("ord", "uno"):
            return bool(is_unordered == (predicate == "uno"))
        if is_unordered:
            return predicate[0] == "u"
    elif predicate[0] == "u":
        a, b = _unsigned(a, dtype), _unsigned(b, dtype)
    return bool(getattr(operator, predicate[-2:])(a, b))
