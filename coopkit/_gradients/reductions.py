"""Plans the backward pass of a reduction, which has one cotangent for each line.

Where each item's gradient follows from that item and its line's total, it is a map, which is fused with any sum over
a broadcast or a gather. Otherwise the cotangent is sent down a tree of subtotals.
"""

from __future__ import annotations

from .._dtypes import int64
from .._operands.backend import Backend
from .._operands.derived import number_like
from .._operands.views import Through, View
from .formulas import named
from .forward import Cotangents, Forward, Named, split_targets
from .rings import shares_of
from .scans import of_scan
from .shares import PLACE_OF_INITIAL, Sharing, sharing_of
from .step import Case, Finishing, finishing_of
from .targets import deliver
from .totals import parts_of_totals
from .tree import by_tree


def of_reduction(backend: Backend, forward: Forward, cotangents: Cotangents, targets: Named) -> None:
    """`targets` are the gradients by name. Each has the rank of the items, with length 1 where it was broadcast."""
    ring, (of_items, of_initial) = forward.ring, split_targets(targets)
    fields = range(len(ring.field_dtypes))
    finishing, seeded, needs = None, tuple(map(bool, cotangents)), set[str]()
    if ring.has_finish:
        learnt = tuple([name for name in of_items if name.startswith("runtime")])
        finishing = finishing_of(Case(ring, learnt, shown=seeded))
        seeded = tuple([f"later{k}" in finishing.gradients for k in fields])
        needs = finishing.needs(list(finishing.gradients.values()))

    case = forward.case(of_items)._replace(seeded=seeded)
    sharing = sharing_of(case)
    # The initial state is one more item, which is not lifted.
    wanted = tuple([name.replace("before", "x") for name in of_initial])
    first = sharing_of(case._replace(wanted=wanted, weights=(), may_skip=False, lifts=False)) if wanted else None
    map_needs = {name for each in (sharing, first) if each for name in each.needs(list(each.gradients.values()))}
    parts = parts_of_totals(needs | map_needs if sharing.is_possible else needs)
    if parts or not sharing.is_possible:
        forward = forward.sorted(backend)
    totals, earlier = forward.totals(backend, parts, False, sharing), dict[str, View]()
    if finishing:
        made = _through_finish(backend, forward, finishing, totals | named("shown", cotangents), of_items)
        cotangents = [made.pop(f"later{k}", None) for k in fields]
        earlier = made

    lines = forward.lines
    if not sharing.is_possible:
        by_tree(backend, forward, cotangents, targets, earlier)
    elif lines.offsets and not (lines.keys or forward.weights or forward.gathers or parts_of_totals(map_needs)):
        # A scan finds each row's segment by itself, which spares a sum the array of their numbers.
        of_scan(backend, forward, (), targets, cotangents, earlier)
    else:
        by_line = totals | named("later", cotangents)
        _by_map(backend, forward, sharing, by_line, of_items, earlier)
        if first:
            place = number_like(int64.numpy.type(PLACE_OF_INITIAL), lines.shape)
            shares = shares_of(first, by_line | named("x", forward.initial) | {"place": place}, [], lines.shape)
            deliver(backend, shares, lines.shape, dict(zip(wanted, of_initial.values())))


def _through_finish(backend: Backend, forward: Forward, finishing: Finishing, by_line: Named, targets: Named) -> Named:
    """The cotangents of the totals, and the shares of `finish` in the gradients of the `runtime` values."""
    shape = forward.lines.shape
    made = {
        name: backend.scratch(formula.dtype, targets[name].shape if name in targets else shape)
        for name, formula in finishing.gradients.items()
    }
    deliver(backend, shares_of(finishing, by_line, [], shape), shape, made)
    return made


def _by_map(backend: Backend, forward: Forward, sharing: Sharing, by_line: Named, out: Named, earlier: Named) -> None:
    lines, checks = forward.lines.with_keys(backend), forward.checks
    if lines.keys:
        views = {name: each.through(lines.keys) for name, each in by_line.items()}
        checks.append(Through(lines.keys, lines.shape[0]))
    else:
        views = dict(zip(by_line, lines.as_seeds(list(by_line.values()))))
    shares = shares_of(sharing, forward.items | views | {"place": lines.places}, checks, lines.items)
    deliver(backend, shares, lines.items, out, forward.gathers, earlier)
