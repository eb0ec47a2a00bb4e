"""The element types. NumPy's own will not do, because it has no bfloat16."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    kind: str  # NumPy's letter: b, i, u, f or c
    size: int

    def __repr__(self) -> str:
        return self.name

    @property
    def is_half(self) -> bool:
        return self.kind == "f" and self.size == 2

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def computed(self) -> DType:
        """The type that arithmetic on this one runs in."""
        return float32 if self.is_half else self

    @property
    def part(self) -> DType:
        """The type of each half of a complex number."""
        return float32 if self.size == 8 else float64

    @property
    def words(self) -> int:
        """How many 32-bit registers a value takes."""
        return -(-self.size // 4)

    @property
    def numpy(self) -> np.dtype:
        """NumPy's type; for bfloat16, the narrowest one that holds it."""
        return np.dtype("float32" if self is bfloat16 else self.name)


bool_ = DType("bool", "b", 1)
int8, int16, int32, int64 = (DType(f"int{8 * size}", "i", size) for size in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = (DType(f"uint{8 * size}", "u", size) for size in (1, 2, 4, 8))
float16, float32, float64 = (DType(f"float{8 * size}", "f", size) for size in (2, 4, 8))
bfloat16 = DType("bfloat16", "f", 2)
complex64, complex128 = DType("complex64", "c", 8), DType("complex128", "c", 16)

BY_NAME = {value.name: value for value in list(globals().values()) if isinstance(value, DType)}
UNSIGNED = {1: uint8, 2: uint16, 4: uint32, 8: uint64}

DTypes = tuple[DType, ...]


def as_dtype(spec: Any) -> DType:
    """Reads a NumPy, Numba or torch scalar type, or the name of one."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, type):
        name = np.dtype(spec).name
    else:
        name = str(getattr(spec, "name", spec)).removeprefix("torch.").removeprefix("np.").lstrip("_")
    name = {"boolean": "bool", "bool_": "bool", "nv_bfloat16": "bfloat16"}.get(name, name)
    if name not in BY_NAME:
        raise TypeError(f"{spec!r} is not a supported scalar type; these are: {', '.join(BY_NAME)}")
    return BY_NAME[name]


def casts_safely(source: DType, target: DType) -> bool:
    if target is bfloat16:
        return source is target or source.size == 1
    return bool(np.can_cast(source.numpy, target.numpy))


def promote(a: DType, b: DType) -> DType:
    if casts_safely(b, a):
        return a
    return b if casts_safely(a, b) else as_dtype(np.promote_types(a.numpy, b.numpy))


def fit(value: Any, dtype: DType) -> np.generic:
    """The number `value` in the type that `dtype` is computed in. Floats may round; nothing else may change."""
    number = value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value
    if not isinstance(number, numbers.Complex):
        raise TypeError(f"{value!r} is not a number")
    plain: Any = number if dtype.kind == "c" else number.real
    if dtype.kind != "c" and number.imag:
        fits = False
    elif dtype.kind in "fc":
        largest = float(np.finfo(dtype.numpy).max)
        fits = not any(largest < abs(part) < math.inf for part in (plain.real, plain.imag))
    else:
        low, high = (0, 1) if dtype is bool_ else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
        fits = low <= plain <= high and plain == int(plain)
    if not fits:
        raise ValueError(f"{value!r} does not fit {dtype}")
    return dtype.computed.numpy.type(plain)


def names(dtypes: DTypes) -> str:
    return dtypes[0].name if len(dtypes) == 1 else f"({', '.join(dtype.name for dtype in dtypes)})"
