"""Repeats a call that took a single launch, without checking and planning it again.

Small calls spend longer in Python than on the GPU. A call with the same shapes, dtypes, alignments and options as an
earlier one needs the same launch, with other addresses.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays.array import Arrays
from .driver import Function
from .gpu import Gpu


class Launch(NamedTuple):
    function: Function
    blocks: int
    words: Sequence[int]
    mailbox: tuple[int, int] | None  # its address, and how many words are needed
    record: int | None  # the address of the record of faults, if the call waits for them


def _places(words: Sequence[int], address: int) -> list[int]:
    """By identity, because another argument may have the same value: an array passed twice, or a number."""
    return [k for k, word in enumerate(words) if word is address]


class Recording:
    def __init__(self, gpu: Gpu, launch: Launch, inputs: Arrays, outputs: Arrays, returns_tuple: bool) -> None:
        """No array may be empty, as the address 0 has no identity."""
        arrays, words = [*inputs, *outputs], launch.words
        self.returns_tuple = returns_tuple
        self._gpu, self._launch, self._words = gpu, launch, list(words)
        self._places = [(place, k) for k, array in enumerate(arrays) for place in _places(words, array.address)]
        self._mailbox_place = _places(words, launch.mailbox[0])[0] if launch.mailbox else 0
        self._record_place = _places(words, launch.record)[0] if launch.record else 0
        self._library = library = inputs[0].library
        self._makers = [library.maker(array.shape, array.dtype, array.device) for array in outputs]
        self._sizes = [array.size * array.dtype.size for array in arrays]

    def _overlaps(self, addresses: list[int]) -> bool:
        sizes = self._sizes
        for k in range(len(sizes) - len(self._makers), len(sizes)):
            for other in range(k):
                if -sizes[k] < addresses[k] - addresses[other] < sizes[other]:
                    return True
        return False

    def replay(self, addresses: list[int], stream: int | None) -> list[Any] | None:
        """`addresses` are the inputs' and any given outputs'. Returns the new outputs, or None if it cannot be done."""
        gpu = self._gpu
        library = self._library
        function, blocks, _, mailbox, waits = self._launch
        device, results = gpu.device, []
        if stream is None:
            stream = library.current_stream(device.ordinal)
        if (
            gpu.deferred.flag.value
            or not device.is_current()
            or (stream and (mailbox or waits) and device.is_capturing(stream))
        ):
            return None
        if len(addresses) < len(self._sizes):
            for make in self._makers:
                results.append(make())
                addresses.append(library.address(results[-1]))
        elif self._overlaps(addresses):
            return None
        words = self._words.copy()
        for place, k in self._places:
            words[place] = addresses[k]
        if waits:
            record = gpu.borrow_record()
            words[self._record_place] = record.address
        if mailbox is None:
            device.launch(function, blocks, stream, words, False)
        else:
            with gpu.lock:
                words[self._mailbox_place : self._mailbox_place + 2] = gpu.claim_mailbox(stream, mailbox[1])
                device.launch(function, blocks, stream, words, False)
        if waits and (error := gpu.await_record(record, stream)):
            raise error
        return results
