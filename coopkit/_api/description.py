"""What an operation declares, and what it may ask of a back end. Neither sees an address or a stream."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from .._dtypes import DType
from .._operands.faults import Check
from .._operands.program import Program
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import Axes, Shape, View, Views
from .._ring import BoundRing


class Role(enum.Enum):
    """What an operand is for, which says how it is read. All but `ITEMS` and `INDEX` may be None."""

    ITEMS = enum.auto()  # an array, or a tuple of arrays and numbers that broadcast; it picks the ring's dtype
    WEIGHTS = enum.auto()  # arrays that multiply the items, and so have a say in the dtype
    STATE = enum.auto()  # for each of the ring's fields, a number or an array
    MASK = enum.auto()  # one bool array
    INDEX = enum.auto()  # one integer vector
    OPTIONAL_INDEX = enum.auto()


class Backend(Protocol):
    """Each method lines up work, on arrays that are not empty unless it says so. None of it runs before `finish`."""

    def validate(self, checks: Sequence[Check], is_left_to_work: bool, protects_out: bool) -> None:
        """Makes sure of the checks. They can be left to the work that follows, unless `out` must then stay whole."""

    def reduce(self, items: Items, results: Results, along: Axes) -> None:
        """`results` have the shape of the items, and repeat along the axes that are reduced. Those may be empty."""

    def scan(
        self, items: Items, results: Results, axis: int, exclusive: bool, reverse: bool, offsets: View | None = None
    ) -> None:
        """`results.initial` repeats along `axis`, or with `offsets` has an entry for each segment there."""

    def scale(self, items: Items, results: Results, alpha: Views) -> None: ...

    def segmented_reduce(self, items: Items, offsets: View, results: Results) -> None:
        """There may be no items."""

    def scatter(self, items: Items, index: View, results: Results, deterministic: bool) -> None:
        """There may be no items."""

    def group(self, index: View, order: View, offsets: View) -> None:
        """Sorts the edges by `index` into `order`, and notes where each group starts. There may be none."""

    def differences(self, offsets: View, out: View) -> None: ...

    def finish(self) -> Program: ...


class Description(NamedTuple):
    results: Sequence[tuple[Shape, DType]]
    plan: Callable[[Backend, Views, bool], None]  # takes the results, and whether they are the caller's `out`
    may_overwrite_x: bool = False
    needs_out: bool = False


def results_of(ring: BoundRing, shape: Shape) -> list[tuple[Shape, DType]]:
    return [(shape, dtype) for dtype in ring.outputs]
