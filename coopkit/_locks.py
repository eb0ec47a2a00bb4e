"""Holds a lock in a way that Ctrl-C cannot leave it held."""

from __future__ import annotations

from collections.abc import Callable
from threading import RLock
from typing import Any, TypeVar

T = TypeVar("T")


def holding(lock: RLock, work: Callable[..., T], *arguments: Any) -> T:
    """On Python 3.14 an interrupt can come after `with` has taken its lock, and before its block has begun."""
    try:
        lock.acquire()
        return work(*arguments)
    finally:
        try:  # noqa: SIM105, since `suppress` would be one more call that an interrupt could end
            lock.release()
        except RuntimeError:  # the interrupt came while another thread had the lock
            pass
