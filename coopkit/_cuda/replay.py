"""Repeats a call that needed no scratch memory, without checking and planning it again.

Small calls spend longer in Python than on the GPU. A call with the same shapes, dtypes, alignments and options as an
earlier one needs the same launches, with other addresses.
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
    overlaps: bool
    mailbox: tuple[int, int] | None  # its address, and how many words are needed
    record: int | None  # the address of the record of faults, if the call waits for them


def _places(words: Sequence[int], address: int) -> list[int]:
    """By identity, because another argument may have the same value: an array passed twice, or a number."""
    return [k for k, word in enumerate(words) if word is address]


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
        self._steps = [
            (
                launch,
                [(place, k) for k, address in enumerate(changing) for place in _places(launch.words, address)],
                _places(launch.words, launch.mailbox[0])[0] if launch.mailbox else 0,
            )
            for launch in launches
        ]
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

    def replay(self, addresses: list[int], stream: int | None) -> list[Any] | None:
        """`addresses` are the inputs' and any given outputs'. Gives the new outputs, or None if it cannot be done."""
        gpu, device, results = self._gpu, self._gpu.device, []
        if stream is None:
            stream = self._library.current_stream(device.ordinal)
        if gpu.deferred.flag.value or not device.is_current():
            return None
        if stream and not self._is_capturable and device.is_capturing(stream):
            return None
        if len(addresses) < len(self._sizes):
            for make in self._makers:
                results.append(make())
                addresses.append(self._library.address(results[-1]))
        elif self._overlaps(addresses):
            return None
        if self._waits:
            record = gpu.borrow_record()
            addresses.append(record.address)
        for (function, blocks, recorded, overlaps, mailbox, _), places, mailbox_place in self._steps:
            words = list(recorded)
            for place, k in places:
                words[place] = addresses[k]
            if mailbox is None:
                device.launch(function, blocks, stream, words, overlaps)
            else:
                with gpu.lock:
                    words[mailbox_place : mailbox_place + 2] = gpu.claim_mailbox(stream, mailbox[1])
                    device.launch(function, blocks, stream, words, False)
        if self._waits and (error := gpu.await_record(record, stream)):
            raise error
        return results
