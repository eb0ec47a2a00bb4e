"""What the built-in rings share: a dtype that may be left to the data."""

from __future__ import annotations

import copy
import math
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
        dtype = np.dtype(dtype if isinstance(dtype, type) else str(dtype).removeprefix("torch."))
        if dtype.kind not in self._kinds:
            raise TypeError(f"ring {type(self).__name__} is not defined for dtype {dtype}")
        self._set_dtype(dtype)

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return data

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt = dtype.type

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self._follows_data else self.dt})"


def lowest(dtype: np.dtype) -> Any:
    return -math.inf if dtype.kind == "f" else False if dtype.kind == "b" else dtype.type(np.iinfo(dtype).min)


def highest(dtype: np.dtype) -> Any:
    return math.inf if dtype.kind == "f" else True if dtype.kind == "b" else dtype.type(np.iinfo(dtype).max)


def computed(dtype: np.dtype) -> Any:
    """The scalar type that a ring's functions see: float16 is computed in float32."""
    return np.float32 if dtype == np.float16 else dtype.type


def floating(data: np.dtype) -> np.dtype:
    return data if data.kind in "fc" else np.dtype(np.float64)
