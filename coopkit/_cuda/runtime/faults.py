"""The host's side of the faults that kernels report."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from ..._operands.faults import Fault
from ..._ring import StagedRing
from ..grid.reporter import PIECE_BITS, PIECES, POSITION_BITS, RECORD_WORDS

if TYPE_CHECKING:
    from .driver import Device

_BLANK = b"\xff" * 8 * RECORD_WORDS
_BEING_TAKEN = 2  # a value of the flag, which kernels set to 1
_MOST_READS = 100

# A report names its ring by its place here.
_failing_rings: dict[StagedRing, int] = {}


def ring_number(ring: StagedRing) -> int:
    return _failing_rings.setdefault(ring, len(_failing_rings))


class Record:
    """`flag` is host memory, so that looking for a fault never waits for the device."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.flag, flag_address = device.allocate_flag()
        self.address = device.allocate_for_good(_BLANK + struct.pack("Q", flag_address))

    def take(self) -> Exception | None:
        """The first fault since the last one taken. Kernels on other streams may still be reporting."""
        if not (flag := self.flag.value):
            return None
        error = self._read(is_expected=flag != _BEING_TAKEN)
        # The flag stays set until the record is blank, so that an interrupt in between hides no later fault.
        self.flag.value = _BEING_TAKEN
        self._device.write(self.address, _BLANK)
        if self.flag.value == _BEING_TAKEN:
            self.flag.value = 0
        return error

    def _read(self, is_expected: bool) -> Exception | None:
        for _ in range(_MOST_READS):
            contents = self._device.read(self.address, len(_BLANK))
            if contents == _BLANK:
                break
            words = struct.unpack(f"{RECORD_WORDS}Q", contents)
            if len({word >> PIECE_BITS for word in words}) == 1:  # or else a thread is in the middle of a report
                return _error(words)
        lost = "a bad index, a bad offset or a failing ring was reported while an earlier fault was being raised"
        return ValueError(lost) if is_expected else None


def _error(words: tuple[int, ...]) -> Exception:
    fault, position = divmod(words[0] >> PIECE_BITS, 1 << POSITION_BITS)
    pieces = [word % (1 << PIECE_BITS) << PIECE_BITS * (k % PIECES) for k, word in enumerate(words)]
    value, limit = sum(pieces[:PIECES]), sum(pieces[PIECES:])
    if fault == Fault.RING:
        return list(_failing_rings)[limit].error(position)
    return Fault(fault).error(position, value - (value >> 65 << 66), limit)
