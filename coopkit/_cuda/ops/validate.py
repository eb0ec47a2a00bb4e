"""The check of indices or offsets alone, for when it must come before anything is written."""

from __future__ import annotations

from ..._coop import ptx
from ..._dtypes import int64
from ..._operands.faults import Check, Checked, Fault
from ..._stage import ceil_div, clamp, loop, when
from .. import tuning
from ..grid.tiles import thread_index
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning


@Kernel
def find_faults(tune: Tuning, arguments: Checked) -> None:
    fault, array, mask, length, limit, reporter = arguments
    for position in loop(thread_index(tune), length, ptx.special("nctaid.x").to(int64) * tune.threads):
        value = array.load(position)
        if fault.is_of_offsets:
            offset, previous = value.to(int64), array.load(position - 1, position > 0).to(int64)
            is_bad = (offset < previous) | (offset > limit)
            if fault is Fault.OFFSETS:
                is_bad |= ((position == 0) & (offset != 0)) | ((position == length - 1) & (offset != limit))
            with when(is_bad, likely=False):
                reporter.report(fault, position, value, limit)
        else:
            with when(mask.load(position) if mask else True):
                reporter.check_index(fault, position, value, limit)


def validate(queue: Queue, check: Check) -> None:
    length, arguments = check.array.shape[0], check.record(queue.reporter())
    resident = queue.resident_blocks(find_faults, tuning.SMALL, arguments)
    queue.launch(find_faults, tuning.SMALL, clamp(ceil_div(length, tuning.SMALL.threads), 1, resident), arguments)
