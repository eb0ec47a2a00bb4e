"""Finds the compiled form of the ring that a call names. Every call comes through here, so hits must be cheap."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from .._compiler.cache import remembered
from .._compiler.guards import Guards, has_items, has_plain_state, items_of
from .._compiler.notice import for_ring
from .._compiler.runtime_reads import runtime_names
from .._dtypes import DType, DTypes
from .bound import BoundRing, failures_of_mul, require_fields
from .bound_zip import BoundZip
from .calls import Members
from .definition import Definition, RingError, holder_of, read_member, ring_name
from .forms import Raw, Widening, instance_of, specialise, zipped_in
from .layouts import Trailing, spread, trailing_of
from .overrides import with_overrides
from .runtime import outline
from .zips import ZipDefinition, define, is_zip, split

__all__ = ["Raw", "bind", "bind_definition", "describe", "follows_data"]  # pickles of version 0.1.0 find Raw here

_SPELLED = (int, float, complex, str, np.generic)

_by_code: weakref.WeakValueDictionary[tuple[Any, ...], BoundRing] = weakref.WeakValueDictionary()


@remembered
def _recent(key: tuple[Any, ...]) -> list[Any]:
    """A place for a ring, its guards and its bound form. It holds the ring, so that no other object can take its id."""
    return [None]


def follows_data(ring: Any) -> bool:
    """Whether the ring has no dtype until it sees data."""
    if parts := zipped_in(ring, Guards())[0]:
        return any(map(follows_data, parts))
    if isinstance(ring, Raw):
        return follows_data(ring.ring)
    if ring is None:
        return True
    guards = Guards()
    instance = instance_of(ring, guards)
    return read_member(instance, "dt", guards) is None and callable(read_member(instance, "for_dtype", guards))


def refuse_runtime(ring: Any) -> None:
    """A user's kernel has no way to pass the values."""
    if parts := zipped_in(ring, Guards())[0]:
        for part in parts:
            refuse_runtime(part)
    elif isinstance(ring, Raw):
        refuse_runtime(ring.ring)
    elif ring is not None and (names := runtime_names(holder_of(instance_of(ring, Guards())))):
        raise RingError(
            f"ring {ring_name(ring)} has runtime values ({', '.join(names)}), which only the whole-array operations "
            "take; in your own kernel, pass them as part of each item"
        )


def describe(ring: Any, dtypes: DTypes = (), needs_zero: bool = True, of_states: bool = False) -> Definition:
    """Checks a ring's members without compiling them. `dtypes` serves a ring that takes the data's."""
    guards = Guards()
    return define(specialise(ring, dtypes, guards, of_states=of_states)[0], guards, needs_zero)


def bind(
    ring: Any,
    inputs: DTypes,
    others: DTypes = (),
    scales: bool = False,
    differentiates: bool = False,
    widening: Widening = (),
) -> BoundRing:
    """`inputs` has a dtype for each array of the items, and `others` for each of the weights.

    A call that has no weights and yet uses `mul` says so with `scales`. Only one that `differentiates` sees
    the ring's overrides.
    """
    key = (id(ring), inputs, others, scales, differentiates, widening)
    entry: tuple[Any, Guards, BoundRing] | None = _recent(key)[0]
    if entry is not None and entry[1].hold():
        return entry[2]
    twin_key = (contents_of(ring), *key[1:])
    entry = _recent(twin_key)[0] if entry is None else None
    if entry is not None and entry[1].hold():
        return entry[2]
    guards = Guards()
    typed, half = specialise(ring, inputs + others, guards, keeps_precision=not scales, widening=widening)
    definition = define(typed, guards)
    if len(inputs) == 1:
        definition.take_one_array()
    if trailing := trailing_of(definition.stored_layout if scales else definition.input_layout):
        inputs, others = (_by_number(each, trailing, definition.name) for each in (inputs, others))
    if differentiates:
        definition = with_overrides(definition, typed, guards)
    with for_ring(definition.name):
        bound = bind_definition(definition, inputs, half, others, scales, accumulates=not scales)
    for part in bound.leaves:
        if part.definition.lift_keeps_item and part.inputs[0].is_integer:
            part.require_field_castable(part.inputs[0], part.definition.dtypes[0], "the data")
    _recent(key)[0] = _recent(twin_key)[0] = ring, guards, bound
    return bound


def _by_number(dtypes: DTypes, trailing: Trailing, name: str) -> DTypes:
    if dtypes and len(dtypes) != len(trailing):
        raise TypeError(f"ring {name} takes {len(trailing)} array(s), one for each field, not {len(dtypes)}")
    return spread(dtypes, trailing)


def sameness_test(ring: Any, *binding: Any) -> Callable[[Any], bool]:
    """After `bind(ring, *binding)` with all its arguments, tells of a ring whether binding it would give the same."""
    return likeness_test(_recent((id(ring), *binding))[0] or _recent((contents_of(ring), *binding))[0])


def likeness_test(entry: tuple[Any, Guards, Any] | None) -> Callable[[Any], bool]:
    """Whether a ring is the cache entry's or a shallow copy of it, and what the entry's guards saw still holds."""
    if entry is None:
        return lambda other: False
    ring, guards, _ = entry
    kind, hold = type(ring), guards.hold
    if not _is_all_in_its_dict(ring):
        return lambda other: other is ring and hold()
    items = items_of(vars(ring))
    return lambda other: (other is ring or (type(other) is kind and has_items(vars(other), items))) and hold()


def _is_all_in_its_dict(ring: Any) -> bool:
    return has_plain_state(type(ring)) and not hasattr(type(ring), "__getattr__")


def contents_of(ring: Any) -> Any:
    """Equal for instances that cannot be told apart, such as the `Max()` that a loop makes on every turn."""
    if type(ring) is Raw:
        return Raw, contents_of(ring.ring), ring.keeps_lift, ring.rounds, ring.keeps_finish
    if is_zip(ring) and list(vars(ring)) == ["rings"] and type(ring.rings) is tuple:
        return type(ring), *map(contents_of, ring.rings)
    if not _is_all_in_its_dict(ring):
        return id(ring)
    attributes = vars(ring)
    if names := runtime_names(ring):
        with contextlib.suppress(Exception):  # which `Definition` explains
            attributes = attributes | {name: _Outline(outline(ring, name)) for name in names}
    return type(ring), *attributes, *map(_spelling, attributes.values())


class _Outline(NamedTuple):
    """Stands for a `runtime` value."""

    kind: Any


def _spelling(value: Any) -> Any:
    """1 equals 1.0 and 0.0 equals -0.0, so numbers go by their type and their text."""
    if type(value) is _Outline:
        return value
    if type(value) is tuple:
        return tuple(map(_spelling, value))
    if type(value) is FunctionType and not (
        value.__closure__ or value.__defaults__ or value.__kwdefaults__ or vars(value)
    ):
        return id(value.__code__), id(value.__globals__)  # a lambda that is made anew for each call
    return (type(value), str(value)) if isinstance(value, _SPELLED) else id(value)


def bind_definition(
    definition: Definition,
    inputs: DTypes,
    half: DType | None = None,
    weights: DTypes = (),
    scales: bool = False,
    accumulates: bool = False,
) -> BoundRing:
    """Where multiplying adds no way to fail, calls that multiply share their ring, and their kernels, with the rest.

    A caller that `accumulates` keeps states to itself, so they may have the form of the ring's accumulator.
    """
    if isinstance(definition, ZipDefinition):
        return _bind_zip(definition, inputs, half, weights, scales, accumulates)
    by_mul = failures_of_mul(Members(definition, inputs), weights, scales)
    overrides = definition.overrides and definition.overrides.key
    accumulator = definition.accumulator if accumulates else None
    code = definition.key, overrides, by_mul is None, accumulator is None
    key = (*code, definition.name, definition.claims_associative, inputs, half, *definition.named_tuples.values())
    key += definition.stored_layout, definition.is_plain_in_kernels
    if (bound := _by_code.get(key)) is None:
        bound = _by_code[key] = BoundRing(definition, inputs, half, by_mul is not None, accumulator)
    bound.causes.update(by_mul or {})
    return bound


def _bind_zip(definition: ZipDefinition, inputs: DTypes, half: DType | None, *options: Any) -> BoundRing:
    shares = [inputs] * len(definition.parts)
    if not definition.shares_items:
        require_fields(definition, len(inputs), "the data")
        shares = split(inputs, [len(part.dtypes) for part in definition.parts])
    parts = tuple(
        [
            bind_definition(part, own, half if keeps_half else None, *options)
            for part, own, keeps_half in zip(definition.parts, shares, definition.keep_halves)
        ]
    )
    if (bound := _by_code.get(key := (parts, definition.name, definition.shares_items))) is None:
        bound = _by_code[key] = BoundZip(definition, inputs, parts)
    return bound
