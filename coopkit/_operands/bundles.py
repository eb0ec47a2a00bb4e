"""Fields that lie side by side in memory, as the numbers of a small array do. They share their accesses."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._coop.load_store import VECTOR_BYTES
from .._dtypes import DType
from .._stage import emitter
from .._stage.records import Fixed, Pointer
from .._stage.sizes import gcd
from .views import Probe, Shape, View, Views
from .walks import Lookup

_MOST_FIELDS_APART = 12  # in scratch memory. More of them would each take a word of a kernel's arguments.


class Bundle(NamedTuple):
    """What the first of `fields` knows of them all."""

    fields: Any
    aligned: Any  # how many numbers one access may take, at the start of any item
    aligned_in_runs: Any  # the same at the start of a row, or 0 if its items do not follow each other

    @classmethod
    def of(cls, first: View, fields: int, groups: list[list[tuple[int, Any]]]) -> Bundle:
        """`groups` has the lengths and the strides of each coordinate, the fastest first."""
        *others, last = groups
        strides = [first.strides[0] if type(each) is Lookup else each for axes in (last, *others) for _, each in axes]

        def aligned(strides: list[Any]) -> Fixed:
            common, size = gcd(first.alignment, *[each * first.dtype.size for each in strides]), first.dtype.size
            return Fixed(next((each // size for each in (VECTOR_BYTES, 8, 4) if common >= each > size), 1))

        is_dense = bool(last) and type(last[0][1]) is not Lookup and last[0][1] == fields
        return cls(Fixed(fields), aligned(strides), aligned(strides[1:]) if is_dense else Fixed(0))

    def accesses(self, run: int) -> tuple[int, int]:
        """How many items of a run are one stretch of memory, and how many numbers each access to that takes."""
        items = run if self.aligned_in_runs and run > 1 else 1
        aligned = self.aligned_in_runs if items > 1 else self.aligned
        return items, math.gcd(aligned, items * self.fields) if emitter().on_gpu else 1


def count_neighbours(views: Views, start: int) -> int:
    """How many views, from this one on, each begin an item after the one before."""
    first, count = views[start], 1
    if type(first.data) is not Pointer or type(first.indirection) is Probe:
        return 1
    for each in views[start + 1 :]:
        if type(each.data) is not Pointer or (each.data.buffer, each.dtype) != (first.data.buffer, first.dtype):
            break
        is_next = each.data.offset == first.data.offset + count * first.dtype.size
        if not (is_next and (each.strides, each.indirection) == (first.strides, first.indirection)):
            break
        count += 1
    return count


def scratch_fields(backend: Any, dtypes: Sequence[DType], shape: Shape) -> list[View]:
    """An array for each dtype. Those of a large state are bundles."""
    if len(dtypes) <= _MOST_FIELDS_APART:
        return [backend.scratch(dtype, shape) for dtype in dtypes]
    counts = [(dtype, len(list(same))) for dtype, same in itertools.groupby(dtypes)]
    return [each for dtype, count in counts for each in backend.scratch(dtype, (*shape, count)).numbers((count,))]
