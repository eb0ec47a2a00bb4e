"""How a kernel reports a bad index, a bad offset or a failure in the ring. It goes on, and the host raises."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._coop import ptx
from ..._dtypes import int64, uint32, uint64
from ..._operands.faults import Fault
from ..._stage import Value, Var, as_value, is_within, repeat, when
from ..._stage.records import Int64
from .memory import Global

# Each word of a record holds the position above a piece of the value or the limit. An atomic minimum on every
# word then leaves all the pieces of the first fault, whichever threads report in whichever order.
PIECE_BITS, POSITION_BITS, PIECES = 22, 39, 3
RECORD_WORDS = 2 * PIECES
# Two more words follow: whether a notice has been claimed, and the address of the record's page in the host's memory.
_IS_UNCLAIMED, _PAGE = RECORD_WORDS, RECORD_WORDS + 1
# The words of that page. A *notice* is one fault, which the host is to print at once.
FLAG, HAS_NOTICE, NOTICE = 0, 1, 2
PAGE_WORDS = NOTICE + RECORD_WORDS
_MOST_NAPS, _NAP_NANOSECONDS = 500, 1_000_000


class Reporter(NamedTuple):
    record: Any
    ring_number: Int64 = None

    def report(self, fault: Fault, position: Value, value: Value, limit: Value) -> None:
        place = (position.to(uint64) | int(fault) << POSITION_BITS) << PIECE_BITS
        # Millions of bad items would otherwise queue at these few words.
        with when(place < self.record.load(0)):
            page = Global(self.record.load(_PAGE).to(int64), uint64)
            claim = "atom.global.exch.b64 $0, [$1], $2;", (uint64,), self.record.at(_IS_UNCLAIMED), as_value(0, uint64)
            gives_notice = ptx.instruction(*claim)[0] != 0
            for k in range(RECORD_WORDS):
                # A signed shift fills the last piece with the sign, which a uint64 does not have.
                number = value if k < PIECES else limit
                shifted = number.to(int64 if number.dtype.kind == "i" else uint64) >> PIECE_BITS * (k % PIECES)
                word = place | shifted.to(uint64) & ((1 << PIECE_BITS) - 1)
                ptx.instruction("red.global.min.u64 [$0], $1;", (), self.record.at(k), word)
                page.store(NOTICE + k, word, gives_notice)
            page.store(FLAG, 1)
            with when(gives_notice):
                _wait_until_printed(page)

    def report_failure(self, code: Value) -> None:
        self.report(Fault.RING, code, code, self.ring_number)

    def check_index(self, fault: Fault, position: Value, value: Value, limit: Value) -> Value:
        is_good = is_within(value, limit)
        with when(~is_good, likely=False):
            self.report(fault, position, value, limit)
        return is_good


def _wait_until_printed(page: Global) -> None:
    """The kernel cannot end meanwhile, so nobody reads its result before the host has said what is wrong with it."""
    ptx.instruction("fence.acq_rel.sys;", ())
    ptx.instruction("st.relaxed.sys.global.b64 [$0], $1;", (), page.at(HAS_NOTICE), as_value(1, uint64))
    naps = Var(0)

    def is_pending() -> Value:
        (has_notice,) = ptx.instruction("ld.relaxed.sys.global.b64 $0, [$1];", (uint64,), page.at(HAS_NOTICE))
        return (has_notice != 0) & (naps.value < _MOST_NAPS)

    for _ in repeat(is_pending):
        ptx.instruction("nanosleep.u32 $0;", (), as_value(_NAP_NANOSECONDS, uint32))
        naps.value += 1
