"""The rings that a backward pass runs. Each reads named values, which `step.py` lists."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from .._compiler.cache import remembered
from .._dtypes import DType, DTypes, bool_, float32, int32
from .._operands.derived import Sum, converted, number_like, words_of
from .._operands.lookups import all_of, probe
from .._operands.views import Shape, Through, View
from .._ring import BoundRing, RingError, StagedRing
from .._stage import Int, State, Value, as_value, choose, constant, where
from .affine_maps import AffineMaps
from .step import Finishing, Joining, Step
from .symbolic import number

_MOST_WORDS = 512  # of a backward scan's state. Its `add` grows with the cube of the fields, and so does its compile.


class Reading(NamedTuple):
    """The fields of an item: named values, and then whether each of some indices is in range."""

    names: tuple[str, ...]
    streamed: DTypes  # of those that differ from one item to the next
    checks: int

    @classmethod
    def of(
        cls, views: Mapping[str, View], needs: Collection[str], checks: Sequence[Through], shape: Shape
    ) -> tuple[Reading, list[View]]:
        """It reads only what is needed, and the mask if there is one."""
        chosen = {name: view for name, view in views.items() if name in needs or name == "mask"}
        chosen = chosen or {"nothing": number_like(0, shape)}
        streamed = [each.dtype for name, each in chosen.items() if not each.is_number and name != "position"]
        return cls(tuple(chosen), tuple(streamed), len(checks)), [
            *chosen.values(),
            *[probe(each, shape) for each in checks],
        ]

    @property
    def length(self) -> int:
        return len(self.names) + self.checks

    def values(self, item: State) -> dict[str, Value]:
        named = dict(zip(self.names, item))
        named["is_kept"] = all_of(item[len(self.names) : self.length]) & named.get("mask", True)
        return named


def _numbered(values: Mapping[str, Value], name: str) -> State:
    return tuple(values[f"{name}{k}"] for k in range(len(values)) if f"{name}{k}" in values)


def _read_like(own: StagedRing, ring: BoundRing, reading: Reading, *details: Any) -> None:
    own.key, own.runtime = f"{type(own).__name__} {reading} {details}", ring.runtime
    own.inputs, own.lift_may_loop = reading.streamed or (float32,), ring.lift_may_loop
    own.input_words = words_of(own.inputs)


class Totals(StagedRing):
    """The user's ring again, storing some fields of its states. A last field may say whether they hold any item.

    A failure was reported by the forward pass, so it is dropped here.
    """

    has_lift, has_finish = True, True

    def __init__(self, ring: BoundRing, reading: Reading, stored: tuple[int, ...], has_flag: bool, flips: bool) -> None:
        _read_like(self, ring, reading, ring, stored, has_flag, flips)
        self._flips = flips
        self._ring, self._reading, self._has_flag = ring, reading, has_flag
        self._count, self._stored = len(ring.dtypes) - ring.can_fail, stored + (len(ring.field_dtypes),) * has_flag
        self.dtypes = ring.dtypes[: self._count] + (bool_,) * has_flag
        self.field_dtypes = ring.field_dtypes + (bool_,) * has_flag
        self.words, self.outputs = words_of(self.dtypes), tuple(self.field_dtypes[k] for k in self._stored)
        self.zero_numbers = (*(ring.zero_numbers or ()), *[bool_.numpy.type(False)] * has_flag)
        self.commutative, self.native = ring.commutative, ring.native[: self._count] + ("or",) * has_flag

    def whole_zero(self) -> tuple[Any, ...]:
        return *self._ring.whole_zero()[: self._count], *[False] * self._has_flag

    def zero(self) -> State:
        return tuple(map(constant, self.whole_zero(), self.dtypes))

    def cast(self, item: State) -> State:
        if len(item) != len(self.dtypes):
            count = len(self._ring.field_dtypes)
            item = self._ring.cast(item[:count])[: self._count] + item[count:]
        return converted(item, self.dtypes)

    def add(self, a: State, b: State) -> State:
        ring, count, (a, b) = self._ring, self._count, (b, a) if self._flips else (a, b)
        code = (constant(0, int32),) * ring.can_fail
        total = ring.add(a[:count] + code, b[:count] + code)[:count]
        return (*total, a[-1] | b[-1]) if self._has_flag else total

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        values = self._reading.values(item)

        def lifted() -> State:
            state = self._ring.lift(
                _numbered(values, "x"), values.get("position", 0), _numbered(values, "weight") or None
            )
            return state[: self._count] + (as_value(True),) * self._has_flag

        is_kept = values["is_kept"]
        return choose(is_kept, lifted, self.zero) if self.lift_may_loop else where(is_kept, lifted(), self.zero())

    def finish(self, state: State) -> State:
        fields = self._ring.final(state) + state[self._count :]
        return tuple(fields[k] for k in self._stored)


class Pulled(Sum):
    """Each item's own share of some gradients, for where that needs no other item. They can be stored or summed."""

    def __init__(
        self, formulas: Step | Finishing | Joining, reading: Reading, names: tuple[str, ...], outputs: DTypes
    ) -> None:
        super().__init__((), outputs)
        _read_like(self, formulas.case.ring, reading, type(formulas).__name__, formulas.case, names, outputs)
        self._formulas, self._reading = formulas, reading
        self._gradients = [formulas.gradients[name] for name in names]

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self.cast(self._formulas.evaluate(self._gradients, self._reading.values(item)))


class Backwards(StagedRing):
    """An exclusive scan of this, against the forward direction, gives each item the cotangent of its total.

    Every item is its own step's map of cotangents, so a tie is settled as the loop would settle it.
    """

    has_lift = has_finish = revisits = True
    commutative = False

    def __init__(
        self,
        step: Step,
        reading: Reading,
        outputs: tuple[tuple[str, DType], ...],
        finals: tuple[str, ...],
        replaced: tuple[str, ...],
    ) -> None:
        """At the forward pass's first item, the values called `replaced` are taken from the line's own."""
        _read_like(self, step.case.ring, reading, step.case, outputs, finals, replaced)
        self._step, self._reading, self._replaced = step, reading, replaced
        nothing = number(0, float32)  # a scan needs some state, and something to store
        self._maps = maps = AffineMaps(step.jacobian or [[number(1, float32)]], step.own or [nothing])
        self._stored = [step.gradients.get(name, nothing) for name, _ in outputs]
        self._finals = [int(name.removeprefix("before")) for name in finals]
        self.dtypes = self.field_dtypes = maps.dtypes
        self.words, self.outputs = words_of(self.dtypes), tuple(dtype for _, dtype in outputs)
        self.zero_numbers = tuple(dtype.numpy.type(each) for dtype, each in zip(self.dtypes, maps.identity))
        self.native = (None if maps.entry_count else "add",) * len(self.dtypes)
        if self.words > _MOST_WORDS:
            raise RingError(
                f"ring {step.case.ring.name}: the derivative of its add takes {4 * self.words} bytes, and the limit "
                f"is {4 * _MOST_WORDS}; split it into rings whose fields do not depend on each other"
            )

    def seeds(self, cotangents: Sequence[View | None], shape: Shape) -> list[View]:
        """The state that a line starts from, given the cotangent of each field of its last total."""
        numbers = [number_like(each, shape, dtype) for each, dtype in zip(self.zero_numbers or (), self.dtypes)]
        for place, field in enumerate(self._step.live, self._maps.entry_count):
            numbers[place] = cotangents[field] or numbers[place]
        return numbers

    def zero(self) -> State:
        return tuple(map(constant, self._maps.identity, self.dtypes))

    def cast(self, item: State) -> State:
        return converted(item, self.dtypes)

    def add(self, a: State, b: State) -> State:
        return self._maps.compose(a, b)

    def _values(self, item: State) -> dict[str, Value]:
        values = self._reading.values(item)
        is_first, is_inside, *initial = item[self._reading.length :]
        values["is_kept"] &= is_inside
        values["has_before"] = values.get("has_before", ~is_first | self._step.case.has_initial) & is_inside
        for name, own in zip(self._replaced, initial, strict=True):
            values[name] = where(is_first, *converted([own, values[name]], (values[name].dtype.computed,) * 2))
        return values

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        state = self._maps.state_of(self._step.evaluate(self._maps.formulas, self._values(item)))
        count = self._maps.entry_count
        return state if self._step.case.exclusive else (*state[:count], *self._maps.applied(state, state[count:]))

    def finish(self, state: State) -> State:
        count = len(self.dtypes)
        later = {f"later{field}": each for field, each in zip(self._step.live, state[self._maps.entry_count : count])}
        return converted(self._step.evaluate(self._stored, self._values(state[count:]) | later), self.outputs)

    def final(self, state: State) -> State:
        """The gradient of the initial state."""
        count, fields = len(self.dtypes), self._step.case.ring.field_dtypes
        whole = self.add(state[:count], self.lift(state[count:], 0))
        found = dict(zip(self._step.live, whole[self._maps.entry_count :]))
        return tuple(found.get(field, constant(0, fields[field])) for field in self._finals)


totals_of, pulled_of, backwards_of = map(remembered, (Totals, Pulled, Backwards))
