"""A product of matrices as a reduction: each item is a pair of factors, and the last axis is `k`."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

from .._compiler.cache import remembered
from .._dtypes import DType, DTypes, bool_, int32, int64
from .._ring import BoundRing, StagedRing
from .._stage import Int, State, ceil_div
from .._stage.function import Arguments
from .backend import Backend
from .costs import cost_of_adding
from .derived import copy_of, words_of
from .fields import fields_of, load
from .lookups import Relifted
from .sink import Results
from .source import Items
from .stored import subtotals_of
from .views import INT32_LIMIT, Axes, Counter, View, Views, fastest_last

_SHORTEST_SIDE = 16  # below this a tile reuses too little
_SCRATCH_BYTES = 15 << 20
LONGEST_PART = 1 << 16  # of `k`, which keeps long float sums accurate


class Pairs(Relifted):
    """`ring`, for items that have the fields of an entry of `a`, then those of an entry of `b`, and last any others.

    Those *own* fields belong to an entry of the result, and so are the same for every `k`.
    """

    redoes = False  # whether its one own field says that a result must be worked out. Tiles with no such are skipped.

    def __init__(self, ring: StagedRing, details: object, sides: tuple[DTypes, DTypes, DTypes]) -> None:
        """An entry is converted to the dtypes of its side once, and not in each of its pairs."""
        super().__init__(ring, (details, sides))
        self._sides, self.own = sides, sides[2]
        self.split, self.length = len(sides[0]), len(sides[0] + sides[1])

    def factors(self, of_a: bool) -> DTypes:
        return self._sides[not of_a]

    @functools.cached_property
    def cost(self) -> int:
        """About how many instructions it takes to add one pair to a total."""

        def added(arguments: Arguments) -> State:
            return self.lift(load(arguments.arrays(sum(self._sides, ())), 0), arguments.integer(int64))

        return cost_of_adding(self, "pair", added)


class _Multiplied(Pairs):
    """The item of `matmul` is the ring's `mul` of the two entries."""

    def __init__(self, ring: BoundRing, a_dtypes: DTypes) -> None:
        a, b = (tuple([each.computed for each in side]) for side in (a_dtypes, ring.inputs))
        super().__init__(ring, a_dtypes, (a, b, ()) if ring.has_lift else (ring.field_dtypes, ring.field_dtypes, ()))
        self.inputs = a_dtypes + ring.inputs
        self.input_words, self.lift_takes_position = words_of(self.inputs), ring.lift_takes_position

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self._ring.lift(item[self.split :], position, item[: self.split])


class _Sorted(Pairs):
    """Any ring's item, with its fields sorted by side. Field `k` is then field `order[k]` of the ring's own item."""

    def __init__(self, ring: StagedRing, order: tuple[int, ...], sides: tuple[DTypes, DTypes, DTypes]) -> None:
        super().__init__(ring, order, sides)
        self._order, self.lift_takes_position = order, ring.lift_takes_position

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self._ring.lift(tuple(item[self._order.index(k)] for k in range(len(item))), position)


class _Redone(Pairs):
    redoes = True

    def __init__(self, pairs: Pairs) -> None:
        super().__init__(pairs, (), (pairs.factors(True), pairs.factors(False), (bool_,)))

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self._ring.lift(item[:-1], position)


pairs_of, _sorted_pairs, redone = remembered(_Multiplied), remembered(_Sorted), remembered(_Redone)


def _sides(x: Views, rows: int, columns: int, k: int) -> list[list[int]] | None:
    """Which fields change down the rows alone, which do not change down them, and which change both ways."""
    sides: list[list[int]] = [[], [], []]
    for number, each in enumerate(x):
        sides[1 if not each.strides[rows] else 2 if each.strides[columns] else 0].append(number)
    is_shared = sides[0] and any(x[each].strides[columns] for each in sides[1])
    return sides if is_shared and not any(x[each].strides[k] for each in sides[2]) else None


def reduce_in_tiles(backend: Backend, items: Items, results: Results, along: Axes) -> None:
    """`backend.reduce`, by the tiles of `matmul` where the items are pairs of a row and a column, as there."""
    x, shape = items.x, items.x[0].shape
    large = [axis for axis, length in enumerate(shape) if _SHORTEST_SIDE <= length <= INT32_LIMIT]
    if len(along) == 1 and along[0] in large and 0 not in shape and not any(each.indirection for each in x):
        for rows, columns in itertools.combinations([axis for axis in large[::-1] if axis not in along], 2):
            if sides := _sides(x, rows, columns, along[0]):
                order = tuple(itertools.chain(*sides))
                a, b, own = (tuple([_dtype_in_tiles(x[each]) for each in side]) for side in sides)
                ring = _sorted_pairs(items.ring, order, (a, b, own))
                fields, out, initial = (
                    [each.with_last(along[0]) for each in views] for views in ([x[k] for k in order], *results[1:3])
                )
                return backend.matmul(Items(ring, fields), Results(ring, out, initial))
    backend.reduce(items, results, along)


def _dtype_in_tiles(view: View) -> DType:
    """Places along one axis fit in 32 bits."""
    is_place = type(view.data) is Counter and sum([step != 0 for step in view.strides]) == 1
    return int32 if is_place and view.compact().size <= INT32_LIMIT else view.dtype.computed


class Side(NamedTuple):
    """One of the two operands, and the axes of the result along which only it changes."""

    views: Views
    axes: Axes
    is_a: bool

    @property
    def length(self) -> int:
        return math.prod([self.views[0].shape[axis] for axis in self.axes])

    @property
    def runs_along_k(self) -> bool:
        """Whether neighbours in memory differ in `k`."""
        return fastest_last(self.views)[-1:] == (len(self.views[0].shape) - 1,)


class Product(NamedTuple):
    """A batch of matrices, whose columns are neighbours in the result. `a` may be either side.

    A batch of which only one operand is part counts as more rows or columns.
    """

    ring: Pairs
    results: Results
    batch: Axes
    rows: Side
    columns: Side
    own: Views

    @classmethod
    def of(cls, items: Items, results: Results) -> Product:
        ring, shape = items.ring, items.x[0].shape
        assert isinstance(ring, Pairs)
        axes = [axis for axis in fastest_last(results.out) if axis != len(shape) - 1]
        a, b, own = items.x[: ring.split], items.x[ring.split : ring.length], items.x[ring.length :]
        sides, batch = [Side(a, (), True), Side(b, (), False)], list[int]()
        for axis in reversed(axes):
            for number, (side, other) in enumerate(zip(sides, sides[::-1])):
                if not any(each.strides[axis] for each in other.views) and side.length * shape[axis] <= INT32_LIMIT:
                    sides[number] = side._replace(axes=(axis, *side.axes))
                    break
            else:
                batch.insert(0, axis)
        is_transposed = bool(axes) and axes[-1] in sides[0].axes
        return cls(ring, results, tuple(batch), sides[is_transposed], sides[not is_transposed], own)

    @property
    def k_axis(self) -> Axes:
        return (len(self.results.out[0].shape) - 1,)

    @property
    def depth(self) -> int:
        return self.results.out[0].shape[-1]

    @property
    def matrices(self) -> int:
        return math.prod([self.results.out[0].shape[axis] for axis in self.batch])

    @property
    def size(self) -> int:
        """Of the result."""
        return self.matrices * self.rows.length * self.columns.length

    @property
    def reuses_factors(self) -> bool:
        """If not, as with a vector, tiles gain nothing over a plain reduction."""
        return self.depth > 0 and self.rows.length > 1 and self.columns.length > 1

    def cut(self, parts: int, step: int) -> tuple[int, int]:
        """Cuts `k` into about so many parts. Gives their number and depth, in whole steps if there are several."""
        room = _SCRATCH_BYTES // (self.size * sum([each.size for each in self.ring.dtypes]))
        wanted = 1 if self.ring.redoes else min(max(parts, self.depth // LONGEST_PART), room)
        span = min(self.depth, ceil_div(self.depth, max(1, wanted) * step) * step)
        return ceil_div(self.depth, span), span

    def sink(self, backend: Any, subtotals: Views = ()) -> Any:
        """By part of `k`, matrix, row and column. It leads to the `subtotals` if there are any."""
        results = Results(copy_of(self.ring.dtypes), subtotals) if subtotals else self.results
        return results.sink(backend, self.k_axis if subtotals else (), self.batch, self.rows.axes, self.columns.axes)

    def own_fields(self) -> Any:
        """By matrix, row and column."""
        return fields_of(self.own, self.batch, self.rows.axes, self.columns.axes) if self.own else ()

    def subtotals(self, backend: Any, parts: int) -> list[View]:
        """Scratch memory for the total of each part of `k`, or none if there is one part."""
        if parts == 1:
            return []
        shape = (*self.results.out[0].shape[:-1], parts)
        strides, step = [0] * len(shape), 1
        for axis in reversed(self.k_axis + self.batch + self.rows.axes + self.columns.axes):
            strides[axis], step = step, step * shape[axis]
        arrays = [backend.scratch(dtype, (step,)) for dtype in self.ring.dtypes]
        return [each._replace(shape=shape, strides=tuple(strides)) for each in arrays]

    def join(self, backend: Any, subtotals: Views) -> None:
        """Combines the subtotals, if there are any, into the results."""
        if subtotals:
            out, initial = ([each._replace(shape=subtotals[0].shape) for each in own] for own in self.results[1:3])
            backend.reduce(Items(subtotals_of(self.ring), subtotals), Results(self.ring, out, initial), self.k_axis)
