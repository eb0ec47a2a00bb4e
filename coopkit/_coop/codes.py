"""Keys as unsigned integers that sort as the keys do, so that one comparison, or a radix sort, serves every dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._dtypes import UNSIGNED, DType, DTypes, bfloat16, bool_, float16, float32, float64, int32, uint32
from .._stage import State, Value, as_value, bitcast, from_words, to_words, where
from .._stage.values import parts

_INFINITY = {float16: 0x7C00, bfloat16: 0x7F80, float32: 0xFF << 23, float64: 0x7FF << 52}


def _sign_bit(dtype: DType) -> int:
    return 1 << 8 * dtype.size - 1


def _reals(value: Value) -> State:
    return parts(value) if value.dtype.kind == "c" else (value,)


def _magnitude(value: Value) -> Value:
    return bitcast(value, UNSIGNED[value.dtype.size]) & (_sign_bit(value.dtype) - 1)


def is_nan(value: Value) -> Value:
    """It looks at the bits, which `fastmath` leaves alone."""
    found = as_value(False)
    for each in _reals(value):
        if each.dtype.kind == "f":
            found |= _magnitude(each) > _INFINITY[each.dtype]
    return found


def ordered_bits(value: Value) -> Value:
    """Of a real number. Both zeros get the same."""
    bits, sign = bitcast(value, UNSIGNED[value.dtype.size]), _sign_bit(value.dtype)
    if value.dtype.kind == "f":
        return where(bits > sign, ~bits, bits | sign)
    return bits ^ sign if value.dtype.kind == "i" else bits


class ByValue:
    """The order of the numbers themselves, field by field, or its reverse. Either way NaN is last."""

    def __init__(self, dtypes: DTypes, descending: bool) -> None:
        self.dtypes, self.descending = dtypes, descending
        # The code of a float drops the sign of a zero, and the bits of a NaN.
        self.can_decode = all(dtype.is_integer or dtype is bool_ for dtype in dtypes)

    def encode(self, key: State) -> State:
        codes = []
        for value in key:
            for code in map(ordered_bits, _reals(value)):
                codes.append(where(is_nan(value), -1, ~code if self.descending else code))
        return tuple(codes)

    def decode(self, codes: State) -> State:
        bits = [~code if self.descending else code for code in codes]
        return tuple(
            (each ^ _sign_bit(dtype) if dtype.kind == "i" else each).to(dtype) for each, dtype in zip(bits, self.dtypes)
        )


class Span(NamedTuple):
    """Some bits of one word."""

    word: int
    shift: int
    bits: int

    def of(self, words: State) -> Value:
        return (words[self.word] >> self.shift & (1 << self.bits) - 1).to(int32)


class Packing:
    """Unsigned values side by side in as few uint32 words as keep each whole, the most significant first."""

    def __init__(self, dtypes: DTypes) -> None:
        self._dtypes = dtypes
        self.spans: list[Span] = []  # the least significant first
        word, used = -1, 0
        for dtype in reversed(dtypes):
            for bits in [min(32, 8 * dtype.size)] * dtype.words:
                word, used = (word - 1, 0) if used + bits > 32 else (word, used)
                self.spans.append(Span(word, used, bits))
                used += bits
        self.words = -word

    def pack(self, values: Sequence[Value]) -> State:
        words = [as_value(0, uint32)] * self.words
        for span, piece in zip(self.spans, to_words(values[::-1]), strict=True):
            words[span.word] |= piece << span.shift
        return tuple(words)

    def unpack(self, words: State) -> State:
        return from_words([span.of(words).to(uint32) for span in self.spans], self._dtypes[::-1])[::-1]
