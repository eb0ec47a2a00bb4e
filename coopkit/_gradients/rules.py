"""Plans the backward pass of any operation.

Each operation combines the items of some lines in order, so one rule serves them all. A scan has a cotangent at each
item, and a reduction one for each line. Where an item's gradient depends on no other item, as in a sum, it is worked
out on the spot. Otherwise a scan against the forward direction hands each item the cotangent of its total.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from .._dtypes import DTypes, bool_, float32
from .._operands.backend import Backend
from .._operands.derived import by_row, number_like
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import Lag, Shape, Through, View, Views
from .._ring import BoundRing
from .lines import Lines
from .rings import Reading, backwards_of, pulled_of, totals_of
from .step import Case, Finishing, Joining, Step, finishing_of, step_of
from .targets import Gather, Shares, deliver, stored_shares, summed_axes

Cotangents = Sequence[View | None]
Named = dict[str, View]


class Forward(NamedTuple):
    """A call that was made. `x` has its own rows if it is gathered; the weights have the shape of the items."""

    ring: BoundRing
    lines: Lines
    x: Views
    weights: Views = ()
    initial: Views = ()  # by line
    mask: View | None = None  # by item, or by row if the lines are not dense
    gather: View | None = None
    position_is_gathered: bool = False
    combines: bool = True  # if not, each item is a line, and `add` is not used
    exclusive: bool = False
    reverse: bool = False
    results: Cotangents = ()  # those of a scan, if they are at hand
    finishes: bool = True  # these two are as in a `Case`
    flips: bool = False


def named(name: str, views: Cotangents) -> Named:
    return {f"{name}{k}": each for k, each in enumerate(views) if each}


def _fields_in(names: Collection[str], name: str, ring: BoundRing) -> tuple[int, ...]:
    return tuple([k for k in range(len(ring.field_dtypes)) if f"{name}{k}" in names])


def _zeros(like: View, shape: Shape) -> View:
    return number_like(like.dtype.computed.numpy.type(0), shape, like.dtype.computed)


def shares_of(formulas: Step | Finishing | Joining, views: Named, checks: list[Through], shape: Shape) -> Shares:
    def shares(names: tuple[str, ...], dtypes: DTypes) -> Items:
        needs = formulas.needs([formulas.gradients[name] for name in names])
        reading, fields = Reading.of(views, needs, checks, shape)
        return Items(pulled_of(formulas, reading, names, dtypes), fields)

    return shares


class Backward:
    """`targets` are the gradients by name. Each has the rank of the items, with length 1 where it was broadcast."""

    def __init__(self, backend: Backend, forward: Forward, targets: Named) -> None:
        self._backend, self._forward, self._ring, self._lines = backend, forward, forward.ring, forward.lines
        self._of_initial = {name: each for name, each in targets.items() if name.startswith("before")}
        self._of_items = {name: each for name, each in targets.items() if name not in self._of_initial}
        self._earlier: Named = {}  # the shares of `finish` in the gradients of runtime values
        shape, gather, mask = forward.lines.items, forward.gather, forward.mask
        self._row_mask = mask if forward.lines.number is not None and mask and len(mask.shape) == 1 else None
        self._gather = gather and Gather(gather, forward.x[0].shape, mask)
        self._checks = [Through(gather, forward.x[0].shape[0])] if gather else []
        self._item = named("x", [each.through(gather) if gather else each for each in forward.x])
        self._item |= named("weight", forward.weights)
        if self._ring.lift_takes_position:
            is_gathered = gather and forward.position_is_gathered
            self._item["position"] = (
                by_row(gather, shape) if gather and is_gathered else View.counting(shape, forward.lines.along)
            )
        if mask:
            self._item["mask"] = by_row(mask, shape) if self._row_mask else mask

    def running_totals(self, has_flag: bool) -> list[View]:
        """The states of an inclusive scan by segments, with or without whether each holds any item."""
        forward, lines, fields = self._forward, self._lines, tuple(range(len(self._ring.field_dtypes)))
        reading, views = Reading.of(self._item, self._item, (), lines.items)
        ring = totals_of(self._ring, reading, fields, has_flag, forward.flips)
        out = [self._backend.scratch(dtype, lines.items) for dtype in ring.outputs]
        items = Items(ring, views, window=lines.offsets if lines.is_partial else None)
        self._backend.scan(items, Results.starting(ring, out), lines.along, False, forward.reverse, lines.offsets)
        return out

    def of_scan(self, cotangents: Cotangents, of_finals: Cotangents = ()) -> None:
        self._by_scan(self._step(cotangents, of_finals), named("shown", cotangents), of_finals)

    def of_reduction(self, cotangents: Cotangents) -> None:
        """The cotangents are by line."""
        of_totals = self._through_finish(cotangents) if self._ring.has_finish else cotangents
        step, lines = self._step((), of_totals), self._lines
        # A scan finds each row's segment by itself, but could not sum the rows of a gather without storing them.
        if step.stands_alone and (lines.keys or not lines.offsets or self._forward.weights or self._gather):
            self._on_the_spot(step, of_totals)
        else:
            self._by_scan(step, {}, of_totals)

    def _step(self, shown: Cotangents, of_totals: Cotangents) -> Step:
        forward, lines = self._forward, self._lines
        case = Case(
            self._ring,
            tuple(self._of_items),
            tuple([each.dtype for each in forward.weights]),
            tuple(map(bool, shown)),
            tuple(map(bool, of_totals)) or (False,) * len(self._ring.field_dtypes),
            forward.exclusive,
            bool(forward.mask or forward.gather or lines.keys or lines.is_partial),
            bool(forward.initial),
            forward.combines,
            forward.finishes,
            forward.flips,
        )
        return step_of(case)

    def _totals(self, needs: Collection[str], has_flag: bool, is_running: bool) -> Named:
        """Works out again what is needed of each line's total, or of the total before each item, in order."""
        stored = _fields_in(needs, "before", self._ring)
        if not (stored or has_flag):
            return {}
        backend, lines = self._backend, self._lines.sorted(self._backend, self._row_mask)
        self._lines = lines
        reading, fields = Reading.of(self._item, self._item, self._checks, lines.items)
        ring, initial = (
            totals_of(self._ring, reading, stored, has_flag, self._forward.flips),
            list(self._forward.initial),
        )
        if initial and has_flag:
            initial.append(number_like(bool_.numpy.type(True), lines.shape, bool_))
        out = [backend.scratch(dtype, lines.items if is_running else lines.shape) for dtype in ring.outputs]
        if is_running:
            lines.scan(backend, lines.in_order(fields), Results(ring, out, initial), self._forward.reverse)
        elif out[0].size:
            lines.reduce(backend, ring, fields, out, initial)
        return dict(zip([*[f"before{k}" for k in stored], "has_before"], out))

    def _through_finish(self, cotangents: Cotangents) -> Cotangents:
        learnt = tuple([name for name in self._of_items if name.startswith("runtime")])
        finishing, shape = finishing_of(Case(self._ring, learnt, shown=tuple(map(bool, cotangents)))), self._lines.shape
        needs = finishing.needs(list(finishing.gradients.values()))
        views = self._totals(needs, "has_before" in needs, is_running=False) | named("shown", cotangents)
        made = {
            name: self._backend.scratch(formula.dtype, self._of_items[name].shape if name in learnt else shape)
            for name, formula in finishing.gradients.items()
        }
        deliver(self._backend, shares_of(finishing, views, [], shape), shape, made)
        self._earlier = {name: made[name] for name in learnt}
        return [made.get(f"later{k}") for k in range(len(self._ring.field_dtypes))]

    def _unchanged(self, of_totals: Cotangents) -> Shares:
        """The gradient of the initial state, where no item changes its cotangent."""
        shape, given = self._lines.shape, named("before", of_totals)
        return stored_shares({name: given.get(name) or _zeros(each, shape) for name, each in self._of_initial.items()})

    def _on_the_spot(self, step: Step, of_totals: Cotangents) -> None:
        backend, lines = self._backend, self._lines.with_keys(self._backend)
        later, checks = named("later", of_totals), self._checks
        if lines.keys:
            later = {name: each.through(lines.keys) for name, each in later.items()}
            checks = [*checks, Through(lines.keys, lines.shape[0])]
        else:
            later = dict(zip(later, lines.as_seeds(list(later.values()))))
        shares = shares_of(step, self._item | later, checks, lines.items)
        deliver(backend, shares, lines.items, self._of_items, self._gather, self._earlier)
        deliver(backend, self._unchanged(of_totals), lines.shape, self._of_initial)

    def _from_results(self, step: Step, needs: Collection[str]) -> Named | None:
        """The totals before each item, if a scan's results hold all that is needed of them."""
        forward, found = self._forward, {}
        if step.case.may_skip or not forward.results:
            return None
        lag = None if forward.exclusive else Lag(self._lines.along, -1 if forward.reverse else 1)
        for field in _fields_in(needs, "before", self._ring):
            result = None if (place := step.result_of(field)) is None else forward.results[place]
            if result is None or (result.dtype.is_half and not step.may_round_before):
                return None
            found[f"before{field}"] = result._replace(detour=lag)
        return found

    def _by_scan(self, step: Step, shown: Named, of_totals: Cotangents) -> None:
        backend, shape = self._backend, self._lines.items
        finals = {
            name: backend.scratch(each.dtype.computed, self._lines.shape)
            if summed_axes(each, self._lines.shape)
            else each
            for name, each in self._of_initial.items()
        }
        if self._lines.number is not None or 0 in shape:  # a line may be empty
            deliver(backend, self._unchanged(of_totals), self._lines.shape, finals)
        indirect = {
            name: each
            for name, each in self._of_items.items()
            if summed_axes(each, shape) or name in self._earlier or (self._gather and name.startswith("x"))
        }
        out = self._of_items | {name: backend.scratch(each.dtype.computed, shape) for name, each in indirect.items()}
        if 0 not in shape:
            self._scan(step, shown, of_totals, out or {"nothing": backend.scratch(float32, shape)}, finals)
        deliver(backend, stored_shares(out), shape, indirect, self._gather, self._earlier)
        summed = {name: each for name, each in self._of_initial.items() if each is not finals[name]}
        deliver(backend, stored_shares(finals), self._lines.shape, summed)

    def _scan(self, step: Step, shown: Named, of_totals: Cotangents, out: Named, finals: Named) -> None:
        forward, needs = self._forward, step.scan_needs
        self._lines = lines = self._lines.sorted(self._backend, self._row_mask)
        before, initial = self._from_results(step, needs), {}
        if before is None:
            before = self._totals(needs, "has_before" in needs and bool(forward.mask or lines.stay_put), True)
        elif not forward.exclusive:
            initial = {name: each for name, each in named("before", forward.initial).items() if name in before}
        views = dict(zip(self._item, lines.in_order(list(self._item.values())))) | shown | before
        reading, fields = Reading.of(views, needs, self._checks, lines.items)
        fields[len(reading.names) :] = lines.in_order(fields[len(reading.names) :])
        outputs = tuple([(name, each.dtype) for name, each in out.items()])
        ring = backwards_of(step, reading, outputs, tuple(finals), tuple(initial))
        seeds = ring.seeds(of_totals, lines.shape) if any(of_totals) else ()
        results = Results(
            ring, lines.in_order(list(out.values())), seeds, list(initial.values()), list(finals.values())
        )
        lines.scan(self._backend, fields, results, not forward.reverse)
