"""Bad indices and offsets on the device: kernels skip and report them, and the host raises."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from ..._coop import ptx
from ..._dtypes import DType, int64, uint32, uint64
from ..._faults import Fault
from ..._stage import Value, as_value, is_within, loop, when
from ..._stage.function import Arguments
from ..grid.memory import Global
from ..tuning import Tuning
from .kernel import Kernel

if TYPE_CHECKING:
    from .driver import Device

# Each word of a record holds the position above a piece of the value or the limit. An atomic minimum on every
# word then leaves all the pieces of the first fault, whichever threads report in whichever order.
_PIECE_BITS, _POSITION_BITS, _PIECES = 22, 40, 3
_WORDS = 2 * _PIECES
_BLANK = b"\xff" * 8 * _WORDS


class Record:
    """The host's side. `flag` is host memory, so that looking for a fault never waits for the device."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.flag, flag_address = device.allocate_flag()
        self.address = device.allocate_for_good(_BLANK + struct.pack("Q", flag_address))

    def take(self) -> Exception | None:
        """The first fault since the last one taken. The kernels that could report must have ended."""
        if not self.flag.value:
            return None
        words = struct.unpack(f"{_WORDS}Q", self._device.read(self.address, len(_BLANK)))
        self._device.write(self.address, _BLANK)
        self.flag.value = 0
        fault, position = divmod(words[0] >> _PIECE_BITS, 1 << _POSITION_BITS)
        pieces = [word % (1 << _PIECE_BITS) << _PIECE_BITS * (k % _PIECES) for k, word in enumerate(words)]
        value, limit = sum(pieces[:_PIECES]), sum(pieces[_PIECES:])
        return Fault(fault).error(position, value - (value >> 65 << 66), limit)


class Reporter:
    """A kernel's side."""

    def __init__(self, arguments: Arguments) -> None:
        self._record = arguments.array(uint64)

    def report(self, fault: Fault, position: Value, value: Value, limit: Value) -> None:
        place = (position.to(uint64) | int(fault) << _POSITION_BITS) << _PIECE_BITS
        # Millions of bad items would otherwise queue at these few words.
        with when(place < self._record.load(0)):
            for k in range(_WORDS):
                # A signed shift fills the last piece with the sign, which a uint64 does not have.
                number = value if k < _PIECES else limit
                shifted = number.to(int64 if number.dtype.kind == "i" else uint64) >> _PIECE_BITS * (k % _PIECES)
                piece = shifted.to(uint64) & ((1 << _PIECE_BITS) - 1)
                ptx.instruction("red.global.min.u64 [$0], $1;", (), self._record.at(k), place | piece)
            Global(self._record.load(_WORDS).to(int64), uint32).store(0, 1)

    def check_index(self, fault: Fault, position: Value, value: Value, limit: Value) -> Value:
        is_good = is_within(value, limit)
        with when(~is_good, likely=False):
            self.report(fault, position, value, limit)
        return is_good


@Kernel
def validate(arguments: Arguments, tune: Tuning, fault: Fault, dtype: DType) -> None:
    """The check alone, for when it must come before anything is written."""
    array = arguments.array(dtype)
    count, limit = arguments.integers(2)
    reporter = Reporter(arguments)
    first = ptx.special("ctaid.x").to(int64) * tune.threads + ptx.special("tid.x")
    for position in loop(first, count, as_value(ptx.special("nctaid.x"), int64) * tune.threads):
        value = array.load(position)
        if fault is Fault.OFFSETS:
            offset, previous = value.to(int64), array.load(position - 1, position > 0).to(int64)
            is_bad_end = ((position == 0) & (offset != 0)) | ((position == count - 1) & (offset != limit))
            with when((offset < previous) | (offset > limit) | is_bad_end, likely=False):
                reporter.report(fault, position, value, limit)
        else:
            reporter.check_index(fault, position, value, limit)
