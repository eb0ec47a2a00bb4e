"""A step of `_operands/each.py` as a kernel."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._dtypes import int64
from ..._operands.each import Step
from ..._stage import ceil_div, loop
from ..._stage.records import Int64
from .. import tuning
from ..grid.tiles import block_index
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning


class Numbers(NamedTuple):
    record: Any
    stop: Int64


@functools.cache
def _kernel(step: Step) -> Kernel:
    def define(tune: Tuning, numbers: Numbers) -> None:
        (record, stop), tile = numbers, tune.threads * tune.registers
        for start in loop(block_index().to(int64) * tile, stop, ptx.special("nctaid.x").to(int64) * tile):
            own = [start + ptx.special("tid.x") + k * tune.threads for k in range(tune.registers)]
            step(record, [(each, each < stop) for each in own])

    define.__name__ = step.__name__
    return Kernel(define)


def for_each(queue: Queue, step: Step, stop: int, record: tuple[Any, ...], weight: int = 1) -> None:
    kernel, numbers = _kernel(step), Numbers(record, stop)
    tune = tuning.EACH if weight == 1 else tuning.EACH_HEAVY
    resident = queue.resident_blocks(kernel, tune, numbers)
    queue.launch(kernel, tune, min(ceil_div(stop, tune.threads * tune.registers), resident), numbers)
