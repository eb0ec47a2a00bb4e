"""A scan that also keeps the state at the end of each line, as a recurrence needs. It is not public."""

from __future__ import annotations

from typing import Any

from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._operands.backend import Backend
from .._operands.derived import sum_of
from .._operands.faults import Check, Fault
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import View, Views
from .._ring import BoundRing
from .._run.arguments import broadcast, checked_axes
from .._run.operation import Description, Mode, OperandKind, operation, results_of
from .door import call


def scan_with_finals(
    x: Any, ring: Any, axis: int, offsets: Any, initial: Any, reverse: bool, out: tuple[Any, ...], has_finals: bool
) -> None:
    """An inclusive scan along `axis`, which is 0 if there are `offsets`. It does not wait for their check.

    `out` ends in an array for each field of the state, if it `has_finals`. Those and `initial` have the rank of `x`,
    and along the axis an entry for each segment, or just one.
    """
    call(scan_lines, ring, (x, offsets, initial), (axis, reverse, has_finals), out)


@operation({"x": OperandKind.ITEMS, "offsets": OperandKind.OPTIONAL_INDEX, "initial": OperandKind.STATE}, Mode.SCAN)
def scan_lines(
    ring: BoundRing, x: Views, offsets: View | None, initial: Views, axis: int, reverse: bool, has_finals: bool
) -> Description:
    shape = x[0].shape
    lines = Lines(shape, checked_axes(axis, shape), offsets, number=offsets.shape[0] - 1 if offsets else None)
    seeds = broadcast(Results.starting(ring, (), initial).initial, "initial", lines.shape)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        out, finals = out[: len(ring.outputs)], out[len(ring.outputs) :]
        if offsets:
            backend.validate([Check(Fault.OFFSETS, offsets, shape[0])], is_left_to_work=False, protects_out=False)
        if finals and finals[0].size and (offsets or 0 in shape):  # an empty line has no last item to write them
            copy = sum_of(ring.field_dtypes, ring.field_dtypes)
            backend.scale(Items(copy, seeds), Results(copy, finals))
        if 0 not in shape:
            results = Results(ring, out, lines.as_seeds(seeds), finals=lines.as_seeds(finals))
            backend.scan(Items(ring, x), results, lines.along, False, bool(reverse), offsets)

    types = [*results_of(ring, shape), *[(lines.shape, each) for each in ring.field_dtypes * has_finals]]
    return Description(types, plan, Forward(ring, lines, x, initial=seeds if initial else (), reverse=bool(reverse)))
