"""The same maps as in `affine_maps.py`, for a large state, whose Jacobian has far more entries than it has fields.

A *stretch* of items takes the total before it to `add(before, total)`. The Jacobian of that is never formed: the
stretch keeps the two operands, and pulls a cotangent back through their `add`. That could settle a tie as the loop
would not, so it serves only an `add` that has no kinks.
"""

from __future__ import annotations

from .._dtypes import DTypes, bool_
from .._stage import State, where
from .formulas import Formulas, given, given_fields, named, pulled
from .step import Step
from .symbolic import symbolic_ring


class Stretches(Formulas):
    """A state is whether it holds an item, the fields of `before` that matter, its total, and then `v`.

    The stretch on the left is the later one.
    """

    def __init__(self, step: Step) -> None:
        super().__init__(step.key)
        fields, self._live, self._order = step.case.ring.field_dtypes, step.live, -1 if step.case.flips else 1
        before, total = given_fields("before", fields), given_fields("state", fields)
        self._added = symbolic_ring(step.case.ring).add(*(before, total)[:: self._order])
        back = pulled(self._added, step.later, before)
        self._back = [back[k] for k in step.live]
        self._kept = [each.detail for each in before if each.detail in self.needs(self._back)]
        self.formulas = [
            step.is_kept,
            *[given(name, fields[int(name[6:])]) for name in self._kept],
            *step.state,
            *step.own,
        ]
        self.dtypes: DTypes = (bool_, *[each.dtype for each in self.formulas[1:]])
        self.identity, self.entry_count = [0] * len(self.dtypes), len(self.dtypes) - len(step.live)
        self._totals = slice(1 + len(self._kept), self.entry_count)

    def state_of(self, values: State) -> State:
        return values

    def applied(self, state: State, vector: State) -> State:
        values = dict(zip(self._kept, state[1:])) | named("state", state[self._totals])
        values |= {f"later{k}": each for k, each in zip(self._live, vector)}
        return where(state[0], self.evaluate(self._back, values), vector)  # type: ignore[no-any-return]

    def compose(self, first: State, second: State) -> State:
        count, totals = self.entry_count, self._totals
        both = self.evaluate(self._added, named("before", second[totals]) | named("state", first[totals]))
        entries = where(second[0], (*second[: totals.start], *where(first[0], both, second[totals])), first[:count])
        return *entries, *[x + y for x, y in zip(self.applied(second, first[count:]), second[count:])]
