"""A ring's `add` as an atomic, inside a `@cuda.jit` kernel."""

from __future__ import annotations

from typing import Any

from ._bindings.atomic import make_atomic_add

__all__ = ["add"]


def add(ring: Any, *, items: int = 1) -> Any:
    """`f(array, index, value)` adds `value` to `array[index]`, in global or shared memory. The ring must commute.

    It is the card's own instruction where `add` is proven to be one, and otherwise a compare-and-swap, which takes
    a state of up to 8 bytes, or 16 from sm_90 on. With several `items`, `value` holds that many, for consecutive
    places along the last axis; each is atomic by itself.
    """
    return make_atomic_add(ring, items)
