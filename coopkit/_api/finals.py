"""A scan that also keeps the state at the end of each line, as a recurrence needs. It is not public."""

from __future__ import annotations

from .._gradients.forward import Forward, with_first
from .._gradients.lines import Lines
from .._operands.backend import Backend
from .._operands.derived import sum_of
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import Shape, View, Views
from .._ring import BoundRing
from .._run.arguments import broadcast, checked_axes
from .._run.operation import Description, Mode, OperandKind, operation, results_of


def _shape_of_finals(x: Shape, axis: int, offsets: Shape) -> Shape:
    return (*x[:axis], offsets[0] - 1 if offsets else 1, *x[axis + 1 :])


@operation(
    {"x": OperandKind.ITEMS, "offsets": OperandKind.OPTIONAL_INDEX, "initial": OperandKind.STATE},
    Mode.SCAN,
    name="scan_lines",
    line_shape=_shape_of_finals,
)
def scan_lines(
    ring: BoundRing, x: Views, offsets: View | None, initial: Views, axis: int, reverse: bool, has_finals: bool
) -> Description:
    """An inclusive scan along `axis`, which `offsets` may cut.

    If it `has_finals`, its results end in an array for each field of the state. Those and `initial` have the rank of
    `x`, and along the axis an entry for each segment, or just one.
    """
    shape = x[0].shape
    lines = Lines(shape, checked_axes(axis, shape), offsets, number=offsets.shape[0] - 1 if offsets else None)
    seeds = broadcast(Results.starting(ring, (), initial).initial, "initial", lines.shape)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        out, finals = out[: len(ring.outputs)], out[len(ring.outputs) :]
        backend.validate(lines.offsets_checks, is_left_to_work=False, protects_out=False)
        if finals and finals[0].size and (offsets or 0 in shape):  # an empty line has no last item to write them
            copy = sum_of(ring.field_dtypes, ring.field_dtypes)
            backend.scale(Items(copy, seeds), Results(copy, finals))
        if 0 not in shape:
            arrays = x, out, lines.as_seeds(seeds), lines.as_seeds(finals)
            # Segments lie along the first axis.
            items, out, first, last = (with_first(each, lines.along[0] if offsets else 0) for each in arrays)
            results = Results(ring, out, first, finals=last)
            backend.scan(Items(ring, items), results, (0,) if offsets else lines.along, False, bool(reverse), offsets)

    types = [*results_of(ring, shape), *[(lines.shape, each) for each in ring.field_dtypes * has_finals]]
    return Description(types, plan, Forward(ring, lines, x, initial=seeds if initial else (), reverse=bool(reverse)))
