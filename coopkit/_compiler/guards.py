"""Remembers what was read from a ring, so that each call can tell in a microsecond whether any of it has changed."""

from __future__ import annotations

import builtins
import functools
import keyword
import operator
from collections.abc import Callable, Mapping
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

MISSING = object()
CONTAINERS = (tuple, list, dict, set)
_DEEPEST_SPELLING = 6


class Guards:
    """Each read adds a condition. They are compiled into one expression, which is several times faster than a loop."""

    def __init__(self) -> None:
        self._conditions: dict[str, None] = {}
        self._objects: dict[str, Any] = {"MISSING": MISSING}
        self._opened: set[int] = set()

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
        except ValueError:
            if isinstance(owner, CellType):  # one that is still empty
                return MISSING
            raise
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
            self._name(value)  # so that the ids in its spelling stay taken
            self._require(f"{self._name(spelled)}({read}) == {self._name(spelled(value))}")
        return value

    def all_attributes(self, owner: Any, but: tuple[str, ...]) -> None:
        """Those in its `__dict__`, to which no other may be added."""
        names, own = [name for name in vars(owner) if name not in but], self._name(vars(owner))
        count = " - ".join([f"len({own})", *[f"({name!r} in {own})" for name in but]])
        self._require(f"{self._name(owner)}.__dict__ is {own} and {count} == {len(names)}")
        for name in names:
            self.global_(vars(owner), name)

    def outcome(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """What `function` gives, which must stay equal."""
        value = function(*arguments)
        self._require(f"{self._name(function)}({', '.join(map(self._name, arguments))}) == {self._name(value)}")
        return value

    def global_(self, namespace: Mapping[str, Any], name: str) -> Any:
        if name not in namespace:
            self._require(f"{name!r} not in {self._name(namespace)}")
            return vars(builtins).get(name, MISSING)
        self._require(f"{self._name(namespace)}[{name!r}] is {self._name(namespace[name])}")
        return namespace[name]

    def contents(self, value: Any) -> None:
        """Guards an array or a container against changes in place, at any depth. Other values need no guard."""
        if not isinstance(value, (np.ndarray, *CONTAINERS)) or id(value) in self._opened:
            return
        self._opened.add(id(value))
        name = self._name(value)
        if isinstance(value, np.ndarray):
            self._require(f"{self._name(spelled)}({name}) == {self._name(spelled(value))}")
            return
        items = items_of(value)
        if not isinstance(value, tuple):
            self._require(f"{self._name(has_items)}({name}, {self._name(items)})")
        for item in items:
            self.contents(item)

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
    except Exception:  # something was deleted, or a property has come to raise
        return False
"""


def items_of(container: Any) -> list[Any]:
    return [*container, *dict.values(container)] if isinstance(container, dict) else list(container)


def has_items(container: Any, items: list[Any]) -> bool:
    now = items_of(container)
    return len(now) == len(items) and all(map(operator.is_, now, items))


def spelled(value: Any, depth: int = _DEEPEST_SPELLING) -> Any:
    """Equal for two objects that hold the same. A `repr` may round, leave things out, or give only an address."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.tobytes(), value.shape, value.dtype
    if isinstance(value, int | float | complex | str):
        return kind, repr(value)
    if not depth or isinstance(value, type):
        return id(value)
    if isinstance(value, CONTAINERS):
        parts = items_of(value)
    elif kind is FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [id(value.__code__), value.__defaults__, value.__kwdefaults__, *cells]
    elif kind is MethodType:
        parts = [value.__func__, value.__self__]
    elif kind is functools.partial:
        parts = [value.func, value.args, value.keywords]
    elif has_plain_state(kind):
        parts = [vars(value)]
    else:
        return id(value)
    return kind, *[spelled(part, depth - 1) for part in parts]


def has_plain_state(kind: Any) -> bool:
    """Whether all that tells two instances apart is in their `__dict__`."""
    is_plain = kind.__new__ is object.__new__ or kind.__new__ is SimpleNamespace.__new__
    return bool(is_plain and kind.__dictoffset__ and not hasattr(kind, "__slots__"))
