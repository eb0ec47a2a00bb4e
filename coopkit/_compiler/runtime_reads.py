"""Which attributes an object names in `runtime`, and which of its properties read them."""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any

from .bytecode import reads


def runtime_names(owner: Any) -> tuple[str, ...]:
    """Anything but a tuple of names is an ordinary attribute."""
    try:
        names = getattr(owner, "runtime", None)
    except Exception:  # a property or `__getattr__` may raise anything
        return ()
    if isinstance(names, tuple) and all(isinstance(each, str) and each.isidentifier() for each in names):
        return tuple(dict.fromkeys(names))
    return ()


def stored_attribute(owner: Any, name: str) -> Any:
    """As the class holds it, so that a property is not run. `owner` may be a `super`."""
    if not isinstance(owner, super):
        return inspect.getattr_static(owner, name, None)
    bases = type(owner.__self__).__mro__  # type: ignore[attr-defined]
    later = bases[bases.index(owner.__thisclass__) + 1 :]  # type: ignore[attr-defined]
    return next((vars(base)[name] for base in later if name in vars(base)), None)


def value_read_by(stored: Any, owner: Any) -> str | None:
    """A `runtime` name of `owner` that the property `stored` may read. A value's dtype does not count.

    It goes by the names in the code. A read that this misses still gives the right result, by compiling again.
    """
    names = runtime_names(owner) if isinstance(stored, property) else ()
    unread, seen = [stored] if names else [], set()
    while unread:
        function = unread.pop()
        function = function.fget if isinstance(function, property) else function
        if not isinstance(function, FunctionType) or function in seen:
            continue
        seen.add(function)
        code = function.__code__
        found = reads(code)
        own = found.variables.get(code.co_varnames[0], {}) if code.co_argcount else {}
        for name in found.attributes | found.words:
            if name not in names:
                unread += [vars(base).get(name) for base in type(owner).__mro__]
            elif list(own.get(name, ())) != ["dtype"]:
                return name
        unread += map(function.__globals__.get, found.globals)
    return None
