"""Rings of bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._typed import Derived, Typed, computed, is_derived


class _Bitwise(Typed):
    """Each bit of an integer is a ring of its own. uint64 until a dtype or the data says otherwise."""

    _kinds = "biu"
    dt = Derived(lambda: np.uint64)
    zero = Derived(lambda dt: computed(dt)(0), "dt")
    one = Derived(lambda dt: ~computed(dt)(0), "dt")

    @property
    def _follows_data(self) -> bool:
        return is_derived(self, "dt")

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a & b


class BitsetRing(_Bitwise):
    """Union and intersection of sets."""

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a | b


class XorAnd(_Bitwise):
    """Arithmetic modulo 2."""

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a ^ b


class Boolean:
    """Or and and: reachability."""

    dt = np.bool_
    zero, one = False, True
    _product = "bits"

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a | b

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a & b
