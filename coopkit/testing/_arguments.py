"""A kernel's arguments as the words that Numba's calling convention takes, and the memory that they give it."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._machine.memory import Region


def leaves(value: Any, name: str) -> Iterator[np.ndarray | np.generic]:
    """The arrays, records and numbers in an argument."""
    if isinstance(value, tuple):
        for each in value:
            yield from leaves(each, name)
    elif isinstance(value, enum.Enum):
        yield from leaves(value.value, name)
    elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield value
    elif isinstance(value, int | float | complex) and not np.asarray(value).dtype.hasobject:
        yield np.asarray(value)[()]
    else:
        kinds = "NumPy arrays, records, numbers of up to 64 bits and tuples of them"
        raise TypeError(f"the emulator takes {kinds}, but `{name}` holds a {type(value).__name__}")


def region_of(array: np.ndarray) -> Region:
    """From its lowest item to the end of its highest."""
    reaches = [(count - 1) * stride for count, stride in zip(array.shape, array.strides)]
    size = sum(map(abs, reaches)) + array.itemsize if array.size else 0
    return Region(array.ctypes.data + sum(min(reach, 0) for reach in reaches), size, array.flags.writeable)


def pack(values: list[np.ndarray | np.generic]) -> tuple[list[int], list[Region]]:
    words, regions = [], []
    for value in values:
        if isinstance(value, np.ndarray):
            words += [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
            regions.append(region_of(value))
        elif isinstance(value, np.void):
            words.append(np.frombuffer(value, np.uint8).ctypes.data)
            regions.append(Region(words[-1], value.itemsize, value.flags.writeable))
        else:
            parts = (value.real, value.imag) if value.dtype.kind == "c" else (value,)
            words += [int.from_bytes(part.tobytes(), "little", signed=True) for part in parts]
    return words, regions
