"""Builds expressions, and simplifies them on the way.

Values stay exactly as they were. Only `plus` and `times`, which are for cotangents, ignore the sign of a zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..._dtypes import DType, bool_, casts_safely, float32
from .constants import ARITHMETIC, calculate, holds
from .expressions import Expr, node, number, ordered, value_of

TRUE, FALSE = number(True, bool_), number(False, bool_)
_DEEPEST_CHOICE = 8  # nested selects that a product is moved into
_RIGHT_IDENTITIES = {
    **dict.fromkeys(("add", "sub", "or", "xor", "shl", "lshr", "ashr"), 0),
    **dict.fromkeys(("mul", "sdiv", "udiv", "fmul", "fdiv"), 1),
}


def _is_constant(expr: Expr) -> bool:
    return expr.op == "number"


def _for_each_choice(build: Callable[..., Expr], operands: Sequence[Expr]) -> Expr | None:
    """Folds an operation on constants and one choice between two constants. None for any other operands."""
    unknown = {each for each in operands if not _is_constant(each)}
    if len(unknown) != 1 or (choice := unknown.pop()).op != "select":
        return None
    condition, *arms = choice.operands
    if not all(map(_is_constant, arms)):
        return None
    return select(condition, *[build(*[arm if each is choice else each for each in operands]) for arm in arms])


def arithmetic(op: str, *operands: Expr) -> Expr:
    a, b, dtype = operands[0], operands[-1], operands[0].dtype
    if _is_constant(a) and _is_constant(b):
        return number(calculate(op, dtype, *map(value_of, operands)), dtype)
    if op == "fneg" and a.op == "fneg":
        return a.operands[0]
    if _is_constant(a) and op in ("add", "mul", "and", "or", "xor", "fmul"):
        return arithmetic(op, b, a)
    if _is_constant(b) and b.detail == _RIGHT_IDENTITIES.get(op):
        return a
    if op in ("and", "or") and (a is b or b is TRUE or b is FALSE):
        return a if op == "and" and b is TRUE else b
    if op == "xor" and b is TRUE and a.op == "xor" and a.operands[1] is TRUE:
        return a.operands[0]
    return _for_each_choice(lambda *each: arithmetic(op, *each), operands) or node(op, dtype, operands)


def compare(predicate: str, a: Expr, b: Expr | float) -> Expr:
    """`predicate` is LLVM's, such as "slt" for signed integers or "olt" for floats that are not NaN."""
    b = b if isinstance(b, Expr) else number(b, a.dtype)
    if _is_constant(a) and _is_constant(b):
        return number(holds(predicate, a.dtype, a.detail, b.detail), bool_)
    if a.dtype is bool_ and _is_constant(b) and predicate in ("eq", "ne"):
        return a if b.detail == (predicate == "eq") else negation(a)
    folded = _for_each_choice(lambda *each: compare(predicate, *each), (a, b))
    return folded or node("fcmp" if a.dtype.kind == "f" else "icmp", bool_, (a, b), predicate)


def both(a: Expr, b: Expr) -> Expr:
    return arithmetic("and", a, b)


def either(a: Expr, b: Expr) -> Expr:
    return arithmetic("or", a, b)


def negation(a: Expr) -> Expr:
    """The opposite of a condition."""
    return arithmetic("xor", a, TRUE)


def select(condition: Expr, a: Expr, b: Expr) -> Expr:
    if a.dtype is not b.dtype:
        raise TypeError(f"cannot select between {a.dtype} and {b.dtype}")
    if _is_constant(condition):
        return a if condition.detail else b
    if condition.op == "xor" and condition.operands[1] is TRUE:
        condition, a, b = condition.operands[0], b, a
    a = a.operands[1] if a.op == "select" and a.operands[0] is condition else a
    b = b.operands[2] if b.op == "select" and b.operands[0] is condition else b
    if a is b:
        return a
    if a is TRUE or a is FALSE:
        return either(condition, b) if a is TRUE else both(negation(condition), b)
    if b is TRUE or b is FALSE:
        return either(negation(condition), a) if b is TRUE else both(condition, a)
    return node("select", a.dtype, (condition, a, b))


def _is_undone(source: DType, between: DType) -> bool:
    """Whether converting there and back gives every value as it was."""
    if source.is_integer:
        return between.is_integer and between.size >= source.size
    return source.kind == between.kind == "f" and casts_safely(source, between)


def convert(expr: Expr, dtype: DType) -> Expr:
    """As `Value.to`. A float that an integer type cannot hold gives some integer."""
    if expr.dtype is dtype:
        return expr
    if _is_constant(expr):
        value = expr.detail if math.isfinite(abs(expr.detail)) or not dtype.is_integer else 0
        return number(value_of(number(value, float32)) if dtype.is_half else value, dtype)
    if expr.dtype is bool_:
        return select(expr, number(1, dtype), number(0, dtype))
    if expr.op == "convert" and expr.operands[0].dtype is dtype and _is_undone(dtype, expr.dtype):
        return expr.operands[0]
    return _for_each_choice(lambda each: convert(each, dtype), [expr]) or node("convert", dtype, [expr])


def call(name: str, *operands: Expr, dtype: DType | None = None) -> Expr:
    """A function of the C library. Its result has the type of the first operand, unless `dtype` says otherwise."""
    if name == "fabs" and _is_constant(operands[0]):
        return number(abs(operands[0].detail), operands[0].dtype)
    if name == "pow" and value_of(operands[1]) == 1:
        return operands[0]
    return node("call", dtype or operands[0].dtype, operands, name)


def entry(table: bytes, offset: Expr, dtype: DType) -> Expr:
    if not _is_constant(offset):
        return node("entry", dtype, [offset], table)
    is_inside = 0 <= offset.detail <= len(table) - dtype.size
    return number(np.frombuffer(table, dtype.numpy, 1, offset.detail)[0] if is_inside else 0, dtype)


def _is_always_finite(expr: Expr, depth: int = _DEEPEST_CHOICE) -> bool:
    if _is_constant(expr) or expr.dtype.kind != "f":
        return not _is_constant(expr) or math.isfinite(expr.detail)
    if expr.op == "convert":
        return expr.operands[0].dtype.is_integer and not expr.dtype.is_half
    if expr.op in ("select", "fneg") and depth:
        return all(_is_always_finite(each, depth - 1) for each in expr.operands)
    return False


def is_finite(expr: Expr) -> Expr:
    if _is_always_finite(expr):
        return TRUE
    return compare("olt", call("fabs", convert(expr, expr.dtype.computed)), math.inf)


def negative(a: Expr) -> Expr:
    """Minus a cotangent."""
    if a.op == "select" and 0 in (value_of(a.operands[1]), value_of(a.operands[2])):
        return times(a, number(-1, a.dtype))
    return a if value_of(a) == 0 else arithmetic("fneg", a)


def plus(a: Expr, b: Expr, depth: int = _DEEPEST_CHOICE) -> Expr:
    if a.dtype is not b.dtype:
        raise TypeError(f"cannot add {a.dtype} and {b.dtype}")
    if value_of(a) == 0 or value_of(b) == 0:
        return a if value_of(b) == 0 else b
    if a.dtype.is_half:
        return convert(plus(convert(a, float32), convert(b, float32)), a.dtype)
    if (b.op == "fneg" and b.operands[0] is a) or (a.op == "fneg" and a.operands[0] is b):
        return number(0, a.dtype)
    if a.op == b.op == "select" and a.operands[0] is b.operands[0] and depth:
        arms = list(zip(a.operands[1:], b.operands[1:]))
        if any(_is_constant(each) for pair in arms for each in pair):
            return select(a.operands[0], *[plus(x, y, depth - 1) for x, y in arms])
    return arithmetic("fadd" if a.dtype.kind == "f" else "add", a, b)


def _has_constant_arm(expr: Expr) -> bool:
    return expr.op == "select" and any(map(_is_constant, expr.operands[1:]))


def times(cotangent: Expr, partial: Expr, depth: int = _DEEPEST_CHOICE) -> Expr:
    """The product, but 0 wherever the cotangent is 0: what a branch that was not taken computes does not matter."""
    dtype = cotangent.dtype
    if dtype is not partial.dtype:
        raise TypeError(f"cannot multiply {dtype} and {partial.dtype}")
    if value_of(cotangent) == 0 or value_of(partial) == 0:
        return number(0, dtype)
    if value_of(cotangent) == 1 or value_of(partial) == 1:
        return partial if value_of(cotangent) == 1 else cotangent
    if dtype.is_half:
        return convert(times(convert(cotangent, float32), convert(partial, float32)), dtype)
    if depth and _has_constant_arm(cotangent):
        return select(cotangent.operands[0], *[times(arm, partial, depth - 1) for arm in cotangent.operands[1:]])
    if depth and _has_constant_arm(partial):
        return select(partial.operands[0], *[times(cotangent, arm, depth - 1) for arm in partial.operands[1:]])
    if value_of(cotangent) == -1 or value_of(partial) == -1:
        return arithmetic("fneg", partial if value_of(cotangent) == -1 else cotangent)
    if _is_constant(cotangent) or _is_always_finite(partial):
        return arithmetic("fmul", cotangent, partial)
    return node("times", dtype, (cotangent, partial))


def build(op: str, dtype: DType, operands: Sequence[Expr], detail: Any) -> Expr:
    """As `node`, but simplified."""
    if op in ARITHMETIC:
        return arithmetic(op, *operands)
    if op in ("select", "times"):
        return select(*operands) if op == "select" else times(operands[0], operands[1])
    if op in ("icmp", "fcmp"):
        return compare(detail, *operands)
    if op == "convert":
        return convert(operands[0], dtype)
    if op == "call":
        return call(detail, *operands, dtype=dtype)
    return entry(detail, operands[0], dtype) if op == "entry" else node(op, dtype, operands, detail)


def substituted(exprs: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    """The expressions with some of their parts replaced, all at once, and simplified again."""
    done: dict[Expr, Expr] = {}
    for expr in ordered(exprs, lambda each: () if each in replacements else each.operands):
        if expr in replacements:
            done[expr] = convert(replacements[expr], expr.dtype)
        else:
            operands = tuple([done[each] for each in expr.operands])
            done[expr] = expr if operands == expr.operands else build(expr.op, expr.dtype, operands, expr.detail)
    return tuple([done[each] for each in exprs])
