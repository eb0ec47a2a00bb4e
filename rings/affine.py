"""Maps under composition. Their order matters."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._typed import Derived, Typed, computed, field, is_derived, numpy_dtype, size_of_complex


class AffineMap(NamedTuple):
    """`h -> a * h + b`."""

    a: Any
    b: Any


def _compose(first: Any, second: Any) -> Any:
    # A product of many slopes may overflow where a loop's state would not, so 0 times anything must be 0.
    forgets = second[0] == 0
    slope = second[0] * first[0] if (first[0] != 0) & (second[0] != 0) else second[0] if forgets else first[0]
    return slope, second[1] if forgets | (first[1] == 0) else second[0] * first[1] + second[1]


def _composition(dt: Any) -> Callable[[Any, Any], Any]:
    """Only a slope that was given as 0 may forget a NaN, so a product that underflows stops at the smallest float.

    Such a *faded* slope stays faded, and takes any finite state to 0.
    """
    if dt is None or numpy_dtype(dt[0]).kind not in "fc":
        return _compose
    number = computed(dt[0])
    limits = np.finfo(number)
    nothing, smallest, largest = limits.dtype.type(0), limits.smallest_subnormal, limits.max
    size: Any = abs if numpy_dtype(dt[0]).kind == "f" else size_of_complex

    # These run once for each item, so they select where they could branch. `min` and `max` pass a NaN on.
    def real_floor(product: Any, has_faded: bool) -> Any:
        return math.copysign(smallest if has_faded else max(abs(product), smallest), product)

    def complex_floor(product: Any, has_faded: bool) -> Any:
        return number(smallest) if has_faded | (size(product) <= smallest) else product

    floor = real_floor if size is abs else complex_floor

    def times(a: Any, b: Any) -> Any:
        product = floor(a * b, min(size(a), size(b)) <= smallest)
        return number(0) if (a == 0) | (b == 0) else product

    def apply(slope: Any, state: Any, offset: Any) -> Any:
        negligible = largest if size(slope) <= smallest else nothing
        return offset if (slope == 0) | (size(state) <= negligible) else slope * state + offset

    def add(first: Any, second: Any) -> Any:
        return times(first[0], second[0]), apply(second[0], first[1], second[1])

    return add


class Affine(Typed):
    """`(a, b)` is the map `h -> a * h + b`. The earlier item is applied first."""

    _kinds, _State = "iufc", AffineMap
    zero = (1, 0)
    associative = True
    add = Derived(_composition, "dt", untyped=_compose)

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt = AffineMap(dtype.type, dtype.type)

    @staticmethod
    def add_vjp(first: Any, second: Any, g: Any) -> Any:
        """The guards in `add` have the product's values at 0, but not its slopes."""
        return (g[0] * second[0], g[1] * second[0]), (g[0] * first[0] + g[1] * first[1], g[1])


def _identity(zero: Any, one: Any, k: int) -> tuple[Any, ...]:
    return tuple(one if row == column else zero for row in range(k) for column in range(k))


def _product(dt: Any, add: Any, mul: Any, k: int) -> Callable[[Any, Any], Any]:
    scalar = computed(field(dt, 0))

    def product(first: Any, second: Any) -> Any:
        a, b = np.array(first).reshape(k, k), np.array(second).reshape(k, k)
        plus, times = np.vectorize(add), np.vectorize(mul)
        total = times(a[:, :1], b[0]).astype(scalar)
        for inner in range(1, k):
            total = plus(total, times(a[:, inner, None], b[inner]).astype(scalar)).astype(scalar)
        return tuple(total.ravel())

    return product


class _ThroughBase:
    """In place of an `add_vjp`, it says how the product is made of the base's members, whose overrides then apply."""

    def __init__(self, base: Any, k: int) -> None:
        self.base, self._k = base, k

    def compose(self, add: Any, mul: Any, a: Any, b: Any) -> tuple[Any, ...]:
        k = self._k
        return tuple(
            functools.reduce(add, [mul(a[row * k + inner], b[inner * k + column]) for inner in range(k)])
            for row in range(k)
            for column in range(k)
        )


def _checked_base(base: Any) -> Any:
    base = base() if isinstance(base, type) else base
    if getattr(base, "dt", None) is None and hasattr(base, "for_dtype"):
        return base
    for member in ("dt", "zero", "one", "add", "mul"):
        if not hasattr(base, member):
            raise TypeError(f"the base of a Matrix needs '{member}', which {type(base).__name__} lacks")
    if isinstance(base.dt, tuple):
        raise TypeError("the base of a Matrix must be a scalar ring")
    return base


class Matrix:
    """The product of k-by-k matrices over `base`, with the earlier item on the left.

    Its data is an array for each entry, row by row, or from `k = 2` on one array that ends in `(k, k)`. The result has
    the same form.
    """

    dt = Derived(lambda dt, k: None if dt is None else (dt,) * (k * k), "base.dt", "k")
    zero = Derived(_identity, "base.zero", "base.one", "k")
    add = Derived(_product, "dt", "base.add", "base.mul", "k")
    add_vjp = Derived(_ThroughBase, "base", "k")
    _stacked_shape = Derived(lambda k: (k, k) if k > 1 else None, "k")  # one array is then the only entry
    associative = Derived(lambda base: type(base).__module__.startswith(f"{__package__}."), "base")

    def __init__(self, base: Any, k: int) -> None:
        self.k, self.base = k, base

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "k" and value not in range(1, 9):
            raise ValueError(f"Matrix takes k from 1 to 8, not {value!r}")
        super().__setattr__(name, _checked_base(value) if name == "base" else value)

    def for_dtype(self, dtype: Any) -> Matrix:
        """This ring for data of `dtype`: itself, if its base has a dtype of its own."""
        if not hasattr(self.base, "for_dtype"):
            return self
        if not is_derived(self, "dt") and self.dt is not None:
            dtype = numpy_dtype(self.dt[0])
        base = self.base().for_dtype(dtype) if isinstance(self.base, type) else self.base.for_dtype(dtype)
        if base is self.base:
            return self
        typed = copy.copy(self)
        typed.base = base
        return typed
