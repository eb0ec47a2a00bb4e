"""Tells whether the terms of an expression cancel, by multiplying it out as if its numbers were exact."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict

from .expressions import Expr, ordered

Powers = frozenset[tuple[Expr, int]]
Polynomial = dict[Powers, float]

_MOST_TERMS = 32  # a larger part counts as one unknown
_ONE: Powers = frozenset()


def cancels(expr: Expr) -> bool:
    """Whether it is 0 wherever all its parts are finite. It may say no although that is so."""
    found: dict[Expr, Polynomial] = {}
    for each in ordered([expr]):
        own = _multiplied_out(each, [found[operand] for operand in each.operands])
        found[each] = {frozenset({(each, 1)}): 1} if own is None or len(own) > _MOST_TERMS else own
    return not found[expr]


def _multiplied_out(expr: Expr, operands: list[Polynomial]) -> Polynomial | None:
    if expr.op == "number":
        return _summed([(_ONE, expr.detail)])
    if expr.op == "call" and expr.detail == "exp" and not operands[0]:
        return {_ONE: 1}
    if expr.op in ("fadd", "fsub", "fneg"):
        sign, (*first, last) = 1 if expr.op == "fadd" else -1, [list(each.items()) for each in operands]
        return _summed([*itertools.chain(*first), *[(powers, sign * factor) for powers, factor in last]])
    if expr.op == "fdiv" and len(operands[1]) == 1:
        ((powers, factor),) = operands[1].items()
        return _product(operands[0], {frozenset({(base, -power) for base, power in powers}): 1 / factor})
    return _product(*operands) if expr.op in ("fmul", "times") else None


def _summed(terms: list[tuple[Powers, float]]) -> Polynomial:
    total: Polynomial = defaultdict(float)
    for powers, factor in terms:
        total[powers] += factor
    return {powers: factor for powers, factor in total.items() if factor}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    def joined(one: Powers, other: Powers) -> Powers:
        powers = Counter(dict(one))
        powers.update(dict(other))
        return frozenset([each for each in powers.items() if each[1]])

    return _summed([(joined(x, y), a[x] * b[y]) for x in a for y in b])
