"""What outlives a call on one device: each stream's mailbox, arrays in flight, and faults that nobody waited for."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from ..._arrays import Library
from ..._compiler import gpu_compiler
from ..._locks import holding
from .faults import Record
from .in_flight import InFlight

if TYPE_CHECKING:
    from .driver import Device

T = TypeVar("T")

_MOST_STREAMS = 256
_LAST_TAG = 2**32 - 1
_SMALLEST_MAILBOX = 1 << 13


class _Mailbox:
    """Kernels of one stream run one after another, so each has the stream's mailbox to itself."""

    def __init__(self, device: Device, stream: int, count: int) -> None:
        self.count = count
        self.tag = 0
        self.address = device.allocate(8 * count, stream)
        device.clear(self.address, 8 * count, stream)


class Gpu:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.mailboxes: dict[int, _Mailbox] = {}
        # Held from `claim_mailbox` until the launches, so that no other thread frees the mailbox in between.
        self.lock = threading.RLock()
        self.in_flight = InFlight(device)
        self.captured: set[object] = set()  # all that CUDA graphs need
        self.deferred = Record(device, is_deferred=True)
        self._spare_records: list[Record] = []

    def claim_mailbox(self, stream: int, count: int, tags: int) -> _Mailbox | None:
        """At least `count` words, none of which holds any of the last `tags` numbers up to its `tag`.

        Nothing tells us when a stream is destroyed, so only the first few hundred streams get one.
        """
        identity = self.device.stream_identity(stream)
        mailbox = self.mailboxes.get(identity)
        if mailbox is None or mailbox.count < count or mailbox.tag + tags > _LAST_TAG:
            if mailbox is not None:
                self.device.free(self.mailboxes.pop(identity).address, stream)
            elif len(self.mailboxes) >= _MOST_STREAMS:
                return None
            mailbox = self.mailboxes[identity] = _Mailbox(self.device, stream, max(count, _SMALLEST_MAILBOX))
        mailbox.tag += tags
        return mailbox

    def with_scratch(self, library: Library, size: int, stream: int, work: Callable[[int], T]) -> T:
        """`work(address)`, with memory for what it queues on `stream`."""
        if (array := library.scratch(size, self.device.ordinal, stream)) is not None:
            return work(array.address)
        address = self.device.allocate(size, stream)
        try:
            return work(address)
        finally:
            self.device.free(address, stream)

    def borrow_record(self) -> Record:
        """For the faults of one call that will `await_record`."""
        try:
            return self._spare_records.pop()
        except IndexError:
            return Record(self.device)

    def await_record(self, record: Record, stream: int) -> Exception | None:
        self.device.wait(stream)
        error = record.take()
        self._spare_records.append(record)
        return error

    def raise_deferred(self, stream: int | None) -> None:
        """Waits for one stream, or for all. A call must not wait for all: that spoils another thread's capture."""
        self.device.wait(stream)
        if (error := holding(self.lock, self.deferred.take)) is not None:
            raise type(error)(f"{error} (found by an earlier call that did not wait for its check)")


gpus: dict[int, Gpu] = {}
_opening = threading.Lock()


def open_gpu(ordinal: int) -> Gpu:
    """A device is opened afresh once its context has been reset, as `numba.cuda.close` does."""
    if (gpu := gpus.get(ordinal)) and (gpu.device.is_current() or gpu.device.is_alive()):
        return gpu
    gpu_compiler()  # says so if the CUDA packages are broken
    from .driver import Device

    with _opening:
        if gpus.get(ordinal) is gpu:
            gpus[ordinal] = Gpu(Device(ordinal))
        return gpus[ordinal]


def synchronize() -> None:
    """Waits for every GPU that coopkit has used, and raises any error that a call with `check=False` left behind."""
    for gpu in list(gpus.values()):
        if gpu.device.is_alive():
            with gpu.device.current():
                try:
                    gpu.raise_deferred(None)
                finally:
                    gpu.in_flight.release_finished()
