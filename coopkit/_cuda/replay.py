"""Repeats a call that needed no scratch memory, without checking and planning it again.

Small calls spend longer in Python than on the GPU. A call with the same shapes, dtypes, alignments and options as an
earlier one needs the same launches, with other addresses.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._arrays.array import Arrays
from .driver import Function
from .gpu import Gpu


class Launch(NamedTuple):
    function: Function
    blocks: int
    words: Sequence[int]
    overlaps: bool
    mailbox: tuple[int, int] | None  # its address, and how many words are needed
    record: int | None  # the address of the record of faults, if the call waits for them


def _picker(launch: Launch, changing: list[int], start: int) -> Callable[[list[int]], Sequence[int]]:
    """Takes a launch's words from a list with the `changing` ones first, its own at `start`, and its mailbox's last.

    Addresses go by identity, because another word may have the same value: an array passed twice, or a number.
    """
    places = {id(address): k for k, address in enumerate(changing)}
    picks = [places.get(id(word), start + k) for k, word in enumerate(launch.words)]
    if launch.mailbox:
        place = next(k for k, word in enumerate(launch.words) if word is launch.mailbox[0])
        picks[place : place + 2] = -2, -1
    return operator.itemgetter(*picks)


class Recording:
    def __init__(
        self, gpu: Gpu, launches: Sequence[Launch], inputs: Arrays, outputs: Arrays, returns_tuple: bool
    ) -> None:
        """No array may be empty, as the address 0 has no identity."""
        arrays = [*inputs, *outputs]
        self.returns_tuple = returns_tuple
        self._gpu = gpu
        self._waits = launches[-1].record is not None
        self._is_capturable = not self._waits and not any(launch.mailbox for launch in launches)
        changing = [array.address for array in arrays] + [launches[-1].record or 0] * self._waits
        self._words: list[int] = []
        self._steps = []
        for launch in launches:
            pick = _picker(launch, changing, len(changing) + len(self._words))
            self._steps.append((launch.function, launch.blocks, pick, launch.overlaps, launch.mailbox))
            self._words += launch.words
        self._library = inputs[0].library
        self._makers = [self._library.maker(array.shape, array.dtype, array.device) for array in outputs]
        self._sizes = [array.size * array.dtype.size for array in arrays]

    def _overlaps(self, addresses: list[int]) -> bool:
        sizes = self._sizes
        for k in range(len(sizes) - len(self._makers), len(sizes)):
            for other in range(k):
                if -sizes[k] < addresses[k] - addresses[other] < sizes[other]:
                    return True
        return False

    def replay(self, words: list[int], stream: int | None) -> list[Any] | None:
        """`words` are the inputs' and any given outputs' addresses. Gives the new outputs, or None to decline."""
        gpu, library, device, results = self._gpu, self._library, self._gpu.device, []
        if stream is None:
            stream = library.current_stream(device.ordinal)
        if gpu.deferred.flag.value or not device.is_current():
            return None
        if stream and not self._is_capturable and device.is_capturing(stream):
            return None
        if len(words) < len(self._sizes):
            for make in self._makers:
                results.append(result := make())
                words.append(library.address(result))
        elif self._overlaps(words):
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
