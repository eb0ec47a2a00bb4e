"""What the built-in rings share: a dtype that may be left to the data."""

from __future__ import annotations

import copy
import math
from types import FunctionType
from typing import Any

import numpy as np


class Typed:
    """A subclass sets `dt` and whatever depends on it in `_set_dtype`."""

    dt: Any = None
    _kinds = "biufc"

    def __init__(self, dtype: Any = None) -> None:
        self._follows_data = dtype is None
        if dtype is not None:
            self._adopt(dtype)

    def for_dtype(self, dtype: Any) -> Any:
        """This ring for data of `dtype`: itself, if it was given a dtype of its own."""
        if not self._follows_data:
            return self
        typed = copy.copy(self)
        typed._follows_data = False
        typed._adopt(self._dtype_for(np.dtype(dtype)))
        return typed

    def _adopt(self, dtype: Any) -> None:
        # Numba's and torch's types print as NumPy's names.
        name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
        is_bfloat16 = name == "bfloat16"  # NumPy lacks it, but it is computed in float32
        dtype = np.dtype(np.float32 if is_bfloat16 else dtype if isinstance(dtype, type) else name)
        if dtype.kind not in self._kinds:
            raise TypeError(f"ring {type(self).__name__} is not defined for dtype {name}")
        self._set_dtype(dtype)
        self._dtype = name if is_bfloat16 else dtype.name
        if is_bfloat16:
            is_tuple = isinstance(self.dt, tuple)
            self.dt = tuple(name if each is np.float32 else each for each in self.dt) if is_tuple else name

    def __getstate__(self) -> dict[str, Any]:
        """pickle cannot store the closures made for a dtype, so they are made again."""
        return {name: value for name, value in vars(self).items() if not _is_our_closure(value)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not self._follows_data:
            self._adopt(self._dtype)
            vars(self).update(state)

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return data

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt = dtype.type

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self._follows_data else self.dt})"


def _is_our_closure(value: Any) -> bool:
    return isinstance(value, FunctionType) and value.__module__.startswith(f"{__package__}.")


def lowest(dtype: np.dtype) -> Any:
    return -math.inf if dtype.kind == "f" else False if dtype.kind == "b" else dtype.type(np.iinfo(dtype).min)


def highest(dtype: np.dtype) -> Any:
    return math.inf if dtype.kind == "f" else True if dtype.kind == "b" else dtype.type(np.iinfo(dtype).max)


def computed(dtype: np.dtype) -> Any:
    """The scalar type that a ring's functions see: float16 is computed in float32."""
    return np.float32 if dtype == np.float16 else dtype.type


def floating(data: np.dtype) -> np.dtype:
    return data if data.kind in "fc" else np.dtype(np.float64)
