"""Reads a ring's `runtime` values for one call. They are the call's first buffers."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Library
from .._arrays.libraries import by_type
from .._dtypes import DType, bool_, complex128, float32, float64, int64
from .._ring import BoundRing
from .._ring.forms import Raw
from .._ring.runtime import NUMBERS
from .._stage.function import scalar_words
from .signature import reader

# For the types that Python's numbers take: from a number to its bytes, and from those to its words.
_PACKINGS = {
    dtype: (struct.Struct(f"={layout}").pack, struct.Struct(f"={-(-dtype.size // 8)}q").unpack)
    for dtype, layout in {
        bool_: "?7x",
        int64: "q",
        float32: "f4x",
        float64: "d",
        complex128: "2d",
    }.items()
}


def read_values(ring: Any, bound: BoundRing) -> list[Any]:
    while isinstance(ring, Raw):
        ring = ring.ring
    holder = ring() if isinstance(ring, type) else ring
    if bound.parts:
        return [each for part, own in zip(holder.rings, bound.parts) if own.runtime for each in read_values(part, own)]
    return [getattr(holder, kind.name) for kind in bound.runtime]


def number_words(number: Any, dtype: DType) -> Sequence[int]:
    if isinstance(number, np.generic):
        return scalar_words(dtype.numpy.type(number))
    pack, unpack = _PACKINGS[dtype]
    try:
        return unpack(pack(number.real, number.imag) if dtype.kind == "c" else pack(number))
    except (OverflowError, struct.error):
        raise ValueError(f"{number!r} does not fit {dtype}") from None


def replay_key(bound: BoundRing, values: list[Any], library: Library) -> tuple[Any, list[int]]:
    """All that a program depends on of the ring and its values, or `()` if that is not known, and their buffers."""
    parts: list[Any] = [bound]
    words: list[int] = []
    for kind, value in zip(bound.runtime, values):
        parts.append(type(value))
        if isinstance(value, NUMBERS):
            words += number_words(value, kind.dtype)
        elif by_type.get(type(value)) is library and (read := reader()(value, None, None))[0]:
            parts += read[:2]
            words += read[2]
        else:
            return (), words
    return tuple(parts), words
