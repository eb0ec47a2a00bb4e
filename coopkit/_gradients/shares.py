"""Formulas for a reduction in which an item's gradient follows from that item and its line's total alone.

That holds if each field that has a cotangent is of a kind in `adding.py`, or has an accumulator that states the share.
Beside the values that `step.py` lists, they read the item's `place` in its line, and the parts of the line's total
that `totals.py` lists.
"""

from __future__ import annotations

from .._compiler.cache import remembered
from .._dtypes import bool_
from .adding import adding_of
from .formulas import Exprs, Formulas, given, given_fields, is_zero, named, only_if, present, pulled, zeros_like
from .step import Case, learnt_values, lifted_item, through_finish
from .symbolic import TRUE, Expr, cancels, compare, needed_by, number, ordered, plus, substituted, symbolic_ring

PLACE_OF_INITIAL, NO_WINNER = -1, -2
PARTS_OF_TOTALS = ("before", "precise", "has_before", "winner")


def _total(case: Case) -> tuple[Exprs, Exprs]:
    """A line's total as it is added up, and in the ring's own fields."""
    precise = given_fields("precise", case.ring.precise_dtypes)
    return precise, symbolic_ring(case.ring).narrowed(precise)


class Finishing(Formulas):
    """From the cotangents of the results to that of the total, `later`, and to those of the `runtime` values."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        ring, self.case = symbolic_ring(case.ring), case
        total, learnt = given_fields("before", case.ring.field_dtypes), learnt_values(ring, case.wanted)
        shown = present(given_fields("shown", case.ring.outputs), case.shown)
        later, others = through_finish(ring, total, shown, learnt, given("has_before", bool_))
        found = {name: each for name, each in (named("later", later) | others).items() if not is_zero(each)}
        self.gradients = dict(zip(found, substituted([*found.values()], dict(zip(total, _total(case)[1])))))
        self.later = tuple(self.gradients.get(f"later{k}", zero) for k, zero in enumerate(zeros_like(total)))


finishing_of = remembered(Finishing)


class ByLine(Formulas):
    """What is worked out once for each line: costly parts of the items' formulas, and gradients by way of `finish`."""

    def __init__(self, case: Case, values: dict[str, Expr]) -> None:
        super().__init__(case)
        self.case, self.gradients = case, values


class Sharing(Formulas):
    """`gradients` has the items' gradients if `is_possible`. They read the values of `by_line` too."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        ring, finishing, self.case = symbolic_ring(case.ring), finishing_of(case), case
        lifted, operands = lifted_item(ring, case)
        self._leaves = leaves = operands | learnt_values(ring, case.wanted)
        later, by_finish = finishing.later, {name: finishing.gradients.get(name) for name in leaves}
        self._line_values: dict[Expr, Expr] = {}  # by their symbols
        shares = self._shares(lifted, self._hoisted(later)) if case.combines else later
        self.is_possible = shares is not None
        if shares is not None:
            is_kept = given("is_kept", bool_) if case.may_skip else TRUE
            found = only_if(is_kept, pulled(lifted, shares, list(leaves.values())))
            self.gradients = dict(zip(leaves, self._hoisted(found)))
        read = self.needs()
        values = {symbol.detail: each for symbol, each in self._line_values.items() if symbol.detail in read}
        self.by_line = ByLine(case, values | {name: each for name, each in by_finish.items() if each})

    def _hoisted(self, exprs: Exprs) -> Exprs:
        """With a symbol for each costly part that is the same for a whole line."""
        if not (self.case.combines and self.case.lifts):
            return exprs
        symbols = {}
        for each in _costly_by_line(exprs):
            symbols[each] = symbol = given(f"line{len(self._line_values)}", each.dtype)
            (self._line_values[symbol],) = substituted([each], self._line_values)
        return substituted(exprs, symbols)

    def _shares(self, state: Exprs, later: Exprs) -> Exprs | None:
        """The cotangent of an item's state."""
        case, adding, (precise, total) = self.case, adding_of(self.case.ring), _total(self.case)
        stated = symbolic_ring(case.ring).stated_shares(state, precise, later)
        shares, to_winner, by_slope = (list(zeros_like(later)) for _ in range(3))
        for k, cotangent in enumerate(later):
            if stated[k] is not None or is_zero(cotangent):
                shares[k] = stated[k] or cotangent
            else:
                (to_winner if k in adding.winners else shares if adding.sums(k) else by_slope)[k] = cotangent
        if others := [k for k, each in enumerate(by_slope) if not is_zero(each)]:
            if (found := adding.by_slope(tuple(by_slope), state, total)) is None:
                return None
            for k, extra in enumerate(found[1]):
                if not is_zero(extra) and self._varies(state[k]) and adding.has_kink_at_winner(k, others):
                    return None
            shares, to_winner = list(map(plus, shares, found[0])), list(map(plus, to_winner, found[1]))
        for k, name in adding.winners.items():
            if cancels(*substituted([to_winner[k]], self._line_values)):  # as a softmax does not depend on its peak
                continue
            has_won = compare("eq", given(name, case.places), given("place", case.places))
            shares[k] = plus(shares[k], only_if(has_won, [to_winner[k]])[0])
        return tuple(shares)

    def _varies(self, field: Expr) -> bool:
        return not all(map(is_zero, pulled([field], [number(1, field.dtype)], list(self._leaves.values()))))


sharing_of = remembered(Sharing)


def _costly_by_line(exprs: Exprs) -> list[Expr]:
    """The largest parts that are the same for a whole line, if they take more than a few instructions."""
    is_costly: dict[Expr, bool] = {}  # it has only those that are the same for a whole line
    order = ordered(exprs)
    for expr in order:
        parts = needed_by(expr)
        is_of_item = expr.op == "symbol" and not expr.detail.startswith(("shown", "line", *PARTS_OF_TOTALS))
        if not is_of_item and all(each in is_costly for each in parts):
            is_slow = expr.op in ("fdiv", "opaque") or (expr.op == "call" and expr.detail != "fabs")
            is_costly[expr] = is_slow or any(is_costly[each] for each in parts)
    uses = [*exprs, *[each for expr in order if expr not in is_costly for each in needed_by(expr)]]
    reads_line = [each for each in dict.fromkeys(uses) if any(part.op == "symbol" for part in ordered([each]))]
    return [each for each in reads_line if is_costly.get(each)]
