"""Groups edges by destination, with a stable counting sort."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._dtypes import int32, int64
from ..._operands.fields import Field, field_of
from ..._operands.views import View
from ..._stage import Value, Var, as_value, ceil_div, is_within, loop, minimum, when
from ..._stage.records import Int64
from ..runtime.job import Job
from ..runtime.launch import Loop, Task
from .scatter import ranges_for


class Sorting(NamedTuple):
    """Each key's cursor is the entry after its offset, and so ends as the next offset."""

    keys: Field
    order: Any
    offsets: Any
    edges: Int64
    size: Int64
    keys_per_range: Int64
    places: bool = False
    copy: Any = None


@Loop
def count_or_place(arguments: Sorting) -> Task:
    """Advances the cursor of each item's key and, if `places`, records the item where the cursor stood."""
    index, order, offsets, edges, size, keys_per_range, places, copy = arguments
    cursors = offsets.offset(1)

    def task(number: Value) -> None:
        low = number * keys_per_range
        if not places:
            for key in loop(low, minimum(low + keys_per_range, size)):
                cursors.store(key, 0)
        for item in loop(0, edges):
            key = index.load(item).to(int64)
            with when(is_within(key - low, keys_per_range)):
                cursor = cursors.load(key)
                cursors.store(key, cursor + 1)
                if copy:
                    copy.store(item, key)
                if places:
                    order.store(cursor, item)

    return task


@Loop
def start_cursors(arguments: Sorting) -> Task:
    def task(number: Value) -> None:
        total = Var(as_value(0, int32))
        arguments.offsets.store(0, 0)
        for entry in loop(1, arguments.size + 1):
            count = arguments.offsets.load(entry)
            arguments.offsets.store(entry, total.value)
            total.value += count

    return task


def group(job: Job, index: View, order: View, offsets: View, *, copy: View | None = None) -> None:
    edges, size = index.shape[0], offsets.shape[0] - 1
    ranges = ranges_for(edges, 1)
    arguments = Sorting(field_of(index), order.data, offsets.data, edges, size, ceil_div(size, ranges))
    job.add(count_or_place, ranges, ranges, arguments._replace(copy=copy and copy.data))
    job.add(start_cursors, 1, 1, arguments)
    job.add(count_or_place, ranges, ranges, arguments._replace(places=True))
