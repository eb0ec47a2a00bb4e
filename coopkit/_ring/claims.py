"""What a ring says about its own members. A subclass or an instance that replaces one inherits no claim about it."""

from __future__ import annotations

import math
from typing import Any

from .._compiler.guards import Guards

# Each claim, and the members that it speaks of. Only the built-in rings make the private ones.
_SUBJECTS = {
    "commutative": ("add",),
    "associative": ("add", "zero"),
    "_accumulator": ("add", "zero"),
    "_product": ("add", "mul", "zero"),
    "_widens_integers": ("add",),
    "_lift_keeps_item": ("lift",),
}


def _depth(ring: Any, name: str, guards: Guards) -> float:
    """How far up the ring's classes the attribute is. That of an instance or a module is at 0."""
    for depth, level in enumerate((ring, *type(ring).__mro__)):
        attributes = getattr(level, "__dict__", {})
        guards.global_(attributes, name)  # far quicker on each call than looking again
        if name in attributes:
            return depth
    return math.inf


def is_outdated(ring: Any, claim: str, guards: Guards) -> bool:
    """Whether a member was replaced below the class that makes a claim about it, or that has its `*_vjp`."""
    subjects = _SUBJECTS.get(claim, (claim.removesuffix("_vjp"),))

    def compare(guards: Guards) -> bool:
        return min(_depth(ring, each, guards) for each in subjects) < _depth(ring, claim, guards)

    # Guards take time on every call. A claim that holds needs none, since the members that it speaks of have their own.
    return compare(Guards()) and compare(guards)
