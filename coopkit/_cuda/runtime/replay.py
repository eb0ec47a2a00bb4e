"""Repeats the launches of a call that needed no scratch memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._arrays.array import Arrays
from ..._replay import Recording
from .gpu import Gpu

if TYPE_CHECKING:
    from .driver import Function


class Launch(NamedTuple):
    function: Function
    blocks: int
    words: Sequence[int]
    overlaps: bool
    mailbox: tuple[int, int] | None  # its address, and how many words are needed
    record: int | None  # the address of the record of faults, if the call waits for them


class GpuRecording(Recording):
    def __init__(self, gpu: Gpu, launches: Sequence[Launch], inputs: Arrays, outputs: Arrays) -> None:
        record = launches[-1].record
        super().__init__(inputs, outputs, [] if record is None else [record])
        self._gpu, self._waits = gpu, record is not None
        self._is_capturable = not self._waits and not any(launch.mailbox for launch in launches)
        self._steps = []
        for function, blocks, words, overlaps, mailbox, _ in launches:
            places = self._keep(words)
            if mailbox:  # its address and its tag are claimed for each launch, and go last in the list
                first = next(k for k, word in enumerate(words) if word is mailbox[0])
                places[first : first + 2] = -2, -1
            self._steps.append((function, blocks, operator.itemgetter(*places), overlaps, mailbox))

    def replay(self, words: list[int], stream: int | None) -> list[Any] | None:
        gpu, device = self._gpu, self._gpu.device
        if stream is None:
            stream = self._library.current_stream(device.ordinal)
        if gpu.deferred.flag.value or not device.is_current():
            return None
        if stream and not self._is_capturable and device.is_capturing(stream):
            return None
        if (results := self._outputs(words)) is None:
            return None
        if self._waits:
            record = gpu.borrow_record()
            words.append(record.address)
        words += self._words
        for function, blocks, pick, overlaps, mailbox in self._steps:
            if mailbox is None:
                device.launch(function, blocks, stream, pick(words), overlaps)
            else:
                with gpu.lock:
                    device.launch(function, blocks, stream, pick(words + gpu.claim_mailbox(stream, mailbox[1])), False)
        if self._waits and (error := gpu.await_record(record, stream)):
            raise error
        return results
