"""Runs a call's planned launches on a stream."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._arrays import Library
from ..._locks import holding
from ..._operands.program import SCRATCH_BYTES, TAG, Program, Words
from ..._stage.records import Pointer, Supplied, Word
from .gpu import Gpu
from .launcher import Function, frame, launcher

# Launches that take one native call. The first of them overlaps nothing, so a mailbox can be cleared before it.
# It is where they start, whether the host then waits for faults, how many use the mailbox, and a note of its words.
_Phase = tuple[int, bool, int, int]


class GpuProgram(Program):
    def __init__(self, gpu: Gpu, library: Library, runtime: tuple[Any, ...] = ()) -> None:
        super().__init__(runtime)
        self._gpu, self.device, self._library = gpu, gpu.device, library
        self._phases: list[_Phase] = []
        self._tags = self._mailbox_words = 0  # of the open phase
        self._is_same_in_a_graph = True

    def add(self, function: Function, blocks: int, words: Sequence[Word], overlaps: bool, mailbox_words: int) -> None:
        if mailbox_words:
            tag = self._tags
            words = [
                Pointer(TAG, tag, word.dtype) if type(word) is Supplied and word.buffer == TAG else word
                for word in words
            ]
            self._tags, self._mailbox_words = tag + 1, max(self._mailbox_words, mailbox_words)
        self.needs.append(function)
        self._add_step(launcher(), frame(self.device.launch_entry, function, blocks, overlaps, words))

    def end_phase(self, may_report: bool, may_wait: bool) -> None:
        waits = may_report and may_wait
        if may_report and not waits:
            self._gpu.deferred.print_notices()
        if (start := self._end_steps()) is not None:
            self._phases.append((start, waits, self._tags, self.note(self._mailbox_words)))
            self._is_same_in_a_graph &= not (waits or self._tags)
            self._tags = self._mailbox_words = 0

    def usual_stream(self) -> int | None:
        device, current_stream = self.device, self._library.current_stream
        if device.context() != device.context_number or self._gpu.deferred.flag.value:
            return None
        stream = current_stream(device.ordinal)
        if stream and device.is_capturing(stream):
            self.keep_for_a_graph()
            return stream if self._is_same_in_a_graph else None
        return stream

    def keep_for_a_graph(self) -> None:
        """Nothing says when the last CUDA graph that launches a kernel is gone."""
        self._gpu.captured.update(self.needs)

    def run_on_chosen(self, words: Words, addresses: list[int], chosen: int, usual: int, arrays: Any) -> bool:
        if chosen == usual:
            self.run(words, addresses, chosen)
        elif self.device.is_capturing(chosen):
            return False
        else:
            try:
                self.run(words, addresses, chosen)
            finally:
                self._gpu.in_flight.keep(arrays, chosen)
        return True

    def _with_mailbox(self, launch: tuple[Any, ...], count: int, tags: int) -> Any:
        """Runs one phase. False if its stream can have no mailbox."""
        words, start, addresses, scratch, record, stream = launch
        if (mailbox := self._gpu.claim_mailbox(stream, count, tags)) is None:
            return False
        return self._execute(words, start, addresses, scratch, mailbox.address, mailbox.tag - tags + 1, record, stream)

    def _with_own_mailbox(self, launch: tuple[Any, ...], count: int, address: int) -> Any:
        words, start, addresses, scratch, record, stream = launch
        self.device.clear(address, 8 * count, stream)
        return self._execute(words, start, addresses, scratch, address, 1, record, stream)

    def run(
        self, words: Words, addresses: list[int], stream: int = 0, shares_mailbox: bool = True, scratch: int = 0
    ) -> None:
        """Without `shares_mailbox`, each phase clears a mailbox of its own."""
        gpu, execute = self._gpu, self._execute
        failure: Any
        if words[SCRATCH_BYTES] and not scratch:
            again = partial(self.run, words, addresses, stream, shares_mailbox)
            return gpu.with_scratch(self._library, words[SCRATCH_BYTES], stream, again)
        for start, waits, tags, count in self._phases:
            record = gpu.borrow_record() if waits else gpu.deferred
            if not tags:
                failure = execute(words, start, addresses, scratch, 0, 0, record.address, stream)
            else:
                launch = words, start, addresses, scratch, record.address, stream
                failure = holding(gpu.lock, self._with_mailbox, launch, words[count], tags) if shares_mailbox else False
                if failure is False:
                    work = partial(self._with_own_mailbox, launch, words[count])
                    failure = gpu.with_scratch(self._library, 8 * words[count], stream, work)
            if failure:
                self.device.refuse_launch(failure[1])
            if waits and (error := gpu.await_record(record, stream)):
                raise error
