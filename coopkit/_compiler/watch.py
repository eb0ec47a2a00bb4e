"""Guards what plain Python reads while it makes a ring, in `__init__` or `for_dtype`.

That code is not compiled, so it may do anything. Every object that it can reach is guarded for every attribute that
it names. A needless guard costs one more look at the ring when it fails, and no compile.
"""

from __future__ import annotations

import functools
import inspect
import sys
from types import FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

from .bytecode import reads
from .guards import CONTAINERS, MISSING, Guards, items_of
from .libraries import ARRAY_LIBRARIES, NUMBAS, package_of
from .runtime_reads import runtime_names

_NOT_FOLLOWED = {*sys.stdlib_module_names, *ARRAY_LIBRARIES, "numpy", *NUMBAS, "scipy", "coopkit"}
_WRAPPED = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    type(functools.cache(abs)): ("__wrapped__",),
}


def _is_followed(value: Any) -> bool:
    return isinstance(value, SimpleNamespace) or package_of(value) not in _NOT_FOLLOWED


class _Watch:
    def __init__(self, guards: Guards, left_out: set[tuple[int, str]]) -> None:
        self._guards, self._left_out = guards, left_out
        self._seen: dict[int, Any] = {}
        self._objects: list[Any] = []
        self._names: dict[str, bool] = {}  # and whether it may be given to `getattr` or `hasattr`

    def run(self, start: Any) -> None:
        self._visit(start)
        done: set[tuple[int, str, bool]] = set()
        while unread := [
            (owner, *name) for owner in self._objects for name in self._names.items() if (id(owner), *name) not in done
        ]:
            for owner, name, may_be_absent in unread:
                done.add((id(owner), name, may_be_absent))
                self._attribute(owner, name, may_be_absent)

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        self._guards.contents(value)
        parts = [getattr(value, name) for name in _WRAPPED.get(type(value), ())]
        for part in parts + (items_of(value) if isinstance(value, CONTAINERS) else []):
            self._visit(part)
        if not _is_followed(value):
            return
        if isinstance(value, FunctionType):
            self._function(value)
        else:
            self._objects.append(value)
            # `for_dtype` may copy a ring, with attributes that it never names.
            if not isinstance(value, type) and hasattr(type(value), "for_dtype") and hasattr(value, "__dict__"):
                self._guards.all_attributes(value, but=runtime_names(value))
            if callable(value):
                self._attribute(value, "__init__" if isinstance(value, type) else "__call__", False)

    def _guards_of(self, code: Any) -> Guards:
        """Nobody edits the code of the built-in rings, and each guard takes time on every call."""
        return Guards() if package_of(code) == "rings" else self._guards

    def _function(self, function: FunctionType) -> None:
        guards = self._guards_of(function)
        found = reads(guards.attribute(function, "__code__"))
        words = dict.fromkeys(found.words, "getattr" in found.globals or "hasattr" in found.globals)
        for name, may_be_absent in (dict.fromkeys(found.attributes, False) | words).items():
            self._names[name] = self._names.get(name, False) or may_be_absent
        values = [guards.global_(function.__globals__, name) for name in found.globals]
        values += [guards.attribute(cell, "cell_contents") for cell in function.__closure__ or ()]
        values += [
            guards.attribute(function, name) for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)
        ]
        for value in values:
            self._visit(value)

    def _attribute(self, owner: Any, name: str, may_be_absent: bool) -> None:
        if (id(owner), name) in self._left_out:
            return
        stored = inspect.getattr_static(owner, name, MISSING)
        if stored is MISSING and not (may_be_absent or hasattr(type(owner), "__getattr__")):
            return
        kind = owner if isinstance(owner, type) else type(owner)
        own = {} if kind is owner else getattr(owner, "__dict__", {})
        if name in own or not hasattr(type(stored), "__get__") or isinstance(stored, MemberDescriptorType):
            self._visit(self._guards.attribute(owner, name))
            return
        # A method or a property is followed and not run. `super` may reach that of any base, and any may gain one.
        for holder, attributes in ((kind, own), *((base, vars(base)) for base in kind.__mro__[:-1])):
            found = self._guards_of(holder).global_(attributes, name)
            if name in attributes:
                self._visit(found)


def watch(value: Any, guards: Guards, owner: Any = None, left_out: tuple[str, ...] = ()) -> None:
    """`value` is a function or a class that is about to be called. It will not see what is `left_out` of `owner`."""
    _Watch(guards, {(id(owner), name) for name in left_out}).run(value)
