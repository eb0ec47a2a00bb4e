"""What the built-in rings share: a dtype that may be left to the data, and members that follow from it."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Derived:
    """A member that is `make(*attributes)`, for the ring's attributes of these names as they are now.

    It is never stored in the ring, so it cannot go stale, and an attribute of a subclass or an instance hides it as
    it would hide a method. Equal attributes give the same object, by which a call knows that nothing has changed.
    `untyped` is what the class itself shows, if the member makes sense without the attributes.
    """

    def __init__(self, make: Callable[..., Any], *names: str, untyped: Any = None) -> None:
        self._untyped = untyped
        self._read: Callable[[Any], Any] = operator.attrgetter(*names) if names else lambda ring: ()
        self._make = make if len(names) == 1 else lambda values: make(*values)
        self._cached = functools.lru_cache(maxsize=256)(self._make)

    def __get__(self, ring: Any, owner: Any = None) -> Any:
        if ring is None:
            return self._untyped or self
        try:
            return self._cached(self._read(ring))
        except TypeError:  # an attribute that cannot be hashed, such as a list
            return self._make(self._read(ring))


def is_derived(ring: Any, name: str) -> bool:
    return name not in vars(ring) and isinstance(getattr(type(ring), name, None), Derived)


class Accumulator(NamedTuple):
    """A wider form of a ring's state, in which long totals stay accurate. It is a ring whose items are such states.

    A ring offers it as `_accumulator`. Reductions and scans then `lift` each state, `add` in this form, and `finish` to
    get a state back. It must have more fields than the state, and none of its members may fail.

    `share(state, total, g)`, if it has one, is the gradient of one of the states that were added up to `total`. That
    is in the wider form, and `g` is the gradient of the state that it finishes to. It spares a reduction its tree.
    """

    dt: tuple[Any, ...]
    zero: tuple[Any, ...]
    lift: Callable[[Any], Any]
    add: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any]
    share: Callable[[Any, Any, Any], Any] | None = None


class Typed:
    """`dt` is all that it stores of its dtype. Whatever depends on that is `Derived`."""

    dt: Any = None
    _kinds = "biufc"
    _State: Any = None  # the class of its states, if they are named tuples
    _is_plain_in_kernels = True  # so that a running total may start as `(0.0, -1)`

    def __init__(self, dtype: Any = None) -> None:
        if dtype is not None:
            self._adopt(dtype)

    @property
    def _follows_data(self) -> bool:
        return self.dt is None

    def for_dtype(self, dtype: Any) -> Any:
        """This ring for data of `dtype`: itself, if it has a dtype of its own."""
        if not self._follows_data:
            return self
        typed = copy.copy(self)
        typed._follow(dtype)
        return typed

    def _follow(self, data: Any) -> None:
        self._adopt(self._dtype_for(np.dtype(data)))

    def _adopt(self, dtype: Any) -> None:
        stored = numpy_dtype(dtype)
        if stored.kind not in self._kinds:
            raise TypeError(f"ring {type(self).__name__} is not defined for dtype {_name(dtype)}")
        self._set_dtype(stored)
        if _name(dtype) == "bfloat16":
            is_tuple = isinstance(self.dt, tuple)
            fields = ["bfloat16" if each is np.float32 else each for each in self.dt] if is_tuple else ()
            self.dt = self._named(*fields) if is_tuple else "bfloat16"

    def _named(self, *fields: Any) -> tuple[Any, ...]:
        fits = self._State is not None and len(fields) == len(self._State._fields)
        return self._State(*fields) if fits else fields  # type: ignore[no-any-return]

    def _dtype_for(self, data: np.dtype) -> np.dtype:
        return data

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt = dtype.type

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_follows_data" in state:
            self._forget_stored_defaults()
        if type(vars(self).get("dt")) is tuple:  # before 0.3.0 it had no names
            self.dt = self._named(*self.dt)

    def _forget_stored_defaults(self) -> None:
        """A pickle of version 0.1.0 holds the derived members too, where they would hide a subclass's own."""
        built_in = next(each for each in type(self).__mro__ if each.__module__.startswith(f"{__package__}."))
        own = vars(self)
        as_made = built_in(own.pop("_dtype", None))
        for name in ("zero", "one", "dt") if own.pop("_follows_data") else ("zero", "one"):
            if name in own and is_derived(as_made, name) and repr(own[name]) == repr(getattr(as_made, name, None)):
                del own[name]

    def __repr__(self) -> str:
        dt = "" if self._follows_data else tuple(self.dt) if isinstance(self.dt, tuple) else self.dt
        return f"{type(self).__name__}({dt})"


def _name(dtype: Any) -> str:
    """Numba's and torch's types print as NumPy's names."""
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def numpy_dtype(dtype: Any) -> np.dtype:
    """NumPy lacks bfloat16, which is computed in float32."""
    if dtype is None:
        raise AttributeError("the ring has this member only once it has a dtype")
    name = _name(dtype)
    return np.dtype(np.float32 if name == "bfloat16" else dtype if isinstance(dtype, type) else name)


def field(dt: Any, index: int) -> Any:
    """One field of a tuple `dt` that may not be known yet."""
    return None if dt is None else dt[index]


def lowest(dt: Any) -> Any:
    dtype = numpy_dtype(dt)
    return -math.inf if dtype.kind in "fc" else False if dtype.kind == "b" else dtype.type(np.iinfo(dtype).min)


def highest(dt: Any) -> Any:
    dtype = numpy_dtype(dt)
    return math.inf if dtype.kind in "fc" else True if dtype.kind == "b" else dtype.type(np.iinfo(dtype).max)


def computed(dt: Any) -> Any:
    """The scalar type that a ring's functions see: 16-bit floats are computed in float32."""
    dtype = numpy_dtype(dt)
    return np.float32 if dtype == np.float16 else dtype.type


def floating(data: np.dtype) -> np.dtype:
    return data if data.kind in "fc" else np.dtype(np.float64)


def size_of_complex(z: Any) -> Any:
    """Within a factor of 1.5 of `abs(z)`, and far cheaper."""
    return max(abs(z.real), abs(z.imag))
