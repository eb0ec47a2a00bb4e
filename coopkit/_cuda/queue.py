"""One call's place on a GPU: its stream, its scratch memory and its faults."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence

from .._arrays.array import Array
from .._dtypes import DType, DTypes
from . import driver
from .driver import Device, Function
from .faults import Record
from .mailbox import slot_words, tree_levels, tree_slots

_MOST_STREAMS = 256
_LAST_TAG = 2**32 - 1
_SMALLEST_MAILBOX = 1 << 13
_NO_MAILBOX = [0, 0]


class _Words:
    """A stream's mailbox. Kernels of one stream run one after another, so each has it to itself."""

    def __init__(self, device: Device, stream: int, count: int) -> None:
        self.count = count
        self.tags = itertools.count(1)
        self.address = device.allocate(8 * count, stream)
        device.clear(self.address, 8 * count, stream)


class Gpu:
    """What outlives a call on one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.mailboxes: dict[int, _Words] = {}
        # Held from choosing a mailbox until the launch, so that no other thread frees it in between.
        self.lock = threading.Lock()
        self.spare_records: list[Record] = []
        pushed = device.enter()
        try:
            self.deferred = Record(device)
        finally:
            if pushed:
                device.leave()

    def raise_deferred(self) -> None:
        self.device.wait()
        with self.lock:
            error = self.deferred.take()
        if error is not None:
            raise type(error)(f"{error} (found by an earlier call that did not wait for its check)")


gpus: dict[int, Gpu] = {}
_opening = threading.Lock()


def _open(ordinal: int) -> Gpu:
    with _opening:
        if ordinal not in gpus:
            gpus[ordinal] = Gpu(Device(ordinal))
        return gpus[ordinal]


def synchronize() -> None:
    """Waits for every GPU that coopkit has used, and raises any error that a call with `check=False` left behind."""
    for gpu in list(gpus.values()):
        pushed = gpu.device.enter()
        try:
            gpu.raise_deferred()
        finally:
            if pushed:
                gpu.device.leave()


class Queue:
    __slots__ = ("_followed", "_gpu", "_has_launched", "_held", "_is_locked", "_library", "_pushed", "_record", "_waits", "device", "stream")

    def __init__(self, first: Array, stream: object, waits: bool) -> None:
        """With `waits`, closing the queue waits for its kernels and raises what they found."""
        gpu = self._gpu = gpus.get(first.device) or _open(first.device)
        device = self.device = gpu.device
        self._library = first.library
        self.stream = first.library.stream(first) if stream is None else driver.stream_handle(stream)
        self._followed: set[int] | None = set() if stream is None else None
        self._waits = waits and not device.is_capturing(self.stream)
        self._held: list[Array | int] = []
        self._record: Record | None = None
        self._has_launched = self._is_locked = False
        self._pushed = device.enter()
        if gpu.deferred.flag.value and not device.is_capturing(self.stream):
            try:
                gpu.raise_deferred()
            except BaseException:
                self.close(succeeded=False)
                raise

    def close(self, succeeded: bool) -> None:
        try:
            if self._is_locked:
                self._gpu.lock.release()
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
        self.device.launch(function, blocks, self.stream, words, self._has_launched and self.device.arch >= 90)
        self._has_launched = True
        if self._is_locked:
            self._is_locked = False
            self._gpu.lock.release()

    def start_afresh(self) -> None:
        """The next kernel does not start until all before it have ended."""
        self._has_launched = False

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return self._library.empty(shape, dtype, self.device.ordinal, self.stream)

    def scratch(self, size: int) -> int:
        """Memory for this call alone."""
        array = self._library.scratch(size, self.device.ordinal, self.stream)
        address = self.device.allocate(size, self.stream) if array is None else array.address
        self._held.append(array or address)
        return address

    def mailbox(self, slots: int, dtypes: DTypes) -> list[int]:
        """The arguments of a `Mailbox`, for the next launch only."""
        if not slots:
            return _NO_MAILBOX
        device, gpu, count = self.device, self._gpu, slots * slot_words(dtypes)
        if device.is_capturing(self.stream):  # a graph replays one tag, on any stream
            address = self.scratch(8 * count)
            device.clear(address, 8 * count, self.stream)
            self.start_afresh()
            return [address, 1]
        identity = device.stream_identity(self.stream)
        gpu.lock.acquire()
        self._is_locked = True
        words = gpu.mailboxes.get(identity)
        if words is None or words.count < count or (tag := next(words.tags)) > _LAST_TAG:
            words = self._replace_mailbox(identity, count)
            tag = next(words.tags)
        return [words.address, tag]

    def _replace_mailbox(self, identity: int, count: int) -> _Words:
        mailboxes, device = self._gpu.mailboxes, self.device
        if identity in mailboxes:
            device.free(mailboxes.pop(identity).address, self.stream)
        elif len(mailboxes) >= _MOST_STREAMS:  # nothing tells us when a stream is destroyed
            device.wait()
            while mailboxes:
                device.free(mailboxes.popitem()[1].address, self.stream)
        words = mailboxes[identity] = _Words(device, self.stream, max(count, _SMALLEST_MAILBOX))
        self.start_afresh()
        return words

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
            try:
                self._record = self._gpu.spare_records.pop()
            except IndexError:
                self._record = Record(self.device)
        return self._record.address

    def settle(self, raises: bool = True) -> None:
        """Waits for the checks so far, after which this call has nothing left to wait for."""
        record, self._record, self._waits = self._record, None, False
        if record is not None:
            self.device.wait(self.stream)
            error = record.take()
            self._gpu.spare_records.append(record)
            if error is not None and raises:
                raise error
