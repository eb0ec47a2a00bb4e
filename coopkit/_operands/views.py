"""Arrays as an operation is planned on them: all that is known of them but their addresses."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from .._arrays.array import Array, dense_steps
from .._coop.load_store import VECTOR_BYTES
from .._dtypes import DType, int64
from .._ring.layouts import Trailing, with_axes
from .._stage.memory import Counting
from .._stage.records import Pointer
from .._stage.sizes import gcd

INT32_LIMIT = 2**31 - 1

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = tuple[int, ...]


class Counter(NamedTuple):
    """In place of a `Pointer`: an array without memory, in which each item is its own distance from the first."""

    dtype: DType = int64

    def staged(self, arguments: Any) -> Counting:
        return Counting(0)


class Through(NamedTuple):
    """Entry `i` of a view's first axis is row `index[i]` of its array, or else, if that has no such row, any other."""

    index: Any  # a `View`
    rows: int


class Probe(NamedTuple):
    """A view of an index reads as bools: whether each entry is one of `rows`. It may be read `through` another."""

    rows: int
    through: Through | None = None


class Lag(NamedTuple):
    """Each item of a view is that `step` places before it, counting in C order along `axes`.

    The item that has none is unspecified. Such a view can be read, but not written.
    """

    axes: Axes
    step: int  # 1 or -1


class Applied(NamedTuple):
    """A view of an index has no memory: each entry is what `ring` lifts an item of `x` to. `field_of` reads it."""

    ring: Any
    x: Any


class View(NamedTuple):
    """An array, or a number that stands for an array full of it. `strides` count items."""

    data: Any  # a `Pointer` to the first item, a NumPy scalar or a `SuppliedScalar`
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    alignment: int = VECTOR_BYTES  # of the first item, in bytes
    indirection: Through | Probe | Lag | Applied | None = None

    @classmethod
    def dense(cls, buffer: int, dtype: DType, shape: Shape, offset: int = 0) -> View:
        """An array in C order at an aligned address."""
        return cls(Pointer(buffer, offset, dtype), dtype, shape, dense_steps(shape))

    def numbers(self, shape: Shape) -> list[View]:
        """A view for each place of its last axes, which have this shape."""
        if not (shape and isinstance(self.data, Pointer)):
            return [self] * math.prod(shape)
        rank, size = len(self.shape) - len(shape), self.dtype.size
        places = itertools.product(*map(range, shape))
        starts = [size * sum(k * int(step) for k, step in zip(place, self.strides[rank:]) if k) for place in places]
        outer = self._replace(shape=self.shape[:rank], strides=self.strides[:rank])
        return [
            outer._replace(
                data=self.data._replace(offset=self.data.offset + start), alignment=math.gcd(self.alignment, start)
            )
            for start in starts
        ]

    @classmethod
    def of_array(cls, buffer: int, array: Array) -> View:
        alignment = math.gcd(array.address, VECTOR_BYTES)
        return cls(Pointer(buffer, 0, array.dtype), array.dtype, array.shape, array.steps(), alignment)

    @classmethod
    def of_number(cls, number: Any, dtype: DType) -> View:
        return cls(number, dtype, (), ())

    @classmethod
    def counting(cls, shape: Shape, axes: Axes) -> View:
        """Each item's place along `axes`, in C order."""
        steps = dense_steps(tuple([length if axis in axes else 1 for axis, length in enumerate(shape)]))
        return cls(Counter(), int64, shape, tuple([step * (axis in axes) for axis, step in enumerate(steps)]))

    @property
    def is_number(self) -> bool:
        return type(self.data) is not Pointer and type(self.data) is not Counter

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def broadcast(self, shape: Shape, name: str = "an array") -> View:
        """A view of `shape` by NumPy's rules. `name` is for the error if there is none."""
        if shape == self.shape:
            return self
        missing = len(shape) - len(self.shape)
        if missing < 0 or any(own not in (1, wanted) for own, wanted in zip(self.shape, shape[missing:])):
            raise ValueError(f"{name} has shape {self.shape}, which does not broadcast to {shape}")
        strides = (0,) * missing + tuple([step * (length > 1) for length, step in zip(self.shape, self.strides)])
        return View(self.data, self.dtype, shape, strides, self.alignment)

    def repeated(self, axes: Axes, shape: Shape) -> View:
        """A view of `shape`, which has the further `axes`. The items repeat along those."""
        own = iter(self.strides)
        strides = tuple([0 if axis in axes else next(own) for axis in range(len(shape))])
        return View(self.data, self.dtype, shape, strides, self.alignment)

    def without(self, axes: Axes) -> View:
        """The first item along each of `axes`."""
        kept = [axis for axis in range(len(self.shape)) if axis not in axes]
        shape, strides = tuple([self.shape[axis] for axis in kept]), tuple([self.strides[axis] for axis in kept])
        return View(self.data, self.dtype, shape, strides, self.alignment)

    def compact(self) -> View:
        """With length 1 along each axis that only repeats its items."""
        return self._replace(shape=tuple([length if step else 1 for length, step in zip(self.shape, self.strides)]))

    def with_first(self, axis: int) -> View:
        """The same items, with this axis moved to the front."""
        shape, strides = ((each[axis], *each[:axis], *each[axis + 1 :]) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def with_last(self, axis: int) -> View:
        """The same items, with this axis moved to the end."""
        shape, strides = ((*each[:axis], *each[axis + 1 :], each[axis]) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def swapped(self, axis: int) -> View:
        """The same items, where this axis has changed places with the one before it."""
        shape, strides = list(self.shape), list(self.strides)
        for each in (shape, strides):
            each[axis - 1], each[axis] = each[axis], each[axis - 1]
        return self._replace(shape=tuple(shape), strides=tuple(strides))

    def through(self, index: View) -> View:
        """`view[index]`. Of the methods that change a view's shape, none may follow."""
        shape = (index.shape[0], *self.shape[1:])
        if self.is_number:
            return self._replace(shape=shape)
        if isinstance(self.indirection, Probe):
            plain = self._replace(indirection=self.indirection.through).through(index)
            return plain._replace(indirection=Probe(self.indirection.rows, plain.indirection))  # type: ignore[arg-type]
        if isinstance(self.indirection, Through):
            return self._replace(
                shape=shape, indirection=Through(self.indirection.index.through(index), self.indirection.rows)
            )
        data = self.data if self.shape[0] else self.dtype.computed.numpy.type(0)  # there is no other row to read
        return self._replace(data=data, shape=shape, indirection=Through(index, self.shape[0]))

    def rows(self, first: int, count: int) -> View:
        """`view[first : first + count]`."""
        if isinstance(applied := self.indirection, Applied):
            own = applied._replace(x=[each.rows(first, count) for each in applied.x])
            return self._replace(shape=(count,), indirection=own)
        if self.is_number:
            return self._replace(shape=(count, *self.shape[1:]))
        skipped = first * self.strides[0] * self.dtype.size
        data = self.data._replace(offset=self.data.offset + skipped)
        return View(data, self.dtype, (count, *self.shape[1:]), self.strides, gcd(self.alignment, skipped))


Views: TypeAlias = Sequence[View]


def by_number(fields: Sequence[Any], trailing: Trailing) -> list[Any]:
    """A view for each number of some fields' small arrays. A field may be None."""
    pairs = with_axes(fields, trailing)
    return [own for each, shape in pairs for own in (each.numbers(shape) if each else [None] * math.prod(shape))]


class Arrangement(NamedTuple):
    """An array's axes in three groups, each of which a kernel walks as one: the slowest in memory first.

    An operation combines items `along`. If `inner` is empty, those are neighbours in memory, and otherwise
    neighbours belong to different results.
    """

    outer: Axes
    along: Axes
    inner: Axes

    def sizes(self, shape: Shape) -> list[int]:
        return [math.prod([shape[axis] for axis in group]) for group in self]


def _leader(views: Views) -> View:
    """The field with the most memory."""
    if len(views) == 1:
        return views[0]
    return max(views, key=_bytes_in)


def _bytes_in(view: View) -> int:
    items = math.prod([length for length, step in zip(view.shape, view.strides) if step])
    return items * view.dtype.size if type(view.data) is Pointer else 0


def _distances(view: View) -> list[float]:
    """An axis that repeats its items is best walked last."""
    return [abs(step) or math.inf for step in view.strides]


def fastest_last(views: Views) -> Axes:
    """The axes in the order of memory. Those of length 1 are left out."""
    leader = _leader(views)
    axes = [axis for axis, length in enumerate(leader.shape) if length != 1]
    return tuple(sorted(axes, key=_distances(leader).__getitem__, reverse=True) if len(axes) > 1 else axes)


def memory_order(views: Views) -> Axes:
    """All the axes, the slowest first, or none if that is C's order. An axis that leads nowhere keeps its place."""
    strides = _leader(views).strides
    ranked = [axis for axis in fastest_last(views) if strides[axis]]
    remaining = iter(ranked)
    return (
        () if ranked == sorted(ranked) else tuple([next(remaining) if k in ranked else k for k in range(len(strides))])
    )


def arrange(views: Views, along: Axes, may_reorder: bool = False) -> Arrangement:
    """The arrangement that suits the memory of `views`. With `may_reorder`, the axes `along` may change places too."""
    leader = _leader(views)
    axes = fastest_last([leader])
    along = tuple([axis for axis in (axes if may_reorder else sorted(axes)) if axis in along])
    kept = [axis for axis in axes if axis not in along]
    if not kept:
        return Arrangement((), along, ())
    distances = _distances(leader)
    inner = [axis for axis in kept if not along or distances[axis] < distances[along[-1]]]
    while math.prod([leader.shape[axis] for axis in inner]) > INT32_LIMIT:  # kernels number the columns in 32 bits
        del inner[0]
    return Arrangement(tuple(kept[: len(kept) - len(inner)]), along, tuple(inner))
