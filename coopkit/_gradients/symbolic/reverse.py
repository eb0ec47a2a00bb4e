"""Reverse-mode differentiation of expressions."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .expressions import Expr, is_inexact, number, ordered, value_of
from .folding import arithmetic, compare, convert, either, negative, plus, select, times
from .slopes import slopes_of


def sources_of(expr: Expr) -> Sequence[Expr]:
    """What a cotangent of `expr` may go on to."""
    if expr.op == "overridden":
        return expr.operands[1:]
    if expr.op == "field":
        return expr.operands[0].detail.sources(expr.operands[0].operands, expr.detail)
    return [each for each in expr.operands if is_inexact(each)]


def pull_back(outputs: Sequence[Expr], cotangents: Sequence[Expr], inputs: Sequence[Expr]) -> tuple[Expr, ...]:
    """For each input, the sum over the outputs of the cotangent times the derivative. Integers and bools get 0.

    Raises `RingError` if that needs a derivative which is not known.
    """
    seeds = [pair for pair in zip(outputs, cotangents, strict=True) if is_inexact(pair[0])]
    ends = {each for each in inputs if is_inexact(each)}
    order = ordered([output for output, _ in seeds], lambda expr: () if expr in ends else sources_of(expr))
    varying = set(ends)
    for expr in order:
        unpacks = expr.op == "field" and expr.operands[0].detail.graph.results[expr.detail].unpacks
        if unpacks or any(each in varying for each in sources_of(expr)):
            varying.add(expr)

    totals: dict[Expr, Expr] = {}
    by_result: dict[Expr, dict[int, Expr]] = {}  # an override takes the cotangents of all its results at once

    def accumulate(expr: Expr, cotangent: Expr) -> None:
        if expr in varying and value_of(cotangent) != 0:
            cotangent = convert(cotangent, expr.dtype.computed)
            totals[expr] = plus(totals[expr], cotangent) if expr in totals else cotangent

    for output, cotangent in seeds:
        accumulate(output, cotangent)
    for expr in reversed(order):
        shares: Sequence[Expr] = ()
        if expr in by_result:
            shares = expr.detail.pull_back(expr.operands, by_result[expr], varying)
        elif expr in totals and expr not in ends and value_of(totals[expr]) != 0:
            if expr.op == "overridden":
                by_result.setdefault(expr.operands[1], {})[expr.detail] = totals[expr]
            else:
                shares = _shares(expr, totals[expr], varying)
        for operand, share in zip(expr.operands, shares):
            accumulate(operand, share)
    return tuple(convert(totals[each], each.dtype) if each in totals else number(0, each.dtype) for each in inputs)


def _shares(expr: Expr, cotangent: Expr, varying: Collection[Expr]) -> Sequence[Expr]:
    """What each operand gets of the cotangent."""
    op, a, b = expr.op, expr.operands[0], expr.operands[-1]
    zero = number(0, cotangent.dtype)
    if op == "field":
        raise a.detail.refusal(expr.detail)
    if op in ("convert", "fadd"):
        return cotangent, cotangent
    if op == "fsub":
        return (zero, zero) if a is b else (cotangent, negative(cotangent))
    if op == "fneg":
        return (negative(cotangent),)
    if op in ("fmul", "times"):
        return times(cotangent, b), times(cotangent, a)
    if op == "fdiv":
        by_dividend = times(cotangent, arithmetic("fdiv", number(1, b.dtype), b))
        return by_dividend, negative(times(by_dividend, expr)) if b in varying else zero
    if op == "select":
        return zero, select(a, cotangent, zero), select(a, zero, cotangent)
    if op in ("max", "min"):
        first_wins = either(compare("oge" if op == "max" else "ole", a, b), compare("une", a, a))
        return select(first_wins, cotangent, zero), select(first_wins, zero, cotangent)
    assert op == "call", op
    return [times(cotangent, slope) for slope in slopes_of(expr)]
