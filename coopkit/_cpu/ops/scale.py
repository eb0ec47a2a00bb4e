"""`ring.mul(alpha, x[i])`."""

from __future__ import annotations

from ..._arrays.array import Arrays
from ..._operands import Seed, SeedTypes, addresses, load, read_seed, store
from ..._ring import BoundRing
from ..._stage import Value, ceil_div, loop, minimum
from ..._stage.function import Arguments
from ..runtime.job import Job
from ..runtime.launch import Task, compiled, threads_for

_ITEMS_PER_TASK = 1 << 16


@compiled
def scale_items(arguments: Arguments, ring: BoundRing, factor: SeedTypes) -> Task:
    x, out = arguments.arrays(ring.inputs), arguments.arrays(ring.outputs)
    count, alpha = arguments.integer(), read_seed(arguments, ring, factor)(0)

    def task(number: Value) -> None:
        for item in loop(number * _ITEMS_PER_TASK, minimum((number + 1) * _ITEMS_PER_TASK, count)):
            store(out, item, ring.finish(ring.mul(alpha, load(x, item))))

    return task


def scale(job: Job, ring: BoundRing, x: Arrays, out: Arrays, count: int, factor: Seed) -> None:
    words = [*addresses([*x, *out]), count, *factor.words]
    job.run(scale_items(ring, factor.types), ceil_div(count, _ITEMS_PER_TASK), threads_for(count), words)
