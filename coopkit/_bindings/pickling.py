"""Lets a kernel that uses primitives be sent to another process, as `benches.run` sends one from a notebook."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec

Parameters = ParamSpec("Parameters")


def pickled_as_its_call(make: Callable[Parameters, Any]) -> Callable[Parameters, Any]:
    """A primitive holds objects that are compared by identity, so the other process must make its own."""

    @functools.wraps(make)
    def factory(*arguments: Parameters.args, **options: Parameters.kwargs) -> Any:
        made, again = make(*arguments, **options), functools.partial(factory, *arguments, **options)
        if not isinstance(made, ModuleType):
            made.__reduce_ex__ = lambda protocol: (again, ())
            return made
        # A module of primitives is pickled member by member.
        for name, member in vars(made).items():
            if not name.startswith("_"):
                member.__reduce_ex__ = lambda protocol, name=name: (_member, (again, name))
        return made

    return factory


def _member(make: Callable[[], ModuleType], name: str) -> Any:
    return getattr(make(), name)
