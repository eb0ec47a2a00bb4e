"""Copies of a ring with other objects for its `runtime` values."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NoReturn

from .._compiler.copies import Refused
from .._compiler.runtime_reads import stored_attribute


class Placeholder(Refused):
    """What `for_dtype` gets for a value of `source`. It can be handed on, and any other use of it raises."""

    def __init__(self, source: Any, name: str) -> None:
        super().__init__(f"{name} is a runtime value, which a member can read only through self")
        self.source, self.name = source, name

    @property
    def dtype(self) -> Any:
        return getattr(self.source, self.name).dtype

    def __deepcopy__(self, memo: Any = None) -> Placeholder:
        return self

    def _refuse(self, *others: Any, **options: Any) -> NoReturn:
        raise TypeError(self.reason)

    __copy__ = __deepcopy__
    __bool__ = __eq__ = __ne__ = __array__ = __str__ = _refuse
    __hash__ = None  # type: ignore[assignment]


def with_values(ring: Any, names: tuple[str, ...], value_of: Callable[[str], Any]) -> Any:
    """None if a name is a property, whose setter could reach into what the copy shares with `ring`."""
    if any(isinstance(stored_attribute(ring, name), property) for name in names):
        return None
    twin = copy.copy(ring)
    for name in names:
        object.__setattr__(twin, name, value_of(name))
    return twin
