"""Turns offsets into a bit for each row, which a kernel can then read without a search."""

from __future__ import annotations

from typing import NamedTuple

from ..._dtypes import int64, uint32
from ..._operands.derived import sum_of
from ..._operands.fields import Field, field_of
from ..._operands.sink import Results
from ..._operands.views import View
from ..._stage import ceil_div, is_within, when
from ..._stage.records import Int64
from .. import tuning
from ..grid.heads import MarkedHeads
from ..grid.tiles import thread_index
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning
from .elementwise import fill


class Marking(NamedTuple):
    offsets: Field
    heads: MarkedHeads
    count: Int64
    rows: Int64


@Kernel
def mark_segments(tune: Tuning, arguments: Marking) -> None:
    offsets, heads, count, rows = arguments
    number = thread_index(tune)
    with when(number < count):
        row, earlier = offsets.load(number).to(int64), offsets.load(number - 1, number > 0).to(int64)
        with when(is_within(row, rows) & ((number == 0) | (row != earlier))):  # empty segments would all queue here
            heads.mark(row)


def marked_heads(queue: Queue, offsets: View, rows: int) -> MarkedHeads:
    words, count = queue.scratch(uint32, (MarkedHeads.words_for(rows),)), offsets.shape[0]
    fill(queue, Results(sum_of((uint32,), (uint32,)), [words]))
    arguments = Marking(field_of(offsets), MarkedHeads(words.data), count, rows)
    queue.launch(mark_segments, tuning.SMALL, ceil_div(count, tuning.SMALL.threads), arguments)
    return arguments.heads
