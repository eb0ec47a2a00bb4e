"""Indices and offsets that are out of range, worded once for both back ends."""

from __future__ import annotations

import enum
from typing import NamedTuple

from ._arrays.array import Array


class Fault(enum.IntEnum):
    """Offsets come first: with bad ones, which other values get read is an accident."""

    OFFSETS = 0
    INDEX = 1
    GATHER = 2
    COLUMNS = 3

    def error(self, position: int, value: int, limit: int) -> Exception:
        found = f"{self.name.lower()}[{position}] = {value}"
        if self is Fault.OFFSETS:
            return ValueError(
                f"{found}, but offsets must start at 0, never decrease, and end at the item count, {limit}"
            )
        return IndexError(
            f"{found} is out of range for " + (f"size {limit}" if self is Fault.INDEX else f"the {limit} rows of x")
        )


class Check(NamedTuple):
    fault: Fault
    array: Array
    limit: int
