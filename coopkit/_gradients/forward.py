"""What a call combines: its items by name, and the totals that can be worked out again."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, cast

from .._operands.backend import Backend
from .._operands.bundles import scratch_fields
from .._operands.derived import by_row
from .._operands.faults import Fault
from .._operands.lookups import without_repeats
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.times import Times
from .._operands.views import Axes, Shape, Through, View, Views
from .._ring import BoundRing
from .formulas import named
from .lines import Lines
from .step import Case
from .targets import NO_GATHERS, Gather
from .totals import Reading, totals_of

Cotangents = Sequence[View | None]
Named = dict[str, View]


def split_targets(targets: Named) -> tuple[Named, Named]:
    """The gradients of the items and the `runtime` values, and those of the initial state."""
    of_initial = {name: each for name, each in targets.items() if name.startswith("before")}
    return {name: each for name, each in targets.items() if name not in of_initial}, of_initial


class Forward(NamedTuple):
    """A field of `x` that is gathered has its own rows. The weights have the shape of the items."""

    ring: BoundRing
    lines: Lines
    x: Views
    weights: Views = ()
    initial: Views = ()  # by line
    mask: View | None = None  # by item, or by row if the lines are not dense
    gathers: Mapping[str, Gather] = NO_GATHERS  # by the names of the fields
    positions: View | None = None  # what `lift` is told of each row, in place of its number
    combines: bool = True  # if not, each item is a line, and `add` is not used
    exclusive: bool = False
    reverse: bool = False
    results: Cotangents = ()  # those of a scan, if they are at hand
    finishes: bool = True  # these two are as in a `Case`
    flips: bool = False
    window: int = 0  # in items. With `times`, that is only a bound.
    times: Times | None = None
    summed: Axes = ()  # those that a scan's results are summed over
    emissions: Views = ()  # those of a chain, by item
    kept: Mapping[str, View] = MappingProxyType({})  # parts of the lines' totals, which the forward pass stored

    @classmethod
    def of(cls, items: Items, lines: Lines, initial: Views = (), sorting: Cotangents = ()) -> Forward:
        """`initial` has the shape of the lines, or repeats along a dense line. `sorting` is the gather's plan."""
        by_line = [each._replace(shape=lines.shape) for each in initial]
        gather = items.gather and Gather.of(items.gather, items.x[0].shape, items.mask, sorting)
        gathers = dict.fromkeys(named("x", items.x), gather) if gather else NO_GATHERS
        positions = items.gather if items.gather_fault is Fault.COLUMNS else None
        return cls(cast(BoundRing, items.ring), lines, items.x, items.weights, by_line, items.mask, gathers, positions)

    @property
    def row_mask(self) -> View | None:
        return self.mask if self.lines.number is not None and self.mask and len(self.mask.shape) == 1 else None

    @property
    def shape_of_totals(self) -> Shape:
        return self.lines.items if self.window else self.lines.shape

    @property
    def checks(self) -> list[Through]:
        """The indices that must be in range for an item to count."""
        return without_repeats([Through(each.rows, each.shape[0]) for each in self.gathers.values()])

    @property
    def items(self) -> Named:
        """All that is read of an item, by the names that formulas have for it."""
        shape, views = self.lines.items, named("x", self.x)
        views |= {name: views[name].through(gather.rows) for name, gather in self.gathers.items()}
        views |= named("weight", self.weights)
        if self.ring.lift_takes_position:
            views["position"] = by_row(self.positions, shape) if self.positions else self.lines.places
        if self.mask:
            views["mask"] = by_row(self.mask, shape) if self.row_mask else self.mask
        return views

    def case(self, wanted: Collection[str], shown: Cotangents = (), of_totals: Cotangents = ()) -> Case:
        return Case(
            self.ring,
            tuple(wanted),
            tuple([each.dtype for each in self.weights]),
            tuple(map(bool, shown)),
            tuple(map(bool, of_totals)) or (False,) * len(self.ring.field_dtypes),
            self.exclusive,
            bool(self.mask or self.gathers or self.lines.keys or self.lines.is_partial),
            bool(self.initial),
            self.combines,
            self.finishes,
            self.flips,
            places=self.lines.place_dtype,
        )

    def sorted(self, backend: Backend) -> Forward:
        """The same call, with an order for a scatter's rows."""
        return self._replace(lines=self.lines.sorted(backend, self.row_mask))

    def along_rows(self) -> Forward:
        """The same call on dense items, with its one axis moved to the front."""
        (axis,), lines = self.lines.along, self.lines
        x, initial, results = (with_first(each, axis) for each in (self.x, self.initial, self.results))
        kept = dict(zip(self.kept, with_first([*self.kept.values()], axis)))
        return self._replace(
            lines=lines._replace(items=x[0].shape, along=(0,)),
            x=x,
            initial=initial,
            mask=self.mask and self.mask.with_first(axis),
            results=results,
            kept=kept,
            summed=tuple([each + (each < axis) for each in self.summed]),
        )

    def totals(self, backend: Backend, names: Sequence[str], is_running: bool = False) -> Named:
        """These parts of each line's or window's total, or of the total before each item of sorted lines, in order."""
        if set(names) <= set(self.kept):
            return {name: self.kept[name] for name in names}
        lines, views = self.sorted(backend).lines, self.items
        if any(name.startswith("winner") for name in names):
            views["place"] = lines.places
        reading, fields = Reading.of(views, views, self.checks, lines.items)
        ring = totals_of(self.ring, reading, tuple(names), self.flips, lines.place_dtype)
        initial = ring.starting(self.initial, lines.shape)
        shape = lines.items if is_running else self.shape_of_totals
        out = scratch_fields(backend, ring.outputs, shape)
        if is_running:
            lines.scan(backend, lines.in_order(fields), Results(ring, out, initial), self.reverse)
        elif self.window:
            items = Items(ring, fields, window=lines.offsets if lines.is_partial else None)
            backend.rolling(items, Results(ring, out), lines.along[0], self.window, lines.offsets)
        elif out[0].size:
            lines.reduce(backend, ring, fields, out, initial)
        return dict(zip(names, out))


def with_first(views: Sequence[Any], axis: int) -> list[Any]:
    """Each view with this axis moved to the front. Some may be None."""
    return [each and each.with_first(axis) for each in views]
