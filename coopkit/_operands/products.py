"""A product of matrices as a reduction: each item is a pair of factors, and the last axis is `k`."""

from __future__ import annotations

import functools
import math
import re
from typing import Any, NamedTuple

from .._compiler import optimised_ir
from .._compiler.cache import cached, remembered
from .._dtypes import DTypes, int64
from .._ring import BoundRing
from .._ring.runtime import leave_unknown
from .._stage import Int, State, ceil_div
from .._stage.function import Arguments
from .derived import copy_of, words_of
from .fields import load, store
from .lookups import Relifted
from .sink import Results
from .source import Items
from .stored import subtotals_of
from .views import INT32_LIMIT, Axes, View, Views, fastest_last

_NOT_ARITHMETIC = re.compile(r"= (load|getelementptr|inttoptr|bitcast|[sz]ext|trunc|phi)\b")
_SCRATCH_BYTES = 15 << 20
_LONGEST_PART = 1 << 16  # of `k`, which keeps long float sums accurate
_INSTRUCTIONS_PER_CALL = 20  # of a function such as `exp`


class Pairs(Relifted):
    """`ring`, for items that have the fields of an entry of `a`, and then those of an entry of `b`."""

    def __init__(self, ring: BoundRing, a_dtypes: DTypes) -> None:
        super().__init__(ring, a_dtypes)
        self.split, self.on_gpu = len(a_dtypes), ring.on_gpu
        self.inputs = a_dtypes + ring.inputs
        self.input_words = words_of(self.inputs)
        self._factor_dtypes = tuple([each.computed for each in self.inputs]) if ring.has_lift else ring.field_dtypes * 2
        self.lift_takes_position = ring.lift_takes_position

    def factors(self, of_a: bool) -> DTypes:
        """What `mul` takes of one operand. An entry is converted to this once, and not in each of its pairs."""
        return self._factor_dtypes[: self.split] if of_a else self._factor_dtypes[self.split :]

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self._ring.lift(item[self.split :], position, item[: self.split])

    @functools.cached_property
    def cost(self) -> int:
        """About how many instructions it takes to add one pair to a total."""

        def body(arguments: Arguments) -> None:
            leave_unknown(arguments, self.runtime)
            totals, pair = arguments.arrays(self.dtypes), load(arguments.arrays(self._factor_dtypes), 0)
            store(totals, 0, self.add(load(totals, 0), self.lift(pair, arguments.integer(int64))))

        def count() -> int:
            lines = [line for line in optimised_ir(body, self.on_gpu).splitlines() if re.match(r"\s+%\S+ = ", line)]
            calls = [line for line in lines if re.search(r"call .*@(?!llvm\.(.?m(in|ax)|f?abs|fmuladd))", line)]
            return sum(not _NOT_ARITHMETIC.search(line) for line in lines) + _INSTRUCTIONS_PER_CALL * len(calls)

        return int(cached(f"cost {self.key}", count))


pairs_of = remembered(Pairs)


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

    @classmethod
    def of(cls, items: Items, results: Results) -> Product:
        ring, shape = items.ring, items.x[0].shape
        assert isinstance(ring, Pairs)
        axes = [axis for axis in fastest_last(results.out) if axis != len(shape) - 1]
        sides, batch = [Side(items.x[: ring.split], (), True), Side(items.x[ring.split :], (), False)], list[int]()
        for axis in reversed(axes):
            for number, (side, other) in enumerate(zip(sides, sides[::-1])):
                if not any(each.strides[axis] for each in other.views) and side.length * shape[axis] <= INT32_LIMIT:
                    sides[number] = side._replace(axes=(axis, *side.axes))
                    break
            else:
                batch.insert(0, axis)
        is_transposed = bool(axes) and axes[-1] in sides[0].axes
        return cls(ring, results, tuple(batch), *sides[:: -1 if is_transposed else 1])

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
        wanted = min(max(parts, self.depth // _LONGEST_PART), room)
        span = min(self.depth, ceil_div(self.depth, max(1, wanted) * step) * step)
        return ceil_div(self.depth, span), span

    def sink(self, backend: Any, subtotals: Views = ()) -> Any:
        """By part of `k`, matrix, row and column. It leads to the `subtotals` if there are any."""
        results = Results(copy_of(self.ring.dtypes), subtotals) if subtotals else self.results
        return results.sink(backend, self.k_axis if subtotals else (), self.batch, self.rows.axes, self.columns.axes)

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
