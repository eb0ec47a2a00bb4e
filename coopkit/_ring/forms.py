"""From whatever a call names as its ring to an object that has the members for the call's data."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from .._compiler.guards import Guards
from .._compiler.libraries import is_dispatcher
from .._compiler.runtime_reads import runtime_names
from .._compiler.watch import watch
from .._dtypes import DType, DTypes, as_dtype, bfloat16, bool_, casts_safely, int64, promote
from .definition import FUNCTIONS, RingError, Selection, holder_of, read_claim, read_member, ring_name
from .layouts import for_each_field, trailing_of
from .runtime import guarded_names
from .stand_ins import Placeholder, with_values
from .zips import Zipped, define, is_zip, parts_of, split

_RAW_MEMBERS = ("dt", "zero", "one", "add", "mul", "commutative")

# The dtypes in which integers are totalled: one for bools and signed ones, and one for unsigned ones. Or none at all.
Widening = tuple[DType, ...]


class PlusTimes:
    """The ring of `ring=None`."""

    zero, one = 0, 1
    add, mul = operator.add, operator.mul
    associative = True

    def __init__(self, dt: DType) -> None:
        self.dt = dt


class Raw:
    """`ring` without its `finish`, and without its `lift` unless that is kept.

    What `finish` would have read is given in float32 where `dt` has 16 bits, unless it `rounds`. The trial of its
    laws `keeps_finish`, which tells whether two states mean the same.
    """

    __module__ = f"{__package__}.binding"
    rounds = keeps_finish = False

    def __init__(self, ring: Any, keeps_lift: bool, rounds: bool = False, keeps_finish: bool = False) -> None:
        self.ring = ring
        self.keeps_lift = keeps_lift
        self.rounds = rounds
        self.keeps_finish = keeps_finish
        self.__name__ = ring_name(ring)

    def __getattr__(self, name: str) -> Any:
        if name not in _RAW_MEMBERS and not (name == "lift" and self.keeps_lift):
            raise AttributeError(name)
        return getattr(self.ring() if isinstance(self.ring, type) else self.ring, name)


def _refuse_other_things(ring: Any) -> None:
    """NumPy's functions take a dtype or an operator where ours take a ring."""
    if any(inspect.getattr_static(ring, name, None) for name in ("add", "for_dtype", "__getattr__")):
        return
    with contextlib.suppress(TypeError):
        dtype = as_dtype(ring)
        raise RingError(f"{dtype} is a dtype, not a ring; a sum in it is rings.PlusTimes({dtype.name!r})")
    if callable(ring) and not isinstance(ring, type):
        raise RingError(
            f"{ring_name(ring)} is a function, not a ring; use one from the package rings, such as rings.Max, "
            "or make it the add of a class that also has dt and zero"
        )


def instance_of(ring: Any, guards: Guards) -> Any:
    """A class stands for its instance, unless it has every member itself and none of them needs a `self`."""
    _refuse_other_things(ring)
    if not isinstance(ring, type):
        return ring
    if has_init := isinstance(guards.attribute(ring, "__init__"), FunctionType):
        watch(ring, guards)
    try:
        instance = ring()
    except TypeError as error:
        raise RingError(
            f"ring {ring.__name__} cannot be made without arguments, so pass an instance: {error}"
        ) from None
    if has_init or hasattr(ring, "__getattr__"):
        return instance
    members = Selection(__name__=ring.__name__, holder=instance, is_class=True)
    for name in ("dt", "zero", "one", "commutative", "for_dtype", *FUNCTIONS):
        setattr(members, name, member_of_class(instance, name, guards))
    return members


def member_of_class(instance: Any, name: str, guards: Guards) -> Any:
    """For a ring that is the class of `instance`."""
    member = read_member(type(instance), name, guards)
    return read_member(instance, name, guards) if _needs_self(type(instance), name) else member


def _needs_self(ring: type, name: str) -> bool:
    """A function in a class need not be marked static, if its first parameter is not `self`."""
    stored = inspect.getattr_static(ring, name, None)
    if not (isinstance(stored, FunctionType) or is_dispatcher(stored)):
        return hasattr(type(stored), "__get__") and not isinstance(stored, staticmethod | classmethod)
    return next(iter(inspect.signature(stored).parameters), None) == "self"


def zipped_in(ring: Any, guards: Guards) -> tuple[tuple[Any, ...], bool]:
    """The parts of a Zip, each as raw as the whole is, and whether they share their items. Other rings have none."""
    if isinstance(ring, Raw):
        parts, shares_items = zipped_in(ring.ring, guards)
        raw_parts = tuple([Raw(each, ring.keeps_lift, ring.rounds, ring.keeps_finish) for each in parts])
        return raw_parts, shares_items and ring.keeps_lift
    if isinstance(ring, type) and getattr(ring, "zips_rings", False) is True:
        ring = instance_of(ring, guards)
    return parts_of(ring, guards) if is_zip(ring) else (), True


def specialise(
    ring: Any,
    dtypes: DTypes,
    guards: Guards,
    keeps_precision: bool = False,
    of_states: bool = False,
    widening: Widening = (),
) -> tuple[Any, DType | None]:
    """The ring for data of `dtypes`, and bfloat16 if results are stored as that, which NumPy cannot name.

    `keeps_precision` is for a call whose results under `Raw` are partial states. `of_states` says that `dtypes` are
    those of one or more states, and not of items. `widening` applies to sums and products that have no dtype.
    """
    parts, shares_items = zipped_in(ring, guards)
    if parts:
        of_states |= not shares_items
        hints = dealt_to(parts, dtypes) if of_states else [dtypes] * len(parts)
        pairs = zip(parts, hints)
        own, halves = zip(*[specialise(*each, guards, keeps_precision, of_states, widening) for each in pairs])
        return Zipped(ring_name(ring), own, tuple(map(bool, halves)), not of_states), next(filter(None, halves), None)
    dtypes = _state_hint(dtypes) if of_states else dtypes
    if isinstance(ring, Raw):
        keeps_precision &= not ring.rounds
        inner, half = specialise(ring.ring, dtypes, guards, keeps_precision, not ring.keeps_lift, widening)
        kept = *_RAW_MEMBERS, *["lift"] * ring.keeps_lift, *["finish"] * ring.keeps_finish
        members = {name: read_member(inner, name, guards) for name in kept}
        if keeps_precision and read_member(inner, "finish", guards) is not None:
            guards.contents(members["dt"])
            members["dt"], half = _computed(members["dt"]), None
        is_class = isinstance(inner, Selection) and inner.is_class
        return Selection(__name__=ring.__name__, holder=holder_of(inner), is_class=is_class, **members), half
    if ring is None:
        dtype = _widened(functools.reduce(promote, dtypes), widening)
        return PlusTimes(int64 if dtype is bool_ else dtype), None
    ring = instance_of(ring, guards)
    for_dtype = read_member(ring, "for_dtype", guards)
    if for_dtype is None or not dtypes:
        return ring, None
    dtype = functools.reduce(promote, dtypes)
    holder = holder_of(ring)
    names = guarded_names(holder, guards)
    watch(for_dtype, guards, holder, names)
    if hasattr(holder, "__dict__") and not isinstance(holder, ModuleType):  # `for_dtype` may be an attribute of its own
        guards.all_attributes(holder, but=names)
    if _widened(dtype, widening) is not dtype and read_claim(ring, "_widens_integers", guards):
        dtype = _widened(dtype, widening)
    typed, is_new = _typed_blindly(holder, names, for_dtype, dtype) if names else (for_dtype(dtype.numpy), True)
    half = bfloat16 if dtype is bfloat16 and is_new and typed is not ring else None
    typed = instance_of(typed, guards) if isinstance(typed, type) else typed
    for name in runtime_names(holder_of(typed)):
        value = getattr(holder_of(typed), name, None)
        if not (isinstance(value, Placeholder) and value.name == name):
            raise _not_handed_on(ring, name)
    return typed, half


def _widened(dtype: DType, widening: Widening) -> DType:
    wide = widening[dtype.kind == "u"] if widening and dtype.kind in "biu" else dtype
    return wide if casts_safely(dtype, wide) else dtype


def _typed_blindly(ring: Any, names: tuple[str, ...], for_dtype: Any, dtype: DType) -> tuple[Any, bool]:
    """Runs `for_dtype` on a copy without the values, so that nothing depends on them. Also says if it made a ring."""
    blind = with_values(ring, names, lambda name: Placeholder(ring, name))
    try:
        typed = blind.for_dtype(dtype.numpy)
    except Exception as error:
        for_dtype(dtype.numpy)  # it may have a complaint of its own
        raise _not_handed_on(ring, ", ".join(names)) from error
    return typed, typed is not blind


def _not_handed_on(ring: Any, name: str) -> RingError:
    return RingError(
        f"ring {ring_name(ring)}: the runtime value {name} must be a plain attribute of the ring, "
        "which for_dtype hands on as it is and does not otherwise use"
    )


def _computed(dt: Any) -> Any:
    if isinstance(dt, tuple | list):
        return tuple.__new__(type(dt) if isinstance(dt, tuple) else tuple, map(_computed, dt))
    with contextlib.suppress(TypeError):  # which `Definition` explains
        if isinstance(dt, np.dtype) and dt.shape:
            return np.dtype((as_dtype(dt.base).computed.numpy, dt.shape))
        return as_dtype(dt).computed
    return dt


def dealt_to(parts: tuple[Any, ...], dtypes: DTypes) -> list[DTypes]:
    """Each part's own fields of some states of a Zip. If they are no such states, each gets all, and the call fails."""
    counts: list[int] = []
    for part in parts:
        counts.append(_count_fields(part, dtypes[sum(counts) :]))
    if not all(counts) or len(dtypes) % (total := sum(counts)):
        return [dtypes] * len(parts)
    return [sum(own, ()) for own in zip(*[split(dtypes[k : k + total], counts) for k in range(0, len(dtypes), total)])]


def _count_fields(ring: Any, dtypes: DTypes) -> int:
    """It may have no `dt` until it is given a dtype that it takes. Its own fields come first among `dtypes`."""
    for count in range(1, len(dtypes) + 1):
        with contextlib.suppress(TypeError):
            own = define(specialise(ring, dtypes[:count], Guards(), of_states=True)[0], Guards(), False)
            return len(for_each_field(own.dtypes, trailing_of(own.layout)))
    return 0


def _state_hint(dtypes: DTypes) -> DTypes:
    """Partial results mix the data's type with int64 counts and positions."""
    return tuple(dtype for dtype in dtypes if dtype is not int64) or dtypes
