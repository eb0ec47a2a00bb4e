"""What an operation declares. It sees neither an address nor a stream."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._dtypes import DType
from .._operands.backend import Backend
from .._operands.source import Items
from .._operands.views import Axes, Shape, Through, View, Views
from .._ring import StagedRing


class Role(enum.Enum):
    """What an operand is for, which says how it is read. All but `ITEMS`, `FIELDS` and `INDEX` may be None."""

    ITEMS = enum.auto()  # an array, or a tuple of arrays and numbers that broadcast; it picks the ring's dtype
    FIELDS = enum.auto()  # the same, but each keeps its own shape
    ARRAYS = enum.auto()  # a tuple of arrays of any kind, and of Nones
    WEIGHTS = enum.auto()  # arrays that multiply the items, and so have a say in the dtype
    STATE = enum.auto()  # for each of the ring's fields, a number or an array
    MASK = enum.auto()  # one bool array
    INDEX = enum.auto()  # one integer vector
    OPTIONAL_INDEX = enum.auto()


class Combined(NamedTuple):
    """The items that an operation adds up, `along` some axes."""

    items: Items
    along: Axes = (0,)
    offsets: View | None = None  # only the rows between the first and the last of these count
    groups: Through | None = None  # only the rows whose entry of this index is in range count


class Description(NamedTuple):
    results: Sequence[tuple[Shape, DType]]
    plan: Callable[[Backend, Views, bool], None]  # takes the results, and whether they are the caller's `out`
    combined: Combined | None = None  # if the ring may be a user's, whose laws are then tried on them
    may_overwrite_x: bool = False
    needs_out: bool = False


def results_of(ring: StagedRing, shape: Shape) -> list[tuple[Shape, DType]]:
    return [(shape, dtype) for dtype in ring.outputs]
