"""Decides which side `min`, `max` and `abs` take at a tie. Only slopes change, and never a value.

A smooth function may be spelled with kinks that cancel, as `max(a, b) + log1p(exp(-abs(a - b)))` is. Its slope at a
tie is right only if all of those kinks agree on which of the two operands is the larger.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._dtypes import float64
from .expressions import Expr, number, ordered, value_of
from .folding import arithmetic, build, compare, select
from .reverse import sources_of

Pair = tuple[Expr, Expr]

_ZERO = number(0, float64)
# For each of LLVM's orderings, whether it treats a tie as if its first operand were the larger.
_FIRST_IS_LARGER = {"ge": True, "lt": True, "gt": False, "le": False}


def with_settled_ties(outputs: Sequence[Expr], earlier: Sequence[Expr]) -> list[Expr]:
    """`earlier` are the inputs of `add` that come from the earlier item, which wins the tie of a lone kink."""
    return _with_agreeing_kinks(_with_earlier_first(outputs, earlier))


def _with_earlier_first(outputs: Sequence[Expr], earlier: Sequence[Expr]) -> list[Expr]:
    from_earlier = set(earlier)
    rebuilt: dict[Expr, Expr] = {}
    for expr in ordered(outputs):
        operands = expr.operands
        if any(each in from_earlier for each in sources_of(expr)):
            from_earlier.add(expr)
        if expr.op in ("max", "min") and operands[1] in from_earlier and operands[0] not in from_earlier:
            operands = operands[::-1]
        rebuilt[expr] = build(expr.op, expr.dtype, [rebuilt[each] for each in operands], expr.detail)
    return [rebuilt[each] for each in outputs]


def _plain(expr: Expr) -> Expr:
    """The same number, in a form that does not depend on the dtype that it was widened to."""
    if (value := value_of(expr)) is not None:
        return number(value + 0.0, float64)
    is_widened = expr.op == "convert" and expr.operands[0].dtype.size < expr.dtype.size
    return _plain(expr.operands[0]) if is_widened else expr


def _compared(a: Expr, b: Expr) -> Pair:
    """Two numbers whose difference is `a - b`. So `x - y` against 0 gives the same pair as `x` against `y`."""
    a, b = _plain(a), _plain(b)
    if a is _ZERO and b is not _ZERO:
        return _compared(b, a)[::-1]
    if b is _ZERO and a.op == "fsub":
        return _compared(*a.operands)
    if b is _ZERO and a.op == "fneg":
        return _compared(b, a.operands[0])
    if b is _ZERO and a.op == "fadd" and (added := value_of(a.operands[1])) is not None:
        return _compared(a.operands[0], number(-added, float64))
    return a, b


def _is_abs(expr: Expr) -> bool:
    return expr.op == "call" and expr.detail == "fabs"


def _operands_of_kink(expr: Expr) -> Pair | None:
    if expr.op in ("max", "min") and expr.dtype.kind == "f":
        return _compared(*expr.operands)
    return _compared(expr.operands[0], _ZERO) if _is_abs(expr) else None


def _larger_at_ties(exprs: Sequence[Expr]) -> dict[frozenset[Expr], Expr]:
    """For each pair of numbers at whose tie several kinks meet, the one that counts as the larger."""
    kinks: dict[frozenset[Expr], list[tuple[Expr, Pair]]] = {}
    by_branches: dict[frozenset[Expr], set[Expr]] = {}
    picked_by_branch: set[frozenset[Expr]] = set()  # as in `a if a > b else b`, which is a `max` spelled out
    for expr in exprs:
        if pair := _operands_of_kink(expr):
            kinks.setdefault(frozenset(pair), []).append((expr, pair))
        elif expr.op == "fcmp" and expr.detail[1:] in _FIRST_IS_LARGER:
            pair = _compared(*expr.operands)
            by_branches.setdefault(frozenset(pair), set()).add(pair[not _FIRST_IS_LARGER[expr.detail[1:]]])
        elif expr.op == "select" and expr.dtype.kind == "f":
            picked_by_branch.add(frozenset(_compared(*expr.operands[1:])))
    larger = {}
    for tie, meeting in kinks.items():
        sides = by_branches.get(tie, set())
        if len(sides) == 1 and (len(meeting) > 1 or _is_abs(meeting[0][0]) or tie in picked_by_branch):
            (larger[tie],) = sides  # a branch keeps its own side, so the kinks follow it
        elif len(meeting) > 1:
            leader, pair = min(meeting, key=lambda each: ("max", "min", "call").index(each[0].op))
            larger[tie] = pair[leader.op == "min"]
    return larger


def _with_agreeing_kinks(outputs: Sequence[Expr]) -> list[Expr]:
    exprs = ordered(outputs)
    larger, rebuilt = _larger_at_ties(exprs), dict[Expr, Expr]()
    for expr in exprs:
        operands = [rebuilt[each] for each in expr.operands]
        made = build(expr.op, expr.dtype, operands, expr.detail)
        if (pair := _operands_of_kink(expr)) and frozenset(pair) in larger:
            first_is_larger = pair[0] is larger[frozenset(pair)]
            if _is_abs(expr):
                made = _abs_with_side(made, operands[0], first_is_larger)
            elif first_is_larger != (expr.op == "max"):  # the first operand wins a tie
                made = build(expr.op, expr.dtype, operands[::-1], expr.detail)
        rebuilt[expr] = made
    return [rebuilt[each] for each in outputs]


def _abs_with_side(size: Expr, x: Expr, rises: bool) -> Expr:
    """`size`, which is `abs(x)`, with a slope of 1 or -1 at 0. Adding 0 turns -0.0 into 0.0."""
    side = arithmetic("fadd", x if rises else arithmetic("fneg", x), number(0, x.dtype))
    return select(compare("oeq", x, 0), side, size)
