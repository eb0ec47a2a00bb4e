"""The host's side of the faults that kernels report."""

from __future__ import annotations

import contextlib
import ctypes
import struct
import sys
import threading
import time
import weakref
from typing import TYPE_CHECKING

from ..._operands.faults import Fault
from ..._ring import StagedRing
from ..grid.reporter import FLAG, HAS_NOTICE, NOTICE, PAGE_WORDS, PIECE_BITS, PIECES, POSITION_BITS, RECORD_WORDS

if TYPE_CHECKING:
    from .driver import Device

_BLANK = (2**64 - 1,) * RECORD_WORDS
_BEING_TAKEN = 2  # a value of the flag, which kernels set to 1
_MOST_READS = 100
_SECONDS_BETWEEN_LOOKS = 0.02
_CONSEQUENCE = "The result of that call on the GPU is wrong; a later call, or coopkit.synchronize(), raises this."

# A report names its ring by its id.
_failing_rings: weakref.WeakValueDictionary[int, StagedRing] = weakref.WeakValueDictionary()


def ring_number(ring: StagedRing) -> int:
    _failing_rings[id(ring)] = ring
    return id(ring)


class Record:
    """`flag` is host memory, so that looking for a fault never waits for the device.

    No call waits for a record that `is_deferred`, and none may follow to raise its fault. So that is printed too.
    """

    def __init__(self, device: Device, is_deferred: bool = False) -> None:
        self._device = device
        self._page, page_address = device.allocate_page(PAGE_WORDS)
        self.flag = ctypes.c_uint64.from_buffer(self._page, 8 * FLAG)
        self._blank = struct.pack(f"{RECORD_WORDS + 1}Q", *_BLANK, is_deferred)
        self.address = device.allocate_for_good(self._blank + struct.pack("Q", page_address))
        self._printer: threading.Thread | None = None

    def print_notices(self) -> None:
        """From now on. A CUDA graph may be replayed at any time, so the thread never ends."""
        if self._printer is None:
            self._printer = threading.Thread(target=self._watch, name="coopkit-faults", daemon=True)
            self._printer.start()

    def _watch(self) -> None:
        while True:
            if self._page[HAS_NOTICE] and _is_whole(words := tuple(self._page[NOTICE:])):
                if words != _BLANK:  # or else the fault has been raised already
                    error = _error(words)
                    with contextlib.suppress(OSError, ValueError):  # stderr may be closed
                        print(f"coopkit: {type(error).__name__}: {error}. {_CONSEQUENCE}", file=sys.stderr, flush=True)
                self._page[HAS_NOTICE] = 0
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def take(self) -> Exception | None:
        """The first fault since the last one taken. Kernels on other streams may still be reporting."""
        if not (flag := self.flag.value):
            return None
        error = self._read(is_expected=flag != _BEING_TAKEN)
        # The flag stays set until the record is blank, so that an interrupt in between hides no later fault.
        self.flag.value = _BEING_TAKEN
        self._device.write(self.address, self._blank)
        if self.flag.value == _BEING_TAKEN:
            self.flag.value = 0
        return error

    def _read(self, is_expected: bool) -> Exception | None:
        for _ in range(_MOST_READS):
            words = struct.unpack(f"{RECORD_WORDS}Q", self._device.read(self.address, 8 * RECORD_WORDS))
            if words == _BLANK:
                break
            if _is_whole(words):
                return _error(words)
        lost = "a bad index, a bad offset or a failing ring was reported while an earlier fault was being raised"
        return ValueError(lost) if is_expected else None


def _is_whole(words: tuple[int, ...]) -> bool:
    """Or else a thread is in the middle of a report."""
    return len({word >> PIECE_BITS for word in words}) == 1


def _error(words: tuple[int, ...]) -> Exception:
    fault, position = divmod(words[0] >> PIECE_BITS, 1 << POSITION_BITS)
    pieces = [word % (1 << PIECE_BITS) << PIECE_BITS * (k % PIECES) for k, word in enumerate(words)]
    value, limit = sum(pieces[:PIECES]), sum(pieces[PIECES:])
    if fault == Fault.RING:
        ring = _failing_rings.get(limit)
        return ring.error(position) if ring else ValueError("a member of a ring that is no longer in use failed")
    return Fault(fault).error(position, value - (value >> 65 << 66), limit)
