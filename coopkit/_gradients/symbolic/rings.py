"""A ring's members, applied to expressions."""

from __future__ import annotations

import itertools
from typing import Any

from ..._compiler.cache import remembered
from ..._dtypes import int64
from ..._ring import BoundRing, Definition, RingError
from ..._ring.calls import Members
from ..._ring.zips import split
from .expressions import Expr, number
from .folding import convert
from .members import Member, Override, Vjp
from .tracing import flattened, runtime_parts, shaped_like

Exprs = tuple[Expr, ...]


class _Functions:
    """The members of one definition. Each argument and result is an expression or a tuple, as the member has it."""

    def __init__(self, definition: Definition, ring: BoundRing, first_value: int) -> None:
        self._definition, self._ring = definition, ring
        self._traced: dict[Any, tuple[Member, Member | Override]] = {}
        self.runtime = runtime_parts(definition.runtime, first_value)

    def _trace(self, name: str, dtypes: tuple[Any, ...], gives_state: bool) -> tuple[Member, Member | Override]:
        ring, overrides = self._ring, self._definition.overrides
        member = Member(Members(self._definition, ring.inputs), name, dtypes, gives_state)
        if not overrides or f"{name}_vjp" not in overrides.definition.functions:
            return member, member
        own = Members(overrides.definition, ring.inputs)
        return member, Override(member, own, overrides.lift_takes_position)

    def apply(self, name: str, *arguments: Any, gives_state: bool = True) -> Any:
        own = flattened(arguments)
        key = name, shaped_like(arguments, [each.dtype for each in own]), gives_state
        if key not in self._traced:
            self._traced[key] = self._trace(*key)
        member, applied = self._traced[key]
        return shaped_like(member.graph.shape, applied.results(own + flattened(self.runtime)))


@remembered
def _functions_of(definition: Definition, ring: BoundRing, first_value: int) -> _Functions:
    """A member is traced once, and gives the same expressions to all who ask."""
    return _Functions(definition, ring, first_value)


class SymbolicRing:
    """Mirrors `BoundRing`. A state has the ring's own fields, and what a member gives where it fails is unspecified.

    It follows the ring's overrides if that was bound with `differentiates`.
    """

    def __init__(self, ring: BoundRing, first_value: int) -> None:
        if any(dtype.kind == "c" for dtype in ring.field_dtypes):
            raise RingError(f"ring {ring.name} has a complex state, which cannot be differentiated")
        self._ring, self._definition = ring, ring.definition
        self._functions = _functions_of(ring.definition, ring, first_value)
        self.runtime = tuple(None if isinstance(each, tuple) else each for each in self._functions.runtime)

    def add(self, a: Exprs, b: Exprs) -> Exprs:
        composition = self._definition.overrides and self._definition.overrides.composition
        if not composition:
            return self._state("add", self._packed(a), self._packed(b))
        base, (dtype,) = _functions_of(composition.base, self._ring, 0), composition.base.state

        def of_base(name: str) -> Any:
            return lambda x, y: base.apply(name, convert(x, dtype), convert(y, dtype))

        return self._cast(composition.add(of_base("add"), of_base("mul"), a, b))

    def mul(self, a: Exprs, b: Exprs) -> Exprs:
        return self._state("mul", self._packed(a), self._packed(b))

    def lift(self, item: Exprs, position: Expr | int, weight: Exprs | None = None) -> Exprs:
        """The state of one item, or of `mul(weight, item)`."""
        if not self._ring.has_lift:
            return self._cast(item) if weight is None else self.mul(weight, item)
        x = _widened(item)
        if weight is not None:
            x = self._functions.apply("mul", _widened(weight), x, gives_state=False)
        if not self._definition.lift_takes_position:
            return self._state("lift", x)
        place = convert(position, int64) if isinstance(position, Expr) else number(position, int64)
        return self._state("lift", x, place)

    def finish(self, state: Exprs, item: Exprs = ()) -> Exprs:
        """The results, in the dtypes that they are computed in."""
        if not self._ring.has_finish:
            return self._cast(state)
        items = [_widened(item)] if self._ring.finish_takes_item else []
        return tuple(flattened(self._functions.apply("finish", self._packed(state), *items, gives_state=False)))

    def narrowed(self, precise: Exprs) -> Exprs:
        """The state that a total stands for, if that is in the form of the ring's accumulator."""
        if len(precise) == len(self._ring.field_dtypes):
            return precise
        accumulator = _functions_of(self._definition.accumulator, self._ring, 0)
        return self._cast(tuple(flattened(accumulator.apply("finish", precise, gives_state=False))))

    def stated_shares(self, state: Exprs, precise: Exprs, cotangent: Exprs) -> tuple[Expr | None, ...]:
        """For each field of an item's state its share of a total's cotangent, or None unless an accumulator says."""
        ring, overrides = self._ring, self._definition.overrides
        if not (overrides and overrides.share and len(precise) > len(state)):
            return (None,) * len(state)
        arguments = self._packed(state), precise, self._packed(cotangent)
        dtypes = shaped_like(arguments, [each.dtype for each in flattened(arguments)])
        share = Vjp(Members(overrides.share, ring.inputs), "share", dtypes)
        return self._cast(tuple(share.results(flattened(arguments))[:-1]))

    def _cast(self, item: Exprs) -> Exprs:
        return tuple(convert(each, dtype) for each, dtype in zip(item, self._definition.state, strict=True))

    def _packed(self, state: Exprs) -> Any:
        return self._cast(state) if self._definition.is_tuple else self._cast(state)[0]

    def _state(self, member: str, *arguments: Any) -> Exprs:
        return tuple(flattened(self._functions.apply(member, *arguments)))


class _SymbolicZip(SymbolicRing):
    """Mirrors `BoundZip`."""

    def __init__(self, ring: BoundRing, first_value: int) -> None:
        super().__init__(ring, first_value)
        firsts = itertools.accumulate([len(part.runtime) for part in ring.parts], initial=first_value)
        self._parts = list(map(symbolic_ring, ring.parts, firsts))

    def _by_part(self, member: str, *states: Exprs, **more: Exprs) -> Exprs:
        shares = [split(state, [len(part.field_dtypes) for part in self._ring.parts]) for state in states]
        return tuple(each for part, *own in zip(self._parts, *shares) for each in getattr(part, member)(*own, **more))

    def add(self, a: Exprs, b: Exprs) -> Exprs:
        return self._by_part("add", a, b)

    def mul(self, a: Exprs, b: Exprs) -> Exprs:
        return self._by_part("mul", a, b)

    def lift(self, item: Exprs, position: Expr | int, weight: Exprs | None = None) -> Exprs:
        if not self._ring.has_lift:
            return super().lift(item, position, weight)
        return tuple(each for part in self._parts for each in part.lift(item, position, weight))

    def finish(self, state: Exprs, item: Exprs = ()) -> Exprs:
        return self._by_part("finish", state, item=item)

    def narrowed(self, precise: Exprs) -> Exprs:
        totals = split(precise, [len(part.precise_dtypes) for part in self._ring.parts])
        return tuple(each for part, own in zip(self._parts, totals) for each in part.narrowed(own))

    def stated_shares(self, state: Exprs, precise: Exprs, cotangent: Exprs) -> tuple[Expr | None, ...]:
        parts = self._ring.parts
        states, cotangents = (split(each, [len(part.field_dtypes) for part in parts]) for each in (state, cotangent))
        totals = split(precise, [len(part.precise_dtypes) for part in parts])
        by_part = zip(self._parts, states, totals, cotangents)
        return tuple(each for part, *own in by_part for each in part.stated_shares(*own))


def symbolic_ring(ring: BoundRing, first_value: int = 0) -> SymbolicRing:
    """`first_value` is the place of its `runtime` values among the call's."""
    return ring.symbolic or (_SymbolicZip if ring.parts else SymbolicRing)(ring, first_value)


def _widened(item: Exprs) -> Any:
    values = tuple(convert(each, each.dtype.computed) for each in item)
    return values if len(values) > 1 else values[0]
