"""Finds the compiled form of the ring that a call names. Every call comes through here, so hits must be cheap."""

from __future__ import annotations

import functools
import operator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .._compiler.guards import MISSING, Guards
from .._compiler.snapshot import Snapshot
from .._dtypes import DType, DTypes, bfloat16, bool_, int64, promote
from .bound import BoundRing, failures_of_mul
from .calls import Members
from .definition import Definition, RingError, ring_name

_RECENT_LIMIT = 512
_SPELLED = (int, float, complex, str, np.generic)
_RAW_MEMBERS = ("dt", "zero", "one", "add", "mul", "commutative")

_by_code: dict[tuple[Any, ...], BoundRing] = {}
# Each entry holds its ring, so that no other object can take its id.
_recent: dict[tuple[Any, ...], tuple[Any, Guards, BoundRing]] = {}


class PlusTimes:
    """The ring of `ring=None`."""

    zero, one = 0, 1
    add, mul = operator.add, operator.mul

    def __init__(self, dt: DType) -> None:
        self.dt = dt


class Raw:
    """`ring` without its `finish`, and without its `lift` unless that is kept."""

    def __init__(self, ring: Any, keeps_lift: bool) -> None:
        self.ring = ring
        self.keeps_lift = keeps_lift
        self.__name__ = ring_name(ring)

    def __getattr__(self, name: str) -> Any:
        if name not in _RAW_MEMBERS and not (name == "lift" and self.keeps_lift):
            raise AttributeError(name)
        return getattr(self.ring() if isinstance(self.ring, type) else self.ring, name)


def _instance(ring: Any, guards: Guards) -> Any:
    """A class stands for its instance, unless it has every member itself and none of them needs a `self`."""
    if not isinstance(ring, type):
        return ring
    if isinstance(guards.attribute(ring, "__init__"), FunctionType):
        Snapshot(guards).take(vars(ring).get("__init__", ring.__init__))  # type: ignore[misc]
        try:
            return ring()
        except TypeError as error:
            raise RingError(
                f"ring {ring.__name__} cannot be made without arguments, so pass an instance: {error}"
            ) from None
    instance, members = ring(), SimpleNamespace(__name__=ring.__name__)
    for name in ("dt", "zero", "one", "commutative", "add", "mul", "lift", "finish", "for_dtype"):
        member = guards.attribute(ring, name)
        if isinstance(member, property) or _takes_self(member):
            member = guards.attribute(instance, name)
        setattr(members, name, member)
    return members


def _takes_self(member: Any) -> bool:
    return isinstance(member, FunctionType) and member.__code__.co_varnames[:1] == ("self",)


def _specialise(ring: Any, dtypes: DTypes, guards: Guards) -> tuple[Any, DType | None]:
    """The ring for data of `dtypes`, and bfloat16 if results are stored as that, which NumPy cannot name."""
    if isinstance(ring, Raw):
        inner, half = _specialise(ring.ring, dtypes if ring.keeps_lift else _state_hint(dtypes), guards)
        members = {name: guards.attribute(inner, name) for name in (*_RAW_MEMBERS, *["lift"] * ring.keeps_lift)}
        return SimpleNamespace(__name__=ring.__name__, **members), half
    if ring is None:
        dtype = functools.reduce(promote, dtypes)
        return PlusTimes(int64 if dtype is bool_ else dtype), None
    ring = _instance(ring, guards)
    for_dtype = guards.attribute(ring, "for_dtype")
    if for_dtype is MISSING or not dtypes:
        return ring, None
    dtype = functools.reduce(promote, dtypes)
    Snapshot(guards).take(for_dtype)
    for name in getattr(ring, "__dict__", ()):
        guards.attribute(ring, name)
    typed = for_dtype(dtype.numpy)
    return typed, bfloat16 if dtype is bfloat16 and typed is not ring else None


def _state_hint(dtypes: DTypes) -> DTypes:
    """Partial results mix the data's type with int64 counts and positions."""
    return tuple(dtype for dtype in dtypes if dtype is not int64) or dtypes


def follows_data(ring: Any) -> bool:
    """Whether the ring has no dtype until it sees data."""
    if isinstance(ring, Raw):
        return follows_data(ring.ring)
    instance = _instance(ring, Guards())
    return ring is None or (
        getattr(instance, "dt", None) in (None, MISSING) and callable(getattr(instance, "for_dtype", None))
    )


def describe(ring: Any, dtypes: DTypes = (), needs_zero: bool = True) -> Definition:
    """Checks a ring's members without compiling them. `dtypes` serves a ring that takes the data's."""
    guards = Guards()
    return Definition(_specialise(ring, dtypes, guards)[0], guards, needs_zero)


def bind(ring: Any, inputs: DTypes, on_gpu: bool, others: DTypes = (), scales: bool = False) -> BoundRing:
    """`others` are the dtypes of weights, which count when the ring takes the data's dtype.

    A call that has no weights and yet uses `mul` says so with `scales`.
    """
    key = (id(ring), inputs, on_gpu, others, scales)
    entry = _recent.get(key)
    if entry is not None and entry[1].hold():
        return entry[2]
    twin_key = (_contents(ring), *key[1:])
    entry = _recent.get(twin_key) if entry is None else None
    if entry is not None and entry[1].hold():
        return entry[2]
    guards = Guards()
    typed, half = _specialise(ring, inputs + others, guards)
    bound = bind_definition(Definition(typed, guards), inputs, on_gpu, half, others, scales)
    if len(_recent) >= _RECENT_LIMIT:
        _recent.clear()
    _recent[key] = _recent[twin_key] = ring, guards, bound
    return bound


def _contents(ring: Any) -> Any:
    """Equal for instances that cannot be told apart, such as the `Max()` that a loop makes on every turn."""
    if isinstance(ring, (type, ModuleType, tuple)) or not hasattr(ring, "__dict__") or hasattr(ring, "__slots__"):
        return id(ring)
    attributes = vars(ring)
    return type(ring), *attributes, *map(_spelling, attributes.values())


def _spelling(value: Any) -> Any:
    """1 equals 1.0 and 0.0 equals -0.0, so numbers go by their type and their text."""
    if type(value) is tuple:
        return tuple(map(_spelling, value))
    return (type(value), str(value)) if isinstance(value, _SPELLED) else id(value)


def bind_definition(
    definition: Definition,
    inputs: DTypes,
    on_gpu: bool,
    half: DType | None = None,
    weights: DTypes = (),
    scales: bool = False,
) -> BoundRing:
    """Where multiplying adds no way to fail, calls that multiply share their ring, and their kernels, with the rest."""
    by_mul = failures_of_mul(Members(definition, inputs, on_gpu), weights, scales)
    key = (definition.key, definition.name, inputs, half, on_gpu, by_mul is None)
    if key not in _by_code:
        _by_code[key] = BoundRing(definition, inputs, half, on_gpu, by_mul is not None)
    _by_code[key].causes.update(by_mul or {})
    return _by_code[key]
