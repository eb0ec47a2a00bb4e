"""Times as an array of numbers, and a window in their unit."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np

from .key_columns import key_column

_SECONDS = {"W": 604800, "D": 86400, "h": 3600, "m": 60}
_ATTOSECONDS = {unit: count * 10**18 for unit, count in _SECONDS.items()} | {
    unit: 1000**power for power, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms", "s"))
}
_MONTHS = {"Y": 12, "M": 1}


def is_duration(window: Any) -> bool:
    return isinstance(window, np.timedelta64 | datetime.timedelta)


def read_times(by: Any, window: Any) -> tuple[Any, Any, bool]:
    """The times, the window, and whether the times are dates, of which the least int64 is missing."""
    if isinstance(by, np.ndarray) and by.ndim != 1:
        raise ValueError(f"by must have one dimension, not shape {by.shape}")
    values, nulls, date, labels = key_column(by, "by", dropna=True)
    if labels is not None:
        raise TypeError("by holds labels, such as strings, but must hold numbers or dates; parse it first")
    if nulls is not None:
        raise ValueError(f"by[{nulls.argmax()}] is missing; fill it, or drop its row")
    if date is not None:
        return values, _in_unit(window, date), True
    if is_duration(window):
        raise TypeError(f"window is the duration {window}, but by holds no dates; give a number in the unit of by")
    return values, window, False


def _in_unit(window: Any, date: np.dtype) -> int:
    """Rounded up, which changes no window, since the times differ by whole units."""
    if not is_duration(window):
        raise TypeError(f"by holds dates, so window must be a duration, such as np.timedelta64(1, 'h'), not {window!r}")
    duration = window.to_timedelta64() if hasattr(window, "to_timedelta64") else np.timedelta64(window)
    (unit, multiple), (own, own_multiple) = np.datetime_data(duration.dtype), np.datetime_data(date)
    if (count := int(duration.view(np.int64))) <= 0:
        raise ValueError(f"window must be positive, but is {window}")
    lengths = _MONTHS if own in _MONTHS else _ATTOSECONDS
    if unit not in lengths or own not in lengths:
        raise TypeError(f"a window of {window} has no one length in the unit of by, {date}; give both in days or less")
    return -(-count * multiple * lengths[unit] // (own_multiple * lengths[own]))
