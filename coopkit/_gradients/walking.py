"""The formulas of `step.py`, for a thread that walks some lines on from a checkpoint, and then back.

For a ring with `fastmath` they are rearranged, so that what the thread's lines or steps share is worked out once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._compiler.cache import remembered
from .._dtypes import float32
from .._operands.line_tiles import total_of
from .._stage import Bool, State, Value, constant, where
from .formulas import Exprs, Formulas, named
from .step import Case, Step, step_of
from .symbolic import Expr, number, ordered, symbols_in
from .symbolic.expressions import node


class Pattern(NamedTuple):
    """How a call's arrays repeat, by their names."""

    constant: tuple[str, ...] = ()  # along a line
    shared: tuple[str, ...] = ()  # by a thread's lines
    summed: tuple[str, ...] = ()  # the gradients that are summed over those


def carried_by(step: Step) -> list[str]:
    """The fields of `before` that a walk back reads, and those that it takes to work them out."""
    after, names, found = (
        named("before", step.after),
        set[str](),
        step.needs([*step.passed_on, *step.gradients.values()]),
    )
    while names != (names := names | (found & after.keys())):
        found = step.needs([after[name] for name in names])
    return [name for name in after if name in names]


def _reads_only(expr: Expr, names: Sequence[str]) -> bool:
    return all(each.op == "runtime" or each.detail in names for each in symbols_in([expr]))


def _quickened(exprs: Exprs, constants: Sequence[str], keeps_zeros: bool) -> Exprs:
    """A `times` becomes a product unless a choice may have made its cotangent 0, and `exp` scales a constant once."""
    done: dict[Expr, Expr] = {}
    chosen: set[Expr] = set()
    for expr in ordered(exprs, lambda each: each.operands):
        operands = tuple([done[each] for each in expr.operands])
        if expr.op == "select" or not chosen.isdisjoint(expr.operands[: 1 if expr.op == "times" else None]):
            chosen.add(expr)
        op = "fmul" if expr.op == "times" and not (keeps_zeros or expr in chosen) else expr.op
        done[expr] = node(op, expr.dtype, operands, expr.detail)
        if (op, expr.detail, expr.dtype) == ("call", "exp", float32) and operands[0].op == "fmul":
            varying, fixed = sorted(operands[0].operands, key=lambda each: _reads_only(each, constants))
            scaled = node("fmul", float32, (fixed, number(math.log2(math.e), float32)))
            done[expr] = node("call", float32, (node("fmul", float32, (varying, scaled)),), "exp2")
    return tuple([done[each] for each in exprs])


def _terms(expr: Expr, shared: Sequence[str]) -> list[tuple[Expr, Expr | None]]:
    """Those of a sum, each with any factor that the lines share."""
    if expr.op == "fadd":
        return [term for each in expr.operands for term in _terms(each, shared)]
    if expr.op == "fmul":
        own, factor = sorted(expr.operands, key=lambda each: _reads_only(each, shared))
        return [(own, factor) if _reads_only(factor, shared) else (expr, None)]
    return [(expr, None)]


class Walking(Formulas):
    """With `knows_after`, the way back is given the carried fields after each turn too, as `total`."""

    def __init__(self, case: Case, pattern: Pattern, knows_after: bool) -> None:
        super().__init__((case, pattern, knows_after))
        self.step, self._arguments = step_of(case), (pattern, knows_after)
        step, self.carried = self.step, carried_by(self.step)
        self._known = [name.replace("before", "total") for name in self.carried if knows_after and not case.exclusive]
        forwards = step.spelled_out([named("before", step.after)[name] for name in self.carried])
        backwards = step.spelled_out([*step.passed_on, *step.gradients.values()], but=self._known)
        if case.ring.fastmath:
            forwards, backwards = (_quickened(each, pattern.constant, case.may_skip) for each in (forwards, backwards))
        self._forwards, self._passed_on = forwards, backwards[: len(step.live)]
        self.gradients = dict(zip(step.gradients, backwards[len(step.live) :]))
        self._terms = {
            name: _terms(each, pattern.shared)
            for name, each in self.gradients.items()
            if case.ring.fastmath and name in pattern.summed
        }
        self._by_line = [self._terms.get(name, [(each, None)]) for name, each in self.gradients.items()]
        self.reads = self.needs([*forwards, *backwards]) | step.scan_needs

    def __repr__(self) -> str:
        return self.key

    @property
    def after_first(self) -> Walking:
        """The same, for an item that is known to have another before it."""
        return walking_of(self.step.case._replace(has_initial=True), *self._arguments)

    def zero(self) -> State:
        ring = self.step.case.ring
        zero = named("before", [*map(constant, ring.zero_numbers or (), ring.field_dtypes)])
        return tuple(zero[name] for name in self.carried)

    def carry(self, values: Mapping[str, Value]) -> State:
        """The carried fields after this turn."""
        return self.evaluate(self._forwards, values)

    def _going_back(self) -> list[Expr]:
        return [*self._passed_on, *[own for terms in self._by_line for own, _ in terms]]

    def nothing(self) -> State:
        """Stands for what `turn_back` gives."""
        return tuple(constant(0, each.dtype) for each in self._going_back())

    def turn_back(self, values: Mapping[str, Value], after: State, later: State) -> State:
        """The cotangent that it passes on, and then the terms of one line's gradients."""
        cotangents = {f"later{k}": each for k, each in zip(self.step.live, later)}
        return self.evaluate(self._going_back(), {**values, **dict(zip(self._known, after)), **cotangents})

    def joined(
        self, values: Mapping[str, Value], terms: Sequence[State], exist: Sequence[Bool]
    ) -> list[dict[str, Value]]:
        """Each line's gradients, from its terms. Of one that is summed over the lines, the first may have it all."""
        outputs, columns = [dict[str, Value]() for _ in terms], iter(zip(*terms))
        for name, gradient in self.gradients.items():
            own = list(next(columns)) if name not in self._terms else [constant(-0.0, gradient.dtype)] * len(terms)
            for _, factor in self._terms.get(name, ()):
                total = total_of([where(on, each, -0.0) for on, each in zip(exist, next(columns))])
                own[0] += total * self.evaluate([factor], values)[0] if factor else total
            for each, value in zip(outputs, own):
                each[name] = value
        return outputs


walking_of = remembered(Walking)
