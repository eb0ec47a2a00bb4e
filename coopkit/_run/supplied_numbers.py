"""The numbers among a call's operands that each run supplies, so that a new value needs no new program.

They are the real numbers that take at most one word. Any other is part of the program, and of the call's signature.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._dtypes import DType, fit
from .._stage.function import scalar_words

SUPPLIED_SCALARS = frozenset(np.dtype(code).type for code in "bhilqBHILQefd")
_MOST_KEPT = 256
_BYTES_OF, _FLOAT_IN = struct.Struct("q").pack, struct.Struct("d").unpack


def is_supplied(number: Any) -> bool:
    kind = type(number)
    return kind is float or kind in SUPPLIED_SCALARS or (kind is int and -(2**63) <= number < 2**63)


class Fittings(dict[int, int | None]):
    """From the bits of a number of one type to its word in `dtype`, or to None if it does not fit.

    Most calls repeat their numbers, and then pay only for the look-up.
    """

    def __init__(self, kind: type, dtype: DType) -> None:
        self._kind, self._dtype = kind, dtype

    def _number(self, bits: int) -> Any:
        if self._kind is int:
            return bits
        return _FLOAT_IN(_BYTES_OF(bits))[0] if self._kind is float else np.frombuffer(_BYTES_OF(bits), self._kind)[0]

    def __missing__(self, bits: int) -> int | None:
        try:
            word = scalar_words(fit(self._number(bits), self._dtype))[0]
        except ValueError:
            return None
        if len(self) >= _MOST_KEPT:
            self.clear()
        self[bits] = word
        return word


fittings: Callable[[Any, DType], Fittings] = functools.cache(Fittings)

# For each of a call's supplied numbers, its place among the buffers and the way to its word.
Numbers: TypeAlias = tuple[tuple[int, Fittings], ...]
