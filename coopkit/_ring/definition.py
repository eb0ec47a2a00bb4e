"""A ring's members, read once and checked."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from .._compiler.guards import MISSING, Guards
from .._compiler.snapshot import Snapshot
from .._dtypes import DTypes, as_dtype, fit

FUNCTIONS = ("add", "mul", "lift", "finish")


class RingError(ValueError):
    """A ring is incomplete, cannot be compiled, or breaks a law."""

    __module__ = "coopkit"


def ring_name(ring: Any) -> str:
    return str(getattr(ring, "__name__", type(ring).__name__))


class Definition:
    """Two definitions with the same `key` compile to the same code."""

    def __init__(self, ring: Any, guards: Guards, needs_zero: bool = True) -> None:
        self.name = ring_name(ring)
        members = {name: guards.attribute(ring, name) for name in ("dt", "zero", "one", "add", "mul", "lift", "finish")}
        members = {name: value for name, value in members.items() if value is not MISSING and value is not None}
        for name in ("dt", "zero", "add") if needs_zero else ("dt", "add"):
            if name not in members:
                raise RingError(f"ring {self.name} has no member '{name}': a ring needs dt, zero and add")
        for value in members.values():
            if isinstance(value, list):
                guards.contents(value)

        self.is_tuple = isinstance(members["dt"], tuple | list)
        self.dtypes = self._read_dtypes(members["dt"])
        self.state: DTypes = tuple(dtype.computed for dtype in self.dtypes)
        self.zero = self._read_identity("zero", members["zero"]) if "zero" in members else None
        self.one = self._read_identity("one", members["one"]) if "one" in members else None
        claim = guards.attribute(ring, "commutative")
        self.claims_commutative = claim is not MISSING and bool(claim)

        snapshot = Snapshot(guards)
        self.functions: dict[str, Any] = {}
        for name in FUNCTIONS:
            if name in members:
                if not callable(members[name]):
                    raise RingError(f"ring {self.name}: {name} must be a function, not {members[name]!r}")
                self.functions[name] = snapshot.take(members[name])
        self.lift_takes_position = "lift" in members and _required_arguments(members["lift"]) > 1
        self._snapshot = snapshot
        self.key = (
            f"{snapshot.fingerprint} {list(self.functions)} {self.dtypes} {self.is_tuple} "
            f"{[each.tobytes().hex() for each in self.zero or ()]} {self.claims_commutative}"
        )

    def _read_dtypes(self, dt: Any) -> DTypes:
        try:
            dtypes = tuple(as_dtype(each) for each in (dt if self.is_tuple else [dt]))
        except TypeError as error:
            raise RingError(f"ring {self.name}: dt: {error}") from None
        if not dtypes:
            raise RingError(f"ring {self.name}: dt has no fields")
        return dtypes

    def _read_identity(self, name: str, value: Any) -> tuple[np.generic, ...]:
        if self.is_tuple and not (isinstance(value, tuple | list) and len(value) == len(self.dtypes)):
            raise RingError(f"ring {self.name}: {name} must be a tuple of {len(self.dtypes)}, like dt, not {value!r}")
        try:
            return tuple(fit(each, dtype) for each, dtype in zip(value if self.is_tuple else [value], self.dtypes))
        except (TypeError, ValueError) as error:
            raise RingError(f"ring {self.name}: {name} = {error}") from None


def _required_arguments(function: Any) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        parameters = inspect.signature(getattr(function, "py_func", function)).parameters.values()
    except ValueError:  # a builtin without a signature, such as a type
        return 1
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
