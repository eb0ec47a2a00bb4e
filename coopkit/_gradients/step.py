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

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from .._compiler.cache import remembered
from .._dtypes import DType, DTypes, bool_, int32, int64
from .._ring import BoundRing, RingError
from .formulas import Exprs, Formulas, given, given_fields, is_zero, named, only_if, present, pulled, zeros_like
from .symbolic import (
    TRUE,
    Expr,
    SymbolicRing,
    both,
    compare,
    either,
    is_finite,
    negation,
    number,
    plus,
    select,
    symbolic_ring,
)
from .symbolic.expressions import ordered

_MOST_SMALL_FLOATS = 8  # of a state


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
    lifts: bool = True  # if not, the items are states
    places: DType = int32  # holds the place of any item in its line

    def of_initial(self, wanted: Sequence[str]) -> Case:
        """The initial state is one more item, which is not lifted."""
        return self._replace(wanted=tuple(wanted), weights=(), may_skip=False, lifts=False)


def learnt_values(ring: SymbolicRing, wanted: Sequence[str]) -> dict[str, Expr]:
    return {f"runtime{k}": each for k, each in enumerate(ring.runtime) if each is not None and f"runtime{k}" in wanted}


def lifted_item(ring: SymbolicRing, case: Case) -> tuple[Exprs, dict[str, Expr]]:
    """An item's state, and those of its operands whose gradients are wanted."""
    x = given_fields("x", case.ring.inputs if case.lifts else case.ring.field_dtypes)
    weight = given_fields("weight", case.weights)
    lifted = ring.lift(x, given("position", int64), weight or None) if case.lifts else x
    operands = named("x", x) | named("weight", weight)
    return lifted, {name: each for name, each in operands.items() if name in case.wanted}


def through_finish(
    ring: SymbolicRing, total: Exprs, shown: Exprs, learnt: dict[str, Expr], has_items: Expr, item: Exprs = ()
) -> tuple[Exprs, dict[str, Expr]]:
    """The cotangents of a total, of an item that `finish` reads, and of the runtime values.

    A total of nothing, such as 0 / 0, gives the last no NaN.
    """
    found = pulled(ring.finish(total, item), shown, [*total, *learnt.values(), *item])
    by_name = {
        name: only_if(negation(both(negation(has_items), negation(is_finite(each)))), [each])[0]
        for name, each in zip(learnt, found[len(total) :])
    }
    return found[: len(total)], by_name | named("x", found[len(total) + len(learnt) :])


def _changes(added: Exprs, state: Exprs) -> Expr:
    return functools.reduce(either, [compare("one", a, b) for a, b in zip(added, state) if b.dtype.kind == "f"])


def _after_zero(ring: SymbolicRing, case: Case, zero: Exprs, state: Exprs) -> Exprs:
    """The total of a line's first item.

    That is its state, unless `add` changes the form of an item, as `hypot` drops its sign. Only then does the gradient
    pass through the addition to `zero`, which must not win a tie.
    """
    added, floats = ring.add(*(zero, state)[:: -1 if case.flips else 1]), [each.dtype.kind == "f" for each in state]
    cotangent = given_fields("later", case.ring.field_dtypes)
    with contextlib.suppress(RingError):  # a field with no derivative matters only if a cotangent reaches it
        if not case.lifts or pulled(added, own := present(cotangent, floats), state) == own:
            return state
    changes = _changes(added, state)
    return tuple(select(changes, *pair) for pair in zip(added, state))


class Joining(Formulas):
    """For a window, which shows `finish(add(before, state))`.

    If items may be skipped, `is_filled` and `is_kept` say whether each of the two holds any.
    """

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        ring, fields, self.case = symbolic_ring(case.ring), case.ring.field_dtypes, case
        sides = before, state = given_fields("before", fields), given_fields("state", fields)
        has_before, has_state = given("has_before", bool_), TRUE
        if case.may_skip:
            has_before, has_state = both(has_before, given("is_filled", bool_)), given("is_kept", bool_)
        flags = has_before, has_state
        added, learnt = ring.add(before, state), learnt_values(ring, case.wanted)
        joined = [select(has_before, select(has_state, *each[:2]), each[2]) for each in zip(added, before, state)]
        shown = present(given_fields("shown", case.ring.outputs), case.shown)
        has_items = negation(both(*map(negation, flags)))
        own, self.gradients = through_finish(ring, self.define("total", joined), shown, learnt, has_items)
        for name, side, has_own, has_other in zip(("before", "state"), sides, flags, flags[::-1]):
            found = only_if(has_own, [select(has_other, *each) for each in zip(pulled(added, own, side), own)])
            self.gradients |= {f"{name}{k}": each for k, each in enumerate(found) if not is_zero(each)}
        for name, each in zip(learnt, only_if(both(*flags), pulled(added, own, list(learnt.values())))):
            self.gradients[name] = plus(self.gradients[name], each)


def _may_tie(expr: Expr) -> bool:
    return expr.op in ("max", "min", "opaque") or (expr.op == "fcmp" and expr.detail[1:] in ("lt", "le", "gt", "ge"))


class Step(Formulas):
    """`own` is the cotangent that `after` gets from what is shown here, and `earlier` that of `before`.

    These and the `jacobian` cover only the `live` fields. Without `has_before` the last two mean nothing, but have no
    item to reach.
    """

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        ring, fields, self.case = symbolic_ring(case.ring), case.ring.field_dtypes, case
        self._before = before = given_fields("before", fields)
        self.is_kept = is_kept = given("is_kept", bool_) if case.may_skip else TRUE
        has_before = TRUE if case.has_initial and not case.may_skip else given("has_before", bool_)
        learnt, (lifted, operands) = learnt_values(ring, case.wanted), lifted_item(ring, case)

        self.state = state = self.define("state", lifted)
        self._is_large = sum([each.kind == "f" for each in fields]) > _MOST_SMALL_FLOATS
        zero = tuple(map(number, case.ring.zero_numbers or (), fields))
        # A second `add` for a line's first item would double the code of a large one, so that item shares the first.
        self._start = (
            self.define("start", [select(has_before, *each) for each in zip(before, zero)])
            if self._is_large
            else before
        )
        self._added = added = ring.add(*(self._start, state)[:: -1 if case.flips else 1])
        first = state if self._is_large else _after_zero(ring, case, zero, state)
        is_added = either(has_before, _changes(added, state)) if self._is_large else has_before
        item = given_fields("x", case.ring.inputs) if case.ring.finish_takes_item else ()
        self._finished = before if not case.finishes else ring.finish(before, item) if case.shown else ()
        own, by_finish = zeros_like(before), dict[str, Expr]()
        self.after = after = [
            select(is_kept, select(is_added, *each[:2]), each[2]) for each in zip(added, first, before)
        ]
        if any(case.shown):
            total = self.define("total", before if case.exclusive else after)
            has_items = has_before if case.exclusive else negation(both(negation(has_before), negation(is_kept)))
            own = present(given_fields("shown", case.ring.outputs if case.finishes else fields), case.shown)
            if case.finishes:
                own, by_finish = through_finish(ring, total, own, learnt, has_items, item)

        self.later = self._reached([not is_zero(each) or is_seeded for each, is_seeded in zip(own, case.seeded)])
        self.live = [k for k, each in enumerate(self.later) if not is_zero(each)]
        self.own = [own[k] for k in self.live]

        self._of_after = of_after = self.later if case.exclusive else tuple(map(plus, self.later, own))
        by_add = pulled(added, of_after, [*state, *learnt.values()])
        of_state = [select(is_added, *each) for each in zip(by_add, pulled(first, of_after, state))]
        leaves = operands | learnt
        self.gradients = dict(zip(leaves, only_if(is_kept, pulled(lifted, of_state, list(leaves.values())))))
        for name in operands.keys() & by_finish.keys():
            self.gradients[name] = plus(self.gradients[name], by_finish[name])
        for name, each in zip(learnt, only_if(both(is_kept, has_before), by_add[len(state) :])):
            self.gradients[name] = functools.reduce(
                plus, [self.gradients[name], by_finish.get(name, number(0, each.dtype)), each]
            )

    def _reached(self, starts: list[bool]) -> Exprs:
        """The cotangent of `after`, in each field that one can reach from the fields `starts`."""
        later = present(given_fields("later", self.case.ring.field_dtypes), starts)
        reached = [start or not is_zero(each) for start, each in zip(starts, pulled(self._added, later, self._start))]
        return later if reached == starts else self._reached(reached)

    def _back(self, of_after: Exprs) -> list[Expr]:
        through_add = pulled(self._added, of_after, self._start)
        return [select(self.is_kept, through_add[k], of_after[k]) for k in self.live]

    @functools.cached_property
    def earlier(self) -> list[Expr]:
        return self._back(self.later)

    @functools.cached_property
    def passed_on(self) -> list[Expr]:
        """`earlier`, with what is shown here."""
        return list(map(plus, self.earlier, self.own)) if self.case.exclusive else self._back(self._of_after)

    @functools.cached_property
    def spares_jacobian(self) -> bool:
        """Whether the state is large, and its `add` has no kink at which a tie would have to be settled."""
        return self._is_large and bool(self.live) and not any(map(_may_tie, ordered(self.earlier)))

    @property
    def _carrying(self) -> list[Expr]:
        """Formulas that read all that the way back through `add` does."""
        return self.earlier if self.spares_jacobian else [*itertools.chain(*self.jacobian)]

    @functools.cached_property
    def jacobian(self) -> list[list[Expr]]:
        """It takes the cotangent of `after` to that of `before`."""
        units = [tuple(number(int(k == j), each.dtype) for k, each in enumerate(self._before)) for j in self.live]
        return list(map(list, zip(*map(self._back, units))))

    @functools.cached_property
    def heeds_first_item(self) -> bool:
        """Whether a line's first item must be told from the others. A smooth `add` may as well add it to `zero`."""
        is_smooth = not any(_may_tie(each) or each.op in ("fcmp", "fdiv") for each in ordered(self._added))
        return self.case.exclusive or not (is_smooth and all(map(math.isfinite, self.case.ring.zero_numbers or ())))

    def reaches(self, name: str) -> bool:
        return not is_zero(self.gradients[name])

    def result_of(self, field: int) -> int | None:
        """Which result of a scan is this field of its total, unchanged."""
        return next((k for k, each in enumerate(self._finished) if each is self._before[field]), None)

    @functools.cached_property
    def scan_needs(self) -> set[str]:
        kept = self.state * self.spares_jacobian
        return self.needs([*self._carrying, *kept, *self.own, *self.gradients.values()])

    @functools.cached_property
    def may_round_before(self) -> bool:
        """If `add` is linear in `before`, rounding that gives an error of the same size, which does not spread."""
        return not any(name.startswith("before") for name in self.needs([*self._carrying, *self.own]))


joining_of, step_of = remembered(Joining), remembered(Step)
