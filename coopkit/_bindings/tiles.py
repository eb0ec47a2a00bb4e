"""The arguments of the primitives that move items without combining them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from numba import TypingError

from .. import _compiler
from .._dtypes import DTypes, as_dtype, names, promote
from .._stage import State
from .forms import Form
from .operands import ThreadItems

MOST_MOVED_ITEMS = 64  # they all stay in registers

_KINDS = {"b": 0, "i": 0, "u": 0, "f": 1, "c": 2}


class ItemType:
    """A factory's `dtype`, which is one or a tuple of them."""

    def __init__(self, dtype: Any) -> None:
        self.is_tuple = isinstance(dtype, tuple | list)
        self.dtypes: DTypes = tuple(map(as_dtype, dtype if self.is_tuple else [dtype]))
        if not self.dtypes:
            raise ValueError("dtype has no fields")


class MovedItems(ThreadItems):
    """Numbers are converted to the item type, since Numba widens them at every turn. Arrays must have it."""

    def __init__(self, kind: Any, count: int, item: ItemType | None = None) -> None:
        """Without `item`, the argument's own dtypes count."""
        if item is None:
            is_tuple = _compiler.is_tuple(kind) and (count == 1 or _compiler.is_tuple(kind[0]))
        else:
            is_tuple = item.is_tuple
        super().__init__(kind, count, Form(is_tuple))
        self.fields = item.dtypes if item else tuple(functools.reduce(promote, each) for each in zip(*self.dtypes))
        if not all(map(self._fits, self.dtypes)):
            raise TypingError(f"this primitive moves items of {names(self.fields)}, and cannot take {kind}")
        self.result = self.result_type(_compiler.type_of(self.fields if is_tuple else self.fields[0]))

    def _fits(self, given: DTypes) -> bool:
        if self.arrays or len(given) != len(self.fields):
            return given == self.fields
        return all(_KINDS[each.kind] <= _KINDS[field.kind] for each, field in zip(given, self.fields))

    def read(self, given: Any) -> list[State]:
        items: Sequence[State] = super().read(given)
        return [tuple(value.to(dtype) for value, dtype in zip(item, self.fields)) for item in items]
