"""What a call combines: its items by name, and the totals that can be worked out again."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .._dtypes import int32, int64
from .._operands.backend import Backend
from .._operands.derived import by_row, number_like
from .._operands.faults import Fault
from .._operands.lookups import without_repeats
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, Through, View, Views
from .._ring import BoundRing
from .formulas import named
from .lines import Lines
from .shares import Sharing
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
    window: int = 0

    @classmethod
    def of(cls, items: Items, lines: Lines, initial: Views = (), sorting: Cotangents = ()) -> Forward:
        """`initial` has the shape of the lines, or repeats along a dense line. `sorting` is the gather's plan."""
        assert isinstance(items.ring, BoundRing)
        by_line = [each._replace(shape=lines.shape) for each in initial]
        gather = items.gather and Gather.of(items.gather, items.x[0].shape, items.mask, sorting)
        gathers = dict.fromkeys(named("x", items.x), gather) if gather else NO_GATHERS
        positions = items.gather if items.gather_fault is Fault.COLUMNS else None
        return cls(items.ring, lines, items.x, items.weights, by_line, items.mask, gathers, positions)

    @property
    def row_mask(self) -> View | None:
        return self.mask if self.lines.number is not None and self.mask and len(self.mask.shape) == 1 else None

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
            places=int64 if self.lines.rows > INT32_LIMIT else int32,
        )

    def sorted(self, backend: Backend) -> Forward:
        """The same call, with an order for a scatter's rows."""
        return self._replace(lines=self.lines.sorted(backend, self.row_mask))

    def totals(self, backend: Backend, names: Sequence[str], is_running: bool, sharing: Sharing | None = None) -> Named:
        """These parts of each line's total, or of the total before each item in order. The lines must be sorted."""
        if not names:
            return {}
        lines, views = self.lines, self.items
        choices = sharing if any(name.startswith("winner") for name in names) else None
        if choices:
            views["place"] = lines.places
        reading, fields = Reading.of(views, views, self.checks, lines.items)
        ring = totals_of(self.ring, reading, tuple(names), self.flips, choices)
        initial = list(self.initial)
        if initial:
            initial += [number_like(dtype.numpy.type(each), lines.shape, dtype) for each, dtype in ring.of_initial]
        out = [backend.scratch(dtype, lines.items if is_running else lines.shape) for dtype in ring.outputs]
        if is_running:
            lines.scan(backend, lines.in_order(fields), Results(ring, out, initial), self.reverse)
        elif out[0].size:
            lines.reduce(backend, ring, fields, out, initial)
        return dict(zip(names, out))
