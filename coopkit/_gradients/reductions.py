"""Plans the backward pass of a reduction, which has one cotangent for each line.

Where each item's gradient follows from that item and its line's total, it is a map, which is fused with any sum over
a broadcast or a gather. Otherwise the cotangent is sent down a tree of subtotals.
"""

from __future__ import annotations

from collections.abc import Collection

from .._dtypes import int64
from .._operands.backend import Backend
from .._operands.derived import number_like
from .._operands.lookups import without_repeats
from .._operands.views import Through
from .formulas import named
from .forward import Cotangents, Forward, Named, split_targets
from .rings import Local, shares_of
from .scans import of_scan
from .shares import PLACE_OF_INITIAL, Finishing, Sharing, finishing_of, sharing_of
from .targets import Shares, deliver
from .totals import parts_of_totals
from .tree import by_tree


def of_reduction(backend: Backend, forward: Forward, cotangents: Cotangents, targets: Named) -> None:
    """`targets` are the gradients by name. Each has the rank of the items, with length 1 where it was broadcast."""
    lines, (of_items, of_initial) = forward.lines, split_targets(targets)
    case, shown = forward.case(of_items, cotangents), named("shown", cotangents)
    sharing = sharing_of(case)
    wanted = tuple([name.replace("before", "x") for name in of_initial])
    first = sharing_of(case.of_initial(wanted)) if wanted else None
    if not all(each.is_possible for each in (sharing, first) if each):
        forward = forward.sorted(backend)
        later, earlier = _through_finish(backend, forward, finishing_of(case), shown, of_items)
        return by_tree(backend, forward, later, targets, earlier)
    needs = sharing.needs() | sharing.by_line.needs() | (first.needs() if first else set())
    if lines.offsets and not (lines.keys or forward.weights or forward.gathers or parts_of_totals(needs)):
        # A scan finds each row's segment by itself, which spares a sum the array of their numbers.
        later, earlier = _through_finish(backend, forward, finishing_of(case), shown, of_items)
        return of_scan(backend, forward, (), targets, later, earlier)
    by_line = shown | forward.totals(backend, parts_of_totals(needs))
    made, earlier = once_by_line(backend, forward, sharing.by_line, by_line, of_items)
    deliver(
        backend, _by_item(backend, forward, sharing, by_line | made), lines.items, of_items, forward.gathers, earlier
    )
    if first:
        place = number_like(int64.numpy.type(PLACE_OF_INITIAL), lines.shape)
        shares = shares_of(first, by_line | named("x", forward.initial) | {"place": place}, [], lines.shape)
        deliver(backend, shares, lines.shape, dict(zip(wanted, of_initial.values())))


def once_by_line(
    backend: Backend, forward: Forward, formulas: Local, by_line: Named, targets: Collection[str]
) -> tuple[Named, Named]:
    """The values of the formulas for each line, and apart from those the sums that are terms of some `targets`."""
    shape = forward.shape_of_totals
    made = {
        name: backend.scratch(each.dtype, (1,) * len(shape) if name in targets else shape)
        for name, each in formulas.gradients.items()
    }
    deliver(backend, shares_of(formulas, by_line, [], shape), shape, made)
    earlier = {name: made.pop(name) for name in targets if name in made}
    return made, earlier


def _through_finish(
    backend: Backend, forward: Forward, finishing: Finishing, shown: Named, targets: Named
) -> tuple[Cotangents, Named]:
    """The cotangents of the totals, and the terms of `finish` in the gradients of the `runtime` values."""
    if all(each.op == "symbol" and each.detail in shown for each in finishing.gradients.values()):
        made, earlier = {name: shown[each.detail] for name, each in finishing.gradients.items()}, Named()
    else:
        by_line = shown | forward.totals(backend, parts_of_totals(finishing.needs()))
        made, earlier = once_by_line(backend, forward, finishing, by_line, targets)
    return [made.get(name) for name in named("later", finishing.later)], earlier


def _by_item(backend: Backend, forward: Forward, formulas: Sharing, by_line: Named) -> Shares:
    """For formulas that read each item, and the values of its line."""
    lines, checks = forward.lines.with_keys(backend), forward.checks
    if lines.keys:
        views = {name: each.through(lines.keys) for name, each in by_line.items()}
        checks = without_repeats([*checks, Through(lines.keys, lines.shape[0])])
    else:
        views = dict(zip(by_line, lines.as_seeds(list(by_line.values()))))
    return shares_of(formulas, forward.items | views | {"place": lines.places}, checks, lines.items)
