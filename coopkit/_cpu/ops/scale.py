"""`ring.mul(alpha, x[i])`, or each item lifted."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..._operands.fields import fields_of, load
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import Views, fastest_last
from ..._operands.walks import merged_axes
from ..._stage import Value, ceil_div, loop, maximum, minimum
from ..._stage.records import Int64
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for

_ITEMS_PER_TASK = 1 << 14


class Scaling(NamedTuple):
    source: Source  # by row and column
    sink: Sink
    alpha: Any
    items: Int64
    columns: Int64


@Loop
def scale_items(arguments: Scaling) -> Task:
    source, sink, alpha, items, columns = arguments
    factor = load(alpha, 0)

    def task(number: Value) -> None:
        first, stop = number * _ITEMS_PER_TASK, minimum((number + 1) * _ITEMS_PER_TASK, items)
        for row in loop(first // columns, ceil_div(stop, columns)):
            x, out = source.at(row).x, sink.at(row)
            for column in loop(maximum(first - row * columns, 0), minimum(stop - row * columns, columns)):
                out.store(column, source.mapped(factor, load(x, column)))

    return task


def scale(job: Job, items: Items, results: Results, alpha: Views = ()) -> None:
    axes, shape, arrays = fastest_last(results.out), items.x[0].shape, [*items.x, *results.out]
    # A row is as many of the fastest axes as every array passes through at one stride.
    # An index is best read once for each row, and not for each item.
    least = int(axes[:1] == (0,) and len(axes) > 1 and any(each.indirection for each in arrays))
    split = next(
        k
        for k in range(least, len(axes) + 1)
        if all(len(merged_axes(shape, each.strides, axes[k:])) <= 1 for each in arrays)
    )
    groups, count = (axes[:split], axes[split:]), math.prod(shape)
    columns = math.prod([shape[axis] for axis in groups[1]])
    arguments = Scaling(items.direct(*groups), results.sink(job, *groups), fields_of(alpha, ()), count, columns)
    job.add(scale_items, ceil_div(count, _ITEMS_PER_TASK), threads_for(count), arguments)
