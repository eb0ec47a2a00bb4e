"""The derivative of one turn of the sequential loop, as formulas.

The turn is `after = add(before, lift(mul(weight, x)))`, and a scan shows `finish(after)`, or if it is exclusive
`finish(before)`. These are the values that the formulas may need, each followed by the number of a field:

| Name | Value |
|---|---|
| `x`, `weight`, `position` | The item |
| `before` | The total of the items before it |
| `shown` | The cotangent of what a scan shows here |
| `later` | The cotangent of `after`, from all later turns |
| `is_kept` | Whether the item counts |
| `has_before` | Whether `before` holds anything. If not it is `zero`, which must never win a tie. |

A gradient goes by the name of its operand: `x`, `weight` or `runtime`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from .._compiler.cache import remembered
from .._dtypes import DTypes, bool_, int64
from .._ring import BoundRing
from .formulas import Exprs, Formulas, is_zero, pulled, zeros_like
from .symbolic import Expr, SymbolicRing, both, is_finite, negation, number, plus, select, symbolic_ring

_TRUE = number(True, bool_)


class Case(NamedTuple):
    """All that the formulas depend on."""

    ring: BoundRing
    wanted: tuple[str, ...]
    weights: DTypes = ()
    shown: tuple[bool, ...] = ()  # which results of a scan have a cotangent
    seeded: tuple[bool, ...] = ()  # which fields of the last total have one
    exclusive: bool = False
    may_skip: bool = False  # whether some items may not count
    has_initial: bool = False
    combines: bool = True  # if not, each item stands alone and `add` is never used
    finishes: bool = True  # if not, a scan shows its totals as they are
    flips: bool = False  # whether each item goes on the left of the total before it


def _learnt(ring: SymbolicRing, wanted: Sequence[str]) -> dict[str, Expr]:
    return {f"runtime{k}": each for k, each in enumerate(ring.runtime) if each is not None and f"runtime{k}" in wanted}


def _present(symbols: Exprs, are_present: Sequence[bool]) -> Exprs:
    flags = are_present or [False] * len(symbols)
    return tuple(each if flag else zero for each, flag, zero in zip(symbols, flags, zeros_like(symbols), strict=True))


def _only_if(condition: Expr, values: Sequence[Expr]) -> Exprs:
    return tuple(select(condition, each, zero) for each, zero in zip(values, zeros_like(values)))


def _through_finish(
    ring: SymbolicRing, total: Exprs, shown: Exprs, learnt: dict[str, Expr], has_items: Expr
) -> tuple[Exprs, dict[str, Expr]]:
    """The cotangents of a total and of the runtime values. A total of nothing, such as 0 / 0, gives them no NaN."""
    found = pulled(ring.finish(total), shown, [*total, *learnt.values()])
    by_name = {
        name: _only_if(negation(both(negation(has_items), negation(is_finite(each)))), [each])[0]
        for name, each in zip(learnt, found[len(total) :])
    }
    return found[: len(total)], by_name


class Finishing(Formulas):
    """For a reduction, which shows only its last total: here that is `before`."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        ring, self.case = symbolic_ring(case.ring), case
        total, shown = self.fields("before", case.ring.field_dtypes), self.fields("shown", case.ring.outputs)
        cotangents, self.gradients = _through_finish(
            ring, total, _present(shown, case.shown), _learnt(ring, case.wanted), self.given("has_before", bool_)
        )
        self.gradients |= {f"later{k}": each for k, each in enumerate(cotangents) if not is_zero(each)}


class Joining(Formulas):
    """For a window, which shows `finish(add(before, state))`.

    If items may be skipped, `is_filled` and `is_kept` say whether each of the two holds any.
    """

    def __init__(self, case: Case) -> None:
        super().__init__()
        ring, fields, self.case = symbolic_ring(case.ring), case.ring.field_dtypes, case
        sides = before, state = self.fields("before", fields), self.fields("state", fields)
        has_before, has_state = self.given("has_before", bool_), _TRUE
        if case.may_skip:
            has_before, has_state = both(has_before, self.given("is_filled", bool_)), self.given("is_kept", bool_)
        flags = has_before, has_state
        added, learnt = ring.add(before, state), _learnt(ring, case.wanted)
        joined = [select(has_before, select(has_state, *each[:2]), each[2]) for each in zip(added, before, state)]
        shown = _present(self.fields("shown", case.ring.outputs), case.shown)
        has_items = negation(both(*map(negation, flags)))
        own, self.gradients = _through_finish(ring, self.define("total", joined), shown, learnt, has_items)
        for name, side, has_own, has_other in zip(("before", "state"), sides, flags, flags[::-1]):
            found = _only_if(has_own, [select(has_other, *each) for each in zip(pulled(added, own, side), own)])
            self.gradients |= {f"{name}{k}": each for k, each in enumerate(found) if not is_zero(each)}
        for name, each in zip(learnt, _only_if(both(*flags), pulled(added, own, list(learnt.values())))):
            self.gradients[name] = plus(self.gradients[name], each)


class Step(Formulas):
    """`jacobian` takes the cotangent of `after` to that of `before`, and `own` is the share of what is shown here.

    Both cover only the `live` fields. Without `has_before` the Jacobian means nothing, but has no item to reach.
    """

    def __init__(self, case: Case) -> None:
        super().__init__()
        ring, fields, self.case = symbolic_ring(case.ring), case.ring.field_dtypes, case
        x, weight = self.fields("x", case.ring.inputs), self.fields("weight", case.weights)
        self._before = before = self.fields("before", fields)
        self._is_kept = is_kept = self.given("is_kept", bool_) if case.may_skip else _TRUE
        is_sure = not case.combines or (case.has_initial and not case.may_skip)
        has_before = _TRUE if is_sure else self.given("has_before", bool_)
        learnt = _learnt(ring, case.wanted)

        lifted = ring.lift(x, self.given("position", int64), weight or None)
        state = self.define("state", lifted)
        self._added = added = ring.add(*(before, state)[:: -1 if case.flips else 1]) if case.combines else state
        self._finished = before if not case.finishes else ring.finish(before) if case.shown else ()
        own, by_finish = zeros_like(before), dict[str, Expr]()
        if any(case.shown):
            after = [select(is_kept, select(has_before, *each[:2]), each[2]) for each in zip(added, state, before)]
            total = self.define("total", before if case.exclusive else after)
            has_items = has_before if case.exclusive else negation(both(negation(has_before), negation(is_kept)))
            own = _present(self.fields("shown", case.ring.outputs if case.finishes else fields), case.shown)
            if case.finishes:
                own, by_finish = _through_finish(ring, total, own, learnt, has_items)

        columns = self._columns([k for k, each in enumerate(own) if not is_zero(each) or case.seeded[k]])
        self.live = sorted(columns)
        self.jacobian = [[columns[j][i] for j in self.live] for i in self.live]
        self.own = [own[k] for k in self.live]

        later = _present(self.fields("later", fields), [k in columns for k in range(len(fields))])
        of_after = later if case.exclusive else tuple(map(plus, later, own))
        by_add = pulled(added, of_after, [*state, *learnt.values()])
        of_state = [select(has_before, *each) for each in zip(by_add, of_after)]
        named = {f"{name}{k}": each for name, group in (("x", x), ("weight", weight)) for k, each in enumerate(group)}
        leaves = {name: each for name, each in named.items() if name in case.wanted} | learnt
        self.gradients = dict(zip(leaves, _only_if(is_kept, pulled(lifted, of_state, list(leaves.values())))))
        for name, each in zip(learnt, _only_if(both(is_kept, has_before), by_add[len(state) :])):
            self.gradients[name] = functools.reduce(
                plus, [self.gradients[name], by_finish.get(name, number(0, each.dtype)), each]
            )

    def _columns(self, starts: list[int]) -> dict[int, Exprs]:
        """The Jacobian's column for each field that a cotangent can reach from `starts`."""
        columns: dict[int, Exprs] = {}
        while starts:
            if (field := starts.pop()) not in columns:
                unit = tuple(number(int(k == field), each.dtype) for k, each in enumerate(self._before))
                through_add = pulled(self._added, unit, self._before)
                columns[field] = tuple(select(self._is_kept, *each) for each in zip(through_add, unit))
                starts += [k for k, each in enumerate(columns[field]) if not is_zero(each)]
        return columns

    def result_of(self, field: int) -> int | None:
        """Which result of a scan is this field of its total, unchanged."""
        return next((k for k, each in enumerate(self._finished) if each is self._before[field]), None)

    @functools.cached_property
    def scan_needs(self) -> set[str]:
        return self.needs([*itertools.chain(*self.jacobian), *self.own, *self.gradients.values()])

    @functools.cached_property
    def may_round_before(self) -> bool:
        """If `add` is linear in `before`, rounding that gives an error of the same size, which does not spread."""
        return not any(name.startswith("before") for name in self.needs([*itertools.chain(*self.jacobian), *self.own]))

    @functools.cached_property
    def stands_alone(self) -> bool:
        """Whether every item's gradient follows from that item and the last total's cotangent, as in a sum."""
        if not self.case.combines:
            return True
        size = range(len(self.live))
        is_identity = all(self.jacobian[i][j] is number(int(i == j), self.own[i].dtype) for i in size for j in size)
        needs = self.needs(list(self.gradients.values()))
        return is_identity and not any(self.case.shown) and not any("before" in name for name in needs)


finishing_of, joining_of, step_of = remembered(Finishing), remembered(Joining), remembered(Step)
