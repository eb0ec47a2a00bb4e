"""Pauses Python's cycle collector during a compile, whose many lasting objects it would search again and again."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []  # a list, so that threads add and remove without a lock


@contextmanager
def collector_paused() -> Iterator[None]:
    """Whoever paused it starts it again, so one that the user has turned off stays off."""
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        del _pauses[-1:]


def _resume_in_child() -> None:
    """The thread that would have done so is not there."""
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
