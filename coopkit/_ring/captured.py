"""A ring as it was at one call, for work that comes later: a backward pass, or a graph that has been traced."""

from __future__ import annotations

import copy
import hashlib
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from .._compiler.cache import PROCESS_LOCAL, remembered
from .._compiler.guards import Guards, has_plain_state
from .._compiler.runtime_reads import runtime_names, stored_attribute
from .._dtypes import DTypes
from .binding import contents_of, likeness_test
from .definition import Definition, RingError
from .forms import Raw, specialise
from .overrides import with_overrides
from .runtime import NUMBERS, outline
from .zips import define, is_zip

_PROCESS = os.urandom(8).hex()  # for a meaning that rests on the address of an object


class Blank(NamedTuple):
    """Stands for an array, of which a ring's meaning depends on nothing more than this."""

    dtype: Any
    rank: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (1,) * self.rank


class Setting(NamedTuple):
    """All of a call that has a say in what its ring means."""

    dtypes: DTypes
    scales: bool
    blanks: tuple[Any, ...]  # for each `runtime` value, a `Blank` or the type of a number


def holder_in(ring: Any) -> Any:
    """The object, or the class, that has the ring's `runtime` values."""
    while type(ring) is Raw:
        ring = ring.ring
    return ring() if isinstance(ring, type) and isinstance(ring.__init__, FunctionType) else ring  # type: ignore[misc]


def runtime_values(ring: Any) -> tuple[Any, ...]:
    holder = holder_in(ring)
    if is_zip(holder):
        return tuple([value for part in holder.rings for value in runtime_values(part)])
    if getattr(holder, "runtime", None) is None:
        return ()
    holder = holder() if isinstance(holder, type) else holder
    return tuple([getattr(holder, name) for name in runtime_names(holder)])


def blank_of(value: Any) -> Any:
    is_array = not isinstance(value, NUMBERS) and hasattr(value, "dtype") and hasattr(value, "shape")
    return Blank(value.dtype, len(value.shape)) if is_array else type(value)


class Reads(Guards):
    """Also notes what was read. The kinds of the `runtime` values are left to the `Setting`."""

    def __init__(self) -> None:
        super().__init__()
        self.places: set[tuple[int, str | None]] = set()  # an object's id, and an attribute or None for its items

    def attribute(self, owner: Any, name: str) -> Any:
        self.places.add((id(owner), name))
        return super().attribute(owner, name)

    def global_(self, namespace: Mapping[str, Any], name: str) -> Any:
        self.places.add((id(namespace), name))
        return super().global_(namespace, name)

    def contents(self, value: Any) -> None:
        self.places.add((id(value), None))
        super().contents(value)

    def outcome(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments) if function is outline else super().outcome(function, *arguments)


def meaning(ring: Any, setting: Setting) -> tuple[str, Definition, Reads]:
    """Rings with the same digest give the same results and gradients, in any process."""
    reads = Reads()
    typed, half = specialise(ring, setting.dtypes, reads, keeps_precision=not setting.scales)
    definition = define(typed, reads)
    try:
        overrides = getattr(with_overrides(definition, typed, reads).overrides, "key", None)
    except RingError as error:  # which only a backward pass raises
        overrides = str(error)
    text = f"{definition.key} {overrides} {definition.name} {half} {setting}"
    return hashlib.sha256((text + _PROCESS * (PROCESS_LOCAL in text)).encode()).hexdigest()[:32], definition, reads


def _value_names(definition: Definition) -> Any:
    """A tuple, or for a Zip a list with those of each part."""
    return list(map(_value_names, definition.parts)) or tuple([kind.name for kind in definition.runtime])


def _twin(ring: Any, names: Any) -> tuple[Any, list[Any]]:
    """A shallow copy whose `runtime` values are plain attributes, and for each of them the object to set it on."""
    if type(ring) is Raw:
        inner, holders = _twin(ring.ring, names)
        return Raw(inner, ring.keeps_lift, ring.rounds), holders
    if type(names) is list:
        twin = copy.copy(holder_in(ring))
        twin.rings, by_part = zip(*map(_twin, twin.rings, names))
        return twin, [holder for own in by_part for holder in own]
    twin = _shallow_copy(holder_in(ring), names)
    return twin, [twin] * len(names)


def _shallow_copy(ring: Any, names: tuple[str, ...]) -> Any:
    if isinstance(ring, type):
        return type(ring.__name__, (ring,), {}) if names else ring
    kind: Any = type(ring)
    if isinstance(ring, ModuleType) or not (names or has_plain_state(kind)):
        return ring
    if computed := [name for name in names if isinstance(stored_attribute(ring, name), property)]:
        kind = type(kind.__name__, (kind,), dict.fromkeys(computed))
    if has_plain_state(type(ring)) or computed:
        twin = kind.__new__(kind)
        vars(twin).update(vars(ring))
    else:
        twin = copy.copy(ring)
    for name, value in getattr(twin, "__dict__", {}).items():
        if type(value) is MethodType and value.__self__ is ring:
            vars(twin)[name] = MethodType(value.__func__, twin)
    return twin


class CapturedRing:
    """Calls run on copies, so the user may rebind the ring's attributes. An edit to what they share is noticed."""

    def __init__(self, source: Any, setting: Setting, digest: str, definition: Definition) -> None:
        self.source, self.setting, self.digest, self.name = source, setting, digest, definition.name
        self._names_by_part, self.names = _value_names(definition), tuple([kind.name for kind in definition.runtime])
        self.is_complex = any(dtype.kind == "c" for dtype in definition.dtypes)
        self._blanks = [each if type(each) is Blank else each() for each in setting.blanks]
        self._copy_source()

    def _copy_source(self) -> None:
        ring, holders = _twin(self.source, self._names_by_part)
        self._set(holders, self._blanks)
        self._ring, self._holds = ring, meaning(ring, self.setting)[2].hold
        self._idle: list[tuple[Any, Any]] = []  # copies that no thread is using

    def _set(self, holders: Sequence[Any], values: Sequence[Any]) -> None:
        for holder, name, value in zip(holders, self.names, values):
            (setattr if isinstance(holder, type) else object.__setattr__)(holder, name, value)

    def blank(self) -> Any:
        """The ring, with stand-ins for its `runtime` values."""
        if not self._holds():
            if meaning(self.source, self.setting)[0] != self.digest:
                raise RingError(
                    f"ring {self.name}, or something that it reads, was edited after the call that this backward pass "
                    "or traced graph belongs to; name what changes in the ring's runtime, or make the call again"
                )
            self._copy_source()
        return self._ring

    def run(self, values: Sequence[Any], work: Callable[[Any], Any]) -> Any:
        """`work(ring)`, with these `runtime` values in the ring."""
        ring = self.blank()
        idle = self._idle
        try:
            ring, holders = idle.pop()
        except IndexError:
            ring, holders = _twin(ring, self._names_by_part)
        self._set(holders, values)
        try:
            return work(ring)
        finally:
            self._set(holders, self._blanks)
            idle.append((ring, holders))


by_digest: weakref.WeakValueDictionary[str, CapturedRing] = weakref.WeakValueDictionary()


@remembered
def _recent(identity: Any, setting: Setting) -> list[Any]:
    """A place for a ring, its reads and its capture. It holds the ring, so that no other object can take its id."""
    return [None]


def capture(ring: Any, setting: Setting) -> CapturedRing:
    """There is one for each meaning."""
    entry = (place := _recent(id(ring), setting))[0]
    if entry is None or not entry[1].hold():
        twins_place = _recent(contents_of(ring), setting)
        if entry is not None or (entry := twins_place[0]) is None or not entry[1].hold():
            digest, definition, reads = meaning(ring, setting)
            captured = by_digest.get(digest) or by_digest.setdefault(
                digest, CapturedRing(ring, setting, digest, definition)
            )
            entry = place[0] = twins_place[0] = ring, reads, captured
    found: CapturedRing = entry[2]
    found.source = ring
    return found


def capture_test(ring: Any, setting: Setting) -> Callable[[Any], bool]:
    """After `capture(ring, setting)`, tells of a ring whether capturing it would give the same."""
    return likeness_test(_recent(id(ring), setting)[0] or _recent(contents_of(ring), setting)[0])
