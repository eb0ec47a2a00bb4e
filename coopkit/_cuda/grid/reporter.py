"""How a kernel reports a bad index, a bad offset or a failure in the ring. It goes on, and the host raises."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._coop import ptx
from ..._dtypes import int64, uint32, uint64
from ..._operands.faults import Fault
from ..._stage import Value, is_within, when
from ..._stage.records import Int64
from .memory import Global

# Each word of a record holds the position above a piece of the value or the limit. An atomic minimum on every
# word then leaves all the pieces of the first fault, whichever threads report in whichever order.
PIECE_BITS, POSITION_BITS, PIECES = 22, 39, 3
RECORD_WORDS = 2 * PIECES


class Reporter(NamedTuple):
    record: Any  # its words, and then the address of a flag in the host's memory
    ring_number: Int64 = None

    def report(self, fault: Fault, position: Value, value: Value, limit: Value) -> None:
        place = (position.to(uint64) | int(fault) << POSITION_BITS) << PIECE_BITS
        # Millions of bad items would otherwise queue at these few words.
        with when(place < self.record.load(0)):
            for k in range(RECORD_WORDS):
                # A signed shift fills the last piece with the sign, which a uint64 does not have.
                number = value if k < PIECES else limit
                shifted = number.to(int64 if number.dtype.kind == "i" else uint64) >> PIECE_BITS * (k % PIECES)
                piece = shifted.to(uint64) & ((1 << PIECE_BITS) - 1)
                ptx.instruction("red.global.min.u64 [$0], $1;", (), self.record.at(k), place | piece)
            Global(self.record.load(RECORD_WORDS).to(int64), uint32).store(0, 1)

    def report_failure(self, code: Value) -> None:
        self.report(Fault.RING, code, code, self.ring_number)

    def check_index(self, fault: Fault, position: Value, value: Value, limit: Value) -> Value:
        is_good = is_within(value, limit)
        with when(~is_good, likely=False):
            self.report(fault, position, value, limit)
        return is_good
