"""Tells the user of a compile that takes long, which would otherwise look like a hang."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

PATIENCE = 5.0  # seconds

_told: set[str] = set()


class _Work(threading.local):
    ring: str | None = None
    timer: threading.Timer | None = None


_work = _Work()


@contextlib.contextmanager
def for_ring(name: str | None) -> Iterator[None]:
    """For work that may compile this ring, and takes no time to speak of if it need not."""
    if _work.ring is not None or name in _told:
        yield
        return
    try:
        _work.ring = name
        yield
    finally:
        timer, _work.ring, _work.timer = _work.timer, None, None
        if timer:
            timer.cancel()


def note_compiling() -> None:
    """Starts the clock. A thread costs too much to start one for work that finds all it needs."""
    if _work.ring is not None and _work.timer is None:
        _work.timer = threading.Timer(PATIENCE, _tell, [_work.ring])
        _work.timer.daemon = True
        with contextlib.suppress(RuntimeError):  # no thread starts once Python exits
            _work.timer.start()


def _tell(name: str) -> None:
    if name not in _told:
        _told.add(name)
        with contextlib.suppress(OSError, ValueError):  # stderr may be closed
            print(f"coopkit: still compiling ring {name}; later calls reuse the code.", file=sys.stderr, flush=True)
