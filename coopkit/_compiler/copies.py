"""The parts of a snapshot that are not plain constants."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NoReturn


@dataclass(eq=False)
class Function:
    code: CodeType
    signatures: tuple[Any, ...]  # if declared, they convert the arguments and the result
    globals: dict[str, Any] = field(default_factory=dict)
    closure: list[Any] = field(default_factory=list)
    defaults: tuple[Any, ...] = ()
    keyword_defaults: dict[str, Any] = field(default_factory=dict)
    built: dict[bool, Any] = field(default_factory=dict)  # for each back end


@dataclass(eq=False)
class Partial:
    """A function with some of its arguments filled in, as a method's `self` is."""

    function: Any = None
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)
    built: dict[bool, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Namespace:
    """A module, class or instance, reduced to the attributes that may be read from it."""

    original: Any
    attributes: dict[str, Any] = field(default_factory=dict)
    built: dict[bool, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Refused:
    """Something that compiled code would get wrong. It is an error only if the code really uses it."""

    reason: str

    @property
    def _numba_type_(self) -> NoReturn:
        raise TypeError(self.reason)
