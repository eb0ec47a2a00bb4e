"""A ring bound to the dtypes of its data: what kernels are written against."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._compiler.cache import cached
from .._compiler.failures import Causes
from .._dtypes import BY_NAME, DType, DTypes, casts_safely, float32, int32, int64, names
from .._stage import Int, State, Value, as_value, constant, maximum
from .calls import Members, can_hold, code_of, explain, first_failure
from .definition import Definition, RingError
from .facts import has_identity, may_fail, prove_add
from .layouts import Layout, Trailing, trailing_of
from .members import causes_in, work_on
from .staged import StagedRing

_MOST_GPU_STATE_BYTES = 512


class BoundRing(StagedRing):
    """A user's ring, compiled.

    With an `accumulator`, a state has that one's fields in place of the ring's own. `cast` and `final` convert.

    If the ring `can_fail`, a state ends in one more field: a failure code, or 0. Kernels also call members on padding
    and on states that they then drop, so a failure counts only once it reaches a result that is stored.
    """

    parts: tuple[BoundRing, ...] = ()  # of a Zip
    result_layout: Layout | None = None
    symbolic: Any = None  # its members on expressions, if it was derived from such and has no code to read them from

    def __init__(
        self,
        definition: Definition,
        inputs: DTypes,
        half: DType | None,
        mul_can_fail: bool,
        accumulator: Definition | None,
    ) -> None:
        """`half` is the 16-bit float that float32 results are stored as, if any."""
        self._adopt(definition, inputs)
        self._members = Members(definition, inputs)
        self._accumulator = accumulator and Members(accumulator, self.field_dtypes)
        facts_key = f"{self._members.key} {accumulator and accumulator.key}"
        self.key = f"{facts_key} {inputs} {half} {mul_can_fail}"
        if definition.overrides:
            self.key += f" {definition.overrides.key}"
        self.lift_may_loop = definition.lift_may_loop
        if not self.has_lift:
            self.require_castable(inputs, "the data")

        commutes, native, finished, written, failing, causes = cached(f"facts {facts_key}", self._analyse)
        self.causes: Causes = causes
        self.can_fail: bool = bool(failing) or mul_can_fail
        self.dtypes: DTypes = (accumulator or definition).state + (int32,) * self.can_fail
        self._zero = (accumulator or definition).zero or ()
        self.words = sum(dtype.words for dtype in self.dtypes)
        self.native: tuple[str | None, ...] = native + (None if "add" in failing else "max",) * self.can_fail
        self.commutative: bool = commutes or definition.claims_commutative
        is_proven = all(map(has_identity, native, definition.zero or (), self.field_dtypes))
        self._is_lawful = definition.claims_associative or is_proven
        self.returns_tuple = definition.is_tuple if finished is None else isinstance(finished, tuple)
        self.result_layout = (
            definition.stored_layout
            if finished is None
            else Layout(written[0], written[1], definition.named_tuples.get(written[2]))
        )
        self.outputs = tuple(half if half and dtype is float32 else dtype for dtype in definition.dtypes)
        if finished is not None:
            half = half or next((dtype for dtype in definition.dtypes if dtype.is_half), None)
            results = [BY_NAME[name] for name in (finished if self.returns_tuple else [finished])]
            self.outputs = tuple(half if half and dtype is float32 else dtype for dtype in results)

    def _adopt(self, definition: Definition, inputs: DTypes) -> None:
        """What is known without compiling."""
        self.definition, self.name, self.runtime = definition, definition.name, definition.runtime
        self.inputs, self.input_words = inputs, sum(dtype.words for dtype in inputs)
        self.field_dtypes, self.zero_numbers = definition.state, definition.zero
        self.has_lift = "lift" in definition.functions
        self.has_finish = "finish" in definition.functions
        self.lift_takes_position, self.finish_takes_item = definition.lift_takes_position, definition.finish_takes_item
        self.fastmath = definition.fastmath

    @property
    def item_axes(self) -> Trailing:
        return trailing_of(self.definition.input_layout)

    @property
    def state_axes(self) -> Trailing:
        return trailing_of(self.definition.stored_layout)

    @property
    def result_axes(self) -> Trailing:
        return trailing_of(self.result_layout)

    @property
    def axes_with_finals(self) -> Trailing:
        """Those of a scan's results, and then of its last states."""
        return (
            (*self.result_layout.shapes, *self.state_axes)
            if self.result_layout and self.state_axes
            else self.result_axes
        )

    @property
    def leaves(self) -> list[BoundRing]:
        """Itself, or for a Zip all the rings in it that are no Zips."""
        return [each for part in self.parts for each in part.leaves] or [self]

    @property
    def precise_dtypes(self) -> DTypes:
        """The fields of the state that it adds up in, without a failure code."""
        return self.dtypes[: len(self.dtypes) - self.can_fail]

    @property
    def is_lawful(self) -> bool:
        """Whether the laws of `add` were proven, or are vouched for, or have held on some call's items."""
        return self._is_lawful

    def accept_laws(self) -> None:
        self._is_lawful = True

    def require_castable(self, dtypes: DTypes, what: str) -> None:
        require_fields(self.definition, len(dtypes), what)
        for dtype, field in zip(dtypes, self.definition.dtypes):
            self.require_field_castable(dtype, field, what)

    def require_field_castable(self, dtype: DType, field: DType, what: str) -> None:
        if dtype is not field and not casts_safely(dtype, field):
            raise TypeError(
                f"ring {self.name} works in {field}, to which {dtype}, the dtype of {what}, does not cast safely"
            )

    def can_hold(self, dtypes: DTypes) -> bool:
        return can_hold(self.field_dtypes, dtypes)

    def require_weights(self, dtypes: DTypes, what: str) -> None:
        self.require_mul()
        if not self.has_lift:
            self.require_castable(dtypes, what)

    def require_mul(self) -> None:
        if "mul" not in self.definition.functions:
            raise RingError(f"ring {self.name} has no member 'mul', which this operation needs")

    def error(self, code: int) -> Exception:
        return self.error_of(self.name, code)

    def error_of(self, name: str, code: int) -> Exception:
        member, status = explain(code)
        is_index, text = self.causes.get(status, (False, "failed in a library function that it calls"))
        return (IndexError if is_index else ValueError)(f"ring {name}: {member} {text}")

    def codes(self) -> list[int]:
        """The failure codes that `error` has a cause for."""
        return [code_of(member, status) for member in self.definition.functions for status in self.causes]

    def whole_zero(self) -> tuple[Any, ...]:
        return *self._zero, *[0] * self.can_fail

    def zero(self) -> State:
        return tuple(constant(*each) for each in zip(self.whole_zero(), self.dtypes, strict=True))

    def cast(self, item: State) -> State:
        """A whole state stays as it is."""
        if len(item) == len(self.field_dtypes):
            return self._widened(self._own_form(item))
        return tuple(value.to(dtype) for value, dtype in zip(item, self.dtypes, strict=True))

    def _widened(self, state: State) -> State:
        """From the ring's own fields to the accumulator's. A failure code stays at the end."""
        count = len(self.field_dtypes)
        return (*self._accumulator.lift(state[:count], ())[0], *state[count:]) if self._accumulator else state

    def _narrowed(self, state: State) -> State:
        count = len(self._zero)
        return (*self._accumulator.finish(state[:count])[0], *state[count:]) if self._accumulator else state

    def final(self, state: State) -> State:
        return self._narrowed(state[: len(self._zero)])

    def add(self, a: State, b: State) -> State:
        return self._carrying((self._accumulator or self._members).add, a, b)

    def mul(self, a: State, b: State) -> State:
        return self._widened(self._carrying(self._members.mul, self._own_form(a), self._own_form(b)))

    def _own_form(self, item: State) -> State:
        """The ring's own fields, and then any failure code, of an item that has those fields or of a whole state."""
        if len(item) != len(self.field_dtypes):
            return self._narrowed(self.cast(item))
        return *[value.to(dtype) for value, dtype in zip(item, self.field_dtypes)], *[
            constant(0, int32)
        ] * self.can_fail

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        if not self.has_lift:
            return self.cast(item) if weight is None else self.mul(weight, item)
        fields, code = self._members.lift(item, (as_value(position, int64),), weight)
        return self._widened((*fields, code) if self.can_fail else fields)

    def finished(self, state: State, item: State = ()) -> State:
        """`finish`, before its results are rounded to the dtypes that they are stored in."""
        state = self._narrowed(state)
        return self._carrying(lambda own: self._members.finish(own, item), state) if self.has_finish else state

    def finish(self, state: State, item: State = ()) -> State:
        dtypes = self.outputs + (int32,) * self.can_fail
        return tuple(value.to(dtype) for value, dtype in zip(self.finished(state, item), dtypes, strict=True))

    def _carrying(self, member: Callable[..., tuple[State, Value]], *states: State) -> State:
        if not self.can_fail:
            return member(*states)[0]
        fields, code = member(*[state[:-1] for state in states])
        return *fields, first_failure(functools.reduce(maximum, [state[-1] for state in states]), code)

    def _analyse(self) -> tuple[bool, tuple[str | None, ...], Any, Any, list[str], Causes]:
        """Compiles the members but `mul`. Returns plain data, for the disk cache."""
        members = self._members
        native: tuple[str | None, ...]
        if self._accumulator:  # it is no single instruction, and cannot fail
            commutes, native, add_can_fail = False, (None,) * len(self._accumulator.dtypes), False
        else:
            commutes, native, add_can_fail = prove_add(members)
        finished, written, failing = None, None, ["add"] * add_can_fail
        if self.has_finish:
            returned, written = members.finished_dtypes(), members.finished_layout()
            finished = tuple(each.name for each in returned) if isinstance(returned, tuple) else returned.name
            failing += ["finish"] * may_fail(
                members.finish, [self.field_dtypes, *[self.inputs] * self.finish_takes_item], members
            )
        if self.has_lift:
            failing += ["lift"] * _may_fail_if_used(members.lift, [self.inputs, (int64,)], members)
        return commutes, native, finished, written, failing, dict(causes_in(self.definition))


def require_room_on_gpu(name: str, state: DTypes) -> None:
    if (size := 4 * sum(dtype.words for dtype in state)) > _MOST_GPU_STATE_BYTES:
        raise RingError(
            f"ring {name}: a state takes {size} bytes of registers, and the limit on a GPU is {_MOST_GPU_STATE_BYTES}"
        )


def require_fields(ring: Definition, count: int, what: str) -> None:
    if count != len(ring.dtypes):
        expected = f"a tuple of {len(ring.dtypes)} arrays" if len(ring.dtypes) > 1 else "one array"
        raise TypeError(f"ring {ring.name} has dt {names(ring.dtypes)}, so {what} must be {expected}, not {count}")


def _may_fail_if_used(call: Callable[..., tuple[State, Value]], operands: list[DTypes], members: Members) -> bool:
    """A member that does not compile is refused when a call comes to use it, after the checks of its arguments."""
    try:
        return may_fail(call, operands, members)
    except RingError:
        return False


def failures_of_mul(members: Members, weights: DTypes, scales: bool) -> Causes | None:
    """The ring's causes of failure if a call with these weights, or one that scales, can fail by multiplying."""
    functions = members.definition.functions
    if "mul" not in functions or not (weights or scales):
        return None
    lifted_weights = weights if "lift" in functions else ()

    def analyse() -> Causes | None:
        if lifted_weights:
            can_fail = _may_fail_if_used(members.lift, [members.inputs, (int64,), weights], members)
        else:
            can_fail = _may_fail_if_used(members.mul, [members.dtypes] * 2, members)
        return dict(causes_in(members.definition)) if can_fail else None

    key, known = f"mul {members.key} {lifted_weights}", work_on(members.definition.key).by_mul
    if key not in known:
        known[key] = cached(key, analyse)
    return known[key]
