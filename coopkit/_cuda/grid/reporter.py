"""How a kernel reports a bad index, a bad offset or a failure in the ring. It goes on, and the host raises."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._coop import ptx
from ..._dtypes import int64, uint32, uint64
from ..._operands.faults import Fault
from ..._stage import Memory, Value, Var, as_value, emitter, is_within, plain_loop, repeat, when
from ..._stage.function import Arguments
from ..._stage.records import Int64
from .memory import Global

# Each word of a record holds the position above a piece of the value or the limit. An atomic minimum on every
# word then leaves all the pieces of the first fault, whichever threads report in whichever order.
PIECE_BITS, POSITION_BITS, PIECES = 22, 39, 3
RECORD_WORDS = 2 * PIECES
# Two more words follow: whether a notice has been claimed, and the address of the record's page in the host's memory.
_IS_UNCLAIMED, _PAGE = RECORD_WORDS, RECORD_WORDS + 1
# The words of that page. A *notice* is a copy of the record, which the host is to print at once.
FLAG, HAS_NOTICE, NOTICE = 0, 1, 2
PAGE_WORDS = NOTICE + RECORD_WORDS
_MOST_WARPS = 32
_MOST_NAPS, _NAP_NANOSECONDS = 500, 1_000_000


class Reporter(NamedTuple):
    record: Any
    ring_number: Int64 = None
    marks: Any = None  # whether each warp has reported. A register for that would cost some loops a load in flight.

    def staged(self, arguments: Arguments) -> Reporter:
        staged = self._replace(marks=Memory.shared(uint32, _MOST_WARPS))
        with when(ptx.special("laneid") == 0):
            staged._own_mark().store(0, 0)
        ptx.warp_barrier()
        emitter().epilogue.append(staged._give_notice)
        return staged

    def _own_mark(self) -> Memory:
        """The thread's number is read anew, so that no register holds the address meanwhile."""
        (thread,) = ptx.instruction("mov.u32 $0, %tid.x;", (uint32,))
        return self.marks.offset(thread // ptx.WARP)  # type: ignore[no-any-return]

    def report(self, fault: Fault, position: Value, value: Value, limit: Value) -> None:
        """It runs in loops that only some lanes take, so it must use no `atom`, shared `red` or relaxed load.

        The assembler makes a loop with any of those yield, and the other lanes then run ahead. On sm_90 that has
        crashed the kernel of `spmv`.
        """
        place = (position.to(uint64) | int(fault) << POSITION_BITS) << PIECE_BITS
        # Millions of bad items would otherwise queue at these few words.
        with when(place < self.record.load(0)):
            for k in range(RECORD_WORDS):
                # A signed shift fills the last piece with the sign, which a uint64 does not have.
                number = value if k < PIECES else limit
                shifted = number.to(int64 if number.dtype.kind == "i" else uint64) >> PIECE_BITS * (k % PIECES)
                piece = shifted.to(uint64) & ((1 << PIECE_BITS) - 1)
                ptx.instruction("red.global.min.u64 [$0], $1;", (), self.record.at(k), place | piece)
            self._own_mark().store(0, 1)

    def report_failure(self, code: Value) -> None:
        self.report(Fault.RING, code, code, self.ring_number)

    def check_index(self, fault: Fault, position: Value, value: Value, limit: Value) -> Value:
        is_good = is_within(value, limit)
        with when(~is_good, likely=False):
            self.report(fault, position, value, limit)
        return is_good

    def _give_notice(self) -> None:
        """A whole warp does this as its last act, where it may wait."""
        ptx.warp_barrier()
        with when(self._own_mark().load(0) != 0, likely=False):
            page = Global(self.record.load(_PAGE).to(int64), uint64)
            ptx.instruction("fence.acq_rel.sys;", ())
            page.store(FLAG, 1)
            claim = "atom.global.exch.b64 $0, [$1], $2;", (uint64,), self.record.at(_IS_UNCLAIMED), as_value(0, uint64)
            with when(ptx.ballot(ptx.instruction(*claim)[0] != 0) != 0):
                self._wait_until_printed(page)

    def _wait_until_printed(self, page: Global) -> None:
        """The kernel cannot end meanwhile, so nobody reads its result before the host has said what is wrong."""

        def copy_record() -> None:
            for k in plain_loop(0, RECORD_WORDS):
                _store(page.at(NOTICE + k), _load(self.record.at(k)))

        copy_record()
        ptx.instruction("fence.acq_rel.sys;", ())
        _store(page.at(HAS_NOTICE), as_value(1, uint64))
        naps = Var(0)
        for _ in repeat(lambda: (ptx.ballot(_load(page.at(HAS_NOTICE)) != 0) != 0) & (naps.value < _MOST_NAPS)):
            ptx.instruction("nanosleep.u32 $0;", (), as_value(_NAP_NANOSECONDS, uint32))
            naps.value += 1
            copy_record()  # another thread may have been in the middle of a report


def _load(address: Value) -> Value:
    return ptx.instruction("ld.relaxed.sys.global.b64 $0, [$1];", (uint64,), address)[0]


def _store(address: Value, word: Value) -> None:
    ptx.instruction("st.relaxed.sys.global.b64 [$0], $1;", (), address, word)
