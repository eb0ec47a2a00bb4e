"""Repeats a call that took a single launch, without checking and planning it again.

Small calls spend longer in Python than on the GPU. A call with the same shapes, dtypes, alignments and options as an
earlier one needs the same launch, with other addresses.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._arrays.array import Array, Arrays
from .driver import Function
from .gpu import Gpu


class Launch(NamedTuple):
    function: Function
    blocks: int
    words: Sequence[int]
    mailbox: tuple[int, int] | None  # its address, and how many words are needed


def _places(words: Sequence[int], address: int) -> list[int]:
    """By identity, because another argument may have the same value: an array passed twice, or a number."""
    return [k for k, word in enumerate(words) if word is address]


class Recording:
    def __init__(self, gpu: Gpu, launch: Launch, inputs: Arrays, outputs: Arrays) -> None:
        """No array may be empty, as the address 0 has no identity."""
        arrays = [*inputs, *outputs]
        self._gpu, self._launch, self._words = gpu, launch, list(launch.words)
        self._places = [(place, k) for k, array in enumerate(arrays) for place in _places(launch.words, array.address)]
        self._mailbox_place = _places(launch.words, launch.mailbox[0])[0] if launch.mailbox else 0
        self._results = [(array.shape, array.dtype) for array in outputs]
        self._sizes = [array.size * array.dtype.size for array in arrays]

    def _overlaps(self, arrays: Arrays) -> bool:
        sizes = self._sizes
        for k in range(len(arrays) - len(self._results), len(arrays)):
            for other in range(k):
                if -sizes[k] < arrays[k].address - arrays[other].address < sizes[other]:
                    return True
        return False

    def replay(self, arrays: list[Array], has_outputs: bool, stream: int) -> Arrays | None:
        """`arrays` are the inputs and any given outputs. None means that the call must go the long way."""
        gpu, (function, blocks, _, mailbox) = self._gpu, self._launch
        device = gpu.device
        if gpu.deferred.flag.value or not device.is_current() or (mailbox and stream and device.is_capturing(stream)):
            return None
        if not has_outputs:
            empty = arrays[0].library.empty
            arrays = arrays + [empty(shape, dtype, device.ordinal, stream) for shape, dtype in self._results]
        elif self._overlaps(arrays):
            return None
        words = self._words.copy()
        for place, k in self._places:
            words[place] = arrays[k].address
        if mailbox is None:
            device.launch(function, blocks, stream, words, False)
        else:
            with gpu.lock:
                words[self._mailbox_place : self._mailbox_place + 2] = gpu.claim_mailbox(stream, mailbox[1])
                device.launch(function, blocks, stream, words, False)
        return arrays[-len(self._results) :]
