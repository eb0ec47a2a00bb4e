"""A ring bound to one back end and to the dtypes of its data: what kernels are written against."""

from __future__ import annotations

from typing import Any

from .. import _compiler
from .._compiler.cache import cached
from .._dtypes import BY_NAME, DType, DTypes, bool_, casts_safely, float32, int64, names
from .._stage import Int, State, as_value, constant
from .._stage.function import scalar_words
from .definition import Definition, RingError
from .facts import prove
from .members import compile_member, result_dtypes

_MOST_GPU_STATE_BYTES = 256


class BoundRing:
    """There is one object for each distinct piece of code, so identity serves as a cache key.

    An *item* is a tuple of values as loaded. `lift` makes it a *state*, which `add` combines, and `finish` makes
    a state the tuple of values to store.
    """

    def __init__(self, definition: Definition, inputs: DTypes, half: DType | None, on_gpu: bool) -> None:
        """`half` is the 16-bit float that float32 results are stored as, if any."""
        self.definition = definition
        self.inputs = inputs
        self.on_gpu = on_gpu
        self.dtypes = definition.state
        self.key = f"{definition.key} {inputs} {half} {on_gpu}"
        self.words = sum(dtype.words for dtype in self.dtypes)  # registers for a state
        if on_gpu and 4 * self.words > _MOST_GPU_STATE_BYTES:
            raise RingError(
                f"ring {self.name}: a state takes {4 * self.words} bytes of registers, "
                f"and the limit on a GPU is {_MOST_GPU_STATE_BYTES}"
            )
        self.input_words = sum(dtype.words for dtype in inputs)
        self.has_lift = "lift" in definition.functions
        self.has_finish = "finish" in definition.functions
        self.zero_words = [word for each in definition.zero or () for word in scalar_words(each)]
        if not self.has_lift:
            self.require_castable(inputs, "the data")

        commutes, self.native, finished = cached(f"facts {self.key}", self._analyse)
        self.commutative: bool = commutes or definition.claims_commutative
        self.returns_tuple = definition.is_tuple if finished is None else isinstance(finished, tuple)
        self.outputs = tuple(half if half and dtype is float32 else dtype for dtype in definition.dtypes)
        if finished is not None:
            half = half or next((dtype for dtype in definition.dtypes if dtype.is_half), None)
            results = [BY_NAME[name] for name in (finished if self.returns_tuple else [finished])]
            self.outputs = tuple(half if half and dtype is float32 else dtype for dtype in results)

    def __repr__(self) -> str:
        return self.key

    @property
    def name(self) -> str:
        return self.definition.name

    def require_castable(self, dtypes: DTypes, what: str) -> None:
        wanted = self.definition.dtypes
        if len(dtypes) != len(wanted):
            expected = f"a tuple of {len(wanted)} arrays" if len(wanted) > 1 else "one array"
            raise TypeError(f"ring {self.name} has dt {names(wanted)}, so {what} must be {expected}, not {len(dtypes)}")
        for dtype, field in zip(dtypes, wanted):
            self.require_field_castable(dtype, field, what)

    def require_field_castable(self, dtype: DType, field: DType, what: str) -> None:
        if dtype is not field and not casts_safely(dtype, field):
            raise TypeError(
                f"ring {self.name} works in {field}, to which {dtype}, the dtype of {what}, does not cast safely"
            )

    def can_hold(self, dtypes: DTypes) -> bool:
        """Dropping a fraction or an imaginary part would give a wrong answer without a word."""
        return len(dtypes) == len(self.dtypes) and all(
            _rank(got) <= _rank(own) for got, own in zip(dtypes, self.dtypes)
        )

    def require_weights(self, dtypes: DTypes) -> None:
        self.require_mul()
        if not self.has_lift:
            self.require_castable(dtypes, "the weights")

    def require_mul(self) -> None:
        if "mul" not in self.definition.functions:
            raise RingError(f"ring {self.name} has no member 'mul', which this operation needs")

    def zero(self) -> State:
        assert self.definition.zero is not None
        return tuple(map(constant, self.definition.zero, self.dtypes))

    def add(self, a: State, b: State) -> State:
        return self._call_for_state("add", self._packed(a), self._packed(b))

    def mul(self, a: State, b: State) -> State:
        return self._call_for_state("mul", self._packed(self.cast(a)), self._packed(self.cast(b)))

    def cast(self, item: State) -> State:
        return tuple(value.to(dtype) for value, dtype in zip(item, self.dtypes, strict=True))

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        """The state of one item, or of `mul(weight, item)`."""
        if not self.has_lift:
            return self.cast(item) if weight is None else self.mul(weight, item)
        data = _widened(item)
        if weight is not None:
            data = _compiler.call_compiled(self._compile("mul", _widened(weight), data), [_widened(weight), data])
        extra = [as_value(position, int64)] if self.definition.lift_takes_position else []
        return self._call_for_state("lift", data, *extra)

    def finish(self, state: State) -> State:
        if self.has_finish:
            result = _compiler.call_compiled(self._compile("finish", self._packed(state)), [self._packed(state)])
            state = result if isinstance(result, tuple) else (result,)
        return tuple(value.to(dtype) for value, dtype in zip(state, self.outputs, strict=True))

    def _packed(self, fields: tuple[Any, ...]) -> Any:
        return fields if self.definition.is_tuple else fields[0]

    def _compile(self, member: str, *arguments: Any) -> Any:
        return compile_member(self.definition, member, arguments, self.on_gpu)

    def _compile_for_state(self, member: str, *arguments: Any) -> Any:
        compiled = self._compile(member, *arguments)
        returned = result_dtypes(self.definition, member, compiled)
        fields = returned if isinstance(returned, tuple) else (returned,)
        if isinstance(returned, tuple) != self.definition.is_tuple or not self.can_hold(fields):
            raise RingError(
                f"ring {self.name}: {member} returns {names(fields)}, but dt is {names(self.definition.dtypes)}; "
                "convert the result if that is meant"
            )
        return compiled

    def _call_for_state(self, member: str, *arguments: Any) -> State:
        result = _compiler.call_compiled(self._compile_for_state(member, *arguments), arguments)
        return self.cast(result if isinstance(result, tuple) else (result,))

    def _analyse(self) -> tuple[bool, tuple[str | None, ...], Any]:
        """Compiles `add` and `finish`. Returns plain data, for the disk cache."""
        state = self._packed(self.dtypes)
        self._compile_for_state("add", state, state)
        finished = None
        if self.has_finish:
            returned = result_dtypes(self.definition, "finish", self._compile("finish", state))
            finished = tuple(each.name for each in returned) if isinstance(returned, tuple) else returned.name
        return *prove(self.add, self.dtypes, self.on_gpu), finished


def _widened(item: State) -> Any:
    values = tuple(value.to(value.dtype.computed) for value in item)
    return values if len(values) > 1 else values[0]


def _rank(dtype: DType) -> int:
    return 0 if dtype is bool_ or dtype.is_integer else 1 if dtype.kind == "f" else 2
