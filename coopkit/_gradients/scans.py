"""Plans the backward pass of a scan, which has a cotangent at each item.

A scan against the forward direction hands each item the cotangent of its total.
"""

from __future__ import annotations

from collections.abc import Collection

from .._dtypes import float32
from .._operands.backend import Backend
from .._operands.bundles import scratch_fields
from .._operands.sink import Results
from .._operands.views import Lag
from .formulas import named
from .forward import Cotangents, Forward, Named, split_targets
from .rings import backwards_of
from .step import Step, step_of
from .targets import deliver, stored_shares, summed_axes, unchanged
from .totals import Reading, parts_of_totals


def of_scan(
    backend: Backend,
    forward: Forward,
    cotangents: Cotangents,
    targets: Named,
    of_finals: Cotangents = (),
    earlier: Named | None = None,
) -> None:
    """`of_finals` are the cotangents of each line's last total. `earlier` has what some gradients hold already."""
    lines, shape, earlier = forward.lines, forward.lines.items, earlier or {}
    of_items, of_initial = split_targets(targets)
    step = step_of(forward.case(of_items, cotangents, of_finals))
    finals = {
        name: backend.scratch(each.dtype.computed, lines.shape) if summed_axes(each, lines.shape) else each
        for name, each in of_initial.items()
    }
    if lines.number is not None or 0 in shape:  # a line may be empty
        deliver(backend, unchanged(named("before", of_finals), finals, lines.shape), lines.shape, finals)
    indirect = {
        name: each
        for name, each in of_items.items()
        if summed_axes(each, shape) or name in earlier or name in forward.gathers
    }
    out = of_items | dict(
        zip(indirect, scratch_fields(backend, [each.dtype.computed for each in indirect.values()], shape))
    )
    if 0 not in shape:
        stored = out or {"nothing": backend.scratch(float32, shape)}
        _scan(backend, forward.sorted(backend), step, named("shown", cotangents), of_finals, stored, finals)
    deliver(backend, stored_shares(out), shape, indirect, forward.gathers, earlier)
    summed = {name: each for name, each in of_initial.items() if each is not finals[name]}
    deliver(backend, stored_shares(finals), lines.shape, summed)


def _from_results(forward: Forward, step: Step, names: Collection[str]) -> Named | None:
    """These fields of the total before each item, if the scan's results hold them all."""
    if step.case.may_skip or not forward.results:
        return None
    found, lag = {}, None if forward.exclusive else Lag(forward.lines.along, -1 if forward.reverse else 1)
    for name in names:
        place = step.result_of(int(name.removeprefix("before")))
        result = None if place is None else forward.results[place]
        if result is None or (result.dtype.is_half and not step.may_round_before):
            return None
        found[name] = result._replace(indirection=lag)
    return found


def _scan(
    backend: Backend, forward: Forward, step: Step, shown: Named, of_finals: Cotangents, out: Named, finals: Named
) -> None:
    lines, needs, item = forward.lines, step.scan_needs, forward.items
    names = parts_of_totals(needs - {"has_before"})
    before, initial = _from_results(forward, step, names), {}
    if before is None:
        has_flag = "has_before" in needs and bool(forward.mask or lines.stay_put)
        before = forward.totals(backend, names + ["has_before"] * has_flag, True)
    elif not forward.exclusive:
        initial = {name: each for name, each in named("before", forward.initial).items() if name in before}
    views = dict(zip(item, lines.in_order(list(item.values())))) | shown | before
    reading, fields = Reading.of(views, needs, forward.checks, lines.items)
    fields[len(reading.names) :] = lines.in_order(fields[len(reading.names) :])
    outputs = tuple([(name, each.dtype) for name, each in out.items()])
    ring = backwards_of(step, reading, outputs, tuple(finals), tuple(initial))
    seeds = ring.seeds(of_finals, lines.shape) if any(of_finals) else ()
    results = Results(ring, lines.in_order(list(out.values())), seeds, list(initial.values()), list(finals.values()))
    lines.scan(backend, fields, results, not forward.reverse)
