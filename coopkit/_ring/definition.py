"""A ring's members, read once and checked."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Mapping
from types import MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .._compiler.copies import Kind
from .._compiler.guards import MISSING, Guards
from .._compiler.libraries import is_dispatcher
from .._compiler.named_tuples import spelling
from .._compiler.runtime_reads import stored_attribute, value_read_by
from .._compiler.runtime_snapshot import RuntimeSnapshot
from .._compiler.snapshot import Snapshot
from .._dtypes import DTypes, fit
from .claims import is_outdated
from .layouts import Layout, read_layout
from .runtime import guarded_names, kind_of

FUNCTIONS = ("add", "mul", "lift", "finish")
MEMBERS = ("dt", "zero", "one", "commutative", "associative", "fastmath", *FUNCTIONS)


class Selection(SimpleNamespace):
    """Some of the members of `holder`, which is the `self` of its methods."""

    holder: Any
    is_class: bool  # whether the ring is the holder's class, whose functions need not be marked static


def holder_of(ring: Any) -> Any:
    return ring.holder if isinstance(ring, Selection) else ring


class RingError(ValueError):
    """A ring is incomplete, cannot be compiled, or breaks a law."""

    __module__ = "coopkit"


def ring_name(ring: Any) -> str:
    try:
        name = getattr(ring, "__name__", None)
    except Exception:  # `__getattr__` may raise anything
        name = None
    return name if isinstance(name, str) else type(ring).__name__


def read_member(ring: Any, name: str, guards: Guards) -> Any:
    """None if the ring lacks it."""
    try:
        read = value_read_by(stored_attribute(ring, name), ring)
        value = MISSING if read and name not in FUNCTIONS else guards.attribute(ring, name)
    except Exception as error:
        raise RingError(f"ring {ring_name(ring)}: reading {name} raises {type(error).__name__}: {error}") from error
    if read and not isinstance(value, MethodType):
        raise RingError(f"ring {ring_name(ring)}: {name} is compiled in, so it cannot read the runtime value {read}")
    return None if value is MISSING else value


def read_claim(ring: Any, name: str, guards: Guards) -> Any:
    """None if the ring does not make this claim, or has only inherited it along with an `add` that it replaced."""
    holder = holder_of(ring)
    value = read_member(ring if name == "commutative" else holder, name, guards)
    return None if not value or is_outdated(holder, name, guards) else value


class Definition:
    """Two definitions with the same `key` compile to the same code."""

    overrides: Any = None  # only `with_overrides` looks for them
    stated_for: Any = None  # the ring whose overrides these are
    parts: tuple[Definition, ...] = ()  # of a Zip
    # As the user wrote `dt` and `item`. A ring that is derived from others has neither.
    layout: Layout | None = None
    item_layout: Layout | None = None
    stored_layout: Layout | None = None  # of the arrays that hold states: `layout`, unless they are stacked
    _stacked_shape = None
    offered_product: str | None = None  # the method of `_api/plain_products.py` that suits it
    is_plain_in_kernels = False  # whether users' kernels get its tuples without their names
    takes_items = False  # whether `mul` does, as it does beside a `lift`
    named_tuples: Mapping[str, type] = MappingProxyType({})  # all that it knows, by their spellings

    def __init__(self, ring: Any, guards: Guards, needs_zero: bool = True) -> None:
        self.name = ring_name(ring)
        members = {name: read_member(ring, name, guards) for name in ("dt", "zero", "one", *FUNCTIONS)}
        members = {name: value for name, value in members.items() if value is not None}
        for name in ("dt", "zero", "add") if needs_zero else ("dt", "add"):
            if name not in members:
                raise RingError(f"ring {self.name} has no member '{name}': a ring needs dt, zero and add")
        for value in members.values():
            guards.contents(value)

        layout, self.dtypes = self._read_dt(members["dt"])
        self.layout = self.stored_layout = layout
        self.is_tuple = layout.is_tuple or layout.has_arrays
        self.state: DTypes = tuple(dtype.computed for dtype in self.dtypes)
        self.zero = self._read_identity("zero", members["zero"], layout) if "zero" in members else None
        self.one = self._read_identity("one", members["one"], layout) if "one" in members else None
        self.claims_commutative = bool(read_claim(ring, "commutative", guards))
        self.claims_associative = bool(read_claim(ring, "associative", guards))
        # It follows from `dt`, `add` and `zero`, which are guarded.
        self.offered_accumulator = read_claim(ring, "_accumulator", Guards())
        self.offered_product = read_claim(ring, "_product", Guards())

        holder = holder_of(ring)
        self.is_plain_in_kernels = bool(read_member(holder, "_is_plain_in_kernels", Guards()))
        self._stacked_shape = read_member(holder, "_stacked_shape", guards)
        self.runtime = tuple([self._read_kind(holder, name, guards) for name in guarded_names(holder, guards)])
        snapshot = self.take_functions({name: members[name] for name in FUNCTIONS if name in members}, holder, guards)
        self.takes_items = "lift" in members
        self.finish_takes_item = "finish" in members and required_arguments(members["finish"]) > 1
        self.fastmath = read_member(holder, "fastmath", guards) is True
        self.lift_takes_position = "lift" in members and required_arguments(members["lift"]) > 1
        self.lift_keeps_item = "lift" in members and bool(read_claim(ring, "_lift_keeps_item", Guards()))
        reads_items = "lift" in members or "mul" in members or self.finish_takes_item  # weights go through `mul`
        self.lift_may_loop = reads_items and snapshot.has_loop
        identities = [[each.tobytes().hex() for each in identity or ()] for identity in (self.zero, self.one)]
        self.named_tuples = snapshot.named_tuples
        self.key = (
            f"{snapshot.fingerprint} {list(self.functions)} {self.dtypes} {self.is_tuple} "
            f"{identities} {self.claims_commutative} {self.lift_takes_position} {bool(self.offered_accumulator)} "
            f"{self.finish_takes_item} {self.fastmath} {self.offered_product}"
        )
        self._note(layout)
        self.take_item_layout(layout_of_items(holder, guards))

    def _note(self, layout: Layout) -> None:
        """Members are compiled for it."""
        self.has_arrays |= layout.has_arrays
        self.key += f" {layout[:2]} {layout.names and spelling(layout.names)}"
        if layout.names:
            self.named_tuples = {**self.named_tuples, spelling(layout.names): layout.names}

    def take_item_layout(self, layout: Layout | None) -> None:
        """A ring that has a `lift` and states no `item` takes that of the others in its Zip."""
        if layout and self.takes_items and not self.item_layout:
            self.item_layout = layout
            self._note(layout)

    def take_one_array(self) -> None:
        """`rings.Matrix` offers to take all its fields as the trailing axes of one array."""
        if (shape := self._stacked_shape) and not self.takes_items and math.prod(shape) == len(self.dtypes):
            self.stored_layout = Layout((shape,), False)

    @property
    def input_layout(self) -> Layout | None:
        """Of the arrays that hold items."""
        return self.item_layout if self.takes_items else self.stored_layout

    @property
    def has_array_fields(self) -> bool:
        return any(each and each.has_arrays for each in (self.layout, self.item_layout))

    @functools.cached_property
    def accumulator(self) -> Definition | None:
        """The ring in which states are added up, if that is not this one. `rings._typed.Accumulator` says how."""
        return self.offered_accumulator and Definition(self.offered_accumulator, Guards())  # type: ignore[no-any-return]

    def take_functions(self, functions: dict[str, Any], holder: Any, guards: Guards) -> Snapshot:
        """Sets `self.functions` to copies of them."""
        self._snapshot = RuntimeSnapshot(guards, holder, self.runtime) if self.runtime else Snapshot(guards)
        self.functions: dict[str, Any] = {}
        for name, function in functions.items():
            if not callable(function):
                raise RingError(f"ring {self.name}: {name} must be a function, not {function!r}")
            try:
                self.functions[name] = self._snapshot.take(function)
            except Exception as error:  # it runs the user's properties
                cause = f"{type(error).__name__}: {error}"
                raise RingError(f"ring {self.name}: {name} reads something that raises {cause}") from error
        self.has_arrays: bool = self._snapshot.has_arrays
        return self._snapshot

    def _read_kind(self, holder: Any, name: str, guards: Guards) -> Kind:
        if name in MEMBERS or isinstance(holder, ModuleType):
            reason = "a member is compiled in" if name in MEMBERS else "a module has no self to read it from"
            raise RingError(f"ring {self.name}: {name} cannot be a runtime value, because {reason}")
        try:
            return kind_of(holder, name, self.dtypes, guards)
        except Exception as error:  # it may be a property
            cause = error if type(error) is TypeError else f"raises {type(error).__name__}: {error}"
            raise RingError(f"ring {self.name}: the runtime value {name} {cause}") from None

    def _read_dt(self, dt: Any) -> tuple[Layout, DTypes]:
        try:
            layout, dtypes = read_layout(dt)
        except TypeError as error:
            raise RingError(f"ring {self.name}: dt: {error}") from None
        if not dtypes:
            raise RingError(f"ring {self.name}: dt has no fields")
        return layout, dtypes

    def _read_identity(self, name: str, value: Any, layout: Layout) -> tuple[np.generic, ...]:
        count, numbers = len(layout.shapes), list[Any]()
        if layout.is_tuple and not (isinstance(value, tuple | list) and len(value) == count):
            raise RingError(f"ring {self.name}: {name} must be a tuple of {count}, like dt, not {value!r}")
        for k, (field, shape) in enumerate(zip(value if layout.is_tuple else [value], layout.shapes)):
            if shape and np.shape(field) not in ((), shape):
                raise RingError(f"ring {self.name}: {name}{layout.label(k)} must be a number or have shape {shape}")
            numbers += list(np.broadcast_to(np.array(field, object), shape).flat) if shape else [field]
        try:
            return tuple(map(fit, numbers, self.dtypes))
        except (TypeError, ValueError) as error:
            raise RingError(f"ring {self.name}: {name} = {error}") from None


def layout_of_items(ring: Any, guards: Guards) -> Layout | None:
    """None unless `item` has names or arrays. Anything but dtypes there is an ordinary attribute."""
    try:
        layout = read_layout(guards.attribute(ring, "item"))[0]
    except Exception:  # it may be a property
        return None
    return layout if layout.names or layout.has_arrays else None


def required_arguments(function: Any) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    function = function.py_func if is_dispatcher(function) else function
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):  # a decorator that passes them on
            parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a builtin without a signature, such as a type
        return 1
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
