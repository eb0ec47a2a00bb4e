"""A snapshot of a ring that has `runtime` values. Its `self` is an argument that carries them, and not a constant."""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import Any

from . import bytecode
from .bytecode import WHOLE, Attributes
from .copies import Kind, Namespace, OnSelf, Partial, Property, Slot
from .guards import MISSING, Guards
from .runtime_reads import stored_attribute, value_read_by
from .snapshot import Snapshot


class RuntimeSnapshot(Snapshot):
    """Only what is reached through `self` has the values. By any other route, `holder` is an object like the rest."""

    def __init__(self, guards: Guards, holder: Any, kinds: tuple[Kind, ...]) -> None:
        super().__init__(guards)
        self._holder, self._kinds = holder, kinds
        self._passed_around = Namespace(holder, kinds=kinds)
        self._supers = 0
        self._text.append(f"{kinds}")

    def _member(self, value: Any) -> Any:
        return self._own_method(value.__func__) if self._is_own_method(value) else self._take(value)

    def _is_own_method(self, value: Any) -> bool:
        return isinstance(value, MethodType) and value.__self__ is self._holder

    def _guessed(self, namespace: Namespace, name: str) -> Any:
        if namespace is not self._passed_around:
            return super()._guessed(namespace, name)
        return self._own_attribute(self._holder, name, None, self._guess)

    def _own_attribute(self, owner: Any, name: str, uses: Attributes | None, read: Any) -> Any:
        """`owner` is the holder, or a `super` of it."""
        names = [kind.name for kind in self._kinds]
        if owner is self._holder and name in names:
            self._text.append(f"runtime {name}")
            return Slot(names.index(name))
        if value_read_by(stored := stored_attribute(owner, name), self._holder):
            for base in type(self._holder).__mro__[:-1]:
                self._guards.global_(vars(base), name)
            self._text.append("property")
            return Property(self._own_method(stored.fget))
        value = read(owner, name)
        return self._own_method(value.__func__) if self._is_own_method(value) else self._take(value, uses)

    def _own_method(self, function: Any) -> Partial:
        if (copy := self._earlier(identity := (id(function), "own"))) is not None:
            return copy  # type: ignore[no-any-return]
        self._seen[identity] = len(self._seen), (copy := Partial()), function
        uses: Attributes = {WHOLE: {}}
        if isinstance(function, FunctionType):
            code = bytecode.without_super(function.__code__)[0]
            uses = bytecode.reads(code).variables.get(code.co_varnames[0], {}) if code.co_argcount else uses
        self._text.append(f"own {list(uses)}")
        own = self._passed_around if WHOLE in uses else Namespace(self._holder, kinds=self._kinds)
        copy.arguments = (own,)
        if WHOLE not in uses:
            for name, further in uses.items():
                own.attributes[name] = self._own_attribute(self._holder, name, further, self._read)
        elif own not in self._whole:
            self._whole.append(own)

        def inherited(parent: Any, name: str, further: Attributes) -> Any:
            if parent.__self__ is not self._holder:
                return self._take(self._read(parent, name), further)
            self._supers += 1
            on_self = OnSelf(f"super{self._supers}.{name}")
            own.attributes[on_self.name] = found = self._own_attribute(parent, name, further, self._read)
            return found if found is MISSING else on_self

        is_plain = isinstance(function, FunctionType)
        copy.function = self._function(function, (), self._holder, inherited) if is_plain else self._take(function)
        return copy
