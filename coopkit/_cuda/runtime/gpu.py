"""What outlives a call on one device: each stream's mailbox, and the faults that nobody waited for."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from ..._compiler import target
from .faults import Record

if TYPE_CHECKING:
    from .driver import Device

_MOST_STREAMS = 256
_LAST_TAG = 2**32 - 1
_SMALLEST_MAILBOX = 1 << 13


class _Words:
    """Kernels of one stream run one after another, so each has the stream's mailbox to itself."""

    def __init__(self, device: Device, stream: int, count: int) -> None:
        self.count = count
        self.tag = 0
        self.address = device.allocate(8 * count, stream)
        device.clear(self.address, 8 * count, stream)


class Gpu:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.mailboxes: dict[int, _Words] = {}
        # Held from `claim_mailbox` until the launch, so that no other thread frees the mailbox in between.
        self.lock = threading.Lock()
        self._spare_records: list[Record] = []
        with device.current():
            self.deferred = Record(device)

    def claim_mailbox(self, stream: int, count: int) -> list[int]:
        """The address of at least `count` words, and a tag that none of them holds."""
        identity = self.device.stream_identity(stream)
        words = self.mailboxes.get(identity)
        if words is None or words.count < count or words.tag == _LAST_TAG:
            if words is not None:
                self.device.free(self.mailboxes.pop(identity).address, stream)
            elif len(self.mailboxes) >= _MOST_STREAMS:  # nothing tells us when a stream is destroyed
                self.device.wait()
                while self.mailboxes:
                    self.device.free(self.mailboxes.popitem()[1].address, stream)
            words = self.mailboxes[identity] = _Words(self.device, stream, max(count, _SMALLEST_MAILBOX))
        words.tag += 1
        return [words.address, words.tag]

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

    def raise_deferred(self) -> None:
        with self.device.current():
            self.device.wait()
            with self.lock:
                error = self.deferred.take()
        if error is not None:
            raise type(error)(f"{error} (found by an earlier call that did not wait for its check)")


gpus: dict[int, Gpu] = {}
_opening = threading.Lock()


def open_gpu(ordinal: int) -> Gpu:
    target(on_gpu=True)  # says so if the CUDA packages are broken
    from .driver import Device

    with _opening:
        if ordinal not in gpus:
            gpus[ordinal] = Gpu(Device(ordinal))
        return gpus[ordinal]


def synchronize() -> None:
    """Waits for every GPU that coopkit has used, and raises any error that a call with `check=False` left behind."""
    for gpu in list(gpus.values()):
        gpu.raise_deferred()
