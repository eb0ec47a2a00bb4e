"""What a forward pass leaves for the backward pass: parts of its totals, and only the inputs that will be read."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeVar

from .._arrays import Array
from .._compiler.cache import remembered
from .._compiler.notice import for_ring
from .._gradients.formulas import named
from .._gradients.links import dtypes_of_kept, kept_by_chain
from .._gradients.shares import finishing_of, sharing_of
from .._gradients.step import Case, step_of
from .._gradients.summed_scans import shape_of_checkpoints
from .._gradients.totals import dtypes_of_parts, keeper_of, parts_of_totals
from .._gradients.walking import carried_by
from .._gradients.windows import WIDEST_NARROW_WINDOW
from .._operands.backend import Backend
from .._operands.views import Views
from .._ring import BoundRing, RingError
from .._ring.layouts import spread, with_axes
from .._run.operation import Description, Mode, Operation
from .._run.perform import applied_ring
from .record import ARRAY, Op, fields_of, filled

T = TypeVar("T")

_IN_FORMULAS = {"weights": "weight", "alpha": "weight", "initial": "before", "emissions": "emission"}


class Needs(NamedTuple):
    """Of the backward pass of one call."""

    parts: tuple[str, ...]  # of the totals, which the forward pass had better keep
    dtypes: tuple[str, ...]  # their names
    inputs: tuple[bool, ...]  # for each array, whether it is read. If not, any array of its shape and dtype will do.
    results: bool  # whether those of a scan spare it some work

    def added_to(self, op: Op) -> Op:
        return op._replace(by_line=op.by_line + self.dtypes, parts=self.parts)


def kept_of(op: Op, results: Sequence[T]) -> Sequence[T]:
    """Those that a backward pass takes, if it takes any."""
    return results[-len(op.parts) :] if op.parts else results[: len(results) - len(op.by_line)]


@functools.cache
def keeping_of(operation: Operation, parts: tuple[str, ...]) -> Operation:
    """The same operation, which gives these parts of each total after its results."""

    def describe(ring: BoundRing, *arguments: Any) -> Description:
        operands, options = dict(zip(operation.operands, arguments)), arguments[len(operation.operands) :]
        if operation.mode in (Mode.SCAN, Mode.CHAIN):
            return _with_kept(operation.description(ring, [*operands.values()], options), operation.mode, parts)
        keeper = keeper_of(ring, parts, "axis" in operation.options and operation.mode is Mode.REDUCE)
        if "initial" in operands:
            operands["initial"] = keeper.starting(operands["initial"])
        description = operation.description(keeper, [*operands.values()], options)
        return description._replace(forward=description.forward and description.forward._replace(ring=ring))

    return operation.derive(describe)


def _with_kept(description: Description, mode: Mode, parts: tuple[str, ...]) -> Description:
    """For a scan with `sum_over` the parts are fields of the state before each chunk, and a chain's are by step."""
    assert description.forward is not None
    ring, lines, count = description.forward.ring, description.forward.lines, len(description.results)
    if mode is Mode.CHAIN:
        shape, dtypes = description.results[0][0], dtypes_of_kept(ring, parts)
    else:
        shape, dtypes = shape_of_checkpoints(lines.items, *lines.along), named("before", ring.field_dtypes)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        description.plan(backend, out[:count], is_callers, dict(zip(parts, out[count:])))  # type: ignore[call-arg]

    return description._replace(results=[*description.results, *[(shape, dtypes[name]) for name in parts]], plan=plan)


def _checkpoints_of(case: Case, has_finals: bool, wanted: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Their names, and those of their dtypes."""
    fields = named("before", case.ring.field_dtypes)
    seeded = tuple([has_finals and each.kind == "f" for each in fields.values()])
    names = carried_by(step_of(case._replace(wanted=wanted, seeded=seeded)))
    return tuple(names), tuple([fields[name].name for name in names])


def needs_of(op: Op, stand_ins: Sequence[Array], wanted: Sequence[bool]) -> Needs:
    """Only the dtypes, the ranks and the devices of the `stand_ins` count."""
    with for_ring(op.ring.name if op.ring else None):
        return _needs_of(op, stand_ins, wanted)


def _needs_of(op: Op, stand_ins: Sequence[Array], wanted: Sequence[bool]) -> Needs:
    operation, mode = op.operation, op.operation.mode
    operands = filled(op.layout, iter(stand_ins))
    everything = Needs((), (), (True,) * len(stand_ins), mode is Mode.SCAN and "order" not in operation.operands)
    if operation.is_derived:
        return everything
    restorable = restorable_of(op)
    all_but_restorable = tuple([k != restorable for k in range(len(stand_ins))])
    if restorable is not None and mode is Mode.SCAN:
        return everything._replace(inputs=all_but_restorable)
    try:
        ring = applied_ring(keeping_of(operation, ()), op.ring and op.ring.blank(), operands[:-1])
        assert ring is not None
        names = _names_in_formulas(op, ring)
        weights = spread([each.dtype for each in fields_of(op.named(stand_ins).get("weights"))], ring.item_axes)
        shown = tuple([each.kind == "f" for each in ring.outputs])
        case = Case(ring, (), ring.field_dtypes if mode is Mode.MAP else weights, shown, may_skip=True)
        case = case._replace(combines=mode not in (Mode.MAP, Mode.LIFT))
        asked = tuple([name for own in compress(names, wanted) for name in own])
        if mode is Mode.CHAIN:
            emissions = [each.dtype for each in fields_of(op.named(stand_ins)["emissions"])]
            kept = {} if ring.can_fail else kept_by_chain(ring, spread(emissions, ring.item_axes), asked)
            return Needs(tuple(kept), tuple([each.name for each in kept.values()]), everything.inputs, False)
        if op.option("sum_over") not in (None, ()):
            of_items = tuple([name for name in asked if not name.startswith("before")])
            return Needs(*_checkpoints_of(case, op.option("has_finals"), of_items), everything.inputs, False)
        if ring.finish_takes_item or op.option("has_finals"):
            return everything
        read, is_map = _read_by(case, asked)
    except (RingError, TypeError):  # one of the two passes will say what is wrong
        return everything
    parts = tuple(parts_of_totals(read))
    if is_map and not (parts or ring.lift_may_loop or mode is Mode.WINDOW):
        return Needs((), (), tuple([not (read.isdisjoint(own) and _is_of_item(own[0])) for own in names]), False)
    # A matrix's entry is told its column, and not its place.
    can_keep = not (mode is Mode.SCAN or ring.can_fail or "columns" in operation.operands)
    if mode is Mode.WINDOW:
        can_keep &= is_map and is_narrow(op.option("window"))
    if not (can_keep and parts):
        return everything
    return Needs(parts, tuple([each.name for each in dtypes_of_parts(ring, parts)]), all_but_restorable, False)


def _names_in_formulas(op: Op, ring: BoundRing) -> list[list[str]]:
    """For each array, those of its numbers."""
    names = []
    for operand, fields, trailing in zip(
        (*op.operation.operands, "runtime"), op.layout, (*op.operation.trailing(ring), ())
    ):
        numbers = itertools.count()
        for field, shape in with_axes(fields_of(fields), trailing):
            own = [f"{_IN_FORMULAS.get(operand, operand)}{next(numbers)}" for _ in range(math.prod(shape))]
            names += [own] * (field is ARRAY)
    return names


def restorable_of(op: Op) -> int | None:
    """The place of an array that only a second derivative reads, and that the ring can make again from what is kept.

    The rings of `coopkit.torch` offer that: `_unsaved` is the number of a field of `x`, and `_restored` makes it.
    """
    field = getattr(op.ring and op.ring.source, "_unsaved", None)
    if field is None or op.operation.is_derived or {"gather", "weights"}.intersection(op.names()):
        return None
    return fields_of(op.layout[0])[: int(field)].count(ARRAY)


def is_narrow(window: object) -> bool:
    """A window that a graph has left open is 0."""
    return type(window) is int and 0 < window <= WIDEST_NARROW_WINDOW


def _is_of_item(name: str) -> bool:
    return name.startswith(("x", "weight"))


@remembered
def _read_by(case: Case, wanted: tuple[str, ...]) -> tuple[set[str], bool]:
    """All that the gradients read, and whether each item's follows from those values alone."""
    case = case._replace(wanted=tuple([name for name in wanted if _is_of_item(name) or name.startswith("runtime")]))
    sharings = [sharing_of(case)]
    if case.combines and (of_initial := [name.replace("before", "x") for name in wanted if name.startswith("before")]):
        sharings.append(sharing_of(case.of_initial(of_initial)))
    if all(each.is_possible for each in sharings):
        return set().union(*[each.needs() | each.by_line.needs() for each in sharings]), True
    return finishing_of(case).needs(), False
