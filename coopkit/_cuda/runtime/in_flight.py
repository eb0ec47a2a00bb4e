"""Keeps arrays alive until the kernels that use them have run.

A caller may drop an array as soon as a call returns. That is safe if its library reuses memory in the order of the
call's stream. Any other array is held here, beside an event that follows the call.
"""

from __future__ import annotations

import atexit
import threading
from collections import deque
from typing import TYPE_CHECKING, Any

from ..._locks import holding

if TYPE_CHECKING:
    from .driver import Device

_SECONDS_BETWEEN_LOOKS = 0.005
_IDLE_LOOKS = 200  # after which the thread ends


class InFlight:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._by_stream: dict[int, deque[tuple[Any, Any]]] = {}
        self._lock = threading.RLock()  # dropping an array can run any code, a call of ours too
        self._thread: threading.Thread | None = None
        self._is_exiting = threading.Event()
        atexit.register(self._stop)

    def keep(self, arrays: Any, stream: int) -> None:
        holding(self._lock, self._add, arrays, stream, self._device.mark(stream))

    def _add(self, arrays: Any, stream: int, event: Any) -> None:
        self._by_stream.setdefault(stream, deque()).append((event, arrays))
        if not (self._thread and self._thread.is_alive()) and not self._is_exiting.is_set():
            self._thread = threading.Thread(target=self._watch, name="coopkit-in-flight", daemon=True)
            self._thread.start()

    def release_finished(self) -> None:
        is_alive, finished = holding(self._lock, self._take_finished)
        for event, _ in finished if is_alive else ():
            self._device.forget(event)

    def _take_finished(self) -> tuple[bool, list[tuple[Any, Any]]]:
        is_alive, finished = bool(self._by_stream) and self._device.is_alive(), []
        for stream, held in list(self._by_stream.items()):
            while held and (not is_alive or self._device.has_passed(held[0][0])):
                finished.append(held.popleft())
            if not held:
                del self._by_stream[stream]
        return is_alive, finished

    def _watch(self) -> None:
        """Without this thread, the last call's arrays would stay until another call came."""
        self._device.leave_captures_alone()
        idle_looks = 0
        while not self._is_exiting.wait(_SECONDS_BETWEEN_LOOKS):
            self.release_finished()
            with self._lock:
                idle_looks = 0 if self._by_stream else idle_looks + 1
                if idle_looks == _IDLE_LOOKS:
                    self._thread = None
                    return

    def _stop(self) -> None:
        """The driver shuts down soon after Python, and no thread may be inside it then."""
        self._is_exiting.set()
        if (thread := self._thread) and thread.is_alive():
            thread.join()
