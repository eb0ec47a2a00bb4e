"""The members that state a derivative, such as `add_vjp`. Only a backward pass reads them, so no other call pays."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from .._compiler.guards import Guards
from .claims import is_outdated
from .definition import Definition, RingError, Selection, holder_of, read_member, required_arguments
from .forms import member_of_class, specialise


class Composition(NamedTuple):
    """An `add` that is made of another ring's members, as that of `rings.Matrix` is, and so keeps their overrides."""

    base: Definition
    add: Callable[..., Any]  # takes the base's `add` and `mul`, and then two states


class Overrides(NamedTuple):
    key: str
    definition: Definition  # it has the overrides for its functions, and none of the members
    lift_takes_position: bool
    composition: Composition | None
    share: Definition | None = None  # its function is the `share` of the ring's accumulator


def _read_override(ring: Any, member: str, guards: Guards) -> Any:
    holder, name = holder_of(ring), f"{member}_vjp"
    is_class = isinstance(ring, Selection) and ring.is_class
    found = member_of_class(holder, name, guards) if is_class else read_member(holder, name, guards)
    return None if found is None or is_outdated(holder, name, guards) else found


def with_overrides(definition: Definition, ring: Any, guards: Guards) -> Definition:
    """`definition` is that of `ring`. It gets `overrides` if the ring has any."""
    if definition.parts:
        parts = [with_overrides(*each, guards) for each in zip(definition.parts, ring.parts)]
        keys = [part.overrides and part.overrides.key for part in parts]
        definition.overrides = Overrides(str(keys), definition, False, None)
        return definition
    found = {f"{member}_vjp": _read_override(ring, member, guards) for member in definition.functions}
    composition = None
    if hasattr(found["add_vjp"], "compose"):
        composition = _composition(definition, found.pop("add_vjp"), guards)
    found = {name: each for name, each in found.items() if each is not None}
    share = None if "add_vjp" in found else _stated_share(definition)
    if found or composition or share:
        own = copy.copy(definition)
        snapshot = own.take_functions(found, holder_of(ring), guards)
        own.has_arrays |= definition.has_arrays
        own.stated_for = definition
        definition.lift_may_loop |= snapshot.has_loop  # the `lift` of a derived ring calls the overrides
        takes_position = "lift_vjp" in found and required_arguments(found["lift_vjp"]) > 2
        own.key = f"{definition.key} {snapshot.fingerprint} {list(found)} {takes_position}"
        key = f"{own.key} {composition and composition.base.overrides.key} {share and share.key}"
        definition.overrides = Overrides(key, own, takes_position, composition, share)
    return definition


def _stated_share(definition: Definition) -> Definition | None:
    if not (definition.accumulator and definition.offered_accumulator.share):
        return None
    own = copy.copy(definition.accumulator)
    snapshot = own.take_functions({"share": definition.offered_accumulator.share}, None, Guards())
    own.key += f" {snapshot.fingerprint}"
    return own


def _composition(definition: Definition, stated: Any, guards: Guards) -> Composition | None:
    """None if the base has no overrides, and so the ring's own code tells all."""
    ring = specialise(stated.base, (), guards)[0]
    if not any(_read_override(ring, member, guards) for member in ("add", "mul")):
        return None
    base = with_overrides(Definition(ring, guards), ring, guards)
    if base.runtime:
        raise RingError(f"ring {definition.name}: its base has overrides, so it cannot also have runtime values")
    return Composition(base, stated.compose)
