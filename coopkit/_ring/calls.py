"""Calls of a ring's members from staged code. Each gives its result and a failure code, which is 0 if all went well."""

from __future__ import annotations

from typing import Any

from .. import _compiler
from .._compiler.failures import STATUS_BITS
from .._compiler.kinds import shapes_of
from .._compiler.named_tuples import spelling
from .._compiler.small_arrays.kinds import holds_small
from .._dtypes import DType, DTypes, bool_, names
from .._stage import Int, State, Value, where
from .definition import FUNCTIONS, Definition, RingError
from .members import call_member, compile_member, finished_layout, result_dtypes

_ONE_ITEM = "The second argument of lift is the item's position; the first is one tuple, with a field for each array"


def code_of(member: str, status: Int) -> Int:
    return status | FUNCTIONS.index(member) << STATUS_BITS


def explain(code: int) -> tuple[str, int]:
    """The reverse of `code_of`."""
    return FUNCTIONS[code >> STATUS_BITS], code % 2**STATUS_BITS


def first_failure(earlier: Value, later: Value) -> Value:
    """What a member makes of a failed operand's garbage must not hide the cause."""
    code: Value = where(earlier != 0, earlier, later)
    return code


class Members:
    """States here are the ring's own fields, of `dtypes`."""

    def __init__(self, definition: Definition, inputs: DTypes) -> None:
        self.definition, self.inputs, self.dtypes = definition, inputs, definition.state
        self.key = (
            f"{definition.key} {inputs if 'lift' in definition.functions or definition.finish_takes_item else ''}"
        )

    def add(self, a: State, b: State) -> tuple[State, Value]:
        return self._call_for_state("add", self._packed(a), self._packed(b))

    def mul(self, a: State, b: State) -> tuple[State, Value]:
        return self._call_for_state("mul", self._packed(a), self._packed(b))

    def lift(self, item: State, position: State, weight: State | None = None) -> tuple[State, Value]:
        """`position` has one field."""
        extra = position if self.definition.lift_takes_position else ()
        if weight is None:
            try:
                return self._call_for_state("lift", _widened(item), *extra)
            except RingError as error:
                if extra and len(item) > 1:
                    raise RingError(f"{error}. {_ONE_ITEM}") from None
                raise
        product, code = self._call("mul", _widened(weight), _widened(item))
        state, later = self._call_for_state("lift", product, *extra)
        return state, first_failure(code, later)

    def finish(self, state: State, item: State = ()) -> tuple[State, Value]:
        result, code = self._call(
            "finish", self._packed(state), *[_widened(item)] if self.definition.finish_takes_item else ()
        )
        return result if isinstance(result, tuple) else (result,), code

    def call(self, member: str, arguments: tuple[Any, ...], gives_state: bool) -> tuple[Any, Value]:
        """Any member or override, with each argument and the result as a value or a tuple, as it has them."""
        if member not in FUNCTIONS:
            return self._call_override(member, arguments)
        if not gives_state:
            return self._call(member, *arguments)
        state, code = self._call_for_state(member, *arguments)
        return self._packed(state), code

    def finished_dtypes(self) -> Any:
        """A DType or a tuple of them."""
        return self._returned("finish", *self._finish_takes())

    def finished_layout(self) -> tuple[Any, bool, str | None]:
        """The fields of a `Layout` as plain data, with the spelling of its names."""
        shapes, is_tuple, names = finished_layout(self.definition, self._finish_takes())
        return shapes, is_tuple, names and spelling(names)

    def _finish_takes(self) -> tuple[Any, ...]:
        item = tuple([each.computed for each in self.inputs])
        return (self._packed(self.dtypes), item if len(item) > 1 else item[0])[: 1 + self.definition.finish_takes_item]

    def _packed(self, fields: tuple[Any, ...]) -> Any:
        return fields if self.definition.is_tuple else fields[0]

    def _returned(self, member: str, *arguments: Any) -> Any:
        compiled = compile_member(self.definition, member, arguments)
        return result_dtypes(self.definition, member, compiled.signature.return_type)

    def _call(self, member: str, *arguments: Any) -> tuple[Any, Value]:
        compiled = compile_member(self.definition, member, arguments)
        result_dtypes(self.definition, member, compiled.signature.return_type)  # refuses what is not made of numbers
        result, status = call_member(self.definition, member, compiled, arguments)
        return result, where(status != 0, code_of(member, status), 0)

    def _call_override(self, name: str, arguments: tuple[Any, ...]) -> tuple[Any, Value]:
        compiled = compile_member(self.definition, name, arguments)
        returned = compiled.signature.return_type
        for part in returned if _compiler.is_tuple(returned) else [returned]:  # a pair may hold tuples
            result_dtypes(self.definition, name, part)
        result, status = call_member(self.definition, name, compiled, arguments)
        if not holds_small(returned):
            return result, status
        # The numbers of small arrays come in one flat tuple.
        count = 1 if name == "lift_vjp" else len(arguments) - 1
        wanted = compiled.signature.args[-len(arguments) :][:count]
        found = list(returned) if count == 2 and _compiler.is_tuple(returned) else [returned]
        if (shapes := list(map(shapes_of, found))) != (own := list(map(shapes_of, wanted))):
            raise RingError(f"ring {self.definition.name}: {name} returns the shapes {shapes}, and not {own}")
        cut = len(arguments[0])
        return (result[:cut], result[cut:]) if count == 2 else result, status

    def _call_for_state(self, member: str, *arguments: Any) -> tuple[State, Value]:
        ring, layout = self.definition, self.definition.layout
        kind = compile_member(ring, member, arguments).signature.return_type
        returned = result_dtypes(ring, member, kind)
        fields = returned if isinstance(returned, tuple) else (returned,)
        if layout and (any(shapes := shapes_of(kind)) or layout.has_arrays):
            if len(shapes) != len(layout.shapes) or _compiler.is_tuple(kind) != layout.is_tuple:
                raise RingError(f"ring {ring.name}: {member} returns {kind}, which has not the fields of dt")
            for k, (got, own) in enumerate(zip(shapes, layout.shapes)):
                if got != own:
                    raise RingError(
                        f"ring {ring.name}: {member} returns shape {got} where dt{layout.label(k)} has {own}"
                    )
        if isinstance(returned, tuple) != ring.is_tuple or not can_hold(self.dtypes, fields):
            raise RingError(
                f"ring {ring.name}: {member} returns {names(fields)}, but dt is {names(ring.dtypes)}; "
                "convert the result if that is meant"
            )
        result, code = self._call(member, *arguments)
        return tuple(value.to(dtype) for value, dtype in zip(result if ring.is_tuple else (result,), self.dtypes)), code


def _widened(item: State) -> Any:
    values = tuple(value.to(value.dtype.computed) for value in item)
    return values if len(values) > 1 else values[0]


def can_hold(state: DTypes, dtypes: DTypes) -> bool:
    """Dropping a fraction or an imaginary part would give a wrong answer without a word."""
    return len(dtypes) == len(state) and all(_rank(got) <= _rank(own) for got, own in zip(dtypes, state))


def _rank(dtype: DType) -> int:
    return 0 if dtype is bool_ or dtype.is_integer else 1 if dtype.kind == "f" else 2
