"""Maps under composition. Their order matters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ._typed import Typed, computed


class Affine(Typed):
    """`(a, b)` is the map `h -> a * h + b`. The earlier item is applied first."""

    _kinds = "iufc"
    zero = (1, 0)

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt = (dtype.type, dtype.type)

    @staticmethod
    def add(first: Any, second: Any) -> Any:
        # A product of many slopes may overflow, and infinity times a slope or an offset of 0 would be NaN.
        slope = first[0] if first[0] == 0 else first[0] * second[0]
        return slope, second[1] if first[1] == 0 else second[0] * first[1] + second[1]


class Matrix:
    """The product of k-by-k matrices over `base`, with the fields row by row and the earlier item on the left."""

    dt: Any = None

    def __init__(self, base: Any, k: int) -> None:
        if k not in (1, 2, 3, 4):
            raise ValueError(f"Matrix takes k from 1 to 4, not {k!r}")
        self.base, self.k = base() if isinstance(base, type) else base, k
        if getattr(self.base, "dt", None) is None and hasattr(self.base, "for_dtype"):
            return
        for member in ("dt", "zero", "one", "add", "mul"):
            if not hasattr(self.base, member):
                raise TypeError(f"the base of a Matrix needs '{member}', which {type(self.base).__name__} lacks")
        if isinstance(self.base.dt, tuple):
            raise TypeError("the base of a Matrix must be a scalar ring")
        self.dt = (self.base.dt,) * (k * k)
        self.zero = tuple(self.base.one if row == column else self.base.zero for row in range(k) for column in range(k))
        self.add = _product(self.base, k)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.base, self.k)

    def for_dtype(self, dtype: Any) -> Matrix:
        """This ring for data of `dtype`: itself, if its base has a dtype of its own."""
        base = self.base.for_dtype(dtype) if hasattr(self.base, "for_dtype") else self.base
        return self if base is self.base else Matrix(base, self.k)


def _product(base: Any, k: int) -> Callable[[Any, Any], Any]:
    add, mul = base.add, base.mul
    scalar = computed(np.dtype(base.dt if isinstance(base.dt, type) else str(base.dt).replace("bfloat", "float")))

    def cell(a: Any, b: Any, row: int, column: int) -> Any:
        total = scalar(mul(a[row * k], b[column]))
        for inner in range(1, k):
            total = scalar(add(total, scalar(mul(a[row * k + inner], b[inner * k + column]))))
        return total

    # Compiled code cannot build a tuple in a loop, so each size is spelled out.
    line = (
        lambda a, b, i: (cell(a, b, i, 0),),
        lambda a, b, i: (cell(a, b, i, 0), cell(a, b, i, 1)),
        lambda a, b, i: (cell(a, b, i, 0), cell(a, b, i, 1), cell(a, b, i, 2)),
        lambda a, b, i: (cell(a, b, i, 0), cell(a, b, i, 1), cell(a, b, i, 2), cell(a, b, i, 3)),
    )[k - 1]
    return (
        lambda a, b: line(a, b, 0),
        lambda a, b: line(a, b, 0) + line(a, b, 1),
        lambda a, b: line(a, b, 0) + line(a, b, 1) + line(a, b, 2),
        lambda a, b: line(a, b, 0) + line(a, b, 1) + line(a, b, 2) + line(a, b, 3),
    )[k - 1]
