"""The parts of a snapshot that are not plain constants."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, NoReturn

from .._dtypes import DType


class Kind(NamedTuple):
    """All that is compiled in of a `runtime` value."""

    name: str
    dtype: DType
    rank: int

    @property
    def is_table(self) -> bool:
        return self.rank > 0


@dataclass(eq=False)
class Function:
    code: CodeType
    signatures: tuple[Any, ...]  # if declared, they convert the arguments and the result
    globals: dict[str, Any] = field(default_factory=dict)
    closure: list[Any] = field(default_factory=list)
    defaults: tuple[Any, ...] = ()
    keyword_defaults: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Partial:
    """A function with some of its arguments filled in, as a method's `self` is."""

    function: Any = None
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Namespace:
    """A module, class or instance, reduced to the attributes that may be read from it."""

    original: Any
    attributes: dict[str, Any] = field(default_factory=dict)
    kinds: tuple[Kind, ...] = ()  # if it is a `self` that carries `runtime` values


@dataclass(eq=False)
class Slot:
    """An attribute of `self` that is one of its `runtime` values."""

    index: int


@dataclass(eq=False)
class Property:
    """An attribute of `self` that is worked out from its `runtime` values, and so is compiled."""

    getter: Partial


@dataclass(eq=False)
class OnSelf:
    """A global that stands for the attribute `name` of a `self` that carries `runtime` values."""

    name: str


@dataclass(eq=False)
class Refused:
    """Something that compiled code would get wrong. It is an error only if the code really uses it."""

    reason: str

    @property
    def _numba_type_(self) -> NoReturn:
        raise TypeError(self.reason)
