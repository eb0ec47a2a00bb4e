"""A step of `_operands/each.py` as a loop."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..._operands.each import Step
from ..._stage import Value, ceil_div, loop, minimum
from ..._stage.records import Int64
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for

_ITEMS_PER_TASK = 1 << 14


class Numbers(NamedTuple):
    record: Any
    stop: Int64
    per_task: Int64


@functools.cache
def _loop(step: Step) -> Loop:
    def define(numbers: Numbers) -> Task:
        record, stop, per_task = numbers

        def task(number: Value) -> None:
            for each in loop(number * per_task, minimum((number + 1) * per_task, stop)):
                step(record, [(each, True)])

        return task

    define.__name__ = step.__name__
    return Loop(define)


def for_each(job: Job, step: Step, stop: int, record: tuple[Any, ...], weight: int = 1) -> None:
    numbers = Numbers(record, stop, ceil_div(_ITEMS_PER_TASK, weight))
    job.add(_loop(step), ceil_div(stop, numbers.per_task), threads_for(stop * weight), numbers)
