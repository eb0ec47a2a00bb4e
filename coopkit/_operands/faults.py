"""What a running call can find wrong with its data, worded once for both back ends."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from .._stage.records import Int64
from .fields import Field, field_of
from .indirections import FAILED_ENTRY
from .views import View


class Fault(enum.IntEnum):
    """Offsets come first: with bad ones, which other values get read is an accident."""

    OFFSETS = 0
    PARTIAL_OFFSETS = 1
    INDEX = 2
    GATHER = 3
    COLUMNS = 4
    RING = 5  # a member raised, which only the ring can put into words
    EDGE_ROW_0 = 6  # the two rows of a graph's `edge_index`. A report has room for no further kind.
    EDGE_ROW_1 = 7

    @property
    def is_of_offsets(self) -> bool:
        return self <= Fault.PARTIAL_OFFSETS

    def error(self, position: int, value: int, limit: int) -> Exception:
        if self >= Fault.EDGE_ROW_0:
            place = f"{self - Fault.EDGE_ROW_0}, {position}"
            return IndexError(f"edge_index[{place}] = {value} is out of range for {limit} nodes")
        if self is Fault.INDEX and value == FAILED_ENTRY:
            return ValueError(f"the index function failed on item {position}, as int() does on NaN or an infinity")
        found = f"{'offsets' if self.is_of_offsets else self.name.lower()}[{position}] = {value}"
        if self is Fault.OFFSETS:
            return ValueError(
                f"{found}, but offsets must start at 0, never decrease, and end at the item count, {limit}"
            )
        if self is Fault.PARTIAL_OFFSETS:
            return ValueError(f"{found}, but offsets must never decrease, and lie from 0 to the item count, {limit}")
        return IndexError(
            f"{found} is out of range for " + (f"size {limit}" if self is Fault.INDEX else f"the {limit} rows of x")
        )


class Checked(NamedTuple):
    """A `Check`, as the arguments of a kernel or a loop."""

    fault: Fault
    array: Field
    mask: Field | None
    length: Int64
    limit: Int64
    reporter: Any  # the back end's way to report


class Check(NamedTuple):
    fault: Fault
    array: View
    limit: int
    mask: View | None = None  # an index whose entry here is false is not checked

    def record(self, reporter: Any) -> Checked:
        return Checked(self.fault, field_of(self.array), field_of(self.mask), self.array.shape[0], self.limit, reporter)
