"""Arrays of any layout, as arguments of a kernel or a loop.

Staged code names an item by a few *coordinates*, such as a row and a column. Each coordinate counts through a group of
the array's axes in C order. A *run* of items lies along the last coordinate.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._coop.load_store import VECTOR_BYTES, load_fields, store_fields
from .._dtypes import DType, int64
from .._stage import Bool, Int, State, Value, as_value, constant, where
from .._stage.function import Arguments
from .._stage.memory import Counting
from .._stage.records import Fixed, Int32
from .._stage.sizes import gcd
from .bundles import Bundle, count_neighbours
from .indirections import Computing, Lagging, Probing
from .views import Applied, Axes, Lag, Probe, Through, View, Views
from .walks import Lookup, Walk, as_stride, merged_axes, plus, times, walk_of

_ANY_RUN = 1 << 30


class Field(NamedTuple):
    """One array, or a number. A place in it is a tuple of coordinates, or just the index if there is one."""

    data: Any
    walks: tuple[Walk, ...] = ()
    longest_run: Int32 = None  # that one access may take, from a multiple of its length
    origin: tuple[Any, ...] = ()  # in staged code, the part of a move that could not go into `data`
    bundle: Bundle | None = None  # if the next fields follow this one in memory
    coalescer: Any = None  # if a warp accesses that bundle together

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def is_number(self) -> bool:
        return not self.walks

    @property
    def is_consecutive(self) -> bool:
        """Whether the last coordinate passes through memory without a gap or a jump."""
        is_memory = not self.is_number and type(self.data) is not Counting
        return is_memory and self.walks[-1].is_even and _is(self.walks[-1].stride, 1)

    @property
    def has_lookup(self) -> bool:
        """Whether the first coordinate passes through an index."""
        return not self.is_number and type(self.walks[0].stride) is Lookup

    @property
    def is_constant(self) -> bool:
        """Whether it has one coordinate, which leads nowhere."""
        return len(self.walks) == 1 and self.walks[0].is_even and _is(self.walks[0].stride, 0)

    def allows(self, run: int) -> Bool:
        return run == 1 or self.is_number or self.longest_run >= run

    def _coordinates(self, place: Any) -> list[Int]:
        given = place if isinstance(place, tuple) else (place,)
        return list(map(plus, given, self.origin)) if self.origin else list(given)

    def offset(self, place: Any, skip: int = 0) -> Int:
        *others, last = self._coordinates(place)
        offsets = [walk.offset(index) for walk, index in zip(self.walks, [*others, plus(last, skip)], strict=True)]
        return functools.reduce(plus, offsets)

    def at(self, index: Int) -> Field:
        """The items with this first coordinate, which then have one coordinate fewer."""
        if self.is_number:
            return self
        assert not self.origin
        return self._replace(data=self.data.offset(self.walks[0].offset(index)), walks=self.walks[1:])

    def moved(self, place: Any) -> Field:
        """The same array, with places counted from `place`. Its address is worked out once, and not at each access."""
        if self.is_number:
            return self
        pairs = list(zip(self.walks, self._coordinates(place), strict=True))
        offset = functools.reduce(plus, [walk.offset(index) if walk.is_even else 0 for walk, index in pairs])
        origin = tuple(0 if walk.is_even else index for walk, index in pairs)
        return self._replace(data=self.data.from_item(offset), origin=origin)

    def load_run(
        self, place: Any, run: int, when: Bool = True, padding: Any = None, skip: int = 0, streams: bool = False
    ) -> State:
        if self.is_number:
            return (where(when, self.data, constant(0 if padding is None else padding, self.dtype)),) * run
        if self.is_consecutive:  # a skip then goes into the instruction
            return self.data.load_run(self.offset(place), run, when, padding, skip, streams)
        step, start = self.walks[-1].step, self.offset(place, skip)
        if _is(step, 1):
            return self.data.load_run(start, run, when, padding, 0, streams)
        if _is(step, 0):
            return self.data.load_run(start, 1, when, padding) * run
        return tuple(self.data.load_run(each, 1, when, padding)[0] for each in self._apart(place, skip, start, run))

    def _apart(self, place: Any, skip: int, start: Int, run: int) -> list[Int]:
        """The offsets of a run from `start`, whose items are not neighbours."""
        step = self.walks[-1].step
        if type(step) is Lookup:
            return [self.offset(place, skip + k) if k else start for k in range(run)]
        return [start + times(k, step) for k in range(run)]

    def store_run(self, place: Any, values: Sequence[Value], when: Bool = True, skip: int = 0) -> None:
        if self.is_consecutive:
            return self.data.store_run(self.offset(place), values, when, skip)
        step, start = self.walks[-1].step, self.offset(place, skip)
        if _is(step, 1):
            return self.data.store_run(start, values, when)
        for each, value in zip(self._apart(place, skip, start, len(values)), values):
            self.data.store_run(each, [value], when)

    def alone(self) -> Field:
        return self._replace(coalescer=None)

    def _stretches(self, place: Any, run: int, skip: int) -> tuple[list[Any], int, int, Any]:
        """For a run of its bundle: where each stretch starts, its numbers, those of one access, and any coalescer."""
        assert self.bundle is not None
        items, width = self.bundle.accesses(run)
        if self.coalescer:  # a lane that has no items may lie before the array, and yet finds others' from its own
            place = tuple(as_value(each, int64) for each in (place if isinstance(place, tuple) else (place,)))
        starts, count = [self.offset(place, skip + k) for k in range(0, run, items)], items * self.bundle.fields
        is_long = count > width and width * self.dtype.size >= 4 and count * self.dtype.size > VECTOR_BYTES
        return starts, count, width, self.coalescer if is_long else None

    def load_bundle(self, place: Any, run: int, when: Bool, skip: int, streams: bool) -> Callable[[], list[State]]:
        """Starts the loads. What it returns gives each item of the run, with all its fields, or 0 unless `when`."""
        starts, count, width, coalescer = self._stretches(place, run, skip)
        fields = count * len(starts) // run

        def items_of(numbers: Sequence[Value]) -> list[State]:
            return [tuple(numbers[k : k + fields]) for k in range(0, len(numbers), fields)]

        if coalescer:
            finish = coalescer.load(self.data.offset(starts[0]), fields * self.dtype.size, count, width, when)
            return lambda: items_of(finish())
        vectors = [
            self.data.load_run(at, width, when, None, k, streams) for at in starts for k in range(0, count, width)
        ]
        return lambda: items_of([*itertools.chain(*vectors)])

    def store_bundle(self, place: Any, items: Sequence[State], when: Bool, skip: int) -> None:
        (starts, count, width, coalescer), numbers = self._stretches(place, len(items), skip), itertools.chain(*items)
        if coalescer:
            return coalescer.store(
                self.data.offset(starts[0]), len(items[0]) * self.dtype.size, [*numbers], width, when
            )  # type: ignore[no-any-return]
        for start, k in itertools.product(starts, range(0, count, width)):
            self.data.store_run(start, list(itertools.islice(numbers, width)), when, k)

    def prefetch(self, first: Value, stop: Value) -> None:
        """On a GPU, asks for these items of its only coordinate, if they are consecutive."""
        if self.is_consecutive:
            self.data.prefetch(first, stop)
        elif self.bundle and self.bundle.aligned_in_runs and self.walks[-1].is_even:
            self.data.prefetch(self.offset(first), self.offset(stop))

    def touch(self, place: Any) -> None:
        """Likewise for the line of the cache that holds one item."""
        if self.is_consecutive:
            self.data.touch(self.offset(place))

    def load(self, place: Any, when: Bool = True) -> Value:
        return self.load_run(place, 1, when)[0]

    def store(self, place: Any, value: Int, when: Bool = True) -> None:
        self.store_run(place, [value], when)


class Known(NamedTuple):
    """A field of one coordinate that has no memory to read, so that an item which does not exist needs no test."""

    field: Field

    def items(self, start: Int, run: int) -> State:
        return tuple(self.field.load_run(start, 1, skip=k)[0] for k in range(run))


def _is(stride: Any, number: int) -> bool:
    return isinstance(stride, int) and stride == number


class Fields(NamedTuple):
    """The arrays of a tuple ring. Most lie alike, and then share their arguments and their address arithmetic."""

    data: tuple[Any, ...]  # with one pointer for each bundle
    layouts: tuple[tuple[Walk, ...], ...]
    choices: tuple[Fixed | None, ...]  # of a layout for each array; None for a number
    longest_run: Int32
    indirections: tuple[Lagging | Probing, ...]
    bundles: tuple[Bundle | None, ...]

    def has_vectors(self, run: int) -> bool:
        """Whether each run of this length takes one access in each array."""
        return self.longest_run >= run and all(type(walks[-1].step) is Fixed for walks in self.layouts)

    def has_whole_runs(self, run: int) -> bool:
        """The same, but a bundle's run may take several."""
        pairs = [(choice, bundle) for choice, bundle in zip(self.choices, self.bundles) if choice is not None]
        return self.longest_run >= run and all(
            bundle.aligned_in_runs if bundle else type(self.layouts[choice][-1].step) is Fixed
            for choice, bundle in pairs
        )

    def staged(self, arguments: Arguments) -> tuple[Any, ...]:
        whole: list[list[Any]] = []
        for data, choice, bundle in zip(self.data, self.choices, self.bundles):
            first = Field(data) if choice is None else Field(data, self.layouts[choice], self.longest_run)
            others = [first._replace(data=data.offset(k)) for k in range(1, bundle.fields if bundle else 0)]
            whole.append([first._replace(bundle=bundle), *others])
        for indirection in self.indirections:
            whole[indirection.number] = list(map(indirection.wrap, whole[indirection.number]))
        return tuple(itertools.chain(*whole))


def _longest_run(view: View, groups: list[list[tuple[int, Any]]]) -> int:
    """A run must not straddle two axes, and if it is a vector, it must be aligned wherever it starts."""
    *others, last = groups
    longest = last[0][0] & -last[0][0] if len(last) > 1 else _ANY_RUN
    if last and last[0][1] != 1:
        return min(longest, _ANY_RUN)
    size = view.dtype.size
    strides = [view.strides[0] if type(each) is Lookup else each for axes in (*others, last[1:]) for _, each in axes]
    aligned = gcd(view.alignment, *[stride * size for stride in strides])
    return min(longest, _ANY_RUN if aligned >= VECTOR_BYTES else aligned // size or 1)


def _merged_groups(view: View, through: Through | None, groups: Sequence[Axes]) -> list[list[tuple[int, Any]]]:
    strides: tuple[Any, ...] = view.strides
    if through:
        strides = Lookup(field_of(through.index), view.shape[0], through.rows, as_stride(strides[0])), *strides[1:]
        if not any(0 in axes for axes in groups):  # an axis of length 1 is usually left out, but this one leads away
            groups = (0, *groups[0]), *groups[1:]
    return [merged_axes(view.shape, strides, axes) for axes in groups]


def fields_of(views: Views, *groups: Axes) -> Fields:
    """`groups` are the axes of each coordinate."""
    seen: list[Any] = []  # not a dict, which would pin the strides
    layouts: list[tuple[Walk, ...]] = []
    merged: list[list[list[tuple[int, Any]]]] = []
    indirections: list[Lagging | Probing] = []
    choices: list[Fixed | None] = []
    longest_run = _ANY_RUN
    data, bundles, start = [], list[Bundle | None](), 0
    while start < len(views):
        view, count = views[start], count_neighbours(views, start)
        data.append(view.data)
        start += count
        if view.is_number:
            choices.append(None)
            bundles.append(None)
            continue
        through = view.indirection if type(view.indirection) is Through else None
        if type(view.indirection) is Lag:
            indirections += Lagging.of(len(choices), view.shape, view.indirection, groups)
        elif type(view.indirection) is Probe:
            indirections.append(Probing(Fixed(len(choices)), view.indirection.rows))
            through = view.indirection.through
        if (layout := (view.strides, through)) not in seen:
            seen.append(layout)
            merged.append(own := _merged_groups(view, through, groups))
            layouts.append((*map(walk_of, own[:-1]), walk_of(own[-1], is_last=True)))
        choices.append(choice := Fixed(seen.index(layout)))
        longest_run = min(longest_run, _longest_run(view, merged[choice]))
        bundles.append(Bundle.of(view, count, merged[choice]) if count > 1 else None)
    return Fields(tuple(data), tuple(layouts), tuple(choices), longest_run, tuple(indirections), tuple(bundles))


def field_of(view: View | None, *groups: Axes) -> Any:
    """The same for one array that may be absent. Without `groups` it is a vector."""
    if view is None:
        return None
    if type(applied := view.indirection) is Applied:
        return Computing(applied.ring, fields_of(applied.x, (0,)))
    data, layouts, _, longest_run, *_ = fields_of([view], *groups or [(0,)])
    return Field(data[0], layouts[0], longest_run) if layouts else Field(data[0])


def all_allow(fields: Sequence[Field], run: int) -> Bool:
    """Whether runs that start at multiples of `run` can be read or written whole."""
    return functools.reduce(operator.and_, [field.allows(run) for field in fields])


def load(arrays: Sequence[Any], place: Any, when: Bool = True) -> State:
    """One item of an array for each field."""
    return tuple(run[0] for run in load_fields(arrays, place, 1, when)())


def store(arrays: Sequence[Any], place: Any, values: State) -> None:
    store_fields(arrays, place, [values])


def each_at(fields: Sequence[Field], index: Int) -> tuple[Field, ...]:
    return tuple(field.at(index) for field in fields)
