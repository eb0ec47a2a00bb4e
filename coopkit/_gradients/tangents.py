"""A ring that carries a tangent beside each state, which is what a second derivative needs.

A backward pass gives `J.T @ g`, and is linear in `g`. Given the cotangent `v` of that gradient, `g` gets `J @ v`, which
is the same call with this ring. The operands get the gradient of `g @ J @ v`, which is that call's backward pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._compiler.cache import remembered
from .._dtypes import DType, DTypes, bool_, int64
from .._operands.derived import words_of
from .._operands.views import View, Views
from .._ring import BoundRing
from .._stage import Int, State, as_value
from .adding import adding_of
from .formulas import Exprs, given, given_fields, present, pulled
from .symbolic import TRUE, Expr, SymbolicRing, either, emit, number, select, substituted, symbolic_ring
from .symbolic.folding import convert

Moving = tuple[DType | None, ...]  # for each field of an operand, the dtype of its tangent if it has one


class _Member(NamedTuple):
    parameters: Exprs
    results: Exprs

    def of_exprs(self, *arguments: Expr) -> Exprs:
        return substituted(self.results, dict(zip(self.parameters, arguments, strict=True)))

    def of_values(self, *arguments: Int) -> State:
        return emit(self.results, dict(zip(self.parameters, map(as_value, arguments), strict=True)))


def _of_floats(symbols: Exprs) -> Exprs:
    return present(symbols, [each.dtype.kind == "f" for each in symbols])


def _push_forward(outputs: Exprs, inputs: Sequence[Expr], tangents: Sequence[Expr]) -> Exprs:
    """The tangents of the outputs. Pulling back is linear in the cotangents, so pulling back twice gives them."""
    marks = given_fields("mark", tuple([each.dtype for each in outputs]))
    found = pulled(pulled(outputs, _of_floats(marks), inputs), tangents, marks)
    return substituted(found, {each: number(1, each.dtype) for each in marks})


class _Formulas(SymbolicRing):
    """A state is the tangent of each field, then the fields, and last, if `add` picks, whether it holds an item."""

    def __init__(self, ring: BoundRing, weights: DTypes, of_x: Moving, of_weights: Moving) -> None:
        own, picked = symbolic_ring(ring), adding_of(ring).winners
        self.runtime, self.has_flag = own.runtime, bool(picked)
        da, a, db, b = (given_fields(name, ring.field_dtypes) for name in ("da", "a", "db", "b"))
        has_a, has_b = given("has_a", bool_), given("has_b", bool_)
        first, second = (
            (*tangent, *state, *[flag] * self.has_flag) for tangent, state, flag in ((da, a, has_a), (db, b, has_b))
        )

        added = own.add(a, b)
        tangents = list(_push_forward(added, a + b, _of_floats(da + db)))
        for k in picked:  # `zero` is no item, so it never wins a tie
            tangents[k] = select(has_a, select(has_b, tangents[k], da[k]), db[k])
        self.adding = _Member(first + second, (*tangents, *added, *[either(has_a, has_b)] * self.has_flag))

        x, weight, position = given_fields("x", ring.inputs), given_fields("weight", weights), given("position", int64)
        (moved_x, dx), (moved_weight, dweight) = _moving("dx", x, of_x), _moving("dweight", weight, of_weights)
        lifted = self._state_of(own.lift(x, position, weight or None), moved_x + moved_weight, dx + dweight)
        self.lifting = _Member((*x, *dx, position, *weight, *dweight), lifted)
        self.reads_item = reads = ring.finish_takes_item
        finished = _push_forward(own.finish(a, x), a + moved_x * reads, _of_floats(da) + dx * reads)
        self.finishing = _Member(first + (x + dx) * reads, finished)

    def _state_of(self, fields: Exprs, inputs: Exprs, tangents: Exprs) -> Exprs:
        return *_push_forward(fields, inputs, tangents), *fields, *[TRUE] * self.has_flag

    def add(self, a: Exprs, b: Exprs) -> Exprs:
        return self.adding.of_exprs(*a, *b)

    def lift(self, item: Exprs, position: Expr | int, weight: Exprs | None = None) -> Exprs:
        place = position if isinstance(position, Expr) else number(position, int64)
        return self.lifting.of_exprs(*item, place, *(weight or ()))

    def finish(self, state: Exprs, item: Exprs = ()) -> Exprs:
        return self.finishing.of_exprs(*state, *item * self.reads_item)

    def narrowed(self, precise: Exprs) -> Exprs:
        return precise

    def stated_shares(self, state: Exprs, precise: Exprs, cotangent: Exprs) -> tuple[Expr | None, ...]:
        return (None,) * len(state)


def _moving(name: str, fields: Exprs, moving: Moving) -> tuple[Exprs, Exprs]:
    """Those of the fields that have a tangent, and the tangents."""
    pairs = [(each, dtype) for each, dtype in zip(fields, moving) if dtype]
    return tuple([each for each, _ in pairs]), given_fields(name, tuple([dtype for _, dtype in pairs]))


class Tangent(BoundRing):
    """Its items and its weights end in their tangents, and its results are the tangents of those of `ring`."""

    has_lift = has_finish = _is_lawful = True
    commutative = False
    _accumulator = None
    axes_with_finals = ()  # its fields are numbers

    def __init__(self, ring: BoundRing, weights: DTypes, of_x: Moving, of_weights: Moving) -> None:
        for name in (
            "definition",
            "name",
            "runtime",
            "outputs",
            "lift_may_loop",
            "lift_takes_position",
            "finish_takes_item",
        ):
            setattr(self, name, getattr(ring, name))
        self.key = f"tangent {ring.key} {weights} {of_x} {of_weights}"
        self.symbolic = formulas = _Formulas(ring, weights, of_x, of_weights)
        self.inputs = ring.inputs + tuple(filter(None, of_x))
        self.dtypes = self.field_dtypes = ring.field_dtypes * 2 + (bool_,) * formulas.has_flag
        self.input_words, self.words, self.native = (
            words_of(self.inputs),
            words_of(self.dtypes),
            (None,) * len(self.dtypes),
        )
        numbers = (*[0] * len(ring.field_dtypes), *(ring.zero_numbers or ()), False)
        self._zero = self.zero_numbers = tuple([dtype.numpy.type(each) for dtype, each in zip(self.dtypes, numbers)])

    def starting(self, initial: Views, tangents: Sequence[View | None]) -> list[View]:
        """The initial state, from the ring's own and the tangents of some of its fields."""
        zeros = map(View.of_number, self._zero, self.dtypes)
        flag = [View.of_number(bool_.numpy.type(True), bool_)] * self.symbolic.has_flag
        return [*[each or zero for each, zero in zip(tangents, zeros)], *initial, *flag]

    def add(self, a: State, b: State) -> State:
        return self.symbolic.adding.of_values(*a, *b)

    def mul(self, a: State, b: State) -> State:
        return self.lift(b, 0, a)

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self.symbolic.lifting.of_values(*item, position, *(weight or ()))

    def finished(self, state: State, item: State = ()) -> State:
        return self.symbolic.finishing.of_values(*state, *item * self.finish_takes_item)


class _DualFormulas(_Formulas):
    def __init__(self, ring: BoundRing) -> None:
        super().__init__(ring, (), (), ())
        count, both = len(ring.field_dtypes), self.adding.parameters
        (da, a), (db, b) = [(own[:count], own[count : 2 * count]) for own in (both, both[len(both) // 2 :])]
        product = self._state_of(symbolic_ring(ring).mul(a, b), a + b, _of_floats(da + db))
        self.multiplying = _Member(both, product)

    def _cast(self, item: Exprs) -> Exprs:
        return tuple(convert(each, own.dtype) for each, own in zip(item, self.adding.parameters))

    def mul(self, a: Exprs, b: Exprs) -> Exprs:
        return self.multiplying.of_exprs(*self._cast(a), *self._cast(b))

    def lift(self, item: Exprs, position: Expr | int, weight: Exprs | None = None) -> Exprs:
        return self._cast(item) if weight is None else self.mul(weight, item)

    def finish(self, state: Exprs, item: Exprs = ()) -> Exprs:
        return state


class Dual(Tangent):
    """For a chain, which multiplies its own results: its items, weights and results are all whole states."""

    has_lift = has_finish = False

    def __init__(self, ring: BoundRing) -> None:
        super().__init__(ring, (), (), ())
        self.key, self.symbolic, self.inputs = f"dual {ring.key}", _DualFormulas(ring), self.dtypes
        self.outputs = ring.outputs + self.dtypes[len(ring.outputs) :]

    def mul(self, a: State, b: State) -> State:
        return self.symbolic.multiplying.of_values(*a, *b)

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self.cast(item) if weight is None else self.mul(weight, item)

    def finished(self, state: State, item: State = ()) -> State:
        return state


tangent_of, dual_of = remembered(Tangent), remembered(Dual)
