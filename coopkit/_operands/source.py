"""The one way into a kernel or a loop: items that may be strided, broadcast, masked, ordered, gathered and weighted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays.array import dense_steps
from .._coop.load_store import load_runs
from .._dtypes import int64
from .._ring import StagedRing
from .._stage import Bool, Int, State, Value, as_value, choose, is_within, where
from .._stage.function import Arguments
from .._stage.memory import Counting
from .._stage.records import Fixed, Int64
from .faults import Fault
from .fields import Field, Known, all_allow, each_at, field_of, fields_of, load
from .views import Arrangement, Axes, View, Views
from .walks import Lookup, Walk, merged_axes, walk_of


class Window(NamedTuple):
    """Only the rows between the first and the last of some offsets count."""

    offsets: Field
    segments: Int64

    def staged(self, arguments: Arguments) -> tuple[Value, Value]:
        return self.offsets.load(0).to(int64), self.offsets.load(self.segments).to(int64)


class Entry(NamedTuple):
    """Where an item leads, and what was found on the way."""

    edge: Value
    row: Value  # of `x`
    is_kept: Bool  # it exists, and is not masked
    is_in_range: Bool  # its row is one that `x` has
    item: State | None  # unless that takes a column too, or a gather
    weight: State | None


class Source(NamedTuple):
    """Item `i` is edge `e = order[i]`, which is `lift(mul(weights[e], x[gather[e]]))`, or `zero` unless `mask[e]`.

    All but `x` are optional. A *direct* source has no order, gather or weights, and a mask with the coordinates of `x`;
    `read` takes runs of it. Any other is followed a step at a time, by `trace` and then `states`.
    """

    ring: StagedRing
    x: Any
    mask: Any = None
    window: Any = None
    positions: Walk | None = None  # what `lift` is told, if the items are not walked in their own order
    order: Any = None
    gather: Any = None
    weights: Any = ()
    edges: Int64 = None
    rows: Int64 = None
    gather_fault: Fault | None = Fault.GATHER

    @property
    def is_direct(self) -> bool:
        return self.edges is None

    @property
    def is_indirect(self) -> bool:
        """Whether its rows are reached through an index."""
        return self.order is not None or self.gather is not None

    @property
    def padding(self) -> Sequence[Any]:
        """The identity, if a load can stand it in for a missing item, which is free."""
        ring = self.ring
        is_state = ring.inputs == ring.field_dtypes and not (ring.has_lift or self.weights or self.is_indirect)
        return ring.zero_numbers or () if is_state else ()

    def at(self, index: Int) -> Source:
        """The part of a direct source that has this first coordinate."""
        return self._replace(x=each_at(self.x, index), mask=self.mask and self.mask.at(index))

    def row(self, index: Int, exists: Bool = True) -> Source:
        """`at`, for `load` and `read`. A field that is the same along the whole row is read here, once."""

        def known(field: Any) -> Any:
            if type(field) is not Field or self.padding:
                return field
            if field.is_constant:
                return Known(Field(field.load(0, exists)))
            return Known(field) if field.is_number or type(field.data) is Counting else field

        own = self.at(index)
        return own._replace(x=tuple(map(known, own.x)))

    @property
    def streamed(self) -> tuple[Field, ...]:
        """The arrays that are read in the items' own order."""
        return (self.order,) if self.order else self._by_edge

    @property
    def direct(self) -> tuple[Field, ...]:
        return (*self.x, self.mask) if self.mask else self.x

    def state(self, loaded: State, index: Int, exists: Bool = True) -> State:
        """The state of what was loaded from `direct` with `padding`. `index` is the coordinate along the axis."""
        item, is_kept = (loaded[:-1], loaded[-1]) if self.mask else (loaded, bool(self.padding) or exists)
        position = index if self.positions is None else self.positions.offset(index)
        return self.lifted(self.is_in_window(index, is_kept), item, position)

    def lifted(self, counts: Bool, item: State, position: Int, weight: State | None = None) -> State:
        """Lifting an item that does not count is quicker than a branch, but a loop might never end on one."""
        ring = self.ring
        if ring.lift_may_loop:
            return choose(counts, lambda: ring.lift(item, position, weight), ring.zero)
        return where(counts, ring.lift(item, position, weight), ring.zero())

    def mapped(self, factor: State, item: State, exists: Bool = True) -> State:
        """`mul(factor, item)`, or without a factor the item lifted. There is no mask, and no position to tell."""
        ring = self.ring
        return choose(
            exists if ring.lift_may_loop else True,
            lambda: ring.mul(factor, item) if factor else ring.lift(item, 0),
            lambda: tuple([as_value(0, dtype) for dtype in ring.dtypes]),
        )

    def is_in_window(self, index: Int, is_kept: Bool = True) -> Bool:
        return is_kept if self.window is None else (index >= self.window[0]) & (index < self.window[1]) & is_kept

    def load(
        self, starts: Sequence[Int], counts: Sequence[Int], run: int, is_whole: Bool, streams: Bool = False
    ) -> Any:
        """Runs of a direct source with one coordinate, for `state`. `is_whole` says that no count cuts a run."""
        arrays = [each for each in self.direct if type(each) is not Known]
        loaded: Any = [[()] * run] * len(starts)
        if arrays:
            loaded = load_runs(arrays, starts, counts, run, all_allow(arrays, run) & is_whole, self.padding, streams)

        def with_known(start: Int, items: Sequence[State]) -> list[State]:
            read = zip(*items)
            return list(zip(*[each.items(start, run) if type(each) is Known else next(read) for each in self.direct]))

        return list(map(with_known, starts, loaded))

    def read(
        self, starts: Sequence[Int], counts: Sequence[Int], run: int, is_whole: Bool, streams: Bool = False
    ) -> list[list[State]]:
        """The states of such runs. Those past a run's count are `zero`."""
        return [
            [self.state(item, start + k, count > k) for k, item in enumerate(items)]
            for start, count, items in zip(starts, counts, self.load(starts, counts, run, is_whole, streams))
        ]

    @property
    def _items_by_edge(self) -> tuple[Field, ...]:
        return (self.gather,) if self.gather else self.x if _take_one_coordinate(self.x) else ()

    @property
    def weights_by_edge(self) -> tuple[Field, ...]:
        return self.weights if _take_one_coordinate(self.weights) else ()

    @property
    def _by_edge(self) -> tuple[Field, ...]:
        return *self._items_by_edge, *self.weights_by_edge, *((self.mask,) if self.mask else ())

    def trace(
        self,
        items: Sequence[Value],
        wanted: Sequence[Bool],
        loaded: Sequence[State] | None = None,
        is_checked: bool = False,
    ) -> list[Entry]:
        """Follows items to their rows. `loaded` is what `streamed` holds for them, if the caller has read that.

        Each step issues all its loads before the next needs any of them. With `is_checked`, the indices are known
        to be in range.
        """
        loaded = loaded or [load(self.streamed, item, on) for item, on in zip(items, wanted)]
        edges = items
        if self.order:
            edges = [each[0] for each in loaded]
            if not is_checked:  # an order that dropped some edges ends in entries that were never written
                wanted = [is_within(edge, self.edges) & on for edge, on in zip(edges, wanted)]
            loaded = [load(self._by_edge, edge, on) for edge, on in zip(edges, wanted)]
        entries, count = [], len(self._items_by_edge)
        for edge, on, values in zip(edges, wanted, loaded):
            is_kept = self.is_in_window(edge, values[-1] & on if self.mask else on)
            weight = values[count : count + len(self.weights_by_edge)] or None
            if self.gather:
                entries.append(
                    Entry(edge, values[0], is_kept, is_checked or is_within(values[0], self.rows), None, weight)
                )
            else:
                entries.append(Entry(edge, edge, is_kept, True, values[:count] or None, weight))
        return entries

    def position(self, edge: Value, row: Value) -> Value:
        """What `lift` is told: a matrix entry's column, or else the edge's number."""
        return (row if self.gather_fault is Fault.COLUMNS else edge).to(int64)

    def states(self, entries: Sequence[Entry]) -> list[State]:
        """The states of traced items that have one column."""
        are_read = [each.is_in_range & each.is_kept for each in entries]
        items = [each.item or load(self.x, each.row, on) for each, on in zip(entries, are_read)]
        return [
            self.lifted(on, item, self.position(each.edge, each.row), each.weight)
            for on, item, each in zip(are_read, items, entries)
        ]


def _take_one_coordinate(fields: Sequence[Field]) -> bool:
    return all(len(field.walks) <= 1 for field in fields)


class Items(NamedTuple):
    """A source as an operation describes it. A back end chooses the coordinates to read it by.

    In the operations on rows, `mask` has one entry for each edge, and `weights` the shape of the edges' rows.
    """

    ring: StagedRing
    x: Views
    mask: View | None = None
    window: View | None = None  # the offsets, if they may leave rows out
    order: View | None = None
    gather: View | None = None
    weights: Views = ()
    gather_fault: Fault | None = Fault.GATHER  # None if a bad index is skipped without a word
    positions: View | None = None  # what `lift` is told of each row of a direct source, in place of its number

    @property
    def edges(self) -> int:
        return (self.order or self.gather or self.x[0]).shape[0]

    @property
    def columns(self) -> int:
        return math.prod(self.x[0].shape[1:])

    @property
    def column_axes(self) -> Axes:
        return tuple(range(1, len(self.x[0].shape)))

    @property
    def row_coordinates(self) -> tuple[Axes, ...]:
        return ((0,), self.column_axes) if self.columns > 1 else ((0,),)

    def _window(self) -> Window | None:
        return self.window and Window(field_of(self.window), self.window.shape[0] - 1)

    def direct(self, *groups: Axes, arrangement: Arrangement | None = None) -> Source:
        """A direct source whose coordinates are `groups`. It may walk the axes as `arrangement` has ordered them."""
        positions, shape = None, self.x[0].shape
        if arrangement and self.ring.lift_takes_position and list(arrangement.along) != sorted(arrangement.along):
            reduced = tuple([length if axis in arrangement.along else 1 for axis, length in enumerate(shape)])
            positions = walk_of(merged_axes(shape, dense_steps(reduced), arrangement.along))
        if self.positions and self.ring.lift_takes_position:
            positions = Walk(Lookup(field_of(self.positions), shape[0], shape[0], Fixed(1)))
        return Source(self.ring, fields_of(self.x, *groups), field_of(self.mask, *groups), self._window(), positions)

    def by_rows(self, most_bytes_by_edge: float = math.inf) -> Source:
        """A source whose coordinates are the row and, if there are several, the column.

        Weights that serve a whole row are read once for each edge, if they take at most `most_bytes_by_edge`.
        """
        groups = self.row_coordinates
        are_by_edge = sum([each.dtype.size for each in self.weights]) <= most_bytes_by_edge and not any(
            each.strides[axis] for each in self.weights for axis in self.column_axes
        )
        return Source(
            self.ring,
            fields_of(self.x, *groups),
            field_of(self.mask),
            self._window(),
            None,
            field_of(self.order),
            field_of(self.gather),
            fields_of(self.weights, *groups[: 1 if are_by_edge else 2]) if self.weights else (),
            self.edges,
            self.x[0].shape[0],
            self.gather_fault,
        )
