"""Expressions without side effects or branches. Equal ones are the same object, so `is` compares them.

| `op` | `operands` | `detail` |
|---|---|---|
| symbol | | its name |
| runtime | | which of the ring's values, and which part if that is a table |
| number | | its value |
| One of LLVM's arithmetic instructions, such as fadd | one or two | |
| icmp, fcmp | two | LLVM's predicate |
| select | a condition and two values | |
| convert, bitcast | one | |
| max, min | two floats, of which the first wins a tie | |
| times | a cotangent and a partial derivative | |
| call | the arguments | the name of a function of the C library, for float64 |
| entry | an offset in bytes | the bytes of a constant table |
| load | an address, and whether it may be read | |
| opaque | a member's arguments, and whether to call it | the `Member` that calls it |
| field | an opaque call | which of its results |
| override | a member's arguments | the `Override` that has its derivative |
| overridden | a result of the member, and its override | which result |
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..._dtypes import DType, bfloat16, bool_


class Expr:
    __slots__ = ("__weakref__", "detail", "dtype", "op", "operands")

    op: str
    dtype: DType
    operands: tuple[Expr, ...]
    detail: Any

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("an expression cannot be changed")

    def __repr__(self) -> str:
        return self._spelled(4)

    def _spelled(self, depth: int) -> str:
        if self.op in ("symbol", "number"):
            return str(self.detail)
        detail = [str(self.detail)] * isinstance(self.detail, str | int | tuple)
        operands = [each._spelled(depth - 1) for each in self.operands] if depth else ["..."]
        return f"{self.op}({', '.join(detail + operands)})"


_made: weakref.WeakValueDictionary[Any, Expr] = weakref.WeakValueDictionary()
_making = threading.RLock()


def node(op: str, dtype: DType, operands: Sequence[Expr] = (), detail: Any = None) -> Expr:
    """Exactly this expression. The functions of `folding` simplify as they build."""
    operands = tuple(operands)
    key = op, dtype, operands, repr(detail) if op == "number" else detail  # 0.0 equals -0.0, and NaN nothing
    with _making:
        expr = _made.get(key)
        if expr is None:
            expr = _made[key] = Expr()
            for name, value in (("op", op), ("dtype", dtype), ("operands", operands), ("detail", detail)):
                object.__setattr__(expr, name, value)
    return expr


def symbol(name: Any, dtype: DType) -> Expr:
    return node("symbol", dtype, (), name)


def number(value: Any, dtype: DType) -> Expr:
    """Floats are rounded to `dtype`, and integers wrap."""
    if dtype is bool_:
        return node("number", dtype, (), bool(value))
    if dtype.is_integer:
        low = -(1 << 8 * dtype.size - 1) if dtype.kind == "i" else 0
        return node("number", dtype, (), (int(value) - low) % (1 << 8 * dtype.size) + low)
    with np.errstate(over="ignore"):
        rounded = dtype.numpy.type(value)
    if dtype is bfloat16 and rounded == rounded:
        bits = int(rounded.view(np.uint32))
        rounded = np.uint32((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    return node("number", dtype, (), rounded.item())


def value_of(expr: Expr) -> Any:
    """The number, or None if `expr` is not a constant."""
    return expr.detail if expr.op == "number" else None


def is_inexact(expr: Expr) -> bool:
    """Only such values carry a cotangent."""
    return expr.dtype.kind in "fc"


def needed_by(expr: Expr) -> Sequence[Expr]:
    """The operands that its value is computed from."""
    return expr.operands[:1] if expr.op == "overridden" else expr.operands


def ordered(roots: Iterable[Expr], parts: Callable[[Expr], Sequence[Expr]] = needed_by) -> list[Expr]:
    """Every expression under `roots` once, each after its `parts`."""
    done: dict[Expr, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, has_its_parts = stack.pop()
        if has_its_parts:
            done[expr] = None
        elif expr not in done:
            stack.append((expr, True))
            stack += [(each, False) for each in reversed(parts(expr))]
    return list(done)


def runtime_part(index: int, dtype: DType, part: int | None = None) -> Expr:
    """One of a ring's `runtime` numbers, or the address, the length or the step of a table."""
    return node("runtime", dtype, (), (index, part))


def symbols_in(exprs: Iterable[Expr]) -> set[Expr]:
    """The symbols that the values of `exprs` are computed from, with those of `runtime` numbers."""
    return {each for each in ordered(exprs) if each.op == "symbol" or (each.op == "runtime" and each.detail[1] is None)}
