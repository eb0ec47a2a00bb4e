"""What `add` does with each field, as far as that tells an item's share of a total's cotangent.

| `add` | An item's share |
|---|---|
| Sums the field | All of it |
| Picks it from one operand, as `max` does | All of it if the item is the *winner*, and otherwise none |
| Has the same slope in either operand, a function of that operand and the sum | That slope, at the item and the total |

The last holds of `hypot`, whose slope is `a / hypot(a, b)`: by associativity the slopes of all the steps between an
item and the total multiply to just that. It also holds of a sum that is scaled by a picked field, as an online
softmax's is by its peak. The winner of that field then gets the slope of the total in its own scale too.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._compiler.cache import remembered
from .._ring import BoundRing
from .formulas import Exprs, Formulas, given_fields, is_zero, pulled, zeros_like
from .symbolic import Expr, compare, number, ordered, substituted, symbolic_ring

_KINKS = ("fcmp", "max", "min", "fabs", "copysign")


def _candidates(expr: Expr) -> Exprs:
    """The values that `expr` picks one of."""
    return expr.operands[-2:] if expr.op in ("select", "max", "min") else ()


class Adding(Formulas):
    """`added` is the sum of the states `earlier` and `other`.

    Fields that are picked alike have one winner, which goes by the first of them. `winners` has that name for each
    picked field, and `later_wins` has for each name the condition on which `other` is picked.
    """

    def __init__(self, ring: BoundRing) -> None:
        super().__init__(ring)
        self._ring, symbolic = ring, symbolic_ring(ring)
        self.earlier, self.other = (given_fields(side, ring.field_dtypes) for side in ("earlier", "other"))
        self.added = symbolic.add(self.earlier, self.other)
        self._runtime = [each for each in symbolic.runtime if each is not None]
        names: dict[Expr, str] = {}
        self.winners: dict[int, str] = {}
        for k, (added, *own) in enumerate(zip(self.added, self.earlier, self.other)):
            choices = [each for each in ordered([added], _candidates) if not _candidates(each)]
            if added.dtype.kind == "f" and set(own).issuperset(choices):
                (slope,) = pulled([added], [number(1, added.dtype)], own[1:])
                self.winners[k] = names.setdefault(compare("une", slope, 0), f"winner{k}")
        self.later_wins = {name: condition for condition, name in names.items()}

    def sums(self, field: int) -> bool:
        inputs, one = [*self.earlier, *self.other, *self._runtime], number(1, self.added[field].dtype)
        own = self.earlier[field], self.other[field]
        slopes = pulled([self.added[field]], [one], inputs)
        return all(slope is one if each in own else is_zero(slope) for each, slope in zip(inputs, slopes))

    def by_slope(self, cotangent: Exprs, state: Exprs, total: Exprs) -> tuple[Exprs, Exprs] | None:
        """For a `cotangent` of fields that are neither summed nor picked. None unless they are of the third kind.

        It gives the share of an item with this `state`, and what the winner of each field gets besides.
        """
        seeds = [not is_zero(each) for each in cotangent]
        own = given_fields("later", self._ring.field_dtypes)
        picked = {k: self.added[k] for k in self.winners if _candidates(self.added[k])}
        sides = [*self.earlier, *self.other]
        while True:
            marks = [each if seed else zero for each, seed, zero in zip(own, seeds, zeros_like(own))]
            found = pulled(self.added, marks, [*sides, *picked.values(), *self._runtime])
            # The chain rule leads through every field that these depend on, so it must be of one of the kinds too.
            reached = [
                seed or not (is_zero(slope) or k in self.winners or self.sums(k))
                for k, (seed, slope) in enumerate(zip(seeds, found))
            ]
            if reached == seeds:
                break
            seeds = reached
        known = dict(zip(own, cotangent)) | self._as_total(total)
        of_earlier = substituted(found[: len(own)], dict(zip(self.earlier, state)) | known)
        of_other = substituted(found[len(own) : len(sides)], dict(zip(self.other, state)) | known)
        if of_earlier != of_other or not all(map(is_zero, found[len(sides) + len(picked) :])):
            return None
        zero = map(number, self._ring.zero_numbers or (), self._ring.field_dtypes)
        of_picks = substituted(found[len(sides) :][: len(picked)], dict(zip(sides, (*total, *zero))) | known)
        extras = dict(zip(picked, of_picks))
        return of_other, tuple(extras.get(k, each) for k, each in enumerate(zeros_like(own)))

    def _as_total(self, total: Exprs) -> dict[Expr, Expr]:
        """An override works the sum out again, in the expressions that are under the overridden ones."""
        pairs = [pair for pair in zip(self.added, total) if pair[0].operands]
        return dict(pairs) | {added.operands[0]: own for added, own in pairs if added.op == "overridden"}

    def has_kink_at_winner(self, field: int, fields: Sequence[int]) -> bool:
        """Whether these fields compare the pick with an operand, so that their slope in it fails where the two meet."""
        pick, operands = self.added[field], {self.earlier[field], self.other[field]}
        for each in ordered([self.added[k] for k in fields], lambda expr: () if expr is pick else expr.operands):
            if each is not pick and (each.detail if each.op == "call" else each.op) in _KINKS:
                parts = ordered([each], lambda expr: () if expr is pick else expr.operands)
                if pick in parts and operands.intersection(parts):
                    return True
        return False


adding_of = remembered(Adding)
