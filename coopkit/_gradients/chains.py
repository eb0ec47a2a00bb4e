"""Plans both passes of `chain`.

Only the cotangent of the vector has to go back step by step. With that known, all the steps' totals are one reduction,
whose backward pass gives the gradient of the matrices.
"""

from __future__ import annotations

from collections.abc import Mapping

from .._operands.backend import Backend
from .._operands.chains import Chain, carry
from .._operands.derived import number_like
from .._operands.views import Shape, View, Views
from .formulas import named
from .forward import Cotangents, Forward, Named
from .links import kept_by_chain, multiplying_of, of_emitting, of_totals, returning_of
from .reductions import of_reduction
from .targets import add_up, deliver, scratch_like, stored_shares, unchanged
from .totals import parts_of_totals


def _by_place(view: View, shape: Shape) -> View:
    """From the axes (step, source, place) of the items to (copy, step, place), at the first source."""
    return view._replace(shape=(*shape[:-2], 1, shape[-1])).swapped(-2)


def _inputs(forward: Forward) -> Named:
    views = named("emission", forward.emissions) | ({"mask": forward.mask} if forward.mask else {})
    return {name: _by_place(each, forward.lines.items) for name, each in views.items()}


def _by_source(view: View) -> View:
    """For an array by line, whose places are then the sources."""
    return view.swapped(-1)


def carry_forward(backend: Backend, forward: Forward, outputs: Mapping[str, View], is_kept: bool) -> None:
    """The `outputs` are by line. With `is_kept` some of them are for a backward pass."""
    shape = forward.lines.items
    link = multiplying_of(forward.ring, tuple(parts_of_totals(outputs)) if is_kept else None)
    start = [_by_place(_by_source(each), (*shape[:-3], 1, *shape[-2:])) for each in forward.weights]
    by_place = {name: _by_place(each, shape) for name, each in outputs.items()}
    carry(backend, Chain(link, forward.x, _inputs(forward), start, by_place, descending=forward.reverse))


def _jacobians(backend: Backend, totals: Forward, live: list[int]) -> Views:
    """For a ring whose terms' shares do not follow from their total alone: each field's slope in each of a source's."""
    ring, lines, found = totals.ring, totals.lines, list[View]()
    for field in live:
        one = number_like(ring.field_dtypes[field].numpy.type(1), lines.shape, ring.field_dtypes[field])
        slopes = {f"weight{k}": backend.scratch(ring.field_dtypes[k], lines.items) for k in live}
        of_reduction(backend, totals, [one if k == field else None for k in range(len(ring.field_dtypes))], slopes)
        found += slopes.values()
    return found


def of_chain(backend: Backend, forward: Forward, cotangents: Cotangents, targets: Named) -> None:
    """`forward` has the start as its weights. The `cotangents` are by line."""
    ring, lines, shape = forward.ring, forward.lines, forward.lines.items
    if 0 in shape:
        return deliver(backend, unchanged({}, targets, shape), shape, targets)
    emissions, wanted = tuple([each.dtype for each in forward.emissions]), tuple(targets)
    link, fields = returning_of(ring, emissions, of_emitting(wanted)), named("shown", ring.field_dtypes)
    kept, needed = dict(forward.kept), kept_by_chain(ring, emissions, wanted)
    if not needed.keys() <= kept.keys():
        kept = {name: backend.scratch(dtype, lines.shape) for name, dtype in needed.items()}
        carry_forward(backend, forward, kept, True)
    vectors = [kept.pop(name) for name in named("entering", ring.field_dtypes)]
    weights = [_by_source(each).broadcast(shape) for each in vectors]
    totals = Forward(ring, lines, forward.x, weights, mask=forward.mask, kept=kept)

    of_matrix, emitted = ({name: targets[name] for name in own(wanted)} for own in (of_totals, of_emitting))
    shown = {f"shown{k}": backend.scratch(fields[f"shown{k}"], lines.shape) for k in link.live if of_matrix}
    is_whole = {name: each.shape == lines.shape and name not in of_matrix for name, each in emitted.items()}
    terms = {
        name: each if is_whole[name] else backend.scratch(each.dtype.computed, lines.shape)
        for name, each in emitted.items()
    }
    read = {name: each for name, each in (named("weight", vectors) | kept).items() if name in link.reads}
    inputs, outputs = (
        {name: _by_place(each, shape) for name, each in views.items()}
        for views in (read | named("given", cotangents), shown | terms)
    )
    inputs |= {name: each for name, each in _inputs(forward).items() if name in link.reads or name == "mask"}
    matrix = [each.swapped(-1) for each in (forward.x if link.sharing else _jacobians(backend, totals, link.live))]
    of_start = {name: each for name, each in targets.items() if name.startswith("weight")}
    first = (*shape[:-3], 1, 1, shape[-1])
    finals = {f"weight{k}": backend.scratch(ring.field_dtypes[k], first) for k in link.live if of_start}
    carry(backend, Chain(link, matrix, inputs, (), outputs, [*finals.values()], not forward.reverse))

    deliver(backend, stored_shares(finals), first, {name: _by_source(each) for name, each in of_start.items()})
    learnt = {name: each for name, each in emitted.items() if name in of_matrix}
    halves = scratch_like(backend, learnt), scratch_like(backend, learnt)
    summed = {name: each for name, each in emitted.items() if not is_whole[name]}
    deliver(backend, stored_shares(terms), lines.shape, summed | halves[0])
    if of_matrix:
        of_reduction(backend, totals, [shown.get(name) for name in fields], of_matrix | halves[1])
    add_up(backend, halves, learnt)
