"""The user's ring as a backward pass runs it again, on items that are read by name."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from .._compiler.cache import remembered
from .._dtypes import DType, DTypes, bool_, float32, int32
from .._operands.derived import converted, number_like, words_of
from .._operands.lookups import all_of, probe
from .._operands.views import Shape, Through, View
from .._ring import BoundRing, StagedRing
from .._stage import Int, State, Value, as_value, choose, constant, where
from .adding import adding_of
from .formulas import named
from .shares import NO_WINNER, PARTS_OF_TOTALS, PLACE_OF_INITIAL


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
        streamed = [
            each.dtype for name, each in chosen.items() if not (each.is_number or name in ("position", "place"))
        ]
        return cls(tuple(chosen), tuple(streamed), len(checks)), [
            *chosen.values(),
            *[probe(each, shape) for each in checks],
        ]

    @property
    def length(self) -> int:
        return len(self.names) + self.checks

    def values(self, item: State) -> dict[str, Value]:
        found = dict(zip(self.names, item))
        found["is_kept"] = all_of(item[len(self.names) : self.length]) & found.get("mask", True)
        return found


def _fields_named(values: Mapping[str, Value], name: str) -> State:
    return tuple(values[f"{name}{k}"] for k in range(len(values)) if f"{name}{k}" in values)


def parts_of_totals(needs: Collection[str]) -> list[str]:
    """Those of the names that `Totals` can store, with neighbouring fields next to each other."""
    parts = [name for name in needs if name.startswith(PARTS_OF_TOTALS)]
    return sorted(parts, key=lambda name: (name.rstrip("0123456789"), len(name), name))


def read_like(own: StagedRing, ring: BoundRing, reading: Reading, *details: Any) -> None:
    """Gives a derived ring its key and its form of item."""
    own.key, own.runtime = f"{type(own).__name__} {reading} {details}", ring.runtime
    own.inputs, own.lift_may_loop = reading.streamed or (float32,), ring.lift_may_loop
    own.input_words, own.fastmath = words_of(own.inputs), ring.fastmath


def dtypes_of_parts(ring: BoundRing, parts: tuple[str, ...]) -> DTypes:
    return totals_of(ring, Reading((), (), 0), parts).outputs


class Totals(StagedRing):
    """It stores some parts of each total, which are named as in the formulas.

    | Part | Value |
    |---|---|
    | `before` | A field of the ring's own state |
    | `precise` | A field of the state that the ring adds up in, which is its accumulator's if it has one |
    | `has_before` | Whether the total holds any item |
    | `winner` | For a field that `add` picks, the place of the item that it came from |

    A state is the precise fields, and then the last two parts if they are stored. A failure was reported by the
    forward pass, so it is dropped here.
    """

    has_lift, has_finish = True, True

    def __init__(
        self, ring: BoundRing, reading: Reading, stored: tuple[str, ...], flips: bool = False, places: DType = int32
    ) -> None:
        read_like(self, ring, reading, ring, stored, flips, places)
        self._ring, self._reading, self._stored, self._flips = ring, reading, stored, flips
        self._count, self._has_flag = len(ring.precise_dtypes), "has_before" in stored
        self._winners = [name for name in stored if name.startswith("winner")]
        winners = len(self._winners)
        extras = (bool_,) * self._has_flag + (places,) * winners
        self._extra_names = ["has_before"] * self._has_flag + self._winners
        self._extra_zeros = [False] * self._has_flag + [NO_WINNER] * winners
        self._of_initial = list(zip([True] * self._has_flag + [PLACE_OF_INITIAL] * winners, extras))

        self.dtypes, self.field_dtypes = ring.precise_dtypes + extras, ring.field_dtypes + extras
        parts = self._by_name(ring.field_dtypes, self.dtypes)
        self.words, self.outputs = words_of(self.dtypes), tuple(parts[name] for name in stored)
        extra_zeros = [dtype.numpy.type(each) for dtype, each in zip(extras, self._extra_zeros)]
        self.zero_numbers = (*(ring.zero_numbers or ()), *extra_zeros)
        self.commutative = ring.commutative and not winners  # the order of the items settles a tie
        self.native = ring.native[: self._count] + ("or",) * self._has_flag + (None,) * winners

    def _by_name(self, own: Sequence[Any], whole: Sequence[Any]) -> dict[str, Any]:
        extras = dict(zip(self._extra_names, whole[self._count :]))
        return named("before", own) | named("precise", whole[: self._count]) | extras

    def starting(self, initial: Sequence[View], shape: Shape = ()) -> list[View]:
        """The ring's own initial state, if there is one, with the further fields of this ring."""
        numbers = [number_like(dtype.numpy.type(each), shape, dtype) for each, dtype in self._of_initial]
        return [*initial, *numbers] if initial else []

    def whole_zero(self) -> tuple[Any, ...]:
        return *self._ring.whole_zero()[: self._count], *self._extra_zeros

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
        if self._has_flag:
            total += (a[count] | b[count],)
        if self._winners:
            for wins, x, y in zip(self._later_wins(a, b), a[len(total) :], b[len(total) :]):
                # `zero` is no item, so it never wins a tie.
                total += (where((x == NO_WINNER) | (wins & (y != NO_WINNER)), y, x),)
        return total

    def _later_wins(self, a: State, b: State) -> State:
        """For each winner, whether it is that of `b`."""
        adding, sides = adding_of(self._ring), (self._ring.final(a), self._ring.final(b))

        def evaluate(earlier: State, other: State) -> State:
            conditions = [adding.later_wins[name] for name in self._winners]
            return adding.evaluate(conditions, named("earlier", earlier) | named("other", other))

        if not self.commutative:
            return evaluate(*sides)
        cases = zip(evaluate(*sides), evaluate(*sides[::-1]), a[-len(self._winners) :], b[-len(self._winners) :])
        return tuple(where(x < y, in_order, ~swapped) for in_order, swapped, x, y in cases)

    def lifted(self, x: State, position: Int, weight: State | None, place: Int) -> State:
        state = self._ring.lift(x, position, weight)[: self._count] + (as_value(True),) * self._has_flag
        return state + tuple(as_value(place).to(dtype) for dtype in self.dtypes[len(state) :])

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        values = self._reading.values(item)

        def lifted() -> State:
            x, factor = _fields_named(values, "x"), _fields_named(values, "weight")
            return self.lifted(x, values.get("position", 0), factor or None, values.get("place", 0))

        is_kept = values["is_kept"]
        return choose(is_kept, lifted, self.zero) if self.lift_may_loop else where(is_kept, lifted(), self.zero())

    def finish(self, state: State) -> State:
        parts = self._by_name(self._ring.final(state), state)
        return tuple(parts[name] for name in self._stored)


class Keeper(Totals):
    """Stands for a ring that cannot fail in a forward pass, and gives some parts of each total after its results.

    With `may_reorder`, it settles a tie by the places of the winners, so that it commutes if the ring does.
    """

    def __init__(self, ring: BoundRing, parts: tuple[str, ...], may_reorder: bool) -> None:
        super().__init__(ring, Reading((), ring.inputs, 0), parts)
        self.key, self.name = f"{self.key} {may_reorder}", ring.name
        self.outputs = ring.outputs + self.outputs
        self.lift_takes_position = ring.lift_takes_position or bool(self._winners)
        if may_reorder and ring.commutative and self._winners:
            self.commutative, self.in_order = True, keeper_of(ring, parts, False)

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self.lifted(item, position, weight, position)

    def finish(self, state: State) -> State:
        return self._ring.finish(state[: self._count]) + super().finish(state)


totals_of, keeper_of = remembered(Totals), remembered(Keeper)
