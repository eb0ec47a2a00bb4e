"""Formulas for a reduction in which an item's gradient follows from that item and its line's total alone.

That holds if each field of the total that has a cotangent is of one of three kinds.

| `add` | An item's share of the cotangent |
|---|---|
| Sums the field | All of it |
| Picks it from one operand, as `max` does | All of it if the item is the *winner*, and otherwise none |
| Has an accumulator that states the share | What that gives |

Beside the values that `step.py` lists, they read the item's `place` in its line, and the parts of the line's total
that `totals.py` lists.
"""

from __future__ import annotations

from .._compiler.cache import remembered
from .._dtypes import bool_
from .formulas import Exprs, Formulas, is_zero, only_if, present, pulled
from .step import Case, learnt_values, lifted_item
from .symbolic import TRUE, Expr, compare, number, ordered, select, symbolic_ring

PLACE_OF_INITIAL, NO_WINNER = -1, -2


def _candidates(expr: Expr) -> Exprs:
    """The values that `expr` picks one of."""
    return expr.operands[-2:] if expr.op in ("select", "max", "min") else ()


class Sharing(Formulas):
    """`gradients` has the items' gradients if `is_possible`.

    `later_wins` has a condition for each choice that `add` makes, on its operands `earlier` and `other`.
    """

    def __init__(self, case: Case) -> None:
        super().__init__()
        ring, fields, self.case = symbolic_ring(case.ring), case.ring.field_dtypes, case
        lifted, operands = lifted_item(self, ring, case)
        state, learnt = self.define("state", lifted), learnt_values(ring, case.wanted)
        later = present(self.fields("later", fields), case.seeded)
        self.later_wins: list[Expr] = []
        self.gradients: dict[str, Expr] = {}
        shares: list[Expr | None] = list(later)
        if case.combines:
            self._sides = self.fields("earlier", fields), self.fields("other", fields)
            precise = self.fields("precise", case.ring.precise_dtypes)
            added, stated = ring.add(*self._sides), ring.stated_shares(state, precise, later)
            for k, own in enumerate(stated):
                shares[k] = own or self._share(k, added[k], later[k], tuple(learnt.values()))
        found = [each for each in shares if each is not None]
        self.is_possible = len(found) == len(shares)
        if self.is_possible:
            leaves, is_kept = operands | learnt, self.given("is_kept", bool_) if case.may_skip else TRUE
            self.gradients = dict(zip(leaves, only_if(is_kept, pulled(lifted, found, list(leaves.values())))))

    def _share(self, field: int, added: Expr, cotangent: Expr, learnt: Exprs) -> Expr | None:
        """None if `add` neither sums nor picks the field."""
        if is_zero(cotangent):
            return cotangent
        (earlier, other), one = self._sides, number(1, added.dtype)
        own, inputs = {earlier[field], other[field]}, (*earlier, *other, *learnt)
        slopes = dict(zip(inputs, pulled([added], [one], inputs)))
        if all(slope is one if each in own else is_zero(slope) for each, slope in slopes.items()):
            return cotangent
        if not own.issuperset(each for each in ordered([added], _candidates) if not _candidates(each)):
            return None
        if (wins := compare("une", slopes[other[field]], 0)) not in self.later_wins:
            self.later_wins.append(wins)
        winner = self.given(f"winner{self.later_wins.index(wins)}", self.case.places)
        return select(
            compare("eq", winner, self.given("place", self.case.places)), cotangent, number(0, cotangent.dtype)
        )


sharing_of = remembered(Sharing)
