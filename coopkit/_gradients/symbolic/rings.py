"""A ring's members, applied to expressions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._dtypes import BY_NAME, DType, bool_, int64
from ..._ring import BoundRing, RingError
from ..._ring.calls import Members
from ..._stage import State, Value
from .expressions import Expr, node, number
from .folding import convert
from .tracing import Graph, flattened, graph_of, runtime_parts, shaped_like

Exprs = tuple[Expr, ...]


@dataclass(eq=False)
class Opaque:
    """A member for arguments of these dtypes. The compiled member gives the results that its graph cannot."""

    members: Members
    name: str
    arguments: tuple[Any, ...]
    gives_state: bool
    graph: Graph = field(init=False)

    def __post_init__(self) -> None:
        self.graph = graph_of(self.members, self.name, self.arguments, self.gives_state)

    def results(self, inputs: Sequence[Expr]) -> list[Expr]:
        """The last one says whether it fails."""
        whole = node("opaque", bool_, inputs, self)
        return [
            value or node("field", BY_NAME[result.dtype], [whole], k)
            for k, (value, result) in enumerate(zip(self.graph.values(inputs), self.graph.results))
        ]

    def call(self, inputs: Sequence[Value]) -> State:
        result, code = self.members.call(self.name, shaped_like(self.arguments, inputs), self.gives_state)
        return *flattened(result), code != 0

    def sources(self, inputs: Sequence[Expr], result: int) -> list[Expr]:
        return [inputs[k] for k in self.graph.results[result].sources]

    def refusal(self, result: int) -> RingError:
        parameters = {"add": "a, b", "mul": "a, b", "lift": "x", "finish": "total"}[self.name]
        return RingError(
            f"ring {self.members.definition.name}: {self.name} cannot be differentiated, because it "
            f"{self.graph.results[result].cause}; give the ring a member {self.name}_vjp({parameters}, g)"
        )


class SymbolicRing:
    """Mirrors `BoundRing`. A state has the ring's own fields, and what a member gives where it fails is unspecified."""

    def __init__(self, ring: BoundRing) -> None:
        if any(dtype.kind == "c" for dtype in ring.field_dtypes):
            raise RingError(f"ring {ring.name} has a complex state, which cannot be differentiated")
        self._definition = ring.definition
        self._members = Members(ring.definition, ring.inputs, ring.on_gpu)
        self._runtime_parts = runtime_parts(ring.runtime)
        self._traced: dict[Any, Opaque] = {}
        self.runtime = tuple(None if isinstance(each, tuple) else each for each in self._runtime_parts)

    def add(self, a: Exprs, b: Exprs) -> Exprs:
        return self._state("add", self._packed(a), self._packed(b))

    def mul(self, a: Exprs, b: Exprs) -> Exprs:
        return self._state("mul", self._packed(a), self._packed(b))

    def lift(self, item: Exprs, position: Expr | int, weight: Exprs | None = None) -> Exprs:
        """The state of one item, or of `mul(weight, item)`."""
        if "lift" not in self._definition.functions:
            return self._cast(item) if weight is None else self.mul(weight, item)
        x = _widened(item) if weight is None else self._apply("mul", (_widened(weight), _widened(item)), False)
        if not self._definition.lift_takes_position:
            return self._state("lift", x)
        place = convert(position, int64) if isinstance(position, Expr) else number(position, int64)
        return self._state("lift", x, place)

    def finish(self, state: Exprs) -> Exprs:
        """The results, in the dtypes that they are computed in."""
        if "finish" not in self._definition.functions:
            return self._cast(state)
        return tuple(flattened(self._apply("finish", (self._packed(state),), False)))

    def _cast(self, item: Exprs) -> Exprs:
        return tuple(convert(each, dtype) for each, dtype in zip(item, self._members.dtypes, strict=True))

    def _packed(self, state: Exprs) -> Any:
        return self._cast(state) if self._definition.is_tuple else self._cast(state)[0]

    def _state(self, member: str, *arguments: Any) -> Exprs:
        return tuple(flattened(self._apply(member, arguments, True)))

    def _member(self, name: str, dtypes: tuple[Any, ...], gives_state: bool) -> Opaque:
        key = name, dtypes, gives_state
        if key not in self._traced:
            self._traced[key] = Opaque(self._members, *key)
        return self._traced[key]

    def _apply(self, name: str, arguments: tuple[Any, ...], gives_state: bool) -> Any:
        own = flattened(arguments)
        dtypes: tuple[DType, ...] = shaped_like(arguments, [each.dtype for each in own])
        member = self._member(name, dtypes, gives_state)
        return shaped_like(member.graph.shape, member.results(own + flattened(self._runtime_parts)))


def _widened(item: Exprs) -> Any:
    values = tuple(convert(each, each.dtype.computed) for each in item)
    return values if len(values) > 1 else values[0]
