"""The steps of a chain: `Multiplying` carries the ring's vector forwards, and `Returning` its cotangent backwards."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from .._compiler.cache import remembered
from .._dtypes import DType, DTypes, bool_, int32
from .._operands.chains import Link, Values, some_copies
from .._operands.derived import converted, plus, words_of
from .._operands.line_tiles import total_of
from .._operands.views import View, Views
from .._ring import BoundRing
from .._stage import Int, State, as_value, constant, maximum, where
from .formulas import Formulas, given, given_fields, named, only_if, present, pulled
from .shares import Sharing, sharing_of
from .step import Case, learnt_values
from .symbolic import symbolic_ring
from .totals import Reading, dtypes_of_parts, parts_of_totals, totals_of


def _fields(own: Values, name: str, numbers: Sequence[int]) -> State:
    return tuple(own[f"{name}{k}"] for k in numbers)


class _OfRing(Link):
    def __init__(self, ring: BoundRing, *details: object) -> None:
        self._ring, self.key = ring, f"{type(self).__name__} {ring} {details}"
        self.name, self.runtime, self.fastmath = ring.name, ring.runtime, ring.fastmath


class Multiplying(_OfRing):
    """Its inputs are any `mask` and `emission`. Its outputs are the `result`, and these `parts` of the totals."""

    def __init__(self, ring: BoundRing, parts: tuple[str, ...] | None) -> None:
        """With `parts` it runs for a backward pass, and reports no failure."""
        super().__init__(ring, parts)
        self._totals = None if parts is None else totals_of(ring, Reading((), (), 0), parts)
        self._parts, self._adding = parts or (), self._totals or ring
        self.dtypes, self.words, self.commutative = self._adding.dtypes, self._adding.words, self._adding.commutative
        self.state_dtypes = self.handed_dtypes = ring.field_dtypes
        self.can_fail = ring.can_fail and parts is None
        # Parts regroup the terms, which takes the laws of a semiring. A ring says that it has them by its `one`.
        self._may_cut = ring.commutative and not ring.can_fail and all(each.definition.one for each in ring.leaves)

    @property
    def spanning(self) -> Link | None:
        return _spanning_of(self._ring) if self._may_cut else None

    def zero(self) -> State:
        return self._adding.zero()

    def add(self, a: State, b: State) -> State:
        return self._adding.add(a, b)

    def term(self, handed: State, entry: State, source: Int, own: Values) -> State:
        return self._totals.lifted(entry, 0, handed, source) if self._totals else self._ring.lift(entry, 0, handed)

    def _emitted(self, total: State, own: Values) -> tuple[State, State]:
        """Also gives the product as the ring has it, with any failure code."""
        if "emission0" not in own:
            return total, ()
        product = self._ring.mul(total, _fields(own, "emission", range(len(total))))
        return self._ring.final(product), product

    def close(self, total: State, state: State, own: Values) -> tuple[State, Values]:
        is_kept, (after, product) = own.get("mask", True), self._emitted(self._ring.final(total), own)
        after = where(is_kept, after, state)
        outputs = named("result", after) | dict(zip(self._parts, self._totals.finish(total) if self._totals else ()))
        if self.can_fail:
            outputs["failure"] = where(is_kept, functools.reduce(maximum, total[-1:] + product[-1:]), 0)
        return after, outputs

    def error(self, code: int) -> Exception:
        return self._ring.error(code)


class _Spanning(Multiplying):
    """A copy starts from its own row of the first matrix that counts, so it never multiplies by `zero`.

    The state ends in whether it has started.
    """

    def __init__(self, ring: BoundRing) -> None:
        super().__init__(ring, None)
        self.state_dtypes = (*ring.field_dtypes, bool_)

    def begin(self, own: Values) -> State:
        return *self._ring.final(self._ring.zero()), as_value(False)

    def open(self, state: State, own: Values) -> tuple[State, State, Values]:
        return state, state[:-1], {}

    def close(self, total: State, state: State, own: Values) -> tuple[State, Values]:
        row = converted(_fields(own, "row", range(len(state) - 1)), self.handed_dtypes)
        after = self._emitted(where(state[-1], self._ring.final(total), row), own)[0]
        return where(own.get("mask", True), (*after, as_value(True)), state), {}

    def copies(self, size: int) -> int:
        return size

    def inputs_of_copies(self, matrix: Views) -> dict[str, View]:
        return named("row", [each.swapped(-2) for each in matrix])

    def joining(self, spans: Views) -> tuple[Link, dict[str, View], Views]:
        mask = {"mask": some_copies(spans[-1], 0, 1)}
        return multiplying_of(self._ring, None), mask, [each.swapped(-2) for each in spans[:-1]]


multiplying_of, _spanning_of = remembered(Multiplying), remembered(_Spanning)


class Emitting(Formulas):
    """From `later`, the cotangent of a step's result, to `shown`, that of its total, and to the gradients between."""

    def __init__(self, ring: BoundRing, emissions: DTypes, wanted: tuple[str, ...]) -> None:
        super().__init__((ring, emissions, wanted))
        symbolic, floats = symbolic_ring(ring), [each.kind == "f" for each in ring.field_dtypes]
        total = self.define("total", symbolic.narrowed(given_fields("precise", ring.precise_dtypes)))
        factor = given_fields("emission", emissions)
        leaves = named("shown", total) | named("emission", factor) | learnt_values(symbolic, wanted)
        later = present(given_fields("later", ring.field_dtypes), floats)
        found = pulled(symbolic.mul(total, factor) if factor else total, later, [*leaves.values()])
        self.gradients = {
            name: each
            for (name, leaf), each in zip(leaves.items(), only_if(given("is_kept", bool_), found))
            if leaf.dtype.kind == "f" and (name in wanted or name.startswith("shown"))
        }


emitting_of = remembered(Emitting)


class Linear(_OfRing):
    """Its state is the cotangent of each `live` field, and an entry of its matrix is a Jacobian.

    Any input `given` is added before a step, and any `offset` after it.
    """

    commutative = is_symmetric = True

    def __init__(self, ring: BoundRing, *details: object) -> None:
        super().__init__(ring, *details)
        self.live = [k for k, each in enumerate(ring.field_dtypes) if each.kind == "f"]
        self.dtypes = self.state_dtypes = self.handed_dtypes = tuple([ring.field_dtypes[k] for k in self.live])
        self.words = words_of(self.dtypes)

    @functools.cached_property
    def spanning(self) -> Link:
        return _Units(self)

    def zero(self) -> State:
        return tuple(constant(0, each) for each in self.dtypes)

    def begin(self, own: Values) -> State:
        return self.zero()

    def add(self, a: State, b: State) -> State:
        return tuple(map(plus, a, b))

    def _with(self, name: str, state: State, own: Values) -> State:
        pairs = [(each, own.get(f"{name}{k}")) for k, each in zip(self.live, state)]
        return tuple(each if more is None else each + more.to(each.dtype) for each, more in pairs)

    def term(self, handed: State, entry: State, source: Int, own: Values) -> State:
        count = len(handed)
        return tuple(
            total_of([where(g == 0, g, entry[k * count + j].to(g.dtype) * g).to(dtype) for k, g in enumerate(handed)])
            for j, dtype in enumerate(self.dtypes)
        )

    def close(self, total: State, state: State, own: Values) -> tuple[State, Values]:
        return where(own.get("mask", True), self._with("offset", total, own), state), {}


class Returning(Linear):
    """It reads a step's `emission` and `weight`, which is the vector before it, and the `parts` of its totals.

    Its outputs are the gradients of `Emitting`. If the ring has `sharing`, its matrix is the chain's own.
    """

    def __init__(self, ring: BoundRing, emissions: DTypes, wanted: tuple[str, ...]) -> None:
        super().__init__(ring, emissions, wanted)
        self._emitting, self.sharing = emitting_of(ring, emissions, wanted), _sharing_of(ring)
        self.reads = self._emitting.needs()
        if sharing := self.sharing:
            self.reads |= sharing.needs() | sharing.by_line.needs()
            by_name = {each.detail: each for each in sharing.given_symbols()}
            self._handed = sorted([name for name in by_name if not name.startswith(("x", "weight", "place"))])
            self.handed_dtypes = tuple([by_name[name].dtype for name in self._handed])

    def open(self, state: State, own: Values) -> tuple[State, State, Values]:
        later, emitting = self._with("given", state, own), self._emitting
        values = {**own, "is_kept": as_value(own.get("mask", True))}
        values |= {f"later{k}": each for k, each in zip(self.live, later)}
        outputs = dict(zip(emitting.gradients, emitting.evaluate([*emitting.gradients.values()], values)))
        if not self.sharing:
            return later, _fields(outputs, "shown", self.live), outputs
        by_line, values = self.sharing.by_line, values | outputs
        values |= dict(zip(by_line.gradients, by_line.evaluate([*by_line.gradients.values()], values)))
        return later, converted([values[name] for name in self._handed], self.handed_dtypes), outputs

    def term(self, handed: State, entry: State, source: Int, own: Values) -> State:
        if not self.sharing:
            return super().term(handed, entry, source, own)
        values = {**own, **dict(zip(self._handed, handed)), **named("x", entry), "place": own["place"].to(int32)}
        return converted(self.sharing.evaluate([*self.sharing.gradients.values()], values), self.dtypes)


class _Units(Linear):
    """A copy starts from 1 in one field of one place. A last one starts from 0, and alone gets what is added."""

    def __init__(self, link: Linear) -> None:
        super().__init__(link._ring, link)
        self._link, self.handed_dtypes = link, link.handed_dtypes

    def _own(self, own: Values) -> Values:
        is_last = own["copy"] == own["size"] * len(self.live)
        added = {
            name: each.to(each.dtype.computed) for name, each in own.items() if name.startswith(("given", "offset"))
        }
        return {**own, **{name: where(is_last, each, constant(0, each.dtype)) for name, each in added.items()}}

    def begin(self, own: Values) -> State:
        return tuple((own["copy"] == own["size"] * k + own["place"]).to(each) for k, each in enumerate(self.dtypes))

    def open(self, state: State, own: Values) -> tuple[State, State, Values]:
        return self._link.open(state, self._own(own))

    def term(self, handed: State, entry: State, source: Int, own: Values) -> State:
        return self._link.term(handed, entry, source, own)

    def close(self, total: State, state: State, own: Values) -> tuple[State, Values]:
        return self._link.close(total, state, self._own(own))

    def copies(self, size: int) -> int:
        return len(self.live) * size + 1

    def joining(self, spans: Views) -> tuple[Link, dict[str, View], Views]:
        size, count = spans[0].shape[-1], len(self.live)
        offsets = {f"offset{k}": some_copies(each, count * size, 1) for k, each in zip(self.live, spans)}
        matrix = [some_copies(each, k * size, size).swapped(-2) for k in range(count) for each in spans]
        return _linear_of(self._ring), offsets, matrix


_linear_of, returning_of = remembered(Linear), remembered(Returning)


def case_of(ring: BoundRing, wanted: Sequence[str]) -> Case:
    """A step's totals as a reduction, whose weights are the vector before it."""
    floats = tuple([each.kind == "f" for each in ring.field_dtypes])
    return Case(ring, tuple(wanted), ring.field_dtypes, floats, (False,) * len(floats))


def _sharing_of(ring: BoundRing) -> Sharing | None:
    sharing = sharing_of(case_of(ring, [f"weight{k}" for k, each in enumerate(ring.field_dtypes) if each.kind == "f"]))
    return sharing if sharing.is_possible else None


def kept_by_chain(ring: BoundRing, emissions: DTypes, wanted: tuple[str, ...]) -> dict[str, DType]:
    """What a backward pass reads of each step."""
    needs = set(returning_of(ring, emissions, of_emitting(wanted)).reads)
    if (sharing := sharing_of(case_of(ring, of_totals(wanted)))).is_possible:
        needs |= sharing.needs() | sharing.by_line.needs()
    return dtypes_of_kept(ring, needs)


def dtypes_of_kept(ring: BoundRing, names: Collection[str]) -> dict[str, DType]:
    """The vector before a step, and those of the names that are parts of its totals."""
    parts = tuple(parts_of_totals(names))
    return named("entering", ring.field_dtypes) | dict(zip(parts, dtypes_of_parts(ring, parts)))


def of_emitting(wanted: Sequence[str]) -> tuple[str, ...]:
    return tuple([name for name in wanted if name.startswith(("emission", "runtime"))])


def of_totals(wanted: Sequence[str]) -> tuple[str, ...]:
    return tuple([name for name in wanted if name.startswith(("x", "runtime"))])
