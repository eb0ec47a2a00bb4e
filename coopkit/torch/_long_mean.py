"""The exact mean of 64-bit integers, whose sum may not fit in any type."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

_LOW_BITS = (1 << 32) - 1


def _halves(numbers: Tensor) -> tuple[Tensor, Tensor]:
    wide = numbers.long()
    return wide >> 32 if numbers.dtype.is_signed else (wide >> 32) & _LOW_BITS, wide & _LOW_BITS


def long_mean(
    add_up: Callable[[Tensor], Tensor], rows: Tensor, held: Tensor | None, counts: Tensor, rounding: str
) -> Tensor:
    """The high and low halves are summed apart and meet in a long division."""
    high, low = (add_up(half) for half in _halves(rows))
    if held is not None:
        held_high, held_low = _halves(held)
        high, low = high + held_high, low + held_low
    high = high + (low >> 32)
    rest = (high % counts << 32) + (low & _LOW_BITS)
    floor = (high // counts << 32) + rest // counts
    return floor if rounding == "floor" else floor + ((high < 0) & (rest % counts != 0))
