"""Rings of bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._typed import Typed


class _Bitwise(Typed):
    """Each bit of an integer is a ring of its own. uint64 until a dtype or the data says otherwise."""

    _kinds = "biu"

    def __init__(self, dtype: Any = None) -> None:
        self._set_dtype(np.dtype(np.uint64))
        super().__init__(dtype)

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt, self.zero, self.one = dtype.type, dtype.type(0), ~dtype.type(0)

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

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a | b

    @staticmethod
    def mul(a: Any, b: Any) -> Any:
        return a & b
