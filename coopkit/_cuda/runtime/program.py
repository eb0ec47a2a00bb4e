"""Runs a call's planned launches on a stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._arrays import Library
from ..._operands.program import FAULTS, MAILBOX, SCRATCH, TAG, Picker, Program
from ..._stage.records import Word
from .gpu import Gpu

if TYPE_CHECKING:
    from .driver import Function


class _Launch(NamedTuple):
    function: Function
    blocks: int
    pick: Picker
    overlaps: bool
    mailbox_words: int


class GpuProgram(Program):
    def __init__(self, gpu: Gpu, library: Library, buffers: int) -> None:
        super().__init__(buffers)
        self._gpu, self.device, self._library = gpu, gpu.device, library
        self._phases: list[tuple[list[_Launch], bool]] = []  # launches, and whether the host then waits for faults
        self._launches: list[_Launch] = []
        self._is_same_in_a_graph = True

    def add(self, function: Function, blocks: int, words: Sequence[Word], overlaps: bool, mailbox_words: int) -> None:
        self._launches.append(_Launch(function, blocks, self._picker(words), overlaps, mailbox_words))
        self._is_same_in_a_graph &= not mailbox_words

    def end_phase(self, waits: bool) -> None:
        if self._launches:
            self._phases.append((self._launches, waits))
            self._launches = []
            self._is_same_in_a_graph &= not waits

    def replay(self, addresses: list[int], stream: int | None, arrays: Any) -> bool:
        device = self.device
        if not device.is_current() or self._gpu.deferred.flag.value:
            return False
        own = self._library.current_stream(device.ordinal)
        if stream is None or stream == own:
            if own and not self._is_same_in_a_graph and device.is_capturing(own):
                return False
            self.run(addresses, own, True)
        elif device.is_capturing(stream):
            return False
        else:
            try:
                self.run(addresses, stream, True)
            finally:
                self._gpu.in_flight.keep(arrays, stream)
        return True

    def run(self, words: list[int], stream: int, shares_mailbox: bool) -> None:
        """`words` are the buffers' addresses. Without `shares_mailbox`, each launch clears a mailbox of its own."""
        words += self._words
        if not self.scratch_bytes:
            return self._run_phases(words, stream, shares_mailbox)
        with self._gpu.scratch(self._library, self.scratch_bytes, stream) as words[SCRATCH]:
            self._run_phases(words, stream, shares_mailbox)

    def _run_phases(self, words: list[int], stream: int, shares_mailbox: bool) -> None:
        gpu, launch = self._gpu, self.device.launch
        if self._offset_pointers:
            self._fill_in_offsets(words)
        for launches, waits in self._phases:
            record = gpu.borrow_record() if waits else gpu.deferred
            words[FAULTS] = record.address
            for function, blocks, pick, overlaps, mailbox_words in launches:
                if not mailbox_words:
                    launch(function, blocks, stream, pick(words), overlaps)
                    continue
                with gpu.lock:
                    if shares_mailbox and (mailbox := gpu.claim_mailbox(stream, mailbox_words)):
                        words[MAILBOX], words[TAG] = mailbox.address, mailbox.tag
                        # The first tag follows a clearing, which must have ended.
                        launch(function, blocks, stream, pick(words), overlaps and mailbox.tag > 1)
                        continue
                with gpu.scratch(self._library, 8 * mailbox_words, stream) as words[MAILBOX]:
                    self.device.clear(words[MAILBOX], 8 * mailbox_words, stream)
                    words[TAG] = 1
                    launch(function, blocks, stream, pick(words), False)
            if waits and (error := gpu.await_record(record, stream)):
                raise error
