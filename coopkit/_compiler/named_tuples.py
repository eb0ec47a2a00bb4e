"""Named tuples in a ring's code, where a plain tuple may stand for one."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion


def is_named(kind: Any) -> bool:
    """Whether this is a class of named tuples."""
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def named(names: type | None, fields: Iterable[Any]) -> tuple[Any, ...]:
    """A plain tuple without `names`, or where there are more fields than those."""
    fields = tuple(fields)
    return tuple.__new__(names, fields) if names and len(fields) == len(names._fields) else fields  # type: ignore[attr-defined]


def spelling(kind: Any) -> str:
    return " ".join([kind.__name__, *kind._fields])


@functools.cache
def _class_for(spelled: str) -> type:
    name, *fields = spelled.split()
    return collections.namedtuple(name, fields, rename=True)


def canonical(kind: Any) -> type:
    """One class for all that are spelled alike. Numba tells classes apart, and compiled code outlives them."""
    return _class_for(spelling(kind))


def constructor(kind: Any) -> Any:
    """Numba would make a shorter tuple where a field is left to its default, so a function fills those in."""
    if not (defaults := getattr(kind, "_field_defaults", None)):
        return canonical(kind)
    fields = ", ".join(kind._fields)
    function = eval(f"lambda {fields}: _class({fields})", {"__name__": "ring", "_class": canonical(kind)})
    function.__defaults__ = tuple(defaults.values())
    return function


def with_names(kind: Any, names: type | None) -> Any:
    """Numba's type `kind`, as a named tuple if it has a field for each name."""
    fits = names and isinstance(kind, types.BaseTuple) and len(kind) == len(names._fields)  # type: ignore[attr-defined]
    return types.BaseTuple.from_types(list(kind), canonical(names)) if fits else kind


def names_of(kind: Any) -> Any:
    """The class of Numba's type for a named tuple, or None."""
    return kind.instance_class if isinstance(kind, types.BaseNamedTuple) else None


def _match(first: Any, second: Any) -> bool:
    """Numba would keep these two apart, even with the same names, unless all their fields had the same types."""
    if not (isinstance(first, types.BaseTuple) and isinstance(second, types.BaseTuple) and len(first) == len(second)):
        return False
    return first != second and len({names_of(first), names_of(second)} - {None}) == 1


def unified(context: Any, first: Any, second: Any) -> Any:
    """None for what Numba can unify by itself, if anything can."""
    fields = [context.unify_pairs(*each) for each in zip(first, second)] if _match(first, second) else [None]
    return None if None in fields else types.BaseTuple.from_types(fields, names_of(first) or names_of(second))


def conversion(context: Any, given: Any, wanted: Any) -> Any:
    fields = [context.can_convert(*each) for each in zip(given, wanted)] if _match(given, wanted) else [None]
    return None if None in fields else max(Conversion.promote, *fields)


def cast(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    """None for what Numba can cast by itself."""
    if not _match(given, wanted):
        return None
    fields = zip(cgutils.unpack_tuple(builder, value, len(given)), given, wanted)
    return context.make_tuple(builder, wanted, [context.cast(builder, *each) for each in fields])
