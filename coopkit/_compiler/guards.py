"""Remembers what was read from a ring, so that each call can tell in a microsecond whether any of it has changed."""

from __future__ import annotations

import builtins
import functools
import keyword
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

MISSING = object()


class Guards:
    """Each read adds a condition. They are compiled into one expression, which is several times faster than a loop."""

    def __init__(self) -> None:
        self._conditions: dict[str, None] = {}
        self._objects: dict[str, Any] = {"MISSING": MISSING}

    def _name(self, value: Any) -> str:
        name = f"object_{id(value):x}"
        self._objects[name] = value
        return name

    def _require(self, condition: str) -> None:
        self._conditions[condition] = None
        vars(self).pop("hold", None)

    def attribute(self, owner: Any, name: str) -> Any:
        try:
            value = getattr(owner, name, MISSING)
        except ValueError:  # a closure's cell that is still empty
            return MISSING
        if value is MISSING and type(owner) is type:  # a class is slow to say that it lacks an attribute
            for base in owner.__mro__[:-1]:
                self._require(f"{name!r} not in {self._name(vars(base))}")
            return value
        is_plain = value is not MISSING and name.isidentifier() and not keyword.iskeyword(name)
        read = f"{self._name(owner)}.{name}" if is_plain else f"getattr({self._name(owner)}, {name!r}, MISSING)"
        if value is getattr(owner, name, MISSING):
            self._require(f"{read} is {self._name(value)}")
        elif isinstance(value, MethodType):
            self._require(f"{read} == {self._name(value)}")
        else:  # a property that makes a new object each time
            self._require(f"{self._name(_spelled)}({read}) == {self._name(_spelled(value))}")
        return value

    def global_(self, namespace: dict[str, Any], name: str) -> Any:
        if name not in namespace:
            self._require(f"{name!r} not in {self._name(namespace)}")
            return vars(builtins).get(name, MISSING)
        self._require(f"{self._name(namespace)}[{name!r}] is {self._name(namespace[name])}")
        return namespace[name]

    def contents(self, container: Any) -> None:
        self._require(f"{self._name(_spelled)}({self._name(container)}) == {self._name(_spelled(container))}")

    @functools.cached_property
    def hold(self) -> Callable[[], bool]:
        namespace = dict(self._objects)
        exec(_HOLD.format(" and ".join(self._conditions) or "True"), namespace)
        function: Callable[[], bool] = namespace["hold"]
        return function


_HOLD = """
def hold():
    try:
        return {}
    except (AttributeError, KeyError, ValueError):  # something was deleted
        return False
"""


def _spelled(value: Any) -> Any:
    """An array's `repr` rounds, and leaves out the middle."""
    return (value.tobytes(), value.shape, value.dtype) if isinstance(value, np.ndarray) else repr(value)
