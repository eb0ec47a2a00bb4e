"""One call's place on a GPU: its stream, its scratch memory and its faults."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..._arrays.array import Array, Arrays
from ..._arrays.streams import stream_handle
from ..._dtypes import DType, DTypes
from ..grid.mailbox import slot_words, tree_levels, tree_slots
from .faults import Record
from .gpu import gpus, open_gpu
from .replay import GpuRecording, Launch

if TYPE_CHECKING:
    from .driver import Function


class Queue:
    def __init__(self, first: Array, stream: object, waits: bool) -> None:
        """With `waits`, closing the queue waits for its kernels and raises what they found."""
        gpu = self._gpu = gpus.get(first.device) or open_gpu(first.device)
        device = self.device = gpu.device
        self._library = first.library
        self.stream = first.library.stream(first) if stream is None else stream_handle(stream)
        self._followed: set[int] | None = set() if stream is None else None
        self._waits = waits and not device.is_capturing(self.stream)
        self._was_to_wait = waits
        self.is_repeatable = True  # for as long as the launches are given only the arrays' own addresses
        self._held: list[Array | int] = []
        self._record: Record | None = None
        self._launches: list[Launch] = []
        self._mailbox: tuple[int, int] | None = None  # claimed for the next launch, and locked until then
        self._may_overlap = False
        if gpu.deferred.flag.value and not device.is_capturing(self.stream):
            gpu.raise_deferred()
        self._pushed = device.enter()

    def close(self, succeeded: bool) -> None:
        try:
            self._release_mailbox()
            for memory in self._held:
                if isinstance(memory, int):
                    self.device.free(memory, self.stream)
            for other in self._followed or ():
                self.device.order(self.stream, other)
            if self._record is not None:
                self.settle(raises=succeeded)
        finally:
            if self._pushed:
                self.device.leave()

    def follow(self, array: Array) -> None:
        """Orders this call with the producer of an array that works on another stream, unless the caller chose ours."""
        if self._followed is not None:
            other = array.library.stream(array)
            if other != self.stream and other not in self._followed and not self.device.is_capturing(self.stream):
                self.device.order(other, self.stream)
                self._followed.add(other)

    def launch(self, function: Function, blocks: int, words: Sequence[int]) -> None:
        if blocks >= 2**31:
            raise ValueError(f"this shape needs {blocks} blocks, and a launch may have {2**31 - 1}")
        overlaps = self._may_overlap and self.device.arch >= 90
        self.device.launch(function, blocks, self.stream, words, overlaps)
        record = self._record.address if self._record else None
        self._launches.append(Launch(function, blocks, words, overlaps, self._mailbox, record))
        self._may_overlap = True
        self._release_mailbox()

    def _release_mailbox(self) -> None:
        if self._mailbox is not None:
            self._mailbox = None
            self._gpu.lock.release()

    def recording(self, inputs: Arrays, outputs: Arrays) -> GpuRecording | None:
        """A way to repeat this call, unless it used other addresses, or waited anywhere but at its end."""
        if not self.is_repeatable or not self._launches:
            return None
        if self._was_to_wait and self._launches[-1].record is None:
            return None
        return GpuRecording(self._gpu, self._launches, inputs, outputs)

    def start_afresh(self) -> None:
        """The next kernel does not start until all before it have ended."""
        self._may_overlap = False

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return self._library.empty(shape, dtype, self.device.ordinal, self.stream)

    def scratch(self, size: int) -> int:
        """Memory for this call alone."""
        array = self._library.scratch(size, self.device.ordinal, self.stream)
        address = self.device.allocate(size, self.stream) if array is None else array.address
        self._held.append(array or address)
        self.is_repeatable = False
        return address

    def mailbox(self, slots: int, dtypes: DTypes) -> list[int]:
        """The arguments of a `Mailbox`, for the next launch only."""
        if not slots:
            return [0, 0]
        device, gpu, count = self.device, self._gpu, slots * slot_words(dtypes)
        if device.is_capturing(self.stream):  # a graph replays one tag, on any stream
            address = self.scratch(8 * count)
            device.clear(address, 8 * count, self.stream)
            self.start_afresh()
            return [address, 1]
        gpu.lock.acquire()
        self._mailbox = 0, count
        arguments = gpu.claim_mailbox(self.stream, count)
        self._mailbox = arguments[0], count
        if arguments[1] == 1:  # it has just been cleared
            self.start_afresh()
        return arguments

    def look_back(self, dtypes: DTypes, radix_bits: int, tiles: int, sequences: int = 1) -> list[int]:
        """The arguments of a `LookBack`, for the next launch only. Each column counts as a sequence."""
        slots = tree_slots(tiles, radix_bits)
        return [*self.mailbox(slots * sequences, dtypes), tiles, tree_levels(tiles, radix_bits), slots]

    @property
    def waits(self) -> bool:
        return self._waits

    def reporter(self) -> int:
        """The argument of a `Reporter`."""
        if not self._waits:
            return self._gpu.deferred.address
        if self._record is None:
            self._record = self._gpu.borrow_record()
        return self._record.address

    def settle(self, raises: bool = True) -> None:
        """Waits for the checks so far, after which this call has nothing left to wait for."""
        record, self._record, self._waits = self._record, None, False
        if record is not None and (error := self._gpu.await_record(record, self.stream)) and raises:
            raise error
